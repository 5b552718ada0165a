"""Retrieval from a knowledge base: before each call, or when the model asks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from perdure.actors import validation
from perdure.actors.agent.capabilities import Capability
from perdure.actors.agent.context import ToolContext
from perdure.actors.agent.hooks import PreCall, hook
from perdure.actors.agent.options import check_sync
from perdure.actors.agent.tools import tool
from perdure.actors.errors import ConfigurationError
from perdure.actors.text import excerpt
from perdure.knowledge import conversation
from perdure.knowledge.contracts import (
    MOST_RESULTS,
    Document,
    Knowledge,
    KnowledgeError,
    RetrieveConfig,
)
from perdure.knowledge.quoting import LATE, Quoter
from perdure.projections.messages import Message

_QUOTER = Quoter("retrieved_knowledge", "the knowledge base", "sources")


class Retrieval(Capability):
    """Gives an agent a knowledge base.

    Args:
        mode: `generic` searches with each new message. `agentic` offers `retrieve_knowledge`.
        limit: How many passages, unless the model asks for another number.
        history: Whether the knowledge base is also given the latest messages.
    """

    def __init__(
        self,
        knowledge: Knowledge,
        *,
        mode: Literal["generic", "agentic"] = "generic",
        limit: int = 5,
        score_threshold: float = 0.5,
        history: bool = True,
    ) -> None:
        if not isinstance(knowledge, Knowledge):
            raise ConfigurationError(
                "Retrieval takes a knowledge base, such as LocalKnowledge('knowledge.db'), "
                f"and not a {type(knowledge).__name__}."
            )
        check_sync(knowledge.search, "A knowledge base's search")
        self.knowledge = knowledge
        self._config = RetrieveConfig(limit=limit, score_threshold=score_threshold)
        self._history = validation.flag(history, "history")
        if validation.choice(mode, "mode", "generic", "agentic") == "generic":
            retrieve = hook(PreCall, priority=LATE)(self._add_knowledge)
            super().__init__(hooks=[retrieve, _QUOTER.restoring()])
        else:
            search = tool(self._retrieve_knowledge, name="retrieve_knowledge", read_only=True)
            super().__init__(tools=[search], hooks=[_QUOTER.warning(search.name)])

    def _add_knowledge(self, event: PreCall) -> None:
        if not (query := conversation.query_in(event.messages)):
            return
        before = [*conversation.settled(event.context.messages), *event.messages]
        try:
            found = self._find(query, self._config.limit, conversation.said(before)[:-1])
        except Exception as error:
            _QUOTER.add_failure(event, error)
        else:
            _QUOTER.add(event, found)

    def _retrieve_knowledge(
        self, query: str, context: ToolContext, limit: int | None = None
    ) -> str:
        """Search the knowledge base for passages that bear on a question.

        Args:
            query: What to look for, in words that make sense without the conversation.
            limit: The most passages to return, from 1 to 100.
        """
        if not query.strip():
            raise ValueError("The query is blank. Say what to look for.")
        limit = self._config.limit if limit is None else limit
        validation.whole(limit, "limit", 1, MOST_RESULTS)
        query = excerpt(query, conversation.QUERY_CHARS)
        try:
            found = self._find(query, limit, conversation.said(context.messages))
        except Exception as error:
            raise KnowledgeError(_QUOTER.failure(error)) from None
        return _QUOTER.result(context, found)

    def _find(self, query: str, limit: int, said: Sequence[Message]) -> list[Document]:
        history = conversation.as_history(said) if self._history else ()
        return self.knowledge.retrieve(query, replace(self._config, limit=limit, history=history))
