"""Many sessions that stream at a model's pace, each with a reader."""

import asyncio
import statistics
import time
from array import array
from collections.abc import AsyncIterator, Sequence

from benchmarks.machine import scratch
from benchmarks.scale.finding import Finding
from perdure import Agent, AsyncRuntime, Message
from perdure.testing import FunctionModel

CHUNKS_PER_SECOND = 20
RAMP_SECONDS = 5  # the turns start evenly over this time
SETTLE_SECONDS = 3
MEASURED_SECONDS = 15
KEEPING_UP = 0.98  # of the chunks that are due


async def tell_the_time(messages: Sequence[Message]) -> AsyncIterator[str]:
    """Until the time in the message. Processes share the monotonic clock."""
    due, end = time.monotonic(), float(messages[-1].text)
    while due < end:
        # By a timetable, as a provider's chunks would come, and wait, however busy we are.
        yield f"{due:.4f} "
        due += 1 / CHUNKS_PER_SECOND
        await asyncio.sleep(max(0, due - time.monotonic()))


agent = Agent("clock", model=FunctionModel(tell_the_time))


async def streams(sessions: int) -> list[Finding]:
    delays = array("d")  # of the chunks due in the measured time, whenever they arrived
    arrived = 0  # in the measured time, whenever they were due

    async def read(number: int) -> None:
        nonlocal arrived
        await asyncio.sleep(RAMP_SECONDS * number / sessions)
        async for event in runtime.session(agent, str(number)).stream(str(end)):
            now, stamps = time.monotonic(), event.text.split()  # chunks may have been merged
            arrived += len(stamps) if start <= now < end else 0
            delays.extend(now - stamp for stamp in map(float, stamps) if stamp >= start)
        if event.type != "turn/completed":
            raise AssertionError(f"A turn ended with {event.type}: {event.payload}")

    with scratch() as folder:
        async with AsyncRuntime([agent], store=folder / "store.db") as runtime:
            await runtime.call(agent, "0")
            start = time.monotonic() + RAMP_SECONDS + SETTLE_SECONDS
            end = start + MEASURED_SECONDS
            await asyncio.gather(*map(read, range(sessions)))

    due, rate = sessions * CHUNKS_PER_SECOND, arrived / MEASURED_SECONDS
    cuts = statistics.quantiles(delays, n=100)
    title = f"{sessions:,} streams"
    detail = f"{due:,} are due"
    return [
        Finding(f"{title}: read", rate, "chunks/s", detail=detail).at_least(KEEPING_UP * due),
        Finding(f"{title}: from chunk to reader, p50", cuts[49] * 1000, "ms"),
        Finding(f"{title}: from chunk to reader, p99", cuts[98] * 1000, "ms").at_most(250),
    ]
