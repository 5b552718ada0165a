"""What a runtime needs of whatever runs its actors. That is Ray, except in `perdure.testing`."""

from abc import ABC, abstractmethod
from typing import Any, Literal

from perdure.actors.channel import Endpoint

Role = Literal["supervisor", "session", "agent"]

SUPERVISOR = "supervisor"
ROSTER = "roster"
TELEMETRY = "telemetry"


class Fleet(ABC):
    """The named actors of one runtime. One that dies starts afresh under the same name."""

    @abstractmethod
    def spawn(self, role: Role, name: str, **wanted: Any) -> None:
        """Start an actor, unless one of that name exists. It may have to wait for resources."""

    @abstractmethod
    def is_down(self, name: str) -> bool:
        """Whether it is certain that the actor has no process at this moment."""

    @abstractmethod
    def endpoint(self, name: str) -> Endpoint: ...

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def kill(self, name: str) -> None:
        """End an actor for good, and forget what was remembered under its name."""

    @abstractmethod
    def disband(self) -> None:
        """End every actor, and forget everything."""

    @abstractmethod
    def remember(self, name: str, value: object) -> None:
        """Keep a copy of a value, for an actor that restarts after its creator left."""

    @abstractmethod
    def recall(self, name: str) -> Any: ...
