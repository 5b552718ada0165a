"""From a script's launch to its first finished turn, against Ray's own start."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping

from benchmarks.machine import scratch
from benchmarks.scale.finding import Finding, ratio

ROUNDS = 3

PERDURE = """
import sys, time
from benchmarks.on_perdure import agent
from benchmarks.workload import message
from perdure import Runtime

with Runtime([agent], store=sys.argv[1]) as runtime:
    runtime.session(agent, "first").call(message(0))
    print(time.monotonic())
"""

BARE_RAY = """
import time
import ray

@ray.remote
class Actor:
    def ping(self):
        pass

ray.init(address="local", include_dashboard=False)
actors = [Actor.remote(), Actor.remote()]
ray.get([actor.ping.remote() for actor in actors])
print(time.monotonic())
"""

QUIET_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # its switch for binding to loopback
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


def first_turn() -> list[Finding]:
    rounds = [(_seconds(PERDURE), _seconds(BARE_RAY, QUIET_RAY)) for _ in range(ROUNDS)]
    ours, bare = map(statistics.median, zip(*rounds, strict=True))
    title = "Launch to first finished turn, against ray.init and two actors"
    return [ratio(title, ours, bare, "s").at_most(1.3)]


def _seconds(script: str, variables: Mapping[str, str] = {}) -> float:
    with scratch() as home:
        # Without this file in its home, a plain Ray asks cloud metadata addresses where it is.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        command = [sys.executable, "-c", script, str(home / "store.db")]
        environment = {**os.environ, **variables, "HOME": str(home)}
        launched = time.monotonic()
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"A launch failed:\n{done.stderr}")
    return float(done.stdout.split()[-1]) - launched
