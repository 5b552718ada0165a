"""Deciding on a call before it runs. The ruling commits with the reply that asks for it."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from perdure.actors import limits
from perdure.actors.agent import threads
from perdure.actors.agent.context import Context
from perdure.actors.agent.definition import Definition, Tools
from perdure.actors.agent.hooks import HookError, PreActing
from perdure.actors.agent.preparing import Stopped
from perdure.actors.agent.tools import Tool
from perdure.actors.arguments import json_rule, parse_arguments
from perdure.actors.effects import Requested, Ruling
from perdure.actors.text import as_text, brief, describe_error, excerpt, problems
from perdure.projections.events import HookDecided
from perdure.projections.messages import ToolUse
from perdure.projections.permissions import Rule


async def admit(
    agent: Definition,
    tools: Tools,
    call: ToolUse,
    context: Context,
    remembered: Sequence[Rule],
    decisions: list[HookDecided],
) -> Requested:
    """Adds what hooks changed to `decisions`. Raises `Stopped`."""
    call = call.model_copy(update={"provider_data": None}) if call.provider_data else call
    if problem := unfit(call, tools):
        return refusal(call, problem)
    tool, ruling = tools[call.name], None
    if PreActing in agent.hooks:
        try:
            call, ruling = await _ask_hooks(agent, call, context, decisions)
        except HookError as error:
            return refusal(call, f"The tool was not run. {error}")
    if tool._delegate:  # no function will look at its arguments
        try:
            tool._arguments(call.input_json)
        except ValidationError as error:
            return refusal(call, wrong_arguments(error))
    if ruling is None or ruling.behavior == "ask":
        ruling = await rule_on(agent, tool, call, remembered, context, ruling)
    sequential = tool.sequential or not agent.agent.parallel_tools
    return Requested(call, tool.idempotent, sequential, ruling, tool._delegate)


def unfit(call: ToolUse, tools: Tools) -> str | None:
    if call.name not in tools:
        known = ", ".join(tools) or "none"
        return f"There is no tool named {call.name!r:.200}. Available tools: {known}."
    if call.content is not None:
        return f"The tool was not run: its arguments must be {json_rule()}."
    return None


def wrong_arguments(error: ValidationError) -> str:
    return f"The tool was not run: its arguments are wrong. {problems(error)}"


def refusal(call: ToolUse, reason: str) -> Requested:
    return Requested(call, idempotent=True, ruling=_error(reason))


async def rule_on(
    agent: Definition,
    tool: Tool[..., Any],
    call: ToolUse,
    remembered: Sequence[Rule],
    context: Context | None,
    prior: Ruling | None = None,
) -> Ruling | None:
    """Without a context, the tool's approval function is not asked."""
    permissions = agent.agent.permissions
    if not (prior or tool.approval or permissions.mode or remembered):
        return None

    async def own_check() -> Ruling | None:
        verdict: object = tool.approval
        if callable(tool.approval):
            verdict = context and await _ask_function(tool, arguments, context)
        reason = as_text(verdict) if isinstance(verdict, str) else "This call needs approval."
        return Ruling("ask", brief(reason), "tool") if verdict else None

    try:
        try:
            arguments = tool._arguments(call.input_json)
        except ValidationError as error:
            return _error(wrong_arguments(error))  # nobody is asked about a call that cannot run
        ruling = await permissions._rule_on(tool, arguments, remembered, own_check, prior)
    except (Exception, SystemExit) as error:
        return _error(f"The tool was not run: checking it failed ({describe_error(error)}).")
    return ruling or (Ruling("allow", by="tool") if callable(tool.approval) else None)


async def _ask_function(
    tool: Tool[..., Any], arguments: dict[str, Any], context: Context
) -> object:
    assert callable(tool.approval)
    parameters = inspect.signature(tool.approval).parameters.values()
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
    known = {"context": context} | arguments
    wanted = {name: known.get(name) for name in tool._checked()}
    return await threads.call(tool.approval, **(arguments if takes_all else {}) | wanted)


async def _ask_hooks(
    agent: Definition, call: ToolUse, context: Context, decisions: list[HookDecided]
) -> tuple[ToolUse, Ruling | None]:
    event = PreActing(context, call.model_copy(deep=True), copy.deepcopy(call.input))
    changed_by = await agent.hooks.decide(event)
    if event.call != call:  # ignoring it would run the call that the hook meant to prevent
        raise HookError("A hook must change event.arguments, and not event.call.")
    if not changed_by:
        return call, None
    stop = event._says("stop")
    decisions.append(
        HookDecided(point="PreActing", changed_by=changed_by, tool_call_id=call.id, stop=stop)
    )
    if stop is not None:
        raise Stopped(stop)
    if (arguments := parse_arguments(as_text(event.arguments))) is None:
        raise HookError(f"A hook must leave the arguments as {json_rule()}.")
    call = call.model_copy(update={"input": arguments})
    by = f"hook {changed_by[-1]}"
    if (reason := event._says("deny")) is not None:
        return call, Ruling("deny", reason, by)
    return call, None if (reason := event._says("ask")) is None else Ruling("ask", reason, by)


def _error(reason: str) -> Ruling:
    return Ruling("error", excerpt(as_text(reason), limits.in_force().tool_result_chars))
