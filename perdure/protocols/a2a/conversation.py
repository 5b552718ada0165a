"""One caller's dealings with one agent: messages become commands, and tasks are read back."""

import hashlib
from collections.abc import AsyncGenerator

from a2a import types as a2a
from a2a.utils.errors import TaskNotCancelableError, TaskNotFoundError, UnsupportedOperationError
from pydantic_core import to_json

from perdure import following, reading
from perdure.actors import limits
from perdure.actors.errors import InputError, StateError
from perdure.actors.session import commands as cmd
from perdure.checks import checked_id
from perdure.eventstore.store import LogInfo
from perdure.projections import events as ev
from perdure.projections.messages import Part
from perdure.protocols.a2a import inputs
from perdure.protocols.a2a.tasks import TaskId, TaskView, first_view
from perdure.server.targets import Caller
from perdure.session import AsyncSession


class Conversation:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._driver = caller.service.driver
        self.store = self._driver.store

    async def send(self, message: a2a.Message) -> TaskView:
        """Returns once it is durable: a new task as it was submitted, or an old one as it is."""
        id = checked_id(message.message_id, "messageId")
        if message.role != a2a.Role.ROLE_USER:
            raise InputError("A message to an agent has the role user.")
        if message.task_id:
            return await self._continue(await self.read(message.task_id), message)
        content = inputs.content_of(message)
        context = message.context_id or self._context_for(message, content)
        turn = await self._session(context).submit(content, request_id=id)
        return await self._first(TaskId(turn.id, turn._receipt.seq, context))

    async def read(self, task_id: str) -> TaskView:
        if (id := TaskId.parse(task_id)) is None:
            raise TaskNotFoundError
        return await self.refresh(await self._first(id))

    async def refresh(self, view: TaskView) -> TaskView:
        if (log := await self.log(view.id.context)) is None or log.id != view.log_id:
            raise TaskNotFoundError
        await view.catch_up(self.store, log.head)
        return view

    async def cancel(self, task_id: str) -> TaskView:
        view = await self.read(task_id)
        if not view.is_over:
            await self._session(view.id.context).cancel(turn_id=view.id.turn_id)
            if (await self.wait(view)).turn.status == "cancelled":
                return view
        raise TaskNotCancelableError(f"The task is {view.turn.status} already.")

    async def wait(self, view: TaskView) -> TaskView:
        if not view.is_over:
            await view.catch_up(self.store, (await self._watch(view)).head)
        return view

    async def follow(self, view: TaskView, *, past_rests: bool) -> AsyncGenerator[None, None]:
        """Keeps the view current, and yields after whole commits, never halfway through one."""
        key = self._session(view.id.context)._key
        await self.refresh(view)
        yield
        while not view.is_over and (past_rests or not view.is_at_rest):
            if view.is_at_rest:  # perhaps for days, so this must not keep the session in memory
                update = await following.next_update(self._driver, key, view.seq)
            else:
                update = await self._watch(view, view.seq)
            if update is None or update.log_id != view.log_id:
                raise TaskNotFoundError
            async for record in following.unseen_records(self._driver, update, view.seq):
                view.apply(record)
            if update.outcome or view.blocked_by:
                await view.note_blocker(self.store)
            yield

    async def log(self, context: str) -> LogInfo | None:
        """To a caller, what is another user's does not exist."""
        try:
            return await reading.describe(
                self.store, self._session(context)._key, self._caller.user
            )
        except InputError:
            return None

    def _context_for(self, message: a2a.Message, content: list[Part]) -> str:
        user = self._caller.user
        if session := inputs.named(message, "sessionId"):
            # The claimed user grants nothing. It keeps apart callers who share a token.
            return _digest("sessionId", user, inputs.named(message, "userId"), session)
        # A retry has no contextId either, and must arrive where the first attempt did.
        return _digest(user, message.message_id, content)

    async def _first(self, id: TaskId) -> TaskView:
        log = await self.log(id.context)
        if not (log and (view := await first_view(self.store, log, id))):
            raise TaskNotFoundError
        return view

    async def _continue(self, view: TaskView, message: a2a.Message) -> TaskView:
        if message.context_id not in ("", view.id.context):
            raise InputError("The task belongs to another context. Leave contextId out.")
        # After the view was read: an attempt that commits later than this is known to the actor.
        if earlier := await self.store.find(view.log_id, ev.request_key(message.message_id)):
            if earlier.turn_id != view.id.turn_id or earlier.seq == view.id.seq:
                raise InputError("That messageId was used for another message. Use a new one.")
        elif view.is_over or view.turn.status == "queued":
            raise UnsupportedOperationError(
                f"The task is {view.turn.status}, and takes no message. "
                "To start another in its context, leave taskId out."
            )
        else:
            await self._deliver(view, message)
        return await self.refresh(view)

    async def _deliver(self, view: TaskView, message: a2a.Message) -> None:
        session, id = self._session(view.id.context), message.message_id
        named = inputs.named(message, "requestId")
        if named is not None and named not in view.pending:
            still = ", ".join(view.pending) or "none"
            raise InputError(f"Request {named!r:.80} is unknown or settled. Open ones: {still}.")
        if named or (view.pending and view.is_at_rest):
            request = view.pending[named or next(iter(view.pending))]
            with limits.applied(self._driver.limits):
                command = inputs.settling(request, message)
            await session._send(command, id)
        elif view.turn.status == "interrupted":
            await session.inject(inputs.content_of(message), request_id=_digest(id))
            await session._send(cmd.Resume(view.id.turn_id), id)
        elif view.turn.status == "running":
            said = session._saying("steer", inputs.content_of(message), id).command
            assert isinstance(said, cmd.Say)
            await session._send(said._replace(turn_id=view.id.turn_id), id)
        else:
            raise StateError("The task is about to go on. Send the message again.")

    async def _watch(self, view: TaskView, after: int | None = None) -> cmd.Update:
        key = self._session(view.id.context)._key
        return await following.watch_turn(self._driver, key, view.log_id, view.id.turn_id, after)

    def _session(self, context: str) -> AsyncSession:
        caller = self._caller
        return caller.service.runtime.session(caller.agent, context, user=caller.user)


def _digest(*values: object) -> str:
    return hashlib.sha256(to_json(values)).hexdigest()[:32]
