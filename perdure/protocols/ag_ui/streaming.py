"""A run's events: a projection of the session's log, up to where its turn comes to rest."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any

from ag_ui import core as ag

from perdure.eventstore.errors import PerdureError
from perdure.eventstore.events import Payload
from perdure.following import unseen_records, watch_turn
from perdure.projections import events as ev
from perdure.projections.messages import ToolUse
from perdure.projections.replay import replay
from perdure.projections.turns import Outcome
from perdure.protocols.ag_ui.accepting import Accepted
from perdure.protocols.ag_ui.frontend import StateChanged
from perdure.protocols.ag_ui.interrupts import interrupt_for, is_frontend_call, pause_of
from perdure.protocols.ag_ui.messages import history, is_current
from perdure.protocols.ag_ui.thread import Thread, same_json

PROTOCOL_VERSION = "1.0"


async def stream(
    thread: Thread, run: ag.RunAgentInput, accepted: Accepted | PerdureError
) -> AsyncGenerator[ag.BaseEvent, None]:
    yield ag.RunStartedEvent(
        thread_id=run.thread_id, run_id=run.run_id, protocol_version=PROTOCOL_VERSION
    )
    try:
        if isinstance(accepted, PerdureError):
            raise accepted
        async with aclosing(_follow(thread, run, accepted)) as events:
            async for event in events:
                yield event
    except PerdureError as error:
        yield ag.RunErrorEvent(message=str(error), code=type(error).__name__)


async def _follow(
    thread: Thread, run: ag.RunAgentInput, accepted: Accepted
) -> AsyncGenerator[ag.BaseEvent, None]:
    if (log_id := accepted.log_id) is None:
        yield ag.RunFinishedEvent(thread_id=run.thread_id, run_id=run.run_id)
        return

    async def snapshot(through: int) -> ag.BaseEvent:
        messages = await history(thread.store, log_id, through, run.messages, accepted.messages)
        return ag.MessagesSnapshotEvent(messages=messages)

    view, driver = _View(run), thread.session._driver
    # A reply that is under way is sent again from its start.
    model = thread.state.turn.model if thread.state.turn else None
    after = model.dispatch.seq if model else thread.state.seq
    if not (accepted.acted and await is_current(thread, run.messages)):
        yield await snapshot(thread.state.seq)
    if thread.shared and (run.state is None or not accepted.acted):
        for event in view.state(thread.shared.state):
            yield event
    if accepted.turn_id is None:
        yield ag.RunFinishedEvent(thread_id=run.thread_id, run_id=run.run_id)
        return

    outcome = None
    while outcome is None:
        update = await watch_turn(driver, thread.session._key, log_id, accepted.turn_id, after)
        if update.log_id != log_id:
            yield ag.RunErrorEvent(message="The session was deleted.", code="StateError")
            return
        # The turns ahead of this one are part of the thread too.
        async for record in unseen_records(driver, update, after):
            for event in view.apply(ev.decode(record).payload):
                yield event
            if view.is_stale:
                view.is_stale = False
                yield await snapshot(record.seq)
        after, outcome = update.head, update.outcome

    tools = accepted.frontend_tools
    calls = [each.call for each in outcome.pending if is_frontend_call(each, tools)]
    asked = [interrupt_for(each) for each in outcome.pending if not is_frontend_call(each, tools)]
    if outcome.status in ("interrupted", "queued") and not outcome.pending:
        state, _ = await replay(thread.store, log_id, after)
        asked = [pause_of(state.turn)] if state.turn else []
    for event in view.close():
        yield event
    # The outcome may name only calls of this run, and an approval may have changed one.
    for call in () if asked else calls:
        for event in view.call(call, None):
            yield event
    yield _ending(run, outcome, calls, asked)


def _ending(
    run: ag.RunAgentInput, outcome: Outcome, calls: list[ToolUse], asked: list[ag.Interrupt]
) -> ag.BaseEvent:
    if outcome.status == "failed":
        return ag.RunErrorEvent(message=outcome.error or outcome.reason, code=outcome.reason)
    how: ag.RunFinishedOutcome
    if asked:
        how = ag.RunFinishedInterruptOutcome(interrupts=asked)
    elif outcome.status == "cancelled":
        how = ag.RunFinishedCancelledOutcome()
    else:
        how = ag.RunFinishedSuccessOutcome(pending_tool_call_ids=[c.id for c in calls] or None)
    result = outcome.output if outcome.reason == "STRUCTURED_OUTPUT" else None
    return ag.RunFinishedEvent(
        thread_id=run.thread_id, run_id=run.run_id, outcome=how, result=result
    )


class _View:
    """What the client has been told in this run, and so what each event means to it."""

    def __init__(self, run: ag.RunAgentInput) -> None:
        self.is_stale = False
        """It holds text that the log has taken back. Only a snapshot can remove that."""
        self._state = run.state
        self._answered = {each.tool_call_id for each in run.messages if each.role == "tool"}
        self._calls: dict[str, str] = {}
        self._open: str | None = None
        self._text: list[str] = []

    def apply(self, payload: Payload) -> Iterator[ag.BaseEvent]:
        match payload:
            case ev.ModelChunk(model_call_id=id, chunk=chunk):
                yield from self._say(id, chunk.text)
            case ev.AssistantMessage(message=message):
                said = "".join(self._text)
                if message.text.startswith(said):
                    yield from self._say(message.id, message.text.removeprefix(said))
                else:
                    self.is_stale = True  # a hook rewrote it
                yield from self.close()
                # Only now, since a client may act on a call, and a streaming one can be voided.
                for call in message.tool_calls:
                    yield from self.call(call, message.id)
            case ev.ModelRetried() | ev.ModelEnded():
                self.is_stale = self._open is not None
                yield from self.close()
            case ev.ToolFinished(tool_call_id=id, message=message) if id not in self._answered:
                yield ag.ToolCallResultEvent(
                    message_id=message.id, tool_call_id=id, content=message.text, role="tool"
                )
            case ev.Custom(name=StateChanged.type, data=data):
                yield from self.state(StateChanged.model_validate(data).state)

    def state(self, state: Any) -> Iterator[ag.BaseEvent]:
        if not same_json(state, self._state):
            self._state = state
            yield ag.StateSnapshotEvent(snapshot=state)

    def call(self, call: ToolUse, reply_id: str | None) -> Iterator[ag.BaseEvent]:
        if self._calls.get(call.id) != call.input_json:
            self._calls[call.id] = call.input_json
            yield ag.ToolCallStartEvent(
                tool_call_id=call.id, tool_call_name=call.name, parent_message_id=reply_id
            )
            yield ag.ToolCallArgsEvent(tool_call_id=call.id, delta=call.input_json)
            yield ag.ToolCallEndEvent(tool_call_id=call.id)

    def close(self) -> Iterator[ag.BaseEvent]:
        if self._open:
            yield ag.TextMessageEndEvent(message_id=self._open)
        self._open, self._text = None, []

    def _say(self, id: str, text: str) -> Iterator[ag.BaseEvent]:
        if text:
            if self._open is None:
                self._open = id
                yield ag.TextMessageStartEvent(message_id=id, role="assistant")
            self._text.append(text)
            yield ag.TextMessageContentEvent(message_id=id, delta=text)
