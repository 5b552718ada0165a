"""What a local sandbox adds to a command: `python -m benchmarks.sandbox`."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator, Sequence

import uvloop

from benchmarks import machine
from perdure import Agent, AsyncRuntime, Message
from perdure.sandbox import LocalSandbox
from perdure.testing import FunctionModel, ToolCall

CALLS = 50  # in a turn
ROUNDS = 5


async def model(messages: Sequence[Message]) -> AsyncIterator[str | ToolCall]:
    results = [each.text for each in messages if each.role == "tool"]
    if any(each != "Exit code: 0" for each in results):
        raise AssertionError(f"A command failed: {results[-1]}")
    yield ToolCall("execute", {"command": "true"}) if len(results) < CALLS else "Done"


async def execute(command: str) -> str:
    process = await asyncio.create_subprocess_exec("/bin/bash", "-c", command)
    return f"Exit code: {await process.wait()}"


async def warm_calls(runtime: AsyncRuntime, agent: Agent, id: str) -> list[float]:
    """From each result to the next, without the one that starts the sandbox."""
    times, last = [], 0.0
    async for _ in runtime.session(agent, id).stream("Go", types=["tool/result"]):
        times.append(1000 * ((now := time.perf_counter()) - last))
        last = now
    if len(times) != CALLS:
        raise AssertionError(f"{agent.name} made {len(times)} calls.")
    return times[1:]


async def main() -> None:
    machine.drop_foreign_settings()
    parts = {
        "bash on the host": {"tools": [execute]},
        "a session's sandbox": {"capabilities": [LocalSandbox()]},
        "a shared sandbox": {"capabilities": [LocalSandbox(scope="agent")]},
    }
    agents = {
        name: Agent(f"a{n}", model=FunctionModel(model), max_iterations=CALLS + 1, **its)
        for n, (name, its) in enumerate(parts.items())
    }
    times: dict[str, list[float]] = {name: [] for name in agents}
    with machine.scratch() as folder:
        async with AsyncRuntime(agents.values(), store=folder / "store.db") as runtime:
            for round in range(ROUNDS):
                for name, agent in agents.items():
                    times[name] += await warm_calls(runtime, agent, str(round))
    plain = statistics.median(times["bash on the host"])
    for name, each in times.items():
        median = statistics.median(each)
        print(f"{name:22}{median:6.1f} ms a step, {median - plain:+6.1f}")


uvloop.run(main())
