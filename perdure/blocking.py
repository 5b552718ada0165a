"""The blocking API. Each method runs its `Async` twin on a private event loop."""

import asyncio
import atexit
import contextlib
import os
import threading
from collections.abc import AsyncGenerator, Collection, Coroutine, Generator, Iterable
from concurrent.futures import CancelledError
from typing import Any, Self, TypeVar

from perdure.actors.agent.agent import Agent
from perdure.actors.agent.capabilities import Capability
from perdure.actors.agent.custom import CustomEvent
from perdure.actors.errors import closed_error
from perdure.actors.limits import Limits
from perdure.actors.settings import Placement
from perdure.checks import Input
from perdure.events import Event
from perdure.eventstore.codec import Codec
from perdure.nesting import Selection
from perdure.projections.snapshot import DEFAULT_ITEMS, Snapshot
from perdure.projections.turns import Outcome
from perdure.reading import SessionInfo
from perdure.runtime import GRACE_SECONDS, IDLE_SECONDS, AsyncRuntime
from perdure.session import UNSET, AsyncSession
from perdure.turn import AsyncTurn

T = TypeVar("T")


class _Loop:
    """An event loop in a thread of its own, so it works where one already runs: in a notebook."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._stopped = False
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="perdure", daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            if self._stopped:
                work.close()
                raise closed_error()
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        except CancelledError:
            raise closed_error() from None
        finally:
            future.cancel()  # after Ctrl-C, stop waiting

    def iterate(self, events: AsyncGenerator[T, None]) -> Generator[T, None, None]:
        async def step() -> T | None:
            return await anext(events, None)

        # Once it is dropped, the loop's own hooks close the generator.
        while (event := self.run(step())) is not None:
            yield event

    def stop(self) -> None:
        with self._lock:
            if not self._stopped:
                self._stopped = True
                self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def _serve(self) -> None:
        # At exit, Python 3.12 refuses the thread that a runner starts in order to clean up.
        with contextlib.suppress(RuntimeError), asyncio.Runner(loop_factory=self._adopt) as runner:
            runner.run(self._until_stopped())

    async def _until_stopped(self) -> None:
        await self._stopping.wait()
        # The runner would cancel again what Ctrl-C has cancelled, and cut its clean-up short.
        if unwinding := [task for task in asyncio.all_tasks() if task.cancelling()]:
            await asyncio.wait(unwinding)

    def _adopt(self) -> asyncio.AbstractEventLoop:
        asyncio.set_event_loop(self._loop)
        return self._loop


def run_alone(work: Coroutine[Any, Any, T]) -> T:
    """For work that needs no runtime. It stays in the caller's thread, unless a loop runs there."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        loop = None
    else:
        loop = _Loop()
    if loop is None:
        # With a factory, the runner leaves the thread's current loop as it is.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(work)
    try:
        return loop.run(work)
    finally:
        loop.stop()


class Turn:
    """A turn that is durably accepted. It runs whether or not anyone waits for it."""

    def __init__(self, loop: _Loop, turn: AsyncTurn) -> None:
        self.id: str = turn.id
        self._loop = loop
        self._turn = turn

    def wait(self, timeout: float | None = None, *, output: Any = None) -> Outcome:
        """Return when the turn ends, needs a person, or is parked. Raises if it failed."""
        return self._loop.run(self._turn.wait(timeout, output=output))

    def events(
        self,
        *,
        types: Collection[str] | None = None,
        depth: int | None = None,
        path: str | None = None,
    ) -> Generator[Event, None, None]:
        """The turn's events, from the command that gave this handle until `wait` would return."""
        return self._loop.iterate(self._turn.events(types=types, depth=depth, path=path))

    def cancel(self) -> bool:
        """End this turn for good, queued or not. False if it is already over."""
        return self._loop.run(self._turn.cancel())

    def __repr__(self) -> str:
        return repr(self._turn)


class Session:
    """A conversation with one agent. `AsyncSession` documents each method in full."""

    def __init__(self, loop: _Loop, session: AsyncSession) -> None:
        self.agent: str = session.agent
        self.id: str = session.id
        self._loop = loop
        self._session = session

    def call(
        self,
        message: Input | None = None,
        *,
        request_id: str | None = None,
        timeout: float | None = None,
        output: Any = None,
    ) -> Outcome:
        """Submit a turn and wait for it. Raises if it failed."""
        return self._loop.run(
            self._session.call(message, request_id=request_id, timeout=timeout, output=output)
        )

    def submit(
        self, message: Input | None = None, *, request_id: str | None = None, output: Any = None
    ) -> Turn:
        """Queue a turn. The same `request_id` and message give the same turn, however often."""
        return self._turn(self._session.submit(message, request_id=request_id, output=output))

    def stream(
        self,
        message: Input | None = None,
        *,
        request_id: str | None = None,
        types: Collection[str] | None = None,
        depth: int | None = None,
        path: str | None = None,
    ) -> Generator[Event, None, None]:
        """Submit a turn and yield its committed events. Leaving early does not stop it."""
        Selection(types, depth, path).checked()
        return self.submit(message, request_id=request_id).events(
            types=types, depth=depth, path=path
        )

    def steer(self, message: Input, *, request_id: str | None = None) -> Turn:
        """Add a message to the running turn's next step, forcing one more if need be."""
        return self._turn(self._session.steer(message, request_id=request_id))

    def inject(self, message: Input, *, request_id: str | None = None) -> None:
        """Add a message to the context without starting any work."""
        self._loop.run(self._session.inject(message, request_id=request_id))

    def emit(self, event: CustomEvent, *, request_id: str | None = None) -> None:
        """Record an event for the reducers of the agent's capabilities. It starts no work."""
        self._loop.run(self._session.emit(event, request_id=request_id))

    def interrupt(self, *, run_id: str | None = None) -> bool:
        """Ask the running turn to pause, if it is still in `run_id`. False if none is running."""
        return self._loop.run(self._session.interrupt(run_id=run_id))

    def resume(self, *, turn_id: str | None = None) -> Turn:
        """Continue the latest turn after an interrupt or a failure, if it is still `turn_id`."""
        return self._turn(self._session.resume(turn_id=turn_id))

    def cancel(self, *, turn_id: str | None = None) -> bool:
        """End the open turn, or `turn_id` even if queued, for good. False if there is none."""
        return self._loop.run(self._session.cancel(turn_id=turn_id))

    def respond(self, request_id: str, answer: object) -> Turn:
        """Answer a question, or an approval with True, False, `Approve(...)` or `Deny(...)`."""
        return self._turn(self._session.respond(request_id, answer))

    def reconcile(
        self,
        call_id: str,
        *,
        result: object = UNSET,
        error: str | None = None,
        rerun: bool = False,
        reason: str | None = None,
    ) -> Turn:
        """Settle an unknown outcome with one of `result`, `error` and `rerun`."""
        return self._turn(
            self._session.reconcile(call_id, result=result, error=error, rerun=rerun, reason=reason)
        )

    def snapshot(self, *, limit: int = DEFAULT_ITEMS, before: int | None = None) -> Snapshot:
        """The latest `limit` items, or those before `before`, and the state, as of one event."""
        return self._loop.run(self._session.snapshot(limit=limit, before=before))

    def events(
        self,
        after: int | str = 0,
        *,
        follow: bool = False,
        types: Collection[str] | None = None,
        depth: int | None = None,
        path: str | None = None,
    ) -> Generator[Event, None, None]:
        """The log after a seq or a cursor. With `follow`, go on until the session is deleted."""
        return self._loop.iterate(
            self._session.events(after, follow=follow, types=types, depth=depth, path=path)
        )

    def media(self, id: str) -> bytes:
        """The data of a block whose source is `stored`."""
        return self._loop.run(self._session.media(id))

    def state(self, capability: Capability | type[Capability] | str) -> Any:
        """What the capability's reducers make of this session's events."""
        return self._loop.run(self._session.state(capability))

    def fork(self, new_id: str, *, at: str | None = None) -> "Session":
        """Copy the history through the turn `at`, or all that is finished, into a new session."""
        return Session(self._loop, self._loop.run(self._session.fork(new_id, at=at)))

    def delete(self) -> bool:
        """Stop the session's work, and erase its log and its children's. False if it had none."""
        return self._loop.run(self._session.delete())

    def _turn(self, work: Coroutine[Any, Any, AsyncTurn]) -> Turn:
        return Turn(self._loop, self._loop.run(work))

    def __repr__(self) -> str:
        return repr(self._session)


class Runtime:
    """Runs agents over a store. It starts at once, and closes with its `with` block or at exit.

    It is safe to share between threads. `AsyncRuntime` documents the arguments.
    """

    def __init__(
        self,
        agents: Iterable[Agent] = (),
        *,
        store: str | os.PathLike[str] | None = None,
        codec: Codec | None = None,
        address: str | None = None,
        placement: Placement = "pooled",
        pool_size: int | None = None,
        max_pool_size: int | None = None,
        idle_seconds: float = IDLE_SECONDS,
        grace_seconds: float = GRACE_SECONDS,
        take_over: bool = False,
        limits: Limits | None = None,
    ) -> None:
        runtime = AsyncRuntime(
            agents,
            store=store,
            codec=codec,
            address=address,
            placement=placement,
            pool_size=pool_size,
            max_pool_size=max_pool_size,
            idle_seconds=idle_seconds,
            grace_seconds=grace_seconds,
            take_over=take_over,
            limits=limits,
        )
        self._start(runtime)

    def _start(self, runtime: AsyncRuntime) -> None:
        self._runtime = runtime
        self._loop = _Loop()
        try:
            self._loop.run(self._runtime.start())
        except BaseException:
            self._loop.stop()
            raise
        self._open = True
        atexit.register(self.close)

    def close(self) -> None:
        """Leave. The last driver of an embedded runtime lets running tools finish, then ends it."""
        if not self._open:
            return
        self._open = False
        atexit.unregister(self.close)
        try:
            self._loop.run(self._runtime.close())
        finally:
            self._loop.stop()

    def session(self, agent: Agent | str, id: str, *, user: str | None = None) -> Session:
        """A handle on a conversation. With `user`, it creates and reaches only that user's."""
        return Session(self._loop, self._runtime.session(agent, id, user=user))

    def call(
        self,
        agent: Agent | str,
        message: Input,
        *,
        timeout: float | None = None,
        output: Any = None,
    ) -> Outcome:
        """One turn, in a session that is deleted when this returns or raises."""
        return self._loop.run(self._runtime.call(agent, message, timeout=timeout, output=output))

    def sessions(
        self,
        agent: Agent | str | None = None,
        *,
        user: str | None = None,
        after: SessionInfo | None = None,
        limit: int = 100,
    ) -> list[SessionInfo]:
        """A page of stored sessions, ordered by agent and id. `after` is the last of a page."""
        return self._loop.run(self._runtime.sessions(agent, user=user, after=after, limit=limit))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
