"""How a model is asked, and how calls are timed and retried. Unset fields inherit one by one."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from perdure.actors.errors import ConfigurationError
from perdure.actors.text import problems

_Finite = Annotated[float, Field(allow_inf_nan=False)]
_Count = Annotated[int, Field(ge=1)]
OptionsT = TypeVar("OptionsT", bound="_Options")


class _Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise ConfigurationError(f"{type(self).__name__}: {problems(error)}.") from None

    def replace(self, **changes: Any) -> Self:
        return type(self)(**dict(self) | changes)


class ExecutionConfig(_Options):
    """The timeout and retries of a model or tool call. Times are in seconds."""

    timeout: Annotated[float, Field(gt=0)] | None = None
    """For one whole attempt. `math.inf` turns it off."""
    max_attempts: _Count | None = None
    """The first included."""
    initial_backoff: Annotated[_Finite, Field(ge=0)] | None = None
    max_backoff: Annotated[_Finite, Field(ge=0, lt=1e10)] | None = None
    backoff_multiplier: Annotated[_Finite, Field(ge=1)] | None = None
    retry_on: Callable[[Exception], bool] | None = None
    """By default: 429, 5xx, timeouts, broken streams and connection errors."""

    def model_post_init(self, context: object) -> None:
        check_sync(self.retry_on, "retry_on")


class GenerateOptions(_Options):
    """What is left unset is not sent, and nor is what a provider has no parameter for."""

    temperature: _Finite | None = None
    top_p: _Finite | None = None
    top_k: _Count | None = None
    max_tokens: _Count | None = None
    """Of one reply."""
    stop: tuple[str, ...] | None = None
    seed: int | None = None
    frequency_penalty: _Finite | None = None
    presence_penalty: _Finite | None = None
    thinking: bool | None = None
    thinking_budget: _Count | None = None
    """In tokens. It turns thinking on."""
    reasoning_effort: str | None = None
    tool_choice: str | None = None
    """`auto`, `none`, `required`, or the name of a tool."""
    parallel_tool_calls: bool | None = None
    extra_body: dict[str, JsonValue] | None = None
    """Further fields of the request, in the provider's own terms."""
    stream: bool | None = None
    """With False, no part of a reply is stored or shown until hooks have seen all of it."""
    execution: ExecutionConfig | None = None


def inheriting(options: OptionsT, defaults: OptionsT | None) -> OptionsT:
    """The options, with each unset one taken from `defaults`."""
    if defaults is None:
        return options
    own = {
        name: inheriting(value, getattr(defaults, name)) if isinstance(value, _Options) else value
        for name, value in options
        if value is not None
    }
    return defaults.model_copy(update=own)


def check_sync(function: object, what: str) -> None:
    """Nothing would await its answer, and a coroutine counts as true."""
    if inspect.iscoroutinefunction(function):
        raise ConfigurationError(f"{what} must be a plain function, and not async.")
