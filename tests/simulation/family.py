"""Holds each parent's log against its children's."""

from typing import NamedTuple

from perdure.projections import events as ev
from perdure.projections import family
from perdure.projections.messages import Usage
from perdure.projections.state import FINISHED

RESULTS = {"completed": "success", "failed": "error", "cancelled": "cancelled"}


def streamed(records):
    """Those that a follower of the root must see. A late order falls between a child's turns."""
    between = (ev.SessionCreated.type, family.ParentOrdered.type)
    observed = ((ev.InputReceived.type, None), (ev.UserMessage.type, None))  # by a member, likewise
    return [e for e in records if e.type not in between and (e.type, e.turn_id) not in observed]


class Work(NamedTuple):
    """The turn that a call became."""

    log_id: str
    turn_id: str


class Family:
    def __init__(self, disk, logs, auditors):
        self._disk = disk
        self._logs = logs
        self._auditors = auditors
        self._sent = {}  # by request key: the parent's log, and its event
        self._obeyed = set()
        self._latest = {}  # by call: the request key of the last that its child was sent
        self._work = {}  # by call
        self._endings = {}  # by turn
        self._parents = {}
        self._rested = set()  # the logs that have, since their parent's last word

    def tree(self, log):
        below = [self._logs[id] for id, parent in self._parents.items() if parent == log.info.id]
        return [log, *(each for child in below for each in self.tree(child))]

    def read(self, log_id, entry):
        match entry.payload:
            case ev.SessionCreated(parent=parent) if parent:
                self._parents[log_id] = parent.log_id
            case family.ToChild(tool_call_id=call):
                key = ev.request_key(family.order_id(log_id, entry.seq))
                self._sent[key], self._latest[call] = (log_id, entry.payload), key
            case ev.InputReceived(kind="inject") if log_id in self._parents:
                assert entry.key.rpartition(":")[0] in self._sent, "a child observed a stranger"
            case ev.InputReceived() if log_id in self._parents:
                call = self._sent_for(log_id, entry).tool_call_id
                assert call not in self._work, "a call became two turns of a child"
                assert not self._auditors[log_id].state.open_turn, "a child has two calls at once"
                self._work[call] = Work(log_id, entry.turn_id)
            case family.ParentOrdered(intent=intent):
                order = self._sent_for(log_id, entry)
                assert order.intent == intent, "an order changed on its way"
                turn = self._auditors[log_id].state.open_turn
                meant = self._work[order.tool_call_id].turn_id
                assert not turn or turn.id == meant, "an order reached the turn of a later call"
            case ev.ToolFinished(tool_call_id=call, message=message) if call in self._latest:
                self._check_result(call, message)
            case ev.TurnStopped(status=status):
                self._rested.add(log_id)
                if status in FINISHED:
                    self._endings[entry.turn_id] = entry.payload
                elif status == "interrupted":
                    self._check_stopped(log_id)

    def committed(self, log_id):
        if self._auditors[log_id].state.status != "running":
            self._rested.add(log_id)

    def _sent_for(self, log_id, entry):
        assert entry.key in self._sent, "a child obeyed what its parent had not committed"
        parent, sent = self._sent[entry.key]
        assert (parent, sent.key) == (self._parents[log_id], self._logs[log_id].info.key)
        assert entry.key not in self._obeyed, "a child obeyed its parent twice"
        self._obeyed.add(entry.key)
        if self._auditors[log_id].state.status == "running" or entry.turn_id:
            self._rested.discard(log_id)
        return sent

    def _check_result(self, call, message):
        [result] = message.tool_results
        if (work := self._work.get(call)) is None:
            observed = message.metadata.get(family.CHILD_REASON) == "OBSERVED"
            assert observed or "could not be called" in result.text, "a result came of no turn"
            return
        if work.log_id not in self._disk.by_id:
            return
        assert work.turn_id in self._endings, "a call ended, and left its child's turn open"
        ending = self._endings[work.turn_id]
        assert result.state == RESULTS[ending.status], "a result is not how the child ended"
        assert (message.usage or Usage()) == (ending.usage or Usage()), "usage does not add up"
        if ending.status == "completed":
            assert result.text.endswith(self._auditors[work.log_id].text(work.turn_id))

    def _check_stopped(self, log_id):
        """One that had come to rest may go on by itself, after an expiry or a late result."""
        for call in self._auditors[log_id].children:
            assert self._latest[call] in self._obeyed, "a turn stopped before its child was told"
            assert self._work[call].log_id in self._rested, "an interrupt left a child running"

    def lags(self):
        return any(self._problems())

    def finish(self, shut_out):
        """Once all is at rest but the logs that are `shut_out` of a full pool."""
        for _, problem in self._problems(shut_out):
            raise AssertionError(problem)

    def _problems(self, shut_out=()):
        for id, parent in self._parents.items():
            if id not in self._disk.by_id:
                continue
            if parent not in self._disk.by_id:
                yield id, "a deleted session left a child behind"
                continue
            if parent in shut_out:
                continue
            state, above = self._auditors[id].state, self._auditors[parent]
            calls = [call for call in above.children if self._work.get(call, (None,))[0] == id]
            if bool(state.open_turn) != bool(calls):
                yield id, "a child's turn and its parent's call are not open together"
            shown = {request for request, call in above.shown.items() if call in calls}
            if shown != {each.request_id for each in state.pending}:
                yield id, "a parent does not show what its child waits for"
