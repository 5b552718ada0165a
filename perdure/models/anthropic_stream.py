"""Reading a stream of Anthropic's Messages API."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from perdure.actors.agent.model import ModelChunk, ModelError, ThinkingChunk, ToolCallChunk
from perdure.models.failures import check_finish, from_stream
from perdure.projections.messages import Usage


@dataclass
class _Block:
    number: int
    type: str
    input: dict[str, Any] | None = None
    """Arguments that a compatible server gave at the start. Any deltas replace them."""


class Reply:
    """Reads one stream. Unknown events and blocks are passed over, as Anthropic asks."""

    def __init__(self) -> None:
        self._blocks: list[_Block] = []
        self._open: dict[int | None, _Block] = {}
        self._usage: dict[str, Any] = {}
        self._has_text = False
        self._stop_reason = ""

    def read(self, event: dict[str, Any]) -> Iterator[ModelChunk]:
        match event.get("type"):
            case "error":
                raise from_stream(event)
            case "message_start":
                if self._blocks:  # a proxy's own retry, joined to the half that it had sent
                    raise ModelError("The stream started over in mid-reply.", transient=True)
                self._count((event.get("message") or {}).get("usage"))
            case "content_block_start":
                yield from self._start(event.get("index"), event["content_block"])
            case "content_block_delta":
                yield from self._extend(self._open.get(event.get("index")), event["delta"])
            case "message_delta":
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
                for block in self._blocks:
                    if block.input:
                        yield ToolCallChunk(block.number, arguments=json.dumps(block.input))
                        block.input = None
                self._count(event.get("usage"))
                if self._usage:
                    yield _usage(self._usage)

    def finish(self) -> Sequence[ModelChunk]:
        has_calls = any(block.type == "tool_use" for block in self._blocks)
        return check_finish(self._stop_reason, has_text=self._has_text, has_calls=has_calls)

    def _start(self, index: int | None, start: dict[str, Any]) -> Iterator[ModelChunk]:
        block = self._open[index] = _Block(len(self._blocks), start["type"])
        self._blocks.append(block)
        match block.type:
            case "text":
                yield from self._text(start.get("text"))
            case "thinking":
                data = {"signature": start.get("signature") or ""}
                yield ThinkingChunk(start.get("thinking") or "", block.number, data)
            case "redacted_thinking":
                yield ThinkingChunk("", block.number, {"redacted": start["data"]})
            case "tool_use":
                block.input = start.get("input")
                id = start.get("id")
                yield ToolCallChunk(block.number, start["name"], "", {"id": id} if id else None)

    def _extend(self, block: _Block | None, delta: dict[str, Any]) -> Iterator[ModelChunk]:
        if delta.get("type") == "text_delta":
            yield from self._text(delta["text"])
            return
        if block is None:
            raise ModelError("The stream continued a block that it never began.", transient=True)
        match block.type, delta.get("type"):
            case "thinking", "thinking_delta" if delta["thinking"]:
                yield ThinkingChunk(delta["thinking"], block.number)
            case "thinking", "signature_delta" if delta["signature"]:
                yield ThinkingChunk("", block.number, {"signature": delta["signature"]})
            case "tool_use", "input_json_delta" if delta["partial_json"]:
                block.input = None
                yield ToolCallChunk(block.number, arguments=delta["partial_json"])

    def _text(self, text: str | None) -> Iterator[str]:
        if text:
            self._has_text = True
            yield text

    def _count(self, usage: dict[str, Any] | None) -> None:
        """Counts are running totals, and the last event may repeat only some."""
        self._usage |= {name: value for name, value in (usage or {}).items() if value}


def _usage(counts: dict[str, Any]) -> Usage:
    read = counts.get("cache_read_input_tokens", 0)
    written = counts.get("cache_creation_input_tokens", 0)
    return Usage(
        input_tokens=counts.get("input_tokens", 0) + read + written,  # it excludes both
        output_tokens=counts.get("output_tokens", 0),
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=counts.get("output_tokens_details", {}).get("thinking_tokens") or 0,
    )
