"""What becomes of a model's whole reply: hooks, structured output, and the admission of calls."""

from collections.abc import Sequence

from pydantic_core import from_json

from perdure.actors import limits
from perdure.actors.agent import hooks
from perdure.actors.agent.admission import admit, refusal
from perdure.actors.agent.context import Context
from perdure.actors.agent.definition import Definition, Tools
from perdure.actors.agent.output import OUTPUT_TOOL, REMINDER, Output
from perdure.actors.agent.preparing import Stopped
from perdure.actors.arguments import parse_arguments
from perdure.actors.effects import CallModel, Replied, Requested
from perdure.actors.text import describe_error
from perdure.projections.events import HookDecided
from perdure.projections.messages import STRUCTURED_OUTPUT, Message, Text, ToolUse, Usage
from perdure.projections.permissions import Rule


class _SentBack(Exception):
    """Holds the reply, and what the model is told of it."""


class ReplyHandler:
    def __init__(
        self,
        agent: Definition,
        effect: CallModel,
        context: Context,
        remembered: Sequence[Rule],
        output: Output | None,
    ) -> None:
        self._agent = agent
        self._effect = effect
        self._context = context
        self._remembered = remembered
        self._output = output
        self._decisions: list[HookDecided] = []
        self._usage: Usage | None = None

    async def on(self, reply: Message, tools: Tools) -> Replied:
        self._usage = reply.usage
        summing_up = self._effect.purpose == "SUMMARY"
        try:
            reply = await self._hooks(
                hooks.PostSummary if summing_up else hooks.PostReasoning, reply
            )
            calls = [each for each in reply.tool_calls if not (summing_up or self._is_answer(each))]
            if calls:
                # An answer that comes with other calls has not seen their results, so it goes.
                return self._replied(_keeping(reply, calls), await self._admit(calls, tools))
            reply = await self._hooks(hooks.PostCall, _keeping(self._structured(reply), []))
            return self._final(reply)
        except Stopped as stop:
            return self.stopped(stop.args[0])
        except _SentBack as sent:
            return self._replied(_keeping(sent.args[0], []), reason="REPAIR", hint=sent.args[1])

    def stopped(self, text: str) -> Replied:
        reply = Message(id=self._effect.model_call_id, role="assistant", content=(Text(text=text),))
        return self._replied(reply, reason="HOOK_STOP")

    def _is_answer(self, call: ToolUse) -> bool:
        return self._output is not None and call.name == OUTPUT_TOOL

    def _structured(self, reply: Message) -> Message:
        """With an output type, the reply's text becomes the value's JSON."""
        if self._output is None:
            return reply
        answer = next(filter(self._is_answer, reply.tool_calls), None)
        try:
            if answer is None:
                return reply.with_text(self._output.from_text(reply.text))
            reply = reply.with_text(answer.input_json)
            return reply.with_text(self._output.from_arguments(answer.input_json))
        except ValueError as error:
            raise _SentBack(reply, f"{error} {REMINDER}") from None

    def _final(self, reply: Message) -> Replied:
        reply, agent, effect = _keeping(reply, []), self._agent.agent, self._effect
        if self._output is None:
            limit = "MAX_ITERATIONS" if effect.steps >= agent.max_iterations else "MAX_TOOL_CALLS"
            return self._replied(reply, reason=limit if effect.purpose == "SUMMARY" else None)
        if any(decided.point == "PostCall" for decided in self._decisions):
            try:
                reply = reply.with_text(self._output.from_text(reply.text))
            except ValueError as error:
                raise hooks.HookError(f"A PostCall hook spoilt the output. {error}") from None
        metadata = reply.metadata | {STRUCTURED_OUTPUT: from_json(reply.text)}
        reply = reply.model_copy(update={"metadata": metadata})
        return self._replied(reply, reason="STRUCTURED_OUTPUT")

    async def _admit(self, calls: list[ToolUse], tools: Tools) -> tuple[Requested, ...]:
        most = self._agent.agent.max_tool_calls
        room = len(calls) if most is None else max(most - self._effect.tool_calls, 0)
        admitted = [
            await admit(self._agent, tools, call, self._context, self._remembered, self._decisions)
            for call in calls[:room]
        ]
        reason = f"The tool was not run: a turn makes at most {most} tool calls."
        return (*admitted, *(refusal(call, reason) for call in calls[room:]))

    async def _hooks(self, point: type[hooks.PostModel], reply: Message) -> Message:
        if point not in self._agent.hooks:
            return reply
        event = point(self._context, reply)
        if not (changed_by := await self._agent.hooks.decide(event)):
            return reply
        stop = event._says("stop")
        self._decisions.append(HookDecided(point=point.__name__, changed_by=changed_by, stop=stop))
        if stop is not None:
            raise Stopped(stop)
        reply = _checked(event.reply, reply)
        if (feedback := event._says("retry")) is not None:
            raise _SentBack(reply, feedback)
        return reply

    def _replied(
        self,
        reply: Message,
        calls: tuple[Requested, ...] = (),
        reason: str | None = None,
        hint: str | None = None,
    ) -> Replied:
        content = reply.content if calls or reply.text else reply.with_text("").content
        reply = reply.model_copy(update={"content": content, "usage": self._usage})
        return Replied(
            reply, calls, reason, hint, (*self._context._ledger.take(), *self._decisions)
        )


def _keeping(reply: Message, calls: list[ToolUse]) -> Message:
    if len(calls) == len(reply.tool_calls):
        return reply
    ids = {call.id for call in calls}
    content = tuple(each for each in reply.content if each.type != "tool_use" or each.id in ids)
    return reply.model_copy(update={"content": content})


def _checked(changed: object, original: Message) -> Message:
    """A hook's reply, as the log will give it back. Calls that it added get ids of our own."""
    try:
        if not isinstance(changed, Message) or changed.role != "assistant":
            raise ValueError("It must be the assistant's Message. See reply.with_text().")
        reply = Message.model_validate_json(changed.model_dump_json(warnings="error"))
        if reply.media or reply.tool_results or len(reply.tool_calls) > limits.CALLS_PER_REPLY:
            raise ValueError(f"It may hold text, thinking and {limits.CALLS_PER_REPLY} tool calls.")
        if any(parse_arguments(each.input_json) is None for each in reply.tool_calls if each.input):
            raise ValueError("A call's arguments are nested too deeply.")
    except ValueError as error:
        raise hooks.HookError(f"A hook's reply cannot be stored: {describe_error(error)}") from None
    free = {call.id for call in original.tool_calls}
    content = list(reply.content)
    for at, block in enumerate(content):
        if block.type == "tool_use":
            id = block.id if block.id in free else f"call_{original.id}_h{at}"
            free.discard(id)
            content[at] = block.model_copy(update={"id": id})
    return reply.model_copy(update={"content": tuple(content), "id": original.id})
