"""What a request can do without, once a provider has refused it for that reason.

What a model takes differs by model, account and proxy, and changes monthly, so only the refusal
tells. The cause is often in the history, where it would fail every later turn of the session.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from perdure.actors.agent.model import ModelError, ModelRequest, ToolSchema
from perdure.models.context import Medium, without_media, without_thinking
from perdure.projections.media import UrlSource

_SAMPLING = ("temperature", "top_p", "frequency_penalty", "presence_penalty")


@dataclass(frozen=True)
class Concession:
    summary: str
    cue: str
    """A pattern to find in the refusal."""
    apply: Callable[[ModelRequest, str], ModelRequest]
    """Given the request and the refusal. Applied often enough, it changes nothing more."""


def concede(
    request: ModelRequest, error: ModelError, concessions: Sequence[Concession]
) -> tuple[Concession, ModelRequest] | None:
    """The first concession that answers the error and changes the request."""
    text = str(error)
    # llama.cpp gives 500 for media that the model cannot take.
    refused = not error.transient or (error.status == 500 and "not supported" in text)
    if not refused or error.status in (401, 402, 403, 429):
        return None
    for each in concessions:
        if re.search(each.cue, text, re.IGNORECASE):
            changed = each.apply(request, text)
            if changed != request:
                return each, changed
    return None


def is_forced(tool_choice: str | None) -> bool:
    return tool_choice not in (None, "auto", "none")


def with_options(request: ModelRequest, **changes: object) -> ModelRequest:
    return replace(request, options=request.options.model_copy(update=changes))


def _unforced(request: ModelRequest, _: str) -> ModelRequest:
    forced = is_forced(request.options.tool_choice)
    return with_options(request, tool_choice="auto") if forced else request


def _without_earlier_thinking(request: ModelRequest, _: str) -> ModelRequest:
    return replace(request, messages=[without_thinking(each) for each in request.messages])


def _with_default_thinking(request: ModelRequest, _: str) -> ModelRequest:
    return with_options(request, thinking=None) if request.options.thinking is False else request


def _without_reasoning(request: ModelRequest, _: str) -> ModelRequest:
    """Reasoning that was asked for is not given up: the error says how to have it."""
    options = request.options
    asked = options.thinking or options.thinking_budget or options.reasoning_effort
    return request if asked else with_options(request, reasoning_effort="none")


def _with_default_sampling(request: ModelRequest, _: str) -> ModelRequest:
    return with_options(request, **dict.fromkeys(_SAMPLING))


def _with_past_tools(request: ModelRequest, _: str) -> ModelRequest:
    names = sorted({call.name for each in request.messages for call in each.tool_calls})
    if request.tools or not names:
        return request
    anything = {"type": "object", "properties": {}}
    tools = [ToolSchema(name, "No longer available.", anything) for name in names]
    return with_options(replace(request, tools=tools), tool_choice="none")


def _with_less_media(request: ModelRequest, refusal: str) -> ModelRequest:
    """Earlier turns' go first, so that one bad image does not hide all that come after it."""
    messages = list(request.messages)
    media = [medium for each in messages for medium in each.media]
    urls = [each for each in media if isinstance(each.source, UrlSource)]
    suspects = (
        [each for each in urls if isinstance(to := each.source, UrlSource) and to.url in refusal]
        or [each for each in media if each.type in refusal.lower()]
        or (urls if "download" in refusal.lower() else media)
    )

    def is_suspect(medium: Medium) -> bool:
        return any(medium is each for each in suspects)

    answers = (at for at, m in enumerate(messages) if m.role == "assistant" and not m.tool_calls)
    end = max(answers, default=0)
    if not any(is_suspect(medium) for each in messages[:end] for medium in each.media):
        end = len(messages)
    messages[:end] = [without_media(each, is_suspect) for each in messages[:end]]
    return replace(request, messages=messages)


AFRESH = Concession(
    "without earlier thinking",
    r"signature|redacted_thinking|thinking\W* blocks|encrypted.content|required following item"
    r"|reasoning_(content|details)|'reasoning'",
    _without_earlier_thinking,
)
CONCESSIONS = (
    Concession("without forcing a tool", r"tool.?choice|forc\w+ (tool|function)", _unforced),
    AFRESH,
    Concession("without turning thinking off", "thinking|reasoning", _with_default_thinking),
    Concession("with reasoning off", "tools with reasoning_effort", _without_reasoning),
    Concession(
        "without sampling options",
        rf"unsupported (parameter|value)\W+({'|'.join(_SAMPLING)})",
        _with_default_sampling,
    ),
    Concession(
        "with the tools of earlier calls",
        r"toolConfig|(define|without) \W?tools|tools\W* (param|must be)",
        _with_past_tools,
    ),
    Concession(
        "with placeholders for media",
        r"image|audio|video|multi.?modal|\bvision|media.type|download|for url|too.large",
        _with_less_media,
    ),
)
