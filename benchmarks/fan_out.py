"""One turn with 200 children, against as many plain sessions: `python -m benchmarks.fan_out`."""

import statistics
import time

import uvloop

from benchmarks import machine
from benchmarks.on_perdure import agent, turn_on
from benchmarks.workload import REPLY, SESSIONS, burst, message
from perdure import AsyncRuntime
from perdure.teams import ParallelMap, Workflow

CHILDREN = 200
ROUNDS = 7

fan = Workflow(
    "fan",
    ParallelMap(agent, over="messages"),
    state={"messages": [message(0)] * CHILDREN},
    output=list[str],
)


async def fanned_out(runtime: AsyncRuntime, id: str) -> float:
    started = time.perf_counter()
    if (await runtime.session(fan, id).call("Go")).output != [REPLY] * CHILDREN:
        raise AssertionError("A child gave a wrong reply.")
    return CHILDREN / (time.perf_counter() - started)


async def main() -> None:
    machine.drop_foreign_settings()
    with machine.scratch() as folder:
        async with AsyncRuntime([fan], store=folder / "store.db") as runtime:
            turn = turn_on(runtime, agent)
            rounds = [
                (await burst(turn, f"plain-{n}", SESSIONS), await fanned_out(runtime, str(n)))
                for n in range(ROUNDS + 1)
            ]
    plain, children = map(statistics.median, zip(*rounds[1:], strict=True))
    print(f"{children:.0f} children's turns a second, {children / plain:.2f} of {plain:.0f} plain")


uvloop.run(main())
