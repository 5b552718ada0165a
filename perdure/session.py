"""A handle on one conversation."""

import asyncio
from base64 import b64decode
from collections.abc import AsyncGenerator, Collection, Generator
from contextlib import aclosing
from typing import Any, Self

from perdure import following, nesting, reading
from perdure.actors import limits, notices
from perdure.actors.agent.agent import Agent
from perdure.actors.agent.capabilities import Bundle, Capability, reducers_of, state_in
from perdure.actors.agent.context import name_of
from perdure.actors.agent.custom import CustomEvent, as_stored
from perdure.actors.agent.output import Output
from perdure.actors.driver import Driver
from perdure.actors.errors import InputError, StateError, StillStoppingError
from perdure.actors.media import read_media
from perdure.actors.session import commands as cmd
from perdure.actors.session.host import SessionHost
from perdure.actors.telemetry.context import current_trace
from perdure.approvals import checked_answer
from perdure.checks import (
    Input,
    checked_id,
    checked_message,
    checked_result,
    checked_session_id,
    checked_text,
    checked_timeout,
)
from perdure.events import Event
from perdure.eventstore.events import new_id
from perdure.eventstore.store import EventStore, LogInfo, SessionKey
from perdure.projections.events import turn_key
from perdure.projections.messages import InputKind
from perdure.projections.replay import replay
from perdure.projections.snapshot import DEFAULT_ITEMS, Snapshot
from perdure.projections.state import CustomKind
from perdure.projections.turns import Outcome
from perdure.turn import AsyncTurn, Expected, send, timed_out

UNSET: Any = object()  # None is a result like any other


class AsyncSession:
    """A conversation with one agent. Each command returns once it is durable."""

    def __init__(
        self, driver: Driver, key: SessionKey, user: str | None, definition: Agent | None = None
    ) -> None:
        self.agent: str = key.agent
        self.id: str = key.id
        self._driver = driver
        self._key = key
        self._user = user
        self._definition = definition
        self._output = definition and definition.output

    async def call(
        self,
        message: Input | None = None,
        *,
        request_id: str | None = None,
        timeout: float | None = None,
        output: Any = None,
    ) -> Outcome:
        """Submit a turn and wait for it. With no message, answer from the context so far.

        `output` is a type that this turn's answer must fit, in place of the agent's.

        Raises:
            TurnFailedError: The turn failed.
            TurnTimeoutError: `timeout` seconds have passed. The turn goes on.
        """
        request = self._saying("submit", message, request_id, output)
        try:
            async with asyncio.timeout(checked_timeout(timeout)):
                if cmd.is_large(request.command):
                    # In two steps, or it would hold up other large ones for its whole turn.
                    return await (await self._turn(request.command, request.id, output)).wait()
                outcome = await self._driver.router.to_session(
                    self._key, lambda host: host.ask(SessionHost.call, self._key, request)
                )
        except TimeoutError:
            # However short the wait was, "it goes on" has to be true.
            await self._send(request.command, request.id)
            raise timed_out(timeout) from None
        return Expected(output, self._output).result(outcome)

    async def submit(
        self, message: Input | None = None, *, request_id: str | None = None, output: Any = None
    ) -> AsyncTurn:
        """Queue a turn. The same `request_id` and message give the same turn, however often."""
        request = self._saying("submit", message, request_id, output)
        return await self._turn(request.command, request.id, output)

    async def stream(
        self,
        message: Input | None = None,
        *,
        request_id: str | None = None,
        types: Collection[str] | None = None,
        depth: int | None = None,
        path: str | None = None,
    ) -> AsyncGenerator[Event, None]:
        """Submit a turn and yield its committed events. Leaving early does not stop it."""
        nesting.Selection(types, depth, path).checked()
        turn = await self.submit(message, request_id=request_id)
        async with aclosing(turn.events(types=types, depth=depth, path=path)) as events:
            async for event in events:
                yield event

    async def steer(self, message: Input, *, request_id: str | None = None) -> AsyncTurn:
        """Add a message to the running turn's next step, forcing one more if need be."""
        request = self._saying("steer", message, request_id)
        return await self._turn(request.command, request.id)

    async def inject(self, message: Input, *, request_id: str | None = None) -> None:
        """Add a message to the context without starting any work."""
        request = self._saying("inject", message, request_id)
        await self._send(request.command, request.id)

    async def emit(self, event: CustomEvent, *, request_id: str | None = None) -> None:
        """Record an event for the reducers of the agent's capabilities. It starts no work."""
        with limits.applied(self._driver.limits):
            try:
                stored = as_stored(event)
            except ValueError as error:
                raise InputError(str(error)) from None
        if self._definition:
            kind = CustomKind(stored.name, stored.data_version, stored.required)
            reducers_of(self._definition._bundle).check_known([kind])
        id = None if request_id is None else checked_id(request_id, "request_id")
        await self._send(cmd.Emit(stored), id)

    async def interrupt(self, *, run_id: str | None = None) -> bool:
        """Ask the running turn to pause, if it is still in `run_id`. False if none is running."""
        run_id = None if run_id is None else checked_id(run_id, "run id")
        return await self._send(cmd.Interrupt(run_id)) is not None

    async def resume(self, *, turn_id: str | None = None) -> AsyncTurn:
        """Continue the latest turn after an interrupt or a failure, if it is still `turn_id`."""
        turn_id = None if turn_id is None else checked_id(turn_id, "turn id")
        while True:
            try:
                return await self._turn(cmd.Resume(turn_id))
            except StillStoppingError as stopping:
                await self._wait_until_stopped(stopping.args[0])

    async def cancel(self, *, turn_id: str | None = None) -> bool:
        """End the open turn, or `turn_id` even if queued, for good. False if there is none."""
        turn_id = None if turn_id is None else checked_id(turn_id, "turn id")
        return await self._send(cmd.Cancel(turn_id)) is not None

    async def respond(self, request_id: str, answer: object) -> AsyncTurn:
        """Answer a pending request.

        A question's answer reaches the model as JSON unless it is a string. An approval takes
        True, False, `Approve(...)` or `Deny(...)`.
        """
        request_id = checked_id(request_id, "request id")
        with limits.applied(self._driver.limits):
            text, verdict = checked_answer(answer)
        return await self._turn(cmd.Respond(request_id, text, verdict))

    async def reconcile(
        self,
        call_id: str,
        *,
        result: object = UNSET,
        error: str | None = None,
        rerun: bool = False,
        reason: str | None = None,
    ) -> AsyncTurn:
        """Settle a call whose outcome is unknown. The turn then continues.

        Args:
            call_id: The pending entry's `call_id`, or its `request_id`.
            result: It did run, and this is what it came to.
            error: It failed, and the model is told this.
            rerun: Run it again, with the same idempotency key.
            reason: How you know, for the log.
        """
        if (result is not UNSET) + (error is not None) + bool(rerun) != 1:
            raise InputError("To reconcile a call, give exactly one of result, error and rerun.")
        call_id = checked_id(call_id, "call id")
        with limits.applied(self._driver.limits):
            reason = None if reason is None else checked_text(reason, "reason")
            if rerun:
                command = cmd.Reconcile(call_id, "rerun", "", reason)
            elif error is not None:
                command = cmd.Reconcile(call_id, "error", checked_text(error, "error"), reason)
            else:
                command = cmd.Reconcile(call_id, "result", checked_result(result, "result"), reason)
        return await self._turn(command)

    async def snapshot(self, *, limit: int = DEFAULT_ITEMS, before: int | None = None) -> Snapshot:
        """The latest `limit` items, or those before `before`, and the state, as of one event."""
        return await reading.snapshot(self._store, self._key, limit, before, self._user)

    async def events(
        self,
        after: int | str = 0,
        *,
        follow: bool = False,
        types: Collection[str] | None = None,
        depth: int | None = None,
        path: str | None = None,
    ) -> AsyncGenerator[Event, None]:
        """The log after a seq or a cursor, with the events of its children and of theirs.

        Args:
            follow: Go on until the session is deleted.
            types: Only events of these types.
            depth: No deeper than this. With 0, the session's own events alone.
            path: Only those from this agent or below it, such as `planner` or `planner/executor`.
        """
        selection = nesting.Selection(types, depth, path).checked()
        log = await self._describe()
        seq = reading.position(self._key, log, after)
        if follow:
            log = log or await following.wait_for_log(self._driver, self._key, self._user)
            records = following.follow(self._driver, log, seq)
        elif log:
            records = self._store.scan(log.id, after=seq, through=log.head)
        else:
            return
        positions = nesting.positions_in(after)
        if seq and depth != 0 and not positions:
            positions = await nesting.at_work(self._driver, log.id, seq)
        tree = nesting.Tree(self._driver, self._key, log.id, selection, follow)
        async with aclosing(tree.events(records, seq, positions)) as events:
            async for event in events:
                yield event

    async def media(self, id: str) -> bytes:
        """The data of a block whose source is `stored`."""
        log = await self._describe()
        if (data := log and await read_media(self._store, log.id, checked_id(id, "id"))) is None:
            raise InputError(f"This session holds no media with the id {id!r:.80}.")
        return b64decode(data)

    async def state(self, capability: Capability | type[Capability] | str) -> Any:
        """What a capability's reducers make of this session's events.

        Its class or its name will do, if this runtime was given the agent.
        """
        if isinstance(capability, Capability):
            bundles = [Bundle(capability)]
        elif self._definition:
            bundles = list(self._definition._bundle.all())
        else:
            raise InputError("This runtime lacks the agent's code, so pass the capability itself.")
        name = name_of(capability)
        if not (bundle := next((b for b in bundles if b.name == name and b.reducers), None)):
            raise InputError(f"The agent has no capability {name!r} with a reducer.")
        return await state_in(self._store, await self._describe(), bundle)

    async def fork(self, new_id: str, *, at: str | None = None) -> "AsyncSession":
        """Copy the history through the turn `at` into a new session.

        Without `at`, all that is finished is copied. Forking again to the same effect does nothing.
        """
        key = SessionKey(self.agent, checked_session_id(new_id))
        log = await self._describe()
        if log is None or not (through := await self._fork_point(log, at)):
            raise StateError("This session has no finished turn to fork from.")
        fork = cmd.Fork(self._key, log.id, through)
        await send(self._driver, key, fork, f"fork:{log.id}:{through}")
        await notices.announce(self._store, key, log.id, forked=True)
        return AsyncSession(self._driver, key, self._user, self._definition)

    async def delete(self) -> bool:
        """Stop the session's work, and erase its log and its children's. False if it had none."""
        if log := await self._describe():
            await reading.check_not_a_child(self._store, log)
            await self._driver.erase(self._key, log.id)
        return log is not None

    @property
    def _store(self) -> EventStore:
        return self._driver.store

    async def _describe(self) -> LogInfo | None:
        return await reading.describe(self._store, self._key, self._user)

    def _saying(
        self, kind: InputKind, message: Input | None, request_id: str | None, output: Any = None
    ) -> cmd.Request:
        silent = message is None and kind == "submit"
        with limits.applied(self._driver.limits):
            content, media = (None, ()) if silent else checked_message(message)
        schema = None if output is None else Output.of_type(output).schema
        id = new_id() if request_id is None else checked_id(request_id, "request_id")
        trace = current_trace() if kind == "submit" else None
        return cmd.Request(id, cmd.Say(kind, content, media, schema, trace), self._user)

    async def _send(self, command: cmd.Command, id: str | None = None) -> cmd.Receipt | None:
        if isinstance(command, cmd.Respond | cmd.Reconcile):
            await self._check_askers(command[0])
        return await send(self._driver, self._key, command, id, self._user)

    async def _check_askers(self, id: str) -> None:
        """An answer for an agent that a deploy has removed would be taken, and lead nowhere."""
        if log := await self._describe():
            state, _ = await replay(self._store, log.id, log.head)
            for request in [
                each for each in state.pending if id in (each.request_id, each.call_id)
            ]:
                for agent in request.asked_by or ():
                    if not await self._driver.has(agent):
                        raise StateError(
                            f"This request is from the agent {agent!r}, which the runtime no "
                            "longer has. Register an agent of that name, or cancel the turn."
                        )

    async def _turn(
        self, command: cmd.Command, id: str | None = None, output: Any = None
    ) -> AsyncTurn:
        receipt = await self._send(command, id)
        assert receipt is not None
        return AsyncTurn(self._driver, self._key, receipt, Expected(output, self._output))

    async def _wait_until_stopped(self, turn_id: str) -> None:
        await self._driver.router.to_session(
            self._key, lambda host: host.ask(SessionHost.watch, self._key, None, turn_id)
        )

    async def _fork_point(self, log: LogInfo, at: str | None) -> int:
        if at is None:
            state, _ = await replay(self._store, log.id, log.head)
            return state.finished_at if state.open_turn else state.seq
        if ending := await self._store.find(log.id, turn_key(checked_id(at, "turn id"))):
            return ending.seq
        raise InputError(f"{at!r} is not a finished turn of this session. Pass a turn's id.")

    def __await__(self) -> Generator[Any, None, Self]:
        """`runtime.session(...)` does no I/O, but may be awaited like every other method."""
        return self
        yield

    def __repr__(self) -> str:
        return f"<Session {self.id!r} of {self.agent}>"
