"""A turn's open requests as AG-UI's interrupts, and the answers to those as commands."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import aclosing
from datetime import UTC, datetime
from functools import partial
from typing import Any

from ag_ui.core import Interrupt, ResumeEntry

from perdure.actors import limits
from perdure.actors.errors import InputError
from perdure.actors.text import as_text
from perdure.approvals import Approve, Deny, checked_answer
from perdure.projections.events import InteractionRequested, Pending, ToolDecided, decode
from perdure.projections.state import Turn
from perdure.protocols.ag_ui.thread import Thread
from perdure.session import AsyncSession

Answer = Callable[[], Awaitable[object]]

_PAUSED = "paused:"
_REASONS = {"confirmation": "tool_call", "unknown_outcome": "perdure:unknown_outcome"}
_SCHEMAS: dict[str, dict[str, Any]] = {
    "confirmation": {
        "type": "object",
        "properties": {
            "approved": {"type": "boolean"},
            "reason": {"type": "string"},
            "editedArgs": {"type": "object"},
        },
        "required": ["approved"],
    },
    "unknown_outcome": {
        "type": "object",
        "properties": {"result": {}, "error": {"type": "string"}, "rerun": {"const": True}},
        "additionalProperties": False,
        "minProperties": 1,
        "maxProperties": 1,
    },
}


def is_frontend_call(request: Pending, tools: Collection[str]) -> bool:
    """The protocol has these answered by a tool message, and not as interrupts."""
    own = request.kind == "external_execution" and not request.asked_by
    return own and request.call.name in tools


def interrupt_for(request: Pending) -> Interrupt:
    expiry = request.expires_at
    metadata: dict[str, Any] = {"tool": request.call.name, "arguments": request.call.input}
    if request.asked_by:
        metadata["askedBy"] = list(request.asked_by)
    return Interrupt(
        id=request.request_id,
        reason=_REASONS.get(request.kind, "input_required"),
        message=request.reason,
        # The client has not been shown a descendant's call.
        tool_call_id=None if request.asked_by else request.call_id,
        response_schema=_SCHEMAS.get(request.kind, request.answer_schema),
        expires_at=datetime.fromtimestamp(expiry / 1000, UTC).isoformat() if expiry else None,
        metadata=metadata,
    )


def pause_of(turn: Turn) -> Interrupt:
    """It is named after the run, so that a repeated answer does not undo a later pause."""
    return Interrupt(
        id=f"{_PAUSED}{turn.run_id}", reason="perdure:paused", message="The turn was interrupted."
    )


async def check_entries(thread: Thread, entries: Sequence[ResumeEntry]) -> None:
    """An answer to what is settled is a repeat, unless it was never asked or has expired."""
    sought = {e.interrupt_id: e for e in entries if not e.interrupt_id.startswith(_PAUSED)}
    for request in thread.state.pending:
        sought.pop(request.request_id, None)
    if sought and thread.log_id:
        expired: set[str] = set()
        types = [InteractionRequested.type, ToolDecided.type]
        scan = thread.store.scan(
            thread.log_id, after=0, through=thread.state.seq, backward=True, types=types
        )
        async with aclosing(scan) as records:
            async for record in records:
                match decode(record).payload:
                    case ToolDecided(by="expiry", tool_call_id=call_id):
                        expired.add(call_id)
                    case InteractionRequested(request_id=id, call=call) if id in sought:
                        if sought.pop(id).status == "resolved" and call.id in expired:
                            raise InputError(f"The interrupt {id} has expired. Cancel it.")
                if not sought:
                    break
    if sought:
        raise InputError(f"This thread has no interrupt {min(sought)!r:.80}.")


def answer_to(session: AsyncSession, request: Pending, entry: ResumeEntry) -> Answer | None:
    """None if the entry gives up on the turn."""
    id = request.request_id
    payload: Any = entry.payload
    if request.kind == "confirmation":
        with limits.applied(session._driver.limits):
            verdict = Deny() if entry.status == "cancelled" else _verdict(payload)
        return partial(session.respond, id, verdict)
    if entry.status == "cancelled":
        return None
    if request.kind != "unknown_outcome":
        return partial(session.respond, id, as_text(payload))
    match payload:
        case {"result": _} | {"error": str()} | {"rerun": True} if len(payload) == 1:
            return partial(session.reconcile, id, **payload)
    raise InputError('Settle an unknown outcome with one of "result", "error" and "rerun": true.')


def _verdict(payload: Any) -> Approve | Deny:
    fields: dict[str, Any] = payload if isinstance(payload, dict) else {"approved": payload}
    if not isinstance(approved := fields.get("approved"), bool):
        raise InputError('Answer an approval with {"approved": true} or {"approved": false}.')
    reason = fields.get("reason") or None
    verdict = Approve(fields.get("editedArgs"), reason) if approved else Deny(reason)
    checked_answer(verdict)  # before the run's other answers are given
    return verdict
