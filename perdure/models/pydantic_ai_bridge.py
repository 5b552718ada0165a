"""One request through pydantic-ai. Importing this imports it, which takes seconds."""

from collections.abc import AsyncGenerator, Iterator
from typing import Any, cast

from pydantic_ai import exceptions
from pydantic_ai import messages as pai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from perdure.actors.agent.model import ModelChunk, ModelError, ModelRequest
from perdure.models import failures
from perdure.models.adapter import present, wants_thinking
from perdure.models.concessions import is_forced
from perdure.models.pydantic_ai_messages import Reply, history
from perdure.projections.messages import Usage

_NO_TIMEOUT = 24 * 60 * 60  # its settings have no word for none, and the default is ten minutes
_PERMANENT = (
    exceptions.UserError,
    exceptions.ModelRequestRejectedError,
    exceptions.ContentFilterError,
    exceptions.OutputTokenLimitExceeded,
    NotImplementedError,
)


class Bridge:
    def __init__(self, model: Model | str) -> None:
        if not isinstance(model, Model | str):
            raise TypeError(f"The function returned {type(model).__name__}, not a model.")
        self.model = infer_model(model)
        self.members = list(_members(self.model))
        for member in self.members:
            _ = member.profile  # loads price tables, which must not happen on the event loop

    async def stream(self, request: ModelRequest) -> AsyncGenerator[ModelChunk, None]:
        tools = [
            ToolDefinition(
                name=t.name, description=t.description, parameters_json_schema=t.parameters
            )
            for t in request.tools
        ]
        reply = Reply()
        async with model_request_stream(
            self.model,
            history(request.messages, self.members),
            model_settings=self._settings(request),
            model_request_parameters=ModelRequestParameters(function_tools=tools),
        ) as events:
            async for event in events:
                for piece in reply.read(event):
                    yield piece
            response = events.get()
        if (usage := response.usage).input_tokens or usage.output_tokens:
            yield Usage(
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cache_read_tokens=usage.cache_read_tokens,
                cache_write_tokens=usage.cache_write_tokens,
                reasoning_tokens=usage.output_reasoning_tokens,
            )
        ending = failures.check_finish(
            self._finish_reason(response),
            has_text=bool(response.text),
            has_calls=bool(response.tool_calls),
        )
        for piece in (*reply.finish(), *ending):
            yield piece

    def _settings(self, request: ModelRequest) -> ModelSettings:
        options = request.options
        thinking = wants_thinking(options)
        effort: object = False if options.reasoning_effort == "none" else options.reasoning_effort
        settings = present(
            temperature=options.temperature,
            top_p=options.top_p,
            top_k=options.top_k,
            max_tokens=options.max_tokens,
            stop_sequences=list(options.stop) if options.stop else None,
            seed=options.seed,
            frequency_penalty=options.frequency_penalty,
            presence_penalty=options.presence_penalty,
            thinking=thinking if thinking is False or effort is None else effort,
            extra_body=options.extra_body,
        )
        if request.tools:
            name = options.tool_choice
            choice = [name] if is_forced(name) and name != "required" else name
            settings |= present(tool_choice=choice, parallel_tool_calls=options.parallel_tool_calls)
        ours: dict[str, Any] = {"max_retries": 0, "timeout": _NO_TIMEOUT}
        for setting, value in ours.items():
            if any(setting not in member.unsupported_settings for member in self.members):
                settings[setting] = value
        return cast(ModelSettings, settings)

    def _finish_reason(self, response: pai.ModelResponse) -> str:
        """Empty if the stream broke off, which pydantic-ai does not raise for."""
        given = (response.provider_details or {}).get("finish_reason")
        if response.state != "complete":
            return ""
        if given in failures.CONTEXT_FULL:  # to pydantic-ai, a length like any other
            return str(given)
        if response.provider_url is None:  # a model in this process, which may give no reason
            return response.finish_reason or "stop"
        # For Chat Completions it makes up a "stop" when none came. Snowflake sends none.
        chats = {each.system for each in self.members if isinstance(each, OpenAIChatModel)}
        is_chat = response.provider_name in chats - {"snowflake"}
        if is_chat and not given and response.finish_reason == "stop":
            return ""
        return response.finish_reason or str(given or "").lower()


def _members(model: Model) -> Iterator[Model]:
    """The models that make the requests."""
    if isinstance(model, WrapperModel):
        yield from _members(model.wrapped)
    elif isinstance(model, FallbackModel):
        for each in model.models:
            yield from _members(each)
    else:
        yield model


def classified(error: Exception) -> ModelError:
    if isinstance(error, exceptions.FallbackExceptionGroup):
        error = error.exceptions[-1]
    found = failures.from_exception(error)
    if isinstance(error, _PERMANENT):
        found.transient = False
    # It takes DashScope's limit per minute for an empty account, so a 429 goes by its text.
    if isinstance(error, exceptions.ModelQuotaExceededError) and found.status != 429:
        found.transient = False
    if found.retry_after is None:
        found.retry_after = getattr(error, "retry_after", None)
    return found
