"""What a knowledge base and a memory store are. Their methods block, and run in threads."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from perdure.actors import validation
from perdure.actors.errors import ConfigurationError, InputError
from perdure.actors.text import storable
from perdure.eventstore.errors import PerdureError
from perdure.projections.messages import Message

MOST_RESULTS = 100


class KnowledgeError(PerdureError):
    """A knowledge base, a memory store or an embedding model failed. It holds no key."""


@dataclass(frozen=True)
class Document:
    """A passage or a memory that was found."""

    text: str
    score: float
    """From 0 to 1. Higher is closer."""
    source: str = ""
    """Where it is from, as people and the model are told."""
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class RetrieveConfig:
    limit: int = 5
    score_threshold: float = 0.5
    history: Sequence[Message] = ()
    """What was said before the query, for a knowledge base that rewrites queries."""

    def __post_init__(self) -> None:
        validation.whole(self.limit, "limit", 1, MOST_RESULTS)
        validation.number(self.score_threshold, "score_threshold", 0, 1)
        history = self.history
        if not (isinstance(history, Sequence) and all(isinstance(m, Message) for m in history)):
            raise ConfigurationError("history is a list of Message. See Message.user().")


class Knowledge(ABC):
    """A knowledge base. For one of your own, write `search`."""

    def retrieve(self, query: str, config: RetrieveConfig | None = None) -> list[Document]:
        """The best documents that reach the threshold, best first. A blank query finds none."""
        if not isinstance(query, str):
            raise InputError(f"A query is a string, not {query!r:.60}.")
        if not query.strip():
            return []
        config = config or RetrieveConfig()
        found = self.search(storable(query), config)
        kept = [each for each in found if each.score >= config.score_threshold]
        return sorted(kept, key=lambda each: -each.score)[: config.limit]

    @abstractmethod
    def search(self, query: str, config: RetrieveConfig) -> Iterable[Document]:
        """Candidates, in any order. A failure must raise."""


@dataclass(frozen=True)
class MemoryEntry:
    """Something to remember."""

    role: Literal["user", "assistant"]
    text: str
    key: str
    """The same when a crash has this entry recorded again, though a reply's text may differ."""


class MemoryStore(ABC):
    """Where long-term memories are kept, apart for each user. A failure must raise."""

    idempotent: bool = False
    """Whether an entry replaces the one with the same key."""

    @abstractmethod
    def record(self, user: str, entries: Sequence[MemoryEntry]) -> None: ...

    @abstractmethod
    def recall(self, user: str, query: str, limit: int = 5) -> list[Document]:
        """Best first."""
