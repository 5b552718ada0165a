"""The benchmarks notice what they are there to notice."""

import time
from types import SimpleNamespace

from benchmarks.scale import streaming


async def test_a_stalled_agent_counts_towards_the_delay_of_its_chunks():
    chunks = streaming.tell_the_time([SimpleNamespace(text=str(time.monotonic() + 60))])
    await anext(chunks)

    time.sleep(0.3)

    stamp = float(await anext(chunks))
    assert time.monotonic() - stamp >= 0.2
    await chunks.aclose()
