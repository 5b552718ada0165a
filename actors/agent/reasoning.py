"""One step of a turn: prepare a request, call the model, and make something of its reply."""

from collections.abc import Awaitable, Sequence

from perdure.actors.agent import hooks
from perdure.actors.agent.context import Context
from perdure.actors.agent.definition import Definition, Tools
from perdure.actors.agent.jobs import Job
from perdure.actors.agent.model import ModelRequest, is_overflow
from perdure.actors.agent.options import GenerateOptions
from perdure.actors.agent.output import OUTPUT_TOOL, REMINDER, Output
from perdure.actors.agent.planning import PlanError, PlanRequest
from perdure.actors.agent.preparing import Preparation, Stopped
from perdure.actors.agent.replying import ReplyHandler
from perdure.actors.agent.services import AgentServices
from perdure.actors.agent.session_view import SessionView
from perdure.actors.agent.streaming import describe_failure, stream_reply
from perdure.actors.effects import CallModel, Fragment, ModelFailed, Replied, Retry
from perdure.projections.messages import Message, Text
from perdure.projections.permissions import Rule

SUMMARY_PROMPT = (
    "You have reached the limit of steps for this request and can call no more tools. "
    "Answer now with what you have found, and say what is still open."
)


class Step:
    def __init__(
        self,
        agent: Definition,
        view: SessionView,
        effect: CallModel,
        context: Context,
        services: AgentServices,
        remembered: Sequence[Rule],
        job: Job,
    ) -> None:
        self._agent = agent
        self._view = view
        self._effect = effect
        self._context = context
        self._services = services
        self._job = job
        self._preparation = Preparation(agent.hooks, view, effect, context, job.record)
        self._summing_up = effect.purpose == "SUMMARY"
        self._model = min(effect.backoff.fallback, len(agent.models) - 1)
        self._policy = agent.policies[self._model]
        self._output = agent.agent._output
        if (schema := effect.output_schema) and not (
            self._output and self._output.schema == schema
        ):
            self._output = Output.of_schema(schema)
        self._replies = ReplyHandler(agent, effect, context, remembered, self._output)

    async def run(self) -> Replied | Retry | ModelFailed:
        """Raises `HookError`."""
        if spent := self._spent():
            return spent
        try:
            request, tools = await self._request()
            try:
                reply = await self._ask(request)
            except Exception as error:
                return await self._failed(error)
        except Stopped as stop:
            return self._replies.stopped(stop.args[0])
        return await self._replies.on(reply, tools)

    def _spent(self) -> ModelFailed | None:
        agent, effect = self._agent.agent, self._effect
        if agent.max_turn_tokens is not None and effect.tokens >= agent.max_turn_tokens:
            return ModelFailed(
                f"The turn has used {effect.tokens:,} tokens, and max_turn_tokens is "
                f"{agent.max_turn_tokens:,}.",
                "MAX_TOKENS",
            )
        if effect.repairs > agent.max_repairs:
            return ModelFailed(
                f"The model's reply was sent back {effect.repairs} time(s), and max_repairs is "
                f"{agent.max_repairs}. {self._latest_hint()}",
                "INVALID_OUTPUT",
            )
        return None

    def _latest_hint(self) -> str:
        for message in reversed(self._view.messages):
            if message.role != "user":
                break
            if message.input_kind == "hint":
                return message.text
        return ""

    async def _request(self) -> tuple[ModelRequest, Tools]:
        agent, context, preparation = self._agent, self._context, self._preparation
        self._services.messages = messages = await preparation.screened()
        self._services.messages = messages = await preparation.compacted(hooks.PreContext, messages)
        messages = self._view.windowed(messages)
        tools = {} if self._summing_up else await agent.tools(context)
        instructions = await agent.instructions(context)
        if self._summing_up:
            messages.append(
                Message(id="summary", role="user", content=(Text(text=SUMMARY_PROMPT),))
            )
        point = hooks.PreSummary if self._summing_up else hooks.PreReasoning
        event = point(context, instructions, messages, list(tools), agent.options[self._model])
        await preparation.adjust(event)

        tools = {name: tools[name] for name in event.tools}
        schemas = [each.schema for each in tools.values()]
        instructions, options = event.instructions, event.options
        if self._output:
            schemas.append(self._output.tool)
            instructions = f"{instructions}\n\n{REMINDER}".lstrip()
        options = self._with_tool_choice(options, [each.name for each in schemas])
        messages = list(await self._view.with_media(event.messages))
        if instructions:
            system = Message(id="instructions", role="system", content=(Text(text=instructions),))
            messages.insert(0, system)
        if agent.is_plan:
            retrying = self._effect.retrying
            return PlanRequest(
                messages, schemas, options, context=context, retrying=retrying
            ), tools
        return ModelRequest(messages, schemas, options), tools

    def _with_tool_choice(self, options: GenerateOptions, offered: list[str]) -> GenerateOptions:
        choice = options.tool_choice
        if not offered or choice not in (*offered, "auto", "none", "required"):
            choice = None  # providers refuse a choice among tools that are not there
        may_force = self._output and self._agent.agent.output_mode == "tool_choice"
        if may_force and (len(offered) == 1 or self._latest_hint().endswith(REMINDER)):
            choice = OUTPUT_TOOL
        return options if choice == options.tool_choice else options.replace(tool_choice=choice)

    async def _ask(self, request: ModelRequest) -> Message:
        point = hooks.SummaryChunk if self._summing_up else hooks.ReasoningChunk
        watched, shown = point in self._agent.hooks, request.options.stream is not False

        def emit(shape: Fragment, text: str) -> Awaitable[None] | None:
            if shown and not (self._summing_up and shape.call_id):
                self._job.emit(shape, text)
            if not watched:
                return None
            event = point(self._context, text, "thinking" if shape.thinking else "text")
            event.kind = "arguments" if shape.call_id else event.kind
            return self._agent.hooks.notify(event)

        model, seconds = self._agent.models[self._model], self._policy.seconds
        return await stream_reply(model, request, self._effect.model_call_id, emit, seconds)

    async def _failed(self, error: Exception) -> Retry | ModelFailed:
        text = describe_failure(error)
        await self._agent.hooks.notify(hooks.Error(self._context, "model", text, error))
        if isinstance(error, PlanError):
            return ModelFailed(text, error.reason)
        if is_overflow(error):
            messages = list(self._services.messages)
            if await self._preparation.compacted(hooks.ContextOverflow, messages) is not messages:
                return Retry(text, 0)
        attempts = self._effect.backoff.failures + 1
        wait = self._policy.next_wait(error, attempts)
        # A fallback is quicker than a provider that asks for a long rest.
        has_fallback = self._model + 1 < len(self._agent.models)
        if has_fallback and (wait is None or wait > self._policy.max_backoff):
            return Retry(text, 0, self._model + 1)
        if wait is not None:
            return Retry(text, wait)
        return ModelFailed(text if attempts == 1 else f"{text} (attempt {attempts})")
