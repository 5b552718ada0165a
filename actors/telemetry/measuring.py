"""What a session host counts: only committed events, and each once, since replay counts nothing."""

import asyncio
from collections.abc import Iterable

from perdure.actors.telemetry import metrics
from perdure.actors.telemetry.metrics import Tally
from perdure.eventstore.errors import FencedError, StoreError, StoreOwnedError
from perdure.eventstore.events import Entry
from perdure.projections import events as ev
from perdure.projections.conventions import PLAN, error_type, failure_type, provider_and_model
from perdure.projections.messages import Usage
from perdure.projections.state import ModelCall, Turn

GATHER_SECONDS = 0.25  # an actor that is killed takes this much of its counts along


class Meter:
    def __init__(self) -> None:
        self._tally = Tally()
        self._counted = asyncio.Event()

    def take(self) -> Tally:
        """All since the last time."""
        self._counted.clear()
        taken, self._tally = self._tally, Tally()
        return taken

    async def next(self) -> Tally:
        await self._counted.wait()
        await asyncio.sleep(GATHER_SECONDS)
        return self.take()

    def committed(
        self, agent: str, events: Iterable[tuple[Turn | None, Entry]], seconds: float, shared: int
    ) -> None:
        """Takes each event with the latest turn as it was before."""
        tally = self._tally
        tally.record((metrics.COMMIT_DURATION,), seconds)
        tally.record((metrics.BATCH_SIZE,), shared)
        failed = None  # the turn's last event, in the same commit, says why
        for turn, entry in events:
            if not turn:
                continue
            _count(tally, agent, turn, entry)
            if isinstance(payload := entry.payload, ev.ModelEnded) and payload.status == "failed":
                failed = turn.model
            elif failed and isinstance(payload, ev.TurnFailed):
                _count_call(tally, agent, failed, entry, failure_type(payload))
                failed = None
        self._counted.set()

    def refused(self, error: StoreError | FencedError) -> None:
        fenced = isinstance(error, FencedError | StoreOwnedError)
        self._tally.add((metrics.FENCED_WRITES if fenced else metrics.COMMIT_FAILURES,))
        self._counted.set()


def _count(tally: Tally, agent: str, turn: Turn, entry: Entry) -> None:
    match entry.payload:
        case ev.ModelChunk():
            if (model := turn.model) and not model.streaming:
                tally.record((metrics.FIRST_CHUNK, *_chat(agent, model)), _since(model.at, entry))
        case ev.AssistantMessage(message=message) if turn.model:
            _count_call(tally, agent, turn.model, entry, "")
            _count_tokens(tally, _chat(agent, turn.model), message.usage)
        case ev.ModelConsulted(model=name, usage=usage):
            _count_tokens(tally, ("chat", agent, *provider_and_model(name)), usage)
        case ev.ToolFinished(tool_call_id=id, message=message):
            call = next(each for each in turn.calls if each.use.id == id)
            # A model can make up any name, and each would be a series.
            name = call.use.name if call.dispatched else ""
            tally.add((metrics.TOOL_CALLS, agent, name, message.tool_results[0].state))
            if call.dispatch:
                tally.record((metrics.TOOL_DURATION, agent, name), _since(call.at, entry))
        case ev.RunEnded():
            tally.record((metrics.TURN_DURATION, agent), _since(turn.run_at, entry))
        case ev.TurnStopped(status=status, reason=reason):
            if reason != "FORKED" and (turn.id, turn.status) != (entry.turn_id, status):
                tally.add((metrics.TURNS, agent, status))
        case ev.ModelRetried(retry_at=None):
            tally.add((metrics.RECOVERIES, agent, "agent_lost"))
        case ev.ModelRetried(reason=reason) if turn.model:
            _count_call(tally, agent, turn.model, entry, error_type(reason))
            tally.add((metrics.RETRIES, agent, "model"))
        case ev.ToolRetried():
            tally.add((metrics.RETRIES, agent, "tool"))
        case ev.ToolCutOff(cause="lost") if sum(bool(each.dispatch) for each in turn.calls) == 1:
            tally.add((metrics.RECOVERIES, agent, "agent_lost"))
        case ev.RunRecovered():
            tally.add((metrics.RECOVERIES, agent, "session_lost"))
        case ev.InteractionRequested(kind="unknown_outcome", via=None):
            tally.add((metrics.UNKNOWN_OUTCOMES, agent))


def _count_tokens(tally: Tally, chat: tuple[str, ...], usage: Usage | None) -> None:
    if usage:
        tally.record((metrics.TOKENS, *chat, "input"), usage.input_tokens)
        tally.record((metrics.TOKENS, *chat, "output"), usage.output_tokens)


def _count_call(tally: Tally, agent: str, model: ModelCall, entry: Entry, error: str) -> None:
    if model.name != PLAN:
        tally.record((metrics.MODEL_DURATION, *_chat(agent, model), error), _since(model.at, entry))


def _chat(agent: str, model: ModelCall) -> tuple[str, ...]:
    return "chat", agent, *provider_and_model(model.name or "unknown")


def _since(start: int, entry: Entry) -> float:
    return max(entry.at - start, 0) / 1000
