"""Running a call as a Ray task, in a process of its own."""

import asyncio
from typing import Any, NamedTuple

import cloudpickle
import ray
from ray.exceptions import RayError, RayTaskError, RuntimeEnvSetupError, TaskUnschedulableError

from perdure.actors import limits
from perdure.actors.agent import subprocesses
from perdure.actors.agent.admission import unfit
from perdure.actors.agent.context import Line, ToolContext
from perdure.actors.agent.custom import Ledger
from perdure.actors.agent.hooks import HookError
from perdure.actors.agent.parcel import Parcel, unpack
from perdure.actors.agent.running import Attempt, Failed, Ran, run
from perdure.actors.cluster.fleet import RayFleet
from perdure.actors.effects import CutOff
from perdure.actors.errors import ConfigurationError
from perdure.actors.telemetry import tools as tool_spans
from perdure.actors.telemetry.context import SCENE, Scene, acting_in, show_log_ids
from perdure.actors.text import as_text, describe_error
from perdure.projections.messages import ToolUse


class _IsolatedCall(NamedTuple):
    parcel: Parcel
    actor: Any
    tag: str
    runtime_env: Any
    call: ToolUse
    number: int
    bounds: limits.Limits
    session_id: str
    turn_id: str
    user: str | None
    key: str
    scene: Scene | None
    states: bytes  # pickled apart, since their classes load only once the parcel has


class Isolation:
    def __init__(self, fleet: RayFleet, actor: str, parcel: Parcel) -> None:
        self._fleet = fleet
        self._actor = actor
        self._parcel = parcel
        self._lines: dict[str, Line] = {}

    async def progress(self, key: str, note: str) -> None:
        if line := self._lines.get(key):
            line.progress(note)

    async def ask(self, key: str, question: str, schema: dict[str, Any] | None) -> str:
        return await self._lines[key].ask(question, schema)

    async def run(self, attempt: Attempt, context: ToolContext) -> Ran:
        key, options = context.idempotency_key, attempt.tool._ray_options
        tag = f"{self._actor}/{key}/{attempt.number}/"
        try:
            isolated = _IsolatedCall(
                self._parcel,
                self._fleet.handle(self._actor),
                tag,
                options.get("runtime_env"),
                attempt.call,
                attempt.number,
                limits.in_force(),
                context.session_id,
                context.turn_id,
                context.user,
                key,
                SCENE.get(),
                cloudpickle.dumps(context._ledger.committed),
            )
            task = self._fleet.run_task(options, _run_alone, isolated)
        except Exception as error:
            return _not_run(error)
        self._lines[key] = line = context._line
        try:
            ran: Ran = await task
            return ran
        except asyncio.CancelledError:
            ray.cancel(task, force=True)
            ran = CutOff("stopped")
        except TaskUnschedulableError:
            wanted = {name: each for name, each in options.items() if name != "runtime_env"}
            return Failed(f"This attempt did not run. This machine's Ray cannot give it {wanted}.")
        except RuntimeEnvSetupError as error:
            return _not_run(error)
        except RayError:
            ran = CutOff("crashed")
        finally:
            if self._lines.get(key) is line:
                del self._lines[key]
        await asyncio.to_thread(subprocesses.kill_marked, tag)
        return ran


def _not_run(error: Exception) -> Failed:
    return Failed(f"This attempt did not run. {describe_error(error)}")


def _run_alone(isolated: _IsolatedCall) -> Ran:
    subprocesses.hide_sockets()
    show_log_ids()
    with limits.applied(isolated.bounds):
        ran = asyncio.run(_run_here(isolated))
    # An exception may not survive pickling.
    return ran._replace(error=None) if isinstance(ran, Failed) else ran


async def _run_here(isolated: _IsolatedCall) -> Ran:
    try:
        agent = unpack(isolated.parcel, isolated.runtime_env)
    except ConfigurationError as error:
        return _not_run(error)
    tool_spans.provide()
    subprocesses.mark_children(isolated.tag)
    try:
        ledger = Ledger(agent.reducers, cloudpickle.loads(isolated.states))
        facts = (isolated.session_id, isolated.turn_id, isolated.user, await agent.deps(), ledger)
        context = ToolContext(
            *facts, isolated.call.id, isolated.key, _Relay(isolated.actor, isolated.key)
        )
        tools = await agent.tools(context, isolated.call.name)
        if problem := unfit(isolated.call, tools):
            return Failed(problem)
        tool = tools[isolated.call.name]
        assert isolated.scene is not None
        with acting_in(isolated.scene):
            attempt = Attempt(
                tool, isolated.call, agent.policy(tool), isolated.number, agent.is_plan
            )
            return await run(attempt, context)
    except HookError as error:
        return _not_run(error)
    finally:
        await asyncio.gather(agent.close(), tool_spans.flush())


class _Relay(NamedTuple):
    actor: Any
    key: str

    def progress(self, note: object) -> None:
        # Waiting keeps the notes in order, and ahead of the result.
        self.actor.progress.remote(self.key, as_text(note)).future().result()

    async def ask(self, question: str, schema: dict[str, Any] | None) -> str:
        return await asyncio.to_thread(self.ask_sync, question, schema)

    def ask_sync(self, question: str, schema: dict[str, Any] | None) -> str:
        try:
            return str(self.actor.ask.remote(self.key, as_text(question), schema).future().result())
        except RayTaskError as error:
            if isinstance(error.cause, ValueError):
                raise error.cause from None
        except RayError:
            pass
        raise asyncio.CancelledError  # no answer will come, and the tool must not go on without
