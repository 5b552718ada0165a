"""The benchmark turn, and the measurements that every system goes through."""

import asyncio
import itertools
import sqlite3
import statistics
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path
from typing import Any

MESSAGE = "m" * 100
CHUNKS = ["c" * 10] * 20
REPLY = "".join(CHUNKS)
TOOL_RESULT = "r" * 200
MESSAGES_PER_TURN = 4  # the user's, the call, the result, the reply

LATENCY_TURNS = 30
SESSIONS = 64
TURNS_PER_SESSION = 5
WARM_UP_SESSIONS = 12

Plain = dict[str, Any]
Turn = Callable[[str, str], Awaitable[str]]
"""Takes a session's name and a message, and returns the reply."""


def message(turn: int) -> str:
    """Each message carries its turn's number, so that the model can check its history."""
    return f"{turn:06}{MESSAGE[6:]}"


def wants_tool(history: int, latest_message: str) -> bool:
    """The model's one decision. It fails unless it was sent the whole history."""
    step = history - int(latest_message[:6]) * MESSAGES_PER_TURN
    if step not in (1, 3):
        raise AssertionError(f"{history} messages at turn {latest_message[:6]}")
    return step == 1


def request(message: str) -> Plain:
    # Not "role", or LangGraph's `DeltaChannel` would convert these to its slower message objects.
    return {"author": "user", "content": message}


def reply_to(messages: list[Plain]) -> Plain:
    """The model, for peers whose messages are plain dictionaries."""
    latest = next(message for message in reversed(messages) if message["author"] == "user")
    reply: Plain = {"author": "assistant", "content": "".join(CHUNKS)}
    if wants_tool(len(messages), latest["content"]):
        reply["tool_calls"] = [{"id": "1", "name": "lookup", "args": {"topic": "weather"}}]
    return reply


def tool_result() -> Plain:
    return {"author": "tool", "tool_call_id": "1", "content": TOOL_RESULT}


async def converse(turn: Turn, session: str, turns: range) -> list[float]:
    seconds = []
    for number in turns:
        started = time.perf_counter()
        reply = await turn(session, message(number))
        seconds.append(time.perf_counter() - started)
        if reply != REPLY:
            raise AssertionError(f"Wrong reply: {reply!r}")
    return seconds


async def burst(turn: Turn, name: str, sessions: int, turns: int = TURNS_PER_SESSION) -> float:
    """New sessions, all at once. Returns the turns a second."""
    started = time.perf_counter()
    await asyncio.gather(*(converse(turn, f"{name}-{n}", range(turns)) for n in range(sessions)))
    return sessions * turns / (time.perf_counter() - started)


async def waves(turn: Turn, name: str, seconds: float) -> int:
    """One burst after another, for at least so long. Returns how many turns that made."""
    end = time.monotonic() + seconds
    for wave in itertools.count(1):
        await burst(turn, f"{name}-{wave}", SESSIONS)
        if time.monotonic() >= end:
            break
    return wave * SESSIONS * TURNS_PER_SESSION


async def measure(turn: Turn) -> dict[str, float]:
    await burst(turn, "warm-up", WARM_UP_SESSIONS)
    p50 = statistics.median(await converse(turn, "alone", range(LATENCY_TURNS)))
    return {"p50_ms": p50 * 1000, "turns_per_second": await burst(turn, "crowd", SESSIONS)}


async def measure_growth(turn: Turn, store: Path, marks: list[int]) -> dict[str, float]:
    """Bytes that each turn of one session adds to the store, between one mark and the next."""
    growth = {}
    for start, end in zip([0, *marks], marks, strict=False):
        before = sqlite_size(store)
        await converse(turn, "long", range(start, end))
        growth[f"bytes_per_turn_to_{end}"] = (sqlite_size(store) - before) / (end - start)
    return growth


def sqlite_size(store: Path) -> int:
    """Of the database once its WAL is folded in."""
    with closing(sqlite3.connect(store)) as db:
        [(size,)] = db.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        )
    return int(size)
