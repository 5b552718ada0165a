"""An event loop whose clock jumps to the next timer, and which can freeze a process."""

import asyncio
import contextvars
import heapq
import itertools
from collections import deque

from perdure.testing.processes import CURRENT

MOST_STEPS = 1_000_000  # a host that hears nothing for 90 s redials retired actors all that time
LONGEST_SECONDS = 3000


class StuckError(Exception):
    pass


class Handle(list):
    """A context, a callback and its arguments. A list, because it is made so often."""

    __slots__ = ()

    def cancel(self):
        self[1] = None


class SimulatedLoop(asyncio.AbstractEventLoop):
    """It has no I/O and no threads, so what happens next follows from what has happened."""

    def __init__(self):
        self.now = 0.0
        self.problems = []
        self.tasks = []
        self._ready = deque()
        self._timers = []
        self._order = itertools.count()
        self._frozen = {}
        self._factory = None

    def run(self, work):
        self._steps = iter(range(MOST_STEPS))
        asyncio._set_running_loop(self)
        try:
            task = self.create_task(work)
            while not task.done():
                self._run_ready()
                if not task.done():
                    self._advance()
            return task.result()
        finally:
            asyncio._set_running_loop(None)

    def freeze(self, process):
        """As SIGSTOP does: its messages and timers pile up until `thaw`."""
        self._frozen.setdefault(process, [])

    def thaw(self, process):
        self._ready += self._frozen.pop(process, ())

    def _run_ready(self):
        ready, frozen = self._ready, self._frozen
        for _ in self._steps:
            if not ready:
                return
            context, callback, args = step = ready.popleft()
            if frozen and (held := frozen.get(context.get(CURRENT))) is not None:
                held.append(step)
            elif callback:
                context.run(callback, *args)
        raise StuckError("tasks keep each other busy for ever")

    def _advance(self):
        if not self._timers or self.now > LONGEST_SECONDS:
            raise StuckError("a task waits for something that never happens")
        due, _, step = heapq.heappop(self._timers)
        if step[1]:
            self.now = due
            self._ready.append(step)

    def time(self):
        return self.now

    def call_soon(self, callback, *args, context=None):
        context = contextvars.copy_context() if context is None else context
        self._ready.append(step := Handle((context, callback, args)))
        return step

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.now + delay, callback, *args, context=context)

    def call_at(self, when, callback, *args, context=None):
        context = contextvars.copy_context() if context is None else context
        step = Handle((context, callback, args))
        # Time always passes, or a wait for a deadline that rounds to now would spin for ever.
        heapq.heappush(self._timers, (max(when, self.now + 1e-6), next(self._order), step))
        return step

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, work, **options):
        task = self._factory(self, work) if self._factory else asyncio.Task(work, loop=self)
        self.tasks.append(task)
        return task

    def get_task_factory(self):
        return self._factory

    def set_task_factory(self, factory):
        self._factory = factory

    def call_exception_handler(self, context):
        self.problems.append(f"{context['message']}: {context.get('exception')!r}")

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def is_closed(self):
        return False
