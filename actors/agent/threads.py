"""Calling users' code so that a blocking function stalls no other session."""

import asyncio
import contextvars
import inspect
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from perdure.actors import limits

T = TypeVar("T")

# The default executor has a handful of threads, which slow tools would take from everyone.
_THREADS = ThreadPoolExecutor(limits.TOOL_THREADS, thread_name_prefix="tool")
_END = object()


def start(
    function: Callable[[], Any], threads: Executor = _THREADS
) -> asyncio.Future[tuple[Any, BaseException | None]]:
    """Gives the value and the error, since a future cannot carry StopIteration."""

    def run() -> tuple[Any, BaseException | None]:
        try:
            return function(), None
        except BaseException as error:
            return None, error

    return asyncio.wrap_future(threads.submit(contextvars.copy_context().run, run))


async def call(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """A hook or the like, sync or async. A thread is not waited for past the time limit."""
    bound = partial(function, *args, **keywords)
    stops = _stops()
    try:
        async with asyncio.timeout(limits.HOOK_SECONDS) as limit:
            value = bound() if inspect.iscoroutinefunction(bound) else await _in(_THREADS, bound)
            return await value if inspect.isawaitable(value) else value
    except TimeoutError:
        if not limit.expired():
            raise
        raise TimeoutError(f"It took more than {limits.HOOK_SECONDS} s.") from None
    except (Exception, SystemExit, GeneratorExit):
        raise
    except BaseException as error:
        # Code that awaits a cancelled task raises CancelledError though nobody has stopped it.
        # Passed on, that would count as a call that never started, and its tool would run again.
        if _stops() > stops:
            raise
        raise RuntimeError(f"It raised {type(error).__name__}.") from error


def iterate(function: Callable[..., Any], *args: Any) -> AsyncGenerator[Any, None]:
    """What a generator yields, sync or async. Closing this closes the generator."""
    if inspect.isasyncgenfunction(function):
        pieces: AsyncGenerator[Any, None] = function(*args)
        return pieces
    return _iterate_in_thread(partial(function, *args))


async def _iterate_in_thread(function: Callable[[], Any]) -> AsyncGenerator[Any, None]:
    # One thread for all of it, since a blocking client may be tied to its thread.
    thread = ThreadPoolExecutor(1, thread_name_prefix="model")
    pieces = None
    try:
        pieces = await _in(thread, function)
        if isinstance(pieces, Iterator | list | tuple) and not isinstance(pieces, AsyncIterable):
            step = partial(next, iter(pieces), _END)
            while (piece := await _in(thread, step)) is not _END:
                yield piece
            return
    finally:
        if not isinstance(pieces, AsyncIterable):
            thread.submit(getattr(pieces, "close", bool))
        thread.shutdown(wait=False)
    if not isinstance(pieces, AsyncIterable):
        raise TypeError(f"A model must be a generator that yields its reply; got {pieces!r:.60}.")
    try:
        async for piece in pieces:
            yield piece
    finally:
        if hasattr(pieces, "aclose"):
            await pieces.aclose()


def _stops() -> int:
    task = asyncio.current_task()
    return task.cancelling() if task else 0


async def _in(threads: Executor, function: Callable[[], Any]) -> Any:
    value, error = await start(function, threads)
    if error is not None:
        raise error
    return value


async def see_through(work: asyncio.Future[T]) -> T:
    """Wait in spite of cancellation. A thread cannot be stopped, so its real outcome counts."""
    while not work.done():
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError:
            continue
    return work.result()
