"""What users implement to follow all sessions."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Sequence

from perdure.events import Event
from perdure.eventstore.errors import PerdureError
from perdure.reading import SessionInfo


class SinkError(PerdureError):
    """A sink raised, or another runner took its name over. Running it again loses nothing."""


class Sink(ABC):
    """Is given every event of every session, at least once. Any method may be `async`."""

    name: str
    """The store keeps its position under this name."""

    @abstractmethod
    def handle(
        self, log_id: str, session: SessionInfo, events: Sequence[Event]
    ) -> Awaitable[None] | None:
        """The next events of one session. Make them durable before returning.

        A session's id can be deleted and used again, so file them under `log_id`.
        """

    def forget(self, log_id: str) -> Awaitable[None] | None:
        """This log was deleted, or is about to be delivered afresh. It may be unknown here."""
        return None

    def reset(self) -> Awaitable[None] | None:
        """Drop everything: a rebuild begins."""
        return None
