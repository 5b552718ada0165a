"""Where each turn stands, and what it came to."""

from collections.abc import Iterable
from typing import Any, Self

from pydantic_core import from_json

from perdure.eventstore.events import Data, Entry
from perdure.eventstore.store import EventStore
from perdure.projections import events as ev
from perdure.projections.messages import InputKind, Message, Usage
from perdure.projections.replay import replay
from perdure.projections.state import SessionState, Turn
from perdure.projections.transcript import transcript


class TurnState(Data):
    turn_id: str
    run_id: str | None = None
    status: ev.TurnStatus
    stopping: ev.StopIntent | None = None
    """Someone asked it to stop, and it has not stopped yet."""
    reason: str | None = None
    """Why it came to rest, as in its `Outcome`."""
    error: str | None = None


class Waiting(Data):
    """A message that is accepted, but not yet part of the conversation."""

    id: str
    """The turn's for a `submit`, and otherwise the message's."""
    kind: InputKind
    turn_id: str | None
    text: str

    @classmethod
    def _of(cls, message: Message | None, turn_id: str | None) -> Self:
        if message is None or not message.input_kind:
            assert turn_id is not None
            text = message.text if message else ""
            return cls(id=turn_id, kind="submit", turn_id=turn_id, text=text)
        kind = message.input_kind
        turn_id = None if kind == "inject" else turn_id
        return cls(id=message.id, kind=kind, turn_id=turn_id, text=message.text)


class Outcome(Data):
    """Where a turn came to rest."""

    turn_id: str
    status: ev.TurnStatus
    reason: str
    """Why it rests there, such as `MODEL_STOP`, `MAX_ITERATIONS` or `PARKED`."""
    text: str = ""
    """The turn's latest complete reply."""
    pending: tuple[ev.Pending, ...] = ()
    """What the session waits for. For a parked turn, these are the requests of `blocked_by`."""
    blocked_by: str | None = None
    """For a parked turn, the earlier turn that needs a person."""
    usage: Usage = Usage()
    error: str | None = None
    output: Any = None
    """Once completed, the text or the structured value. None if a hook stopped the turn."""


def turn_states(entries: Iterable[Entry]) -> dict[str, TurnState]:
    """The state of each turn that these events speak of, as of the last of them."""
    states: dict[str, TurnState] = {}
    for entry in entries:
        if (id := entry.turn_id) is None:
            continue
        if state := stated_by(entry):
            states[id] = state
        elif id not in states:
            states[id] = TurnState(turn_id=id, run_id=entry.run_id, status="running")
        if isinstance(entry.payload, ev.StopRequested):
            states[id] = states[id].model_copy(update={"stopping": entry.payload.intent})
    return states


def stated_by(entry: Entry) -> TurnState | None:
    """The state that an event puts its turn in, whatever came before."""
    if (id := entry.turn_id) is not None:
        match entry.payload:
            case ev.InputReceived(kind="submit"):
                return TurnState(turn_id=id, status="queued")
            case ev.TurnStarted() | ev.RunStarted():
                return TurnState(turn_id=id, run_id=entry.run_id, status="running")
            case ev.TurnStopped(status=status, reason=reason, error=error):
                return TurnState(
                    turn_id=id, run_id=entry.run_id, status=status, reason=reason, error=error
                )
    return None


def live_turns(state: SessionState) -> dict[str, TurnState]:
    """The latest turn and the queued ones. Any other is finished."""
    queued = [TurnState(turn_id=each.turn_id, status="queued") for each in state.queue]
    turns = [_state_of(state.turn), *queued] if state.turn else queued
    return {each.turn_id: each for each in turns}


def live_turn(state: SessionState, turn_id: str | None) -> TurnState | None:
    if state.turn and state.turn.id == turn_id:
        return _state_of(state.turn)
    queued = turn_id and is_live(state, turn_id)
    return TurnState(turn_id=turn_id, status="queued") if turn_id and queued else None


def _state_of(turn: Turn) -> TurnState:
    return TurnState(
        turn_id=turn.id,
        run_id=turn.run_id,
        status=turn.status,
        stopping=turn.stopping,
        reason=None if turn.status == "running" else turn.reason,
        error=turn.error,
    )


def waiting(state: SessionState) -> list[Waiting]:
    """In the order in which they will join the conversation."""
    inputs = [Waiting._of(message, state.turn and state.turn.id) for message in state.inputs]
    return inputs + [Waiting._of(each.message, each.turn_id) for each in state.queue]


def is_live(state: SessionState, turn_id: str) -> bool:
    latest = state.turn is not None and state.turn.id == turn_id
    return latest or any(each.turn_id == turn_id for each in state.queue)


def live_outcome(state: SessionState, turn_id: str) -> Outcome | None:
    """The outcome of the latest or a queued turn, or None while it can still move by itself."""
    turn = state.turn
    if turn is None or turn.status == "running" or turn.stopping:
        return None
    if turn.id != turn_id:
        return Outcome(
            turn_id=turn_id,
            status="queued",
            reason="PARKED",
            pending=state.pending,
            blocked_by=turn.id,
        )
    return Outcome(
        turn_id=turn_id,
        status=turn.status,
        reason=turn.reason,
        text=turn.text,
        pending=state.pending,
        usage=turn.usage or Usage(),
        error=turn.error,
        output=_output(turn.status, turn.reason, turn.text),
    )


async def read_turn(store: EventStore, log_id: str, head: int, turn_id: str) -> TurnState | None:
    state, _ = await replay(store, log_id, head)
    if turn := live_turn(state, turn_id):
        return turn
    ending = await store.find(log_id, ev.turn_key(turn_id))
    return stated_by(ev.decode(ending)) if ending else None


async def read_outcome(store: EventStore, log_id: str, turn_id: str) -> Outcome | None:
    """The outcome of a turn that is no longer the latest."""
    if (record := await store.find(log_id, ev.turn_key(turn_id))) is None:
        return None
    ending = ev.decode(record).payload
    assert isinstance(ending, ev.TurnStopped)
    seq = ending.reply_seq
    replies = await store.read(log_id, after=seq - 1, through=seq) if seq else []
    if seq and not replies:
        return None  # the log was deleted between the two reads
    text = "".join(reply.text for reply in transcript(map(ev.decode, replies)))
    return Outcome(
        turn_id=turn_id,
        status=ending.status,
        reason=ending.reason,
        text=text,
        usage=ending.usage or Usage(),
        error=ending.error,
        output=_output(ending.status, ending.reason, text),
    )


def _output(status: ev.TurnStatus, reason: str, text: str) -> Any:
    if status != "completed" or reason == "HOOK_STOP":
        return None
    return from_json(text) if reason == "STRUCTURED_OUTPUT" else text
