"""A turn as a task: a fold of the log from the event that queued it."""

import re
from contextlib import aclosing
from typing import NamedTuple, Self

from perdure.eventstore.events import Entry, Record
from perdure.eventstore.store import EventStore, LogInfo
from perdure.projections import events as ev
from perdure.projections.messages import Part, Text
from perdure.projections.replay import replay
from perdure.projections.state import FINISHED
from perdure.projections.turns import TurnState, live_outcome, stated_by

_REQUEST = ev.request_key("")
_STOPS = [each.type for each in ev.PAYLOADS if issubclass(each, ev.TurnStopped)]


class TaskId(NamedTuple):
    """It says where the turn begins, so neither a table nor a search is needed to find it."""

    turn_id: str
    seq: int
    context: str

    @classmethod
    def parse(cls, text: str) -> Self | None:
        parsed = re.fullmatch(r"(\w+)\.([1-9][0-9]{0,17})\.(.+)", text, re.DOTALL)
        return cls(parsed[1], int(parsed[2]), parsed[3]) if parsed else None

    def __str__(self) -> str:
        return f"{self.turn_id}.{self.seq}.{self.context}"


class Said(NamedTuple):
    id: str
    by_user: bool
    content: tuple[Part, ...]


class TaskView:
    """One turn, as of the event `seq`."""

    def __init__(self, log_id: str, id: TaskId) -> None:
        self.log_id = log_id
        self.id = id
        self.seq = id.seq - 1
        self.turn = TurnState(turn_id=id.turn_id, status="queued")
        self.changed = (0, 0)  # the seq and the time of the latest change of status
        self.pending: dict[str, ev.InteractionRequested] = {}
        self.history: list[Said] = []
        self.reply = ""
        self.draft: list[str] = []  # the chunks of the model call that is under way
        self.blocked_by: TaskId | None = None
        self._answering: str | None = None

    @property
    def text(self) -> str:
        return "".join(self.draft) or self.reply

    @property
    def is_over(self) -> bool:
        return self.turn.status in FINISHED

    @property
    def is_at_rest(self) -> bool:
        return self.turn.status not in ("queued", "running") or self.blocked_by is not None

    async def catch_up(self, store: EventStore, head: int) -> None:
        async with aclosing(store.scan(self.log_id, after=self.seq, through=head)) as records:
            async for record in records:
                # Until another turn starts, one that failed can be resumed.
                if self.is_over and record.type == ev.TurnStarted.type:
                    return
                self.apply(record)
        await self.note_blocker(store)

    def apply(self, record: Record) -> None:
        self.seq = record.seq
        if record.turn_id == self.id.turn_id:
            entry = ev.decode(record)
            self._note_status(entry)
            self._note_words(entry)

    async def note_blocker(self, store: EventStore) -> None:
        self.blocked_by = None
        if self.turn.status != "queued":
            return
        state, _ = await replay(store, self.log_id, self.seq)
        if not ((outcome := live_outcome(state, self.id.turn_id)) and outcome.blocked_by):
            return
        inputs = store.scan(
            self.log_id, after=0, through=self.id.seq, backward=True, types=[ev.InputReceived.type]
        )
        async with aclosing(inputs):
            async for record in inputs:
                if record.turn_id == outcome.blocked_by and _queues(record):
                    self.blocked_by = TaskId(outcome.blocked_by, record.seq, self.id.context)
                    return

    def _note_status(self, entry: Entry) -> None:
        match entry.payload:
            case ev.InteractionRequested() as request:
                self.pending[request.request_id] = request
            case ev.InteractionResolved(request_id=id):
                self.pending.pop(id, None)
            case _ if turn := stated_by(entry):
                self.turn, self.changed = turn, (entry.seq, entry.at)
                return
            case _:
                return
        if self.turn.status != "running":
            self.changed = (entry.seq, entry.at)

    def _note_words(self, entry: Entry) -> None:
        sent = entry.key.removeprefix(_REQUEST) if entry.key else None
        answering, self._answering = self._answering, None
        match entry.payload:
            case ev.ModelChunk(chunk=chunk):
                self.draft.append(chunk.text)
            case ev.ModelRetried() | ev.ModelEnded():
                self.draft = []
            case ev.AssistantMessage(message=message):
                self.draft, self.reply = [], message.text
                self._say(message.id, message.text, by_user=False)
            case ev.InputReceived(message=message) if sent and message:
                content = (Text(text=message.text),) if message.text else ()
                self.history.append(Said(sent, True, (*content, *message.media)))
            case ev.ToolAnswered(answer=answer) if sent:
                self._say(sent, answer)
            case ev.ToolDecided(approved=approved) if sent:
                self._say(sent, "approve" if approved else "deny")
            case ev.InteractionResolved():
                self._answering = sent  # an external tool's result comes next
            case ev.ToolFinished(message=message) if answering:
                self._say(answering, message.text)

    def _say(self, id: str, text: str, by_user: bool = True) -> None:
        if text:
            self.history.append(Said(id, by_user, (Text(text=text),)))


async def first_view(store: EventStore, log: LogInfo, id: TaskId) -> TaskView | None:
    """The task as it was submitted, if this log has it."""
    records = await store.read(log.id, after=id.seq - 1, through=min(id.seq, log.head))
    if not (records and records[0].turn_id == id.turn_id and _queues(records[0])):
        return None
    view = TaskView(log.id, id)
    view.apply(records[0])
    return view


class Listed(NamedTuple):
    seq: int  # of the latest change of status
    at: int
    id: TaskId
    status: ev.TurnStatus


async def list_tasks(store: EventStore, log: LogInfo) -> list[Listed]:
    """All of a session's, with the latest change first."""
    tasks: dict[str, Listed] = {}
    types = [ev.InputReceived.type, ev.RunStarted.type, *_STOPS]
    async for record in store.scan(log.id, after=0, through=log.head, types=types):
        if turn := stated_by(ev.decode(record)):
            known = tasks.get(turn.turn_id)
            id = known.id if known else TaskId(turn.turn_id, record.seq, log.key.id)
            tasks[turn.turn_id] = Listed(record.seq, record.at, id, turn.status)
    return sorted(tasks.values(), reverse=True)


def _queues(record: Record) -> bool:
    payload = ev.decode(record).payload
    return isinstance(payload, ev.InputReceived) and payload.kind == "submit"
