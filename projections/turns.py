"""Where each turn stands, and what it came to."""

from collections.abc import Iterable

from perdure.eventstore.events import Data, Entry
from perdure.eventstore.store import EventStore
from perdure.projections import events as ev
from perdure.projections.messages import Usage
from perdure.projections.state import SessionState
from perdure.projections.transcript import transcript


class TurnState(Data):
    turn_id: str
    run_id: str | None = None
    status: ev.TurnStatus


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

    @property
    def output(self) -> str | None:
        """The turn's result, once it has completed."""
        return self.text if self.status == "completed" else None


def turn_states(entries: Iterable[Entry]) -> dict[str, TurnState]:
    """The state of each turn that these events speak of, as of the last of them."""
    states: dict[str, tuple[str | None, ev.TurnStatus]] = {}
    for entry in entries:
        if entry.turn_id is None:
            continue
        match entry.payload:
            case ev.InputReceived(kind="submit"):
                states[entry.turn_id] = (None, "queued")
            case ev.TurnStopped(status=status):
                states[entry.turn_id] = (entry.run_id, status)
            case ev.RunStarted():
                states[entry.turn_id] = (entry.run_id, "running")
            case _:
                states.setdefault(entry.turn_id, (entry.run_id, "running"))
    return {
        turn_id: TurnState(turn_id=turn_id, run_id=run_id, status=status)
        for turn_id, (run_id, status) in states.items()
    }


def live_turns(state: SessionState) -> dict[str, TurnState]:
    """The latest turn and the queued ones. Any other is finished."""
    turns = [TurnState(turn_id=each.turn_id, status="queued") for each in state.queue]
    if turn := state.turn:
        turns.insert(0, TurnState(turn_id=turn.id, run_id=turn.run_id, status=turn.status))
    return {each.turn_id: each for each in turns}


def is_live(state: SessionState, turn_id: str) -> bool:
    latest = state.turn is not None and state.turn.id == turn_id
    return latest or any(each.turn_id == turn_id for each in state.queue)


def live_outcome(state: SessionState, turn_id: str) -> Outcome | None:
    """The outcome of the latest or a queued turn, or None while it can still move by itself."""
    turn = state.turn
    if turn is None or turn.status == "running":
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
    )


async def read_outcome(store: EventStore, log_id: str, turn_id: str) -> Outcome | None:
    """The outcome of a turn that is no longer the latest."""
    if (record := await store.find(log_id, ev.turn_key(turn_id))) is None:
        return None
    ending = ev.decode(record).payload
    assert isinstance(ending, ev.TurnStopped)
    seq = ending.reply_seq
    replies = await store.read(log_id, after=seq - 1, through=seq) if seq else []
    return Outcome(
        turn_id=turn_id,
        status=ending.status,
        reason=ending.reason,
        text="".join(reply.text for reply in transcript(map(ev.decode, replies))),
        usage=ending.usage or Usage(),
        error=ending.error,
    )
