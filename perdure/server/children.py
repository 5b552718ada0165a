"""The routes that read a session's descendants, for whoever may read the session."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Response

from perdure.projections.snapshot import DEFAULT_ITEMS
from perdure.server import reads, schemas
from perdure.server.descent import ADDRESS, Descendant, descend, path_of
from perdure.server.problems import NotFoundError
from perdure.server.reads import At, Before, Items, Last
from perdure.server.targets import ForSession, Target
from perdure.server.views import Views

router = APIRouter(prefix="/{session_id}/children/{address}")

_WAY = "The `child.seq` of each item on the way down, joined by `-`."


@dataclass
class _Child:
    descendant: Descendant
    target: Target


async def _child(
    root: ForSession, address: Annotated[str, Path(pattern=ADDRESS, description=_WAY)]
) -> _Child:
    caller = root.caller
    store = caller.service.driver.store
    if (found := await descend(store, root.key, caller.user, path_of(address))) is None:
        raise NotFoundError(f"This session has no descendant at {address:.80}.")
    session = caller.service.runtime._session(found.key, caller.user)
    return _Child(found, Target(caller, found.key, session, Views(store, found.key, caller.user)))


ForChild = Annotated[_Child, Depends(_child)]


@router.get("")
async def child_snapshot(
    child: ForChild, limit: Items = DEFAULT_ITEMS, before: Before = None
) -> schemas.ChildSnapshot:
    """A descendant as of its latest event. The page ends where its next call begins."""
    snapshot = await child.target.views.child_snapshot(child.descendant, limit, before)
    return snapshot.model_copy(update={"workflow": child.target.workflow is not None})


@router.get("/history")
async def child_history(
    child: ForChild, at: At = None, limit: Items = DEFAULT_ITEMS, before: Before = None
) -> schemas.History:
    """A page of a descendant's conversation, as it stood at any of its events."""
    return await reads.history(child.target, at, limit, before)


@router.get("/scope")
async def child_scope(child: ForChild, last: Last = None) -> schemas.WorkflowState:
    """The scope and the open steps of a descendant that is a workflow."""
    return await reads.scope(child.target, last)


@router.get("/media/{media_id}", response_class=reads.Bytes)
async def child_media(child: ForChild, media_id: str) -> Response:
    """The bytes of a descendant's block whose source is `stored`."""
    return await reads.media(child.target, media_id)
