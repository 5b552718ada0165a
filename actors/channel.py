"""Many method calls over few round trips.

A Ray call costs a millisecond or two however little it carries, and Ray does not order the calls
to an async actor. So a `Caller` sends whatever has queued as one numbered *exchange*, and the
`Server` answers it with whatever results are ready. With none ready the exchange parks, until one
is or until the next exchange takes its place. A parked exchange also shows at once that the actor
died. An exchange is a Ray call or, within a machine, takes the `shortcut`.

Like a TCP connection, a channel is ordered and reliable until it breaks. What was in flight then
may or may not have run, so every method that is called this way must be safe to call twice.
"""

import asyncio
import itertools
import logging
import pickle
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from perdure.actors.errors import UnavailableError
from perdure.actors.pulse import Pulse
from perdure.actors.text import describe_error
from perdure.eventstore.errors import PerdureError
from perdure.eventstore.events import new_id

S = TypeVar("S")
P = ParamSpec("P")
R = TypeVar("R")

Exchange = Callable[[int, bytes], Awaitable[bytes]]
"""Delivers a serial and its requests to `Server.exchange`. Answers are awaited in order."""

Endpoint = Callable[[str], AbstractAsyncContextManager[Exchange]]
"""Has a `Server` open the channel of this id, and gives the way to it."""

# After a reply, a request usually follows within a commit's time and can carry the next poll.
LINGER_SECONDS = 0.005
IDLE_LINGER_SECONDS = 0.03  # with no answer awaited, a poll only watches for the actor's death
KEEPALIVE_SECONDS = 15
EXPIRY_SECONDS = 60
RECONNECT_SECONDS = 0.05

_CANCEL = ""
_Request = tuple[int | None, str, tuple[Any, ...], dict[str, Any]]

logger = logging.getLogger("perdure")


class BrokenChannelError(Exception):
    """The actor died or cannot be reached. Make a new `Caller`."""

    def __init__(self, reached: bool = False) -> None:
        self.reached = reached  # whether the channel had worked


class Caller(Generic[S]):
    """Calls the coroutine methods of a service of type `S` that lives in another process."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._exchange: Exchange | None = None
        self._loop = asyncio.get_running_loop()
        self._serials = itertools.count(1)
        self._request_ids = itertools.count()
        self._outbox: list[_Request] = []
        self._awaited: dict[int, asyncio.Future[Any]] = {}
        self._in_flight: deque[Awaitable[bytes]] = deque()
        self._flush_is_due = False
        self._sent = Pulse()
        self._pump = asyncio.create_task(self._run(endpoint))
        self._pump.add_done_callback(self._fail_all)

    @property
    def broken(self) -> bool:
        return self._pump.done()

    async def wait_broken(self) -> None:
        await asyncio.wait([self._pump])

    def close(self) -> None:
        self._pump.cancel()

    def ask(
        self, method: Callable[Concatenate[S, P], Awaitable[R]], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[R]:
        """Call a method. Cancelling the future cancels the call."""
        future: asyncio.Future[R] = self._loop.create_future()
        if self.broken:
            future.set_exception(BrokenChannelError())
            return future
        request_id = next(self._request_ids)
        self._awaited[request_id] = future
        future.add_done_callback(partial(self._withdraw, request_id))
        self._post((request_id, method.__name__, args, kwargs))
        return future

    def tell(
        self, method: Callable[Concatenate[S, P], Awaitable[Any]], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Call a method without hearing back, on the next exchange if one is about to leave."""
        self._post((None, method.__name__, args, kwargs), hurry=bool(self._in_flight))

    def _withdraw(self, request_id: int, _: object) -> None:
        if self._awaited.pop(request_id, None) is not None:
            self._post((request_id, _CANCEL, (), {}), hurry=False)

    def _post(self, request: _Request, hurry: bool = True) -> None:
        self._outbox.append(request)
        if hurry and not self._flush_is_due:
            self._flush_is_due = True
            # Not at once: other tasks that are ready in this tick share the exchange.
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._flush_is_due = False
        # One may be parked, and a second takes its place. Any more wait and travel together.
        if self._outbox and self._exchange and len(self._in_flight) < 2 and not self.broken:
            self._send()

    def _send(self) -> None:
        assert self._exchange is not None
        if self._pump.cancelling():  # a timer can beat the cancellation, and Ray may be gone
            return
        requests, self._outbox = self._outbox, []
        self._in_flight.append(self._exchange(next(self._serials), pickle.dumps(requests)))
        self._sent.fire()

    async def _run(self, endpoint: Endpoint) -> None:
        async with endpoint(new_id()) as self._exchange:
            await self._receive()

    async def _receive(self) -> None:
        while True:
            self._loop.call_soon(self._flush)
            if not self._in_flight:
                linger = LINGER_SECONDS if self._awaited else IDLE_LINGER_SECONDS
                poll = self._loop.call_later(linger, self._send)
                try:
                    await self._sent.wait()
                finally:
                    poll.cancel()
            replies = pickle.loads(await self._in_flight[0])
            self._in_flight.popleft()
            for request_id, result in replies:
                future = self._awaited.pop(request_id, None)
                if future is None or future.done():
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)

    def _fail_all(self, pump: asyncio.Task[None]) -> None:
        if not pump.cancelled():
            logger.debug("A channel broke: %r", pump.exception())
        awaited, self._awaited = self._awaited, {}
        for future in awaited.values():
            if not future.done():
                future.set_exception(BrokenChannelError(self._exchange is not None))


class _Port:
    """The server's end of one channel."""

    def __init__(self) -> None:
        self.serial = 0
        self.heard_at = time.monotonic()
        self.tasks: dict[object, asyncio.Task[None]] = {}
        self.replies: list[tuple[int, object]] = []
        self.changed = Pulse()


class Server:
    """Runs the calls of any number of `Caller`s on one service, which may still be starting.

    If it fails to start, the calls that waited get the error, and the next one tries again.
    """

    def __init__(self, start: Callable[[], Awaitable[object]]) -> None:
        self._start_service = start
        self._service = asyncio.ensure_future(start())
        self._ports: dict[str, _Port] = {}
        self._expiry = asyncio.create_task(self._expire())

    def open(self, channel: str) -> None:
        self._ports.setdefault(channel, _Port())

    async def exchange(self, channel: str, serial: int, requests: bytes) -> bytes:
        if (port := self._ports.get(channel)) is None:
            raise BrokenChannelError  # it expired, or was opened before a restart
        while port.serial + 1 < serial:
            await asyncio.wait_for(port.changed.wait(), EXPIRY_SECONDS)
        port.serial, port.heard_at = serial, time.monotonic()
        port.changed.fire()
        for request in pickle.loads(requests):
            self._start(port, request)
        if not port.replies:
            keepalive = asyncio.get_running_loop().call_later(KEEPALIVE_SECONDS, port.changed.fire)
            await port.changed.wait()
            keepalive.cancel()
        if port.serial != serial:
            return pickle.dumps([])
        replies, port.replies = port.replies, []
        return pickle.dumps(replies)

    def _start(self, port: _Port, request: _Request) -> None:
        request_id, method = request[:2]
        if method == _CANCEL:
            if task := port.tasks.pop(request_id, None):
                task.cancel()
            return
        key = object() if request_id is None else request_id
        port.tasks[key] = asyncio.create_task(self._run(port, key, request))

    async def _run(self, port: _Port, key: object, request: _Request) -> None:
        request_id, method, args, kwargs = request
        try:
            if self._service.done() and self._service.exception():
                self._service = asyncio.ensure_future(self._start_service())
            if not (service := self._service).done():
                await asyncio.wait([service])
            result = await getattr(service.result(), method)(*args, **kwargs)
        except PerdureError as error:
            result = error
        except Exception as error:
            logger.exception("%s failed", method)
            result = UnavailableError(f"Internal error in {method}: {describe_error(error)}")
        finally:
            port.tasks.pop(key, None)
        if request_id is not None:
            port.replies.append((request_id, result))
            if len(port.replies) == 1:
                port.changed.fire()

    async def _expire(self) -> None:
        """Nothing tells an actor that a caller died, so silence has to."""
        while True:
            await asyncio.sleep(KEEPALIVE_SECONDS)
            deadline = time.monotonic() - EXPIRY_SECONDS
            for channel in [id for id, port in self._ports.items() if port.heard_at < deadline]:
                for task in self._ports.pop(channel).tasks.values():
                    task.cancel()
