"""The routes that read. None of them starts or stops any work."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Response
from sse_starlette import EventSourceResponse, ServerSentEvent

from perdure import nesting, reading
from perdure.actors.errors import AccessError, InputError
from perdure.checks import checked_id
from perdure.eventstore.store import SessionKey
from perdure.models import model_name
from perdure.projections.snapshot import DEFAULT_ITEMS, MAX_ITEMS
from perdure.server import schemas
from perdure.server.branches import LINE_END
from perdure.server.descent import descend
from perdure.server.problems import NotFoundError, problem
from perdure.server.targets import ForCaller, ForSession

DEFAULT_ROWS = 100
MAX_ENVELOPES = 256
KEEPALIVE_SECONDS = 15

# Whoever sent the bytes chose their type, and an SVG that opens as a document runs its scripts.
_INERT = {
    "Content-Disposition": "attachment",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "Cache-Control": "no-store",
}

Items = Annotated[int, Query(ge=1, le=MAX_ITEMS, description="How many items.")]
Before = Annotated[int | None, Query(ge=1, description="The later page's `earlier`.")]
After = Annotated[str | None, Query(description="A cursor. Events after it follow.")]
At = Annotated[str | None, Query(description="A cursor. By default the latest event.")]
Last = Annotated[int | None, Query(ge=0, description="Only so many invocations and remarks.")]
Depth = Annotated[int | None, Query(ge=0, description="How many levels of descendants to add.")]
Types = Annotated[list[str] | None, Query(alias="type", description="Only events of these types.")]
Agents = Annotated[
    str | None, Query(min_length=1, description="Only events from this descendant or below it.")
]

router = APIRouter()


class _EventStream(EventSourceResponse):
    media_type = "text/event-stream"  # the OpenAPI document looks for it on the class


class Bytes(Response):
    media_type = "application/octet-stream"


@router.get("")
async def list_sessions(
    caller: ForCaller,
    after: Annotated[str | None, Query(description="The earlier page's `next`.")] = None,
    limit: Annotated[int, Query(ge=1, le=reading.MAX_SESSIONS)] = DEFAULT_ROWS,
) -> schemas.Sessions:
    """The caller's sessions with one agent, sorted by id."""
    store, agent = caller.service.driver.store, caller.agent.name
    start = SessionKey(agent, checked_id(after, "session id")) if after else None
    page = await reading.list_sessions(store, agent, start, limit, caller.user)
    more = len(page) == limit and await reading.list_sessions(
        store, agent, page[-1], 1, caller.user
    )
    return schemas.Sessions(
        sessions=[each.id for each in page],
        summaries=[schemas.Summary(**dict(each)) for each in page],
        next=page[-1].id if more else None,
        agent=agent,
        agents=[each.name for each in caller.service.agents],
        model=model_name(caller.agent),
    )


@router.get("/{session_id}")
async def snapshot(
    target: ForSession, limit: Items = DEFAULT_ITEMS, before: Before = None
) -> schemas.SessionSnapshot:
    """The session as of its latest event. An unused id gives an empty one."""
    found = await target.views.snapshot(limit, before)
    return found.model_copy(update={"workflow": target.workflow is not None})


@router.get("/{session_id}/history")
async def history(
    target: ForSession, at: At = None, limit: Items = DEFAULT_ITEMS, before: Before = None
) -> schemas.History:
    """A page of the conversation, as it stood at any event."""
    return await target.views.history(at or None, limit, before)


@router.get("/{session_id}/events")
async def events(
    target: ForSession,
    after: After = None,
    limit: Annotated[int, Query(ge=1, le=MAX_ENVELOPES)] = DEFAULT_ROWS,
) -> list[schemas.Envelope]:
    """A page of the log."""
    return await target.views.envelopes(after, limit)


@router.get("/{session_id}/scope")
async def scope(target: ForSession, last: Last = None) -> schemas.WorkflowState:
    """A workflow session's scope and open steps."""
    if target.workflow is None:
        raise NotFoundError(f"{target.key.agent} is not served as a workflow, so it has no scope.")
    return await target.views.workflow(target.workflow, last)


@router.get("/{session_id}/media/{media_id}", response_class=Bytes)
async def media(target: ForSession, media_id: str) -> Response:
    """The bytes of a block whose source is `stored`. The block has their `media_type`."""
    try:
        return Bytes(await target.session.media(media_id), headers=_INERT)
    except InputError as error:
        return problem(403 if isinstance(error, AccessError) else 404, str(error))


async def _room_for_a_stream(caller: ForCaller) -> AsyncIterator[None]:
    with caller.service.feeds.room(caller.service.driver.limits.streams):
        yield  # until the response has ended


@router.get(
    "/{session_id}/stream",
    dependencies=[Depends(_room_for_a_stream)],
    response_class=_EventStream,
    status_code=200,
    responses={
        200: {
            "model": schemas.StreamFrame | schemas.NestedFrame,
            "description": "The data of each event.",
        }
    },
)
async def stream(
    target: ForSession,
    after: After = None,
    last_event_id: Annotated[str | None, Header()] = None,
    depth: Depth = None,
    types: Types = None,
    path: Agents = None,
) -> EventSourceResponse:
    """Each event once it is committed, from the later of `after` and `Last-Event-ID`."""
    service, key, user = target.caller.service, target.key, target.caller.user
    log = await reading.describe(service.driver.store, key, user)
    # Browsers send this header as UTF-8, and Starlette reads headers as Latin-1.
    last = (last_event_id or "").encode("latin-1").decode(errors="replace")
    # Of two at the same event of the root, the header is the one that a reconnection has moved.
    cursor = max(
        last, after or "", key=lambda each: (reading.position(key, log, each or 0), bool(each))
    )
    seq, nested = reading.position(key, log, cursor or 0), None
    if depth is not None or types or path:
        positions = nesting.positions_in(cursor)
        for each in positions:
            if await descend(service.driver.store, key, user, each) is None:
                raise InputError("That is not a cursor of this session. Take a new one.")
        nested = (
            positions,
            nesting.Selection(types, 0 if depth is None and not path else depth, path),
        )
    return _EventStream(
        service.feeds.stream(service.driver, key, user, log, seq, nested),
        sep=LINE_END,
        ping=KEEPALIVE_SECONDS,
        ping_message_factory=lambda: ServerSentEvent(comment="keepalive", sep=LINE_END),
    )
