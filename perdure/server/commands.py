"""The routes that change a session. Each answers once its command is durable."""

from fastapi import APIRouter, Request

from perdure.actors.errors import InputError
from perdure.actors.telemetry.context import continuing
from perdure.actors.text import as_text
from perdure.approvals import Approve, Deny
from perdure.eventstore.events import new_id
from perdure.server import schemas
from perdure.server.targets import ForSession
from perdure.session import UNSET

router = APIRouter(prefix="/{session_id}")


@router.post("/turns")
async def submit(target: ForSession, body: schemas.Submission, request: Request) -> schemas.Task:
    """Queue a turn. The first command creates the session."""
    with continuing(request.headers):
        turn = await target.session.submit(body.message, request_id=body.request_id)
    return await target.views.task(turn)


@router.post("/steer")
async def steer(target: ForSession, body: schemas.Input) -> schemas.Accepted:
    """Add a message to the running turn's next step."""
    request_id = new_id() if body.request_id is None else body.request_id
    await target.session.steer(body.message, request_id=request_id)
    return await target.views.accepted(request_id)


@router.post("/inject")
async def inject(target: ForSession, body: schemas.Input) -> schemas.Accepted:
    """Add a message to the context without starting any work."""
    request_id = new_id() if body.request_id is None else body.request_id
    await target.session.inject(body.message, request_id=request_id)
    return await target.views.accepted(request_id)


@router.post("/answers")
async def answer(target: ForSession, body: schemas.Answer) -> schemas.Task:
    """Answer a pending request of kind `question` or `external_execution`."""
    # As text, so that `true` cannot pass for an approval.
    turn = await target.session.respond(body.request_id, as_text(body.output))
    return await target.views.task(turn)


@router.post("/approvals")
async def approve(target: ForSession, body: schemas.Approval) -> schemas.Task:
    """Approve or deny a pending request of kind `confirmation`."""
    if body.arguments is not None and not body.approved:
        raise InputError("A denied call does not run, so it takes no arguments.")
    reason, rules = _unless_blank(body.reason), body.rules or ()
    verdict = Approve(body.arguments, reason, rules) if body.approved else Deny(reason, rules)
    turn = await target.session.respond(body.request_id, verdict)
    return await target.views.task(turn)


@router.post("/reconcile")
async def reconcile(target: ForSession, body: schemas.Reconciliation) -> schemas.Task:
    """Settle a call whose outcome is unknown. The turn then continues."""
    # Generated clients send null for what they leave out, so null is a result only on its own.
    alone = "result" in body.model_fields_set and body.error is None and not body.rerun
    result = body.result if alone or body.result is not None else UNSET
    reason = _unless_blank(body.reason)
    turn = await target.session.reconcile(
        body.call_id, result=result, error=body.error, rerun=body.rerun, reason=reason
    )
    return await target.views.task(turn)


@router.post("/interrupt")
async def interrupt(
    target: ForSession, body: schemas.Interruption | None = None
) -> schemas.Requested:
    """Ask the running turn to pause."""
    run_id = body.run_id if body else None
    return schemas.Requested(requested=await target.session.interrupt(run_id=run_id))


@router.post("/turns/{turn_id}/resume")
async def resume(target: ForSession, turn_id: str) -> schemas.Task:
    """Continue the latest turn after an interrupt or a failure, in a new run."""
    turn = await target.session.resume(turn_id=turn_id)
    return await target.views.task(turn)


@router.post("/cancel")
async def cancel(target: ForSession, body: schemas.Cancellation | None = None) -> schemas.Requested:
    """End a turn for good, so that the queue moves on."""
    turn_id = body.turn_id if body else None
    return schemas.Requested(requested=await target.session.cancel(turn_id=turn_id))


@router.post("/fork")
async def fork(target: ForSession, body: schemas.Branch) -> schemas.SessionName:
    """Copy the history through a finished turn into a new session."""
    branch = await target.session.fork(body.new_id, at=body.at)
    return schemas.SessionName(session_id=branch.id)


@router.delete("")
async def delete(target: ForSession) -> schemas.SessionName:
    """Stop the session's work and erase its log. Deleting it again does nothing."""
    await target.session.delete()
    return schemas.SessionName(session_id=target.session.id)


def _unless_blank(text: str | None) -> str | None:
    """A form sends an optional field even if nothing was typed in it."""
    return text if text and text.strip() else None
