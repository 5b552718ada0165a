"""Reading a Chat Completions stream, in the many shapes that compatible servers give it."""

from collections.abc import Iterator
from typing import Any

from perdure.actors.agent.model import ModelChunk, ThinkingChunk
from perdure.models.failures import FINISHED, check_finish, from_stream
from perdure.models.openai_calls import Calls
from perdure.projections.messages import Usage


class Reply:
    """Reads one stream. Any field may be absent or null."""

    def __init__(self) -> None:
        self._calls = Calls()
        self._has_text = False
        self._finish_reason = ""
        self._reasoning_field = ""
        self._details: list[dict[str, Any]] = []
        self._in_thought = False

    def read(self, chunk: dict[str, Any]) -> Iterator[ModelChunk]:
        if chunk.get("object") == "error":  # the SDK raises only for a field of that name
            raise from_stream(chunk)
        for choice in chunk.get("choices") or ():
            if error := choice.get("error"):
                raise from_stream(error)
            delta = choice.get("delta") or {}
            yield from self._reasoning(delta)
            yield from self._content(delta)
            yield from map(self._calls.read, delta.get("tool_calls") or ())
            yield from _usage(choice.get("usage"))  # where Kimi puts it
            reason = (choice.get("finish_reason") or "").lower()
            # A closing "stop" from a proxy must not hide the failure before it.
            if reason and self._finish_reason in ("", *FINISHED):
                self._finish_reason = reason
        yield from _usage(chunk.get("usage"))

    def finish(self) -> Iterator[ModelChunk]:
        yield from check_finish(
            self._finish_reason, has_text=self._has_text, has_calls=bool(self._calls)
        )
        if self._details:
            yield ThinkingChunk(provider_data={"reasoning_details": self._details})

    def _reasoning(self, delta: dict[str, Any]) -> Iterator[ThinkingChunk]:
        details = delta.get("reasoning_details") or ()
        for detail in details:
            self._add_detail(detail)
        # Some servers send the same text in several of these fields.
        for field in ("reasoning_content", "reasoning"):
            if (text := delta.get(field)) and isinstance(text, str):
                data = None if self._reasoning_field else {"field": field}
                self._reasoning_field = field
                yield ThinkingChunk(text, provider_data=data)
                return
        if text := "".join(each.get("text") or each.get("summary") or "" for each in details):
            yield ThinkingChunk(text)

    def _add_detail(self, detail: dict[str, Any]) -> None:
        """OpenRouter streams a block in pieces, and its signature holds only for the whole.

        `index` is 0 for different blocks too, so a block also ends at a signature or a new type.
        """
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        last = self._details[-1] if self._details else {}
        same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if key and same and not (last.get("signature") and detail.get(key)):
            text = (last.get(key) or "") + (detail.get(key) or "")
            last |= {name: value for name, value in detail.items() if value} | {key: text}
        else:
            self._details.append(dict(detail))

    def _content(self, delta: dict[str, Any]) -> Iterator[str | ThinkingChunk]:
        text = delta.get("content") or delta.get("refusal") or ""
        if isinstance(text, list):  # Mistral's parts, its thinking among them
            thoughts = [part["thinking"] for part in text if part.get("type") == "thinking"]
            yield from map(ThinkingChunk, filter(None, map(_text_of, thoughts)))
            text = _text_of(text)
        # Gemini flags its thoughts, and wraps them in a tag that closes in the answer.
        if ((delta.get("extra_content") or {}).get("google") or {}).get("thought"):
            self._in_thought = True
            yield ThinkingChunk(text.removeprefix("<thought>").removesuffix("</thought>"))
            return
        if text and self._in_thought:
            self._in_thought, text = False, text.removeprefix("</thought>")
        if text:
            self._has_text = True
            yield text


def _text_of(parts: str | list[dict[str, Any]]) -> str:
    if isinstance(parts, str):
        return parts
    return "".join(part["text"] for part in parts if part.get("type") == "text")


def _usage(usage: dict[str, Any] | None) -> Iterator[Usage]:
    if not usage:
        return
    prompt, completion = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
    if not (prompt or completion):
        return
    cache = usage.get("prompt_tokens_details") or {}
    read = cache.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
    written = cache.get("cache_write_tokens") or cache.get("cache_creation_input_tokens")
    reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    # Gemini counts thinking in the total alone.
    unlisted = max((usage.get("total_tokens") or 0) - prompt - completion, 0)
    yield Usage(
        input_tokens=prompt,
        output_tokens=completion + unlisted,
        cache_read_tokens=read or usage.get("cached_tokens") or 0,
        cache_write_tokens=written or 0,
        reasoning_tokens=reasoning or unlisted,
    )
