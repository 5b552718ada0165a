"""The calls on one connection, and which of them a server's question belongs to.

From 2026 on, a question is the reply to its call, and none of this is needed. An older server
sends a request of its own, which names no call. Only streamable HTTP may show the call, by the
stream that the request came on. Otherwise it has to be the only call that can have asked.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

import mcp_types as types

REFUSAL = "The client could not tell which of several calls this question is for."


@dataclass(eq=False)
class Caller:
    session_id: str
    tool: str
    answer: Callable[[types.ElicitRequestParams], Awaitable[types.ElicitResult]]
    unanswered: bool = False
    """The server may be working on it."""
    refused: bool = False
    questions: set[asyncio.Future[types.ElicitResult]] = field(default_factory=set)


sender: ContextVar[Caller | None] = ContextVar("perdure_mcp_sender", default=None)


class Callers:
    def __init__(self, askers: set[str], left: Callable[[], None]) -> None:
        self._askers = askers  # tools that may ask without naming the call, on any connection
        self._left = left
        self._present: set[Caller] = set()
        # Sessions that gave a call up. A server may ignore that, and never says when it is done.
        self.deserters: set[str] = set()

    @property
    def busy(self) -> bool:
        return bool(self._present)

    def admits(self, caller: Caller) -> bool:
        """A tool that is known to ask gets a connection to itself."""
        if caller.tool in self._askers:
            return not self._present and self.deserters <= {caller.session_id}
        return not any(each.tool in self._askers for each in self._present)

    @contextlib.contextmanager
    def holding(self, caller: Caller) -> Iterator[None]:
        self._present.add(caller)
        try:
            yield
        finally:
            self._present.remove(caller)
            if caller.unanswered and len(self.deserters) < 2:  # two already rule everyone out
                self.deserters.add(caller.session_id)
            for question in caller.questions:
                question.cancel()
            self._left()

    async def route(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        if (caller := sender.get() or self._only_caller()) not in self._present or not caller:
            return types.ErrorData(code=types.INTERNAL_ERROR, message=REFUSAL)
        # In a task of its own, as a cancellation raised in the SDK's would close the connection.
        question = asyncio.ensure_future(caller.answer(params))
        caller.questions.add(question)
        try:
            await asyncio.wait([question])
        finally:
            caller.questions.remove(question)
            question.cancel()
        if question.cancelled() or question.exception():
            return types.ElicitResult(action="cancel")
        return question.result()

    def _only_caller(self) -> Caller | None:
        suspects = [each for each in self._present if each.unanswered]
        self._askers.update(each.tool for each in suspects)
        if len(suspects) == 1 and self.deserters <= {suspects[0].session_id}:
            return suspects[0]
        for each in suspects:
            each.refused = True
        return None
