"""Code in the place of a model."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from dataclasses import dataclass

from perdure.actors.agent.context import Context
from perdure.actors.agent.model import ModelChunk, ModelError, ModelRequest
from perdure.projections.conventions import PLAN


@dataclass(frozen=True, kw_only=True)
class PlanRequest(ModelRequest):
    context: Context
    retrying: bool
    """The turn failed at this step, and a person resumed it."""


class PlanError(ModelError):
    """The turn fails, with this as its outcome's reason."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message, transient=False)
        self.reason = reason


class Plan(ABC):
    """It is given a `PlanRequest`, and each of its tools' results is JSON, or else text."""

    full_name = PLAN

    @abstractmethod
    def stream(self, request: ModelRequest) -> AsyncIterator[ModelChunk]: ...
