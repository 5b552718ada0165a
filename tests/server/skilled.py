"""An agent that thinks, asks, needs approval, returns media and fails. A first word picks which.

The other words are files. It waits for one at a gate, and fails for as long as one is missing.
"""

import asyncio
import io
import struct
import wave
import zlib
from pathlib import Path

from perdure import (
    Agent,
    Audio,
    ExecutionConfig,
    GenerateOptions,
    Image,
    ModelError,
    NoteEntry,
    ThinkingChunk,
    ToolContext,
    tool,
)
from perdure.hooks import PostReasoning, hook
from perdure.testing import FunctionModel, ToolCall

SVG = b"""<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 4 2">
<script>alert(1)</script><circle cx="2" cy="1" r=".8" fill="teal"/></svg>"""
MARKUP = "<img src=x onerror=alert(1)> **bold**"
LONG_WAIT = 600
BOOKING = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "title": "Name", "description": "As on the passport"},
        "guests": {"type": "integer", "minimum": 1},
        "room": {"enum": ["single", "double"]},
        "breakfast": {"type": "boolean", "default": True},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    },
    "required": ["name", "guests", "room"],
}
SCHEMAS = {"flat": BOOKING, "nested": {"properties": {"rooms": {"type": "array"}}}, "none": None}


def png(width=240, height=120):
    def chunk(kind, data):
        body = kind + data
        return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + bytes([y % 256, 140, 170]) * width for y in range(height))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def wav():
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16000))
    return file.getvalue()


async def gate(path):
    while not Path(path).exists():
        await asyncio.sleep(0.02)


async def book(form: str, context: ToolContext) -> str:
    return "Booked " + await context.ask("Who is coming?", schema=SCHEMAS[form])


@tool(approval=lambda to: f"{to} is a new payee.", approval_timeout=LONG_WAIT)
def pay(to: str) -> str:
    return f"Paid {to}"


@tool(approval=True, approval_timeout=4)
def bid() -> str:
    return "Bid"


@tool(approval=True)
def wire(account: int) -> str:
    return f"Wired to {account}"


def draw():
    return [
        "Drawn",
        Image.from_bytes(png(), "image/png"),
        Image.from_bytes(SVG, "image/svg+xml"),
        Audio.from_bytes(wav(), "audio/wav"),
        Image.from_url("http://localhost:9/remote.png"),
    ]


def tick(step: int, context: ToolContext) -> None:
    states = ["done"] * step + ["in_progress", "todo", "abandoned"]
    rows = zip(["Pack", MARKUP, "Fly"], states, strict=False)
    entries = [NoteEntry(label=label, state=state) for label, state in rows]
    context.show("Trip", entries, topic="plan")


def remark(context: ToolContext) -> None:
    found = [NoteEntry(label="guide.md", detail=MARKUP, state="0.82"), NoteEntry(label="faq.md")]
    context.show("From the handbook", found, topic="sources")
    context.show("40 earlier messages were summed up.", topic="compaction")
    context.show(f"The search failed. {MARKUP}", topic="sources", warning=True)
    context.show("Something else", found, topic="constructor")


@tool(idempotent=True)
def fetch() -> str:
    raise ModelError("the shop is busy", status=429, retry_after=LONG_WAIT)


@hook(PostReasoning)
def censor(event):
    if "secret" in event.reply.text:
        event.reply = event.reply.with_text("" if event.reply.tool_calls else "Nothing to see.")
    elif "rude" in event.reply.text:
        event.retry("Be polite.")
    elif "forbidden" in event.reply.text:
        event.stop("Not here.")


async def reply(messages):
    asked = max(index for index, each in enumerate(messages) if each.role == "user")
    if results := messages[asked + 1 :]:
        yield "Results: " + "; ".join(each.text for each in results if each.role == "tool")
        return
    match messages[asked].text.split():
        case ["think", path]:
            yield ThinkingChunk("Let me see. ")
            await gate(path)
            yield ThinkingChunk("Six times seven. " * 20 + "That is all.")
            yield "It is 42."
        case ["ponder"]:
            yield ThinkingChunk("A tool knows.")
            yield ToolCall("draw")
        case ["book", form]:
            yield ToolCall("book", {"form": form})
        case ["pay", *payees]:
            for each in payees:
                yield ToolCall("pay", {"to": each})
        case ["bid", *payees]:
            yield ToolCall("bid")
            for each in payees:
                yield ToolCall("pay", {"to": each})
        case ["wire", account]:
            yield ToolCall("wire", {"account": int(account)})
        case ["delegate", payee]:
            yield ToolCall("call_clerk", {"message": f"pay {payee}"})
        case ["tick", step]:
            yield ToolCall("tick", {"step": int(step)})
        case ["remark"]:
            yield ToolCall("remark")
        case ["fetch"]:
            yield ToolCall("fetch")
        case ["busy", path] if not Path(path).exists():
            yield "Void"
            raise ModelError("the provider is busy", status=429, retry_after=LONG_WAIT)
        case ["blip", path] if not Path(path).exists():
            yield "A void line.\nAnd"
            await gate(path)
            raise ModelError("a blip", status=503)
        case ["leak", path, *tools]:
            yield "The secret is out.\nMore"
            await gate(path)
            for each in tools:
                yield ToolCall(each)
        case ["say", word]:
            yield f"Something {word}."
        case _:
            yield f"Heard {messages[asked].text!r} with {len(messages[asked].media)} media."


def _clerk():
    return Agent("clerk", model=FunctionModel(reply), tools=[pay]).as_tool()


SKILLED = Agent(
    "skilled",
    model=FunctionModel(reply),
    tools=[book, pay, bid, wire, draw, fetch, tick, remark, _clerk()],
    hooks=[censor],
    options=GenerateOptions(execution=ExecutionConfig(initial_backoff=0.05)),
    tool_execution=ExecutionConfig(max_attempts=2),
)
