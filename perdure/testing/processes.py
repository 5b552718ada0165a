"""Pretend processes: groups of asyncio tasks that can be killed together."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

KILL_AGAIN_SECONDS = 0.05

CURRENT: contextvars.ContextVar["Process | None"] = contextvars.ContextVar("process", default=None)


class Process:
    """Owns the tasks that `call` and `start` lead to, however indirectly."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.alive = True
        self.tasks: dict[asyncio.Future[Any], None] = {}  # a set, in an order that repeats
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._context.run(CURRENT.set, self)
        if not isinstance(factory := self._loop.get_task_factory(), _Adopter):
            self._loop.set_task_factory(_Adopter(factory))

    def call(self, function: Callable[..., T], *args: Any) -> T:
        return self._context.copy().run(function, *args)

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        return self.call(self._loop.create_task, work)

    def adopt(self, task: asyncio.Future[Any]) -> None:
        self.tasks[task] = None
        task.add_done_callback(self._bury)
        if not self.alive:
            task.cancel()

    def kill(self) -> None:
        self.alive = False
        for task in self.tasks:
            task.cancel()
        if self.tasks:  # one may ignore that
            self._loop.call_later(KILL_AGAIN_SECONDS, self.kill)

    def _bury(self, task: asyncio.Future[Any]) -> None:
        del self.tasks[task]
        if not (self.alive or task.cancelled()):
            task.exception()  # nobody is left to hear of it


class _Adopter:
    """A task factory that gives each task to the process, if any, in which it was made."""

    def __init__(self, inner: Callable[..., asyncio.Future[Any]] | None) -> None:
        self._inner = inner

    def __call__(self, loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> Any:
        if self._inner:
            task = self._inner(loop, work, **options)
        else:
            task = asyncio.Task(work, loop=loop, **options)
        if process := CURRENT.get():
            process.adopt(task)
        return task
