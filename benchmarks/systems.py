"""The rows of the comparison."""

import subprocess
from typing import NamedTuple

from benchmarks import machine
from tests.databases.postgres import program


class System(NamedTuple):
    title: str
    form: str  # an async context manager, which takes a store's address and gives a `Turn`
    backend: str = "sqlite"
    peer: bool = True
    sustained: bool = False


_PERDURE = "benchmarks.on_perdure:system"

SYSTEMS = {
    "perdure": System("perdure", _PERDURE, peer=False, sustained=True),
    "traced": System("perdure, traced", _PERDURE, "traced", peer=False, sustained=True),
    "http": System("perdure over HTTP", "benchmarks.over_http:system", peer=False),
    "langgraph": System("LangGraph, bare", "benchmarks.on_langgraph:bare_on_sqlite"),
    "langgraph-usual": System("LangGraph, as documented", "benchmarks.on_langgraph:usual"),
    "dbos": System("DBOS", "benchmarks.on_dbos:on_sqlite"),
    "agents": System("OpenAI Agents SDK", "benchmarks.on_openai_agents:system"),
    "temporal": System("Temporal", "benchmarks.on_temporal:system", "temporal"),
    "perdure-pg": System("perdure", _PERDURE, "postgres", peer=False),
    "langgraph-pg": System(
        "LangGraph, bare", "benchmarks.on_langgraph:bare_on_postgres", "postgres"
    ),
    "dbos-pg": System("DBOS", "benchmarks.on_dbos:launched", "postgres"),
}
_PACKAGES = [
    "perdure",
    "ray",
    "langgraph",
    "langgraph-checkpoint-sqlite",
    "langgraph-checkpoint-postgres",
    "dbos",
    "openai-agents",
    "temporalio",
]


def versions(names: list[str]) -> dict[str, str]:
    found = machine.describe(*_PACKAGES)
    for server in sorted({SYSTEMS[name].backend for name in names} & {"postgres", "temporal"}):
        said = subprocess.check_output([program(server), "--version"], text=True)
        found[server] = said.removeprefix(server).strip()
    return found
