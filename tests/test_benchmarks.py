"""The benchmarks notice what they are there to notice."""

import time
from types import SimpleNamespace

from benchmarks.scale import streaming
from benchmarks.scale.finding import ratio


async def test_a_stalled_agent_counts_towards_the_delay_of_its_chunks():
    chunks = streaming.tell_the_time([SimpleNamespace(text=str(time.monotonic() + 60))])
    await anext(chunks)

    time.sleep(0.3)

    stamp = float(await anext(chunks))
    assert time.monotonic() - stamp >= 0.2
    await chunks.aclose()


def test_a_ratio_of_uncounted_costs_meets_no_target():
    assert ratio("bytes", 0, 0, "kB").at_most(1.2).met is None
    assert ratio("bytes", 5, 0, "kB").at_most(1.2).met is None
    assert ratio("bytes", 5, 5, "kB").at_most(1.2).met is True
