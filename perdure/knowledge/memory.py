"""Long-term memory: what a user said in one session, recalled in their others."""

import asyncio
import hashlib
from collections.abc import Iterator, Sequence
from typing import Literal

from perdure.actors import validation
from perdure.actors.agent.agent import Agent
from perdure.actors.agent.capabilities import Capability
from perdure.actors.agent.context import Context, ToolContext
from perdure.actors.agent.hooks import (
    Compactable,
    ContextOverflow,
    Hook,
    PostCall,
    PreCall,
    PreContext,
    hook,
)
from perdure.actors.agent.options import check_sync
from perdure.actors.agent.tools import Tool, tool
from perdure.actors.errors import ConfigurationError
from perdure.actors.text import excerpt
from perdure.knowledge import conversation
from perdure.knowledge.clients import explained
from perdure.knowledge.contracts import (
    MOST_RESULTS,
    Document,
    KnowledgeError,
    MemoryEntry,
    MemoryStore,
)
from perdure.knowledge.local import LocalMemory
from perdure.knowledge.quoting import LATE, Quoter
from perdure.projections.messages import Message

RECORDED = "_recorded"
"""A reply's metadata key: whether it and all before it are in memory. It costs waking nothing."""

ENTRIES = 50
ENTRY_CHARS = 10_000

_QUOTER = Quoter("long_term_memory", "long-term memory", "memories")


class LongTermMemory(Capability):
    """Memories of each session's user.

    Args:
        store: By default a `LocalMemory`.
        mode: `static_control` recalls before each call and records after it. `agent_control`
            offers the tools `recordToMemory` and `retrieveFromMemory`.
        default_user: Whose memories a session without a user gets. By default it gets none.
    """

    def __init__(
        self,
        store: MemoryStore | None = None,
        *,
        mode: Literal["static_control", "agent_control", "both"] = "both",
        limit: int = 5,
        default_user: str | None = None,
    ) -> None:
        chosen = validation.choice(mode, "mode", "static_control", "agent_control", "both")
        self.store: MemoryStore = LocalMemory() if store is None else store
        if not isinstance(self.store, MemoryStore):
            raise ConfigurationError(
                "LongTermMemory takes a store, such as LocalMemory('memory.db') or Mem0(), "
                f"and not a {type(store).__name__}."
            )
        check_sync(self.store.record, "A memory store's record")
        check_sync(self.store.recall, "A memory store's recall")
        self._limit = validation.whole(limit, "limit", 1, MOST_RESULTS)
        self._default_user = (
            None if default_user is None else validation.text(default_user, "default_user")
        )
        hooks: list[Hook] = []
        tools: list[Tool[..., str]] = []
        self._automatic = chosen != "agent_control"
        if self._automatic:
            hooks += [
                hook(PreCall, priority=LATE)(self._add_memories),
                hook(PostCall, priority=LATE)(self._record_turn),
                _QUOTER.restoring(),
            ]
        if chosen != "static_control":
            tools += [
                tool(self._record_facts, name="recordToMemory", idempotent=self.store.idempotent),
                tool(self._retrieve, name="retrieveFromMemory", read_only=True),
            ]
            hooks.append(_QUOTER.warning(*(each.name for each in tools)))
        super().__init__(tools=tools, hooks=hooks)

    def parts_for(self, agent: Agent) -> list[Capability]:
        if agent.window or not self._automatic:  # an agent with a window may have no such hook
            return []
        before_cut = hook(PreContext, ContextOverflow, priority=LATE)(self._record_what_is_cut)
        return [Capability("LongTermMemory.cuts", hooks=[before_cut])]

    def _add_memories(self, event: PreCall) -> None:
        if not (query := conversation.query_in(event.messages)):
            return
        try:
            found = self._recall(event.context, query)
        except Exception as error:
            _QUOTER.add_failure(event, error)
        else:
            _QUOTER.add(event, [each for each in found if each.text != query])
        # That failure came after the model's last word.
        replies = [each for each in event.context.messages if each.role == "assistant"]
        if replies and replies[-1].metadata.get(RECORDED) is False:
            _QUOTER.add_notice(event, "The previous turn could not be saved to long-term memory.")

    def _record_turn(self, event: PostCall) -> None:
        if not (event.context.user or self._default_user):
            return  # the recall has said so
        new = [*_unrecorded(event.context.messages), event.reply]
        metadata = event.reply.metadata | {RECORDED: self._record(event.context, new)}
        event.reply = event.reply.model_copy(update={"metadata": metadata})

    async def _record_what_is_cut(self, event: Compactable) -> None:
        """A compaction within a long turn can take its request before the turn ends."""
        if event.cut and event.summary:
            start = len(event.messages) - len(_unrecorded(event.messages))
            await asyncio.to_thread(self._record, event.context, event.messages[start : event.cut])

    def _record(self, context: Context, messages: Sequence[Message]) -> bool:
        try:
            if entries := list(_entries(context.session_id, messages))[-ENTRIES:]:
                self.store.record(self._user(context), entries)
        except Exception as error:
            context.show(_unsaved(error), topic=_QUOTER.topic, warning=True)
            return False
        return True

    def _record_facts(self, thinking: str, content: list[str], context: ToolContext) -> str:
        """Keep facts about the user for later conversations, such as preferences and plans.

        Args:
            thinking: Why they are worth keeping. This is not kept.
            content: The facts. Each must make sense on its own.
        """
        facts = [each.strip() for each in content if each.strip()]
        if not 0 < len(facts) <= ENTRIES or max(map(len, facts)) > ENTRY_CHARS:
            raise ValueError(f"Give 1 to {ENTRIES} facts of at most {ENTRY_CHARS:,} characters.")
        # As the user's, because a store that extracts facts looks for them in what the user said.
        entries = [
            MemoryEntry("user", fact, f"{context.idempotency_key}/{at}")
            for at, fact in enumerate(facts)
        ]
        try:
            self.store.record(self._user(context), entries)
        except Exception as error:
            raise KnowledgeError(_unsaved(error)) from None
        return "Recorded."

    def _retrieve(self, keywords: list[str], context: ToolContext) -> str:
        """Search what is remembered from the user's conversations.

        Args:
            keywords: Words or short phrases to search for together.
        """
        if not (query := " ".join(keywords).strip()):
            raise ValueError("Give at least one keyword.")
        try:
            found = self._recall(context, excerpt(query, conversation.QUERY_CHARS))
        except Exception as error:
            raise KnowledgeError(_QUOTER.failure(error)) from None
        return _QUOTER.result(context, found)

    def _recall(self, context: Context, query: str) -> list[Document]:
        return self.store.recall(self._user(context), query, self._limit)[: self._limit]

    def _user(self, context: Context) -> str:
        # Sessions without a user may well be different people's, so they share nothing unasked.
        if not (user := context.user or self._default_user):
            raise KnowledgeError(
                "This session has no user. Create sessions with user=..., or, if all are one "
                "person's, give LongTermMemory a default_user."
            )
        return user


def _unrecorded(messages: Sequence[Message]) -> Sequence[Message]:
    ends = (at for at in range(len(messages), 0, -1) if messages[at - 1].metadata.get(RECORDED))
    return messages[next(ends, 0) :]


def _entries(session_id: str, messages: Sequence[Message]) -> Iterator[MemoryEntry]:
    """Message ids would not do as keys: a step that is taken again makes new ones."""
    key = ""
    for message in conversation.said(messages):
        text = excerpt(message.text, ENTRY_CHARS)
        if message.role == "user":
            key = hashlib.sha256(f"{session_id}\0{message.timestamp}\0{text}".encode()).hexdigest()
            yield MemoryEntry("user", text, key)
        elif not key:  # it answers no new message, so only its own words identify it
            yield MemoryEntry("assistant", text, hashlib.sha256(text.encode()).hexdigest())
        else:
            yield MemoryEntry("assistant", text, key := f"{key}/reply")


def _unsaved(error: Exception) -> str:
    return f"Saving to long-term memory failed. {explained(error)}"
