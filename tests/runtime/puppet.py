"""An agent that does what its message scripts, so that a test can stop it at any point.

The test and the actors are different processes. They meet on a `Stage`: a folder in which models
and tools keep ledgers of what they really did, and wait at gates that the test opens.
"""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from perdure import Agent, ModelError, ToolContext, Usage, tool
from perdure.testing import FunctionModel, ToolCall
from tests.support import is_running, wait_until

POLL_SECONDS = 0.01


class Stage:
    def __init__(self, folder):
        self.folder = Path(folder)

    def script(self, *replies):
        """A message. Each reply is a list of text, `call`, `gate` and `fail`; then comes "Done"."""
        return json.dumps({"stage": str(self.folder), "replies": replies})

    def open(self, gate):
        (self.folder / f"{gate}.gate").touch()

    def is_open(self, gate):
        return gate is None or (self.folder / f"{gate}.gate").exists()

    async def pass_through(self, gate):
        while not self.is_open(gate):
            await asyncio.sleep(POLL_SECONDS)

    def record(self, ledger, **facts):
        with (self.folder / f"{ledger}.ledger").open("a") as file:
            file.write(json.dumps({"pid": os.getpid(), **facts}) + "\n")

    def ledger(self, name):
        path = self.folder / f"{name}.ledger"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def wait_for(self, ledger, count=1):
        wait_until(lambda: len(self.ledger(ledger)) >= count)
        return self.ledger(ledger)

    def last_context(self):
        """What the model was last sent after the script, as "role: text"."""
        return self.ledger("model")[-1]["context"]


def call(name, **arguments):
    return {"call": name, "arguments": arguments}


def gate(name):
    return {"gate": name}


def fail(until=None):
    return {"fail": until or "never"}


async def puppet_model(messages):
    check_valid(messages)
    submitted = [i for i, m in enumerate(messages) if m.role == "user" and not m.metadata]
    start = max(submitted, default=0)
    command, since = messages[start].text, messages[start + 1 :]
    if not command.startswith("{"):
        yield "Heard: " + " | ".join(m.text[:40] for m in messages if m.role == "user")
        yield Usage(input_tokens=len(messages), output_tokens=1)
        return
    script = json.loads(command)
    stage = Stage(script["stage"])
    stage.record("model", context=[f"{m.role}: {m.text}" for m in since])
    replies = script["replies"][sum(m.role == "assistant" for m in since) :]
    for piece in replies[0] if replies else ["Done"]:
        match piece:
            case {"gate": name}:
                await stage.pass_through(name)
            case {"fail": until} if not stage.is_open(until):
                raise ModelError("the provider is down", transient=False)
            case {"call": name, "arguments": arguments}:
                yield ToolCall(name, {"stage": script["stage"], **arguments})
            case str():
                yield piece


def check_valid(messages):
    """Promise 7. A violation fails the turn, and so whichever test ran it."""
    awaited = []
    for message in messages:
        results = [result.id for result in message.tool_results]
        assert results == awaited[:1], "a call and its result are apart"
        awaited = awaited[1:] or [each.id for each in message.tool_calls]
    assert not awaited, "a call has no result"


def begin(name, stage, context):
    Stage(stage).record(name, key=context.idempotency_key, user=context.user)
    context.progress(f"{name} began")
    return Stage(stage)


def charge(stage: str, context: ToolContext, gate: str | None = None):
    """Blocking, and not safe to repeat."""
    stage = begin("charge", stage, context)
    while not stage.is_open(gate):
        time.sleep(POLL_SECONDS)
    return "charged"


async def transfer(stage: str, context: ToolContext, gate: str | None = None):
    """Async, and not safe to repeat."""
    await begin("transfer", stage, context).pass_through(gate)
    return "transferred"


@tool(idempotent=True)
async def lookup(stage: str, context: ToolContext, gate: str | None = None, answer: str = "found"):
    await begin("lookup", stage, context).pass_through(gate)
    return answer


@tool(external=True)
def ask(stage: str, question: str = "Go on?"):
    raise AssertionError("an external tool's body never runs")


@tool(idempotent=True)
def crash(stage: str, context: ToolContext):
    Stage(stage).record("crash")
    os.kill(os.getpid(), signal.SIGKILL)


@tool(idempotent=True)
def spawn(stage: str, context: ToolContext, gate: str, detach: bool = False):
    """Starts a child, which starts a grandchild."""
    sleep = "import time; time.sleep(600)"
    parent = (
        f"import subprocess, sys; print(subprocess.Popen([sys.executable, '-c', {sleep!r}]).pid, "
        f"flush=True); {sleep}"
    )
    survivors = [
        pid for entry in Stage(stage).ledger("spawn") for pid in entry["family"] if is_alive(pid)
    ]
    if not Stage(stage).ledger("spawn"):
        child = subprocess.Popen(
            [sys.executable, "-c", parent], stdout=subprocess.PIPE, start_new_session=detach
        )
        Stage(stage).record("spawn", family=[child.pid, int(child.stdout.readline())])
    while not Stage(stage).is_open(gate):
        time.sleep(POLL_SECONDS)
    return f"{len(survivors)} survivors"


@tool(idempotent=True)
def fork(stage: str, gate: str):
    """As `multiprocessing` does. The child has every socket that its parent had open."""
    stage = Stage(stage)
    if not stage.ledger("fork") and os.fork() == 0:
        stage.record("fork", parent=os.getppid())
        time.sleep(600)
        os._exit(0)
    while not stage.is_open(gate):
        time.sleep(POLL_SECONDS)


async def leave(stage: str):
    """As a program's `main` does on bad arguments."""

    async def main():
        sys.exit(2)

    await asyncio.create_task(main())


def is_alive(pid):
    try:
        return is_running(psutil.Process(pid))
    except psutil.NoSuchProcess:
        return False


TOOLS = [
    charge,
    transfer,
    lookup,
    ask,
    crash,
    spawn,
    leave,
    fork,
    tool(lookup, name="gated_lookup", approval=True),
    tool(fork, name="fork_alone", isolated=True),
    tool(charge, name="charge_alone", isolated=True),
    tool(spawn.function, name="spawn_alone", isolated=True, idempotent=True),
    tool(crash.function, name="crash_alone", isolated=True),
]
PUPPET = Agent("puppet", model=FunctionModel(puppet_model), tools=TOOLS)
