"""A running tool's line to its session: progress notes, and questions with their answers."""

import asyncio
import concurrent.futures
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from perdure.actors import limits
from perdure.actors.agent.jobs import Job
from perdure.actors.arguments import json_rule, parse_arguments
from perdure.actors.effects import RunTool
from perdure.actors.text import as_text, brief


class JobLine:
    def __init__(self, job: Job) -> None:
        self.listener: Callable[[str], Awaitable[None]] | None = None
        self._job = job
        self._loop = asyncio.get_running_loop()
        self._unheard: deque[str] = deque(maxlen=limits.UNSENT_PROGRESS_NOTES)
        self._teller: asyncio.Task[None] | None = None
        self._one_question = asyncio.Lock()
        self._used: set[int] = set()
        self._waited = 0.0
        self._waiting_since: float | None = None

    @property
    def waited(self) -> float:
        """Seconds spent on waiting for answers, which a timeout does not count."""
        since = self._waiting_since
        return self._waited + (0 if since is None else time.monotonic() - since)

    @property
    def stopping(self) -> bool:
        """Whether the session wants the call stopped, as opposed to its process ending."""
        return isinstance(self._job.effect, RunTool) and self._job.effect.stop

    def progress(self, note: object) -> None:
        """Safe in any thread."""
        self._job.progress(text := brief(as_text(note)))
        if self.listener:
            self._unheard.append(text)
            self._loop.call_soon_threadsafe(self._start_telling)

    async def finish(self) -> None:
        """Returns once the listener has heard every note."""
        self._start_telling()
        if self._teller:
            await self._teller

    async def ask(self, question: str, schema: dict[str, Any] | None) -> str:
        if not (question := brief(as_text(question)).strip()):
            raise ValueError("The question is blank.")
        if schema is not None and (schema := parse_arguments(as_text(schema))) is None:
            raise ValueError(f"A question's schema must be {json_rule()}.")
        async with self._one_question:
            if (answer := self._answer(question)) is not None:
                return answer
            if len(self._answers) >= limits.QUESTIONS_PER_CALL:
                raise ValueError(f"A call asks at most {limits.QUESTIONS_PER_CALL} questions.")
            self._job.ask(question, schema)
            self._waiting_since = time.monotonic()
            try:
                while (answer := self._answer(question)) is None:
                    await self._job.next_order()
            finally:
                self._waited, self._waiting_since = self.waited, None
            return answer

    def ask_sync(self, question: str, schema: dict[str, Any] | None) -> str:
        if asyncio._get_running_loop() is self._loop:
            raise RuntimeError("In an async tool, write `await context.ask(...)`.")
        try:
            return asyncio.run_coroutine_threadsafe(self.ask(question, schema), self._loop).result()
        except concurrent.futures.CancelledError:
            raise asyncio.CancelledError from None  # which `except Exception` lets through

    @property
    def _answers(self) -> tuple[tuple[str, str], ...]:
        assert isinstance(self._job.effect, RunTool)
        return self._job.effect.answers

    def _answer(self, question: str) -> str | None:
        """By the question's text, so that an answer never reaches a question it was not for."""
        for number, (asked, answer) in enumerate(self._answers):
            if asked == question and number not in self._used:
                self._used.add(number)
                return answer
        return None

    def _start_telling(self) -> None:
        if self._unheard and (self._teller is None or self._teller.done()):
            self._teller = asyncio.create_task(self._tell())

    async def _tell(self) -> None:
        while self.listener and self._unheard:
            await self.listener(self._unheard.popleft())
