"""Holds what the store committed against what clients were told and what tools really did."""

import functools
import itertools
import json
import math
import traceback
from collections import Counter, defaultdict
from unittest.mock import ANY

from perdure.projections import events as ev
from perdure.projections.replay import from_checkpoint
from perdure.projections.state import SessionState
from perdure.projections.transcript import transcript
from perdure.testing.processes import CURRENT
from tests.rules.auditor import Auditor, check_context
from tests.simulation.family import Family, streamed
from tests.simulation.teams import PROMPTED

WAITS_FOR = ("INTERRUPTED", "TOOL_SUSPENDED", "PERMISSION_ASKING", "UNKNOWN_OUTCOME")


def noted(check):
    """Production code catches what a check raises, so it is kept for the end."""

    @functools.wraps(check)
    def run(self, *args, **keywords):
        try:
            return check(self, *args, **keywords)
        except AssertionError as error:
            self.violations.append(f"at {self.loop.now:.4f} s: {str(error) or _where(error)}")

    return run


class Attempts:
    """Of one tool call."""

    def __init__(self):
        self.unused = []  # the worker of each committed dispatch that has not run
        self.receipts = []
        self.leave = 1  # to run, if it is not idempotent
        self.over = False


class Checker:
    def __init__(self, disk, loop, checkpoint_every):
        self.loop = loop
        self.violations = []
        self.most_active = math.inf
        self.workers = {}
        self.payloads = []  # of all logs, in the order of their commits
        self.logs = {}  # deleted ones too
        self._disk = disk
        self._checkpoint_every = checkpoint_every
        self._auditors = defaultdict(Auditor)
        self.family = Family(disk, self.logs, self._auditors)
        self._calls = defaultdict(Attempts)  # by idempotency key
        self._contexts = Counter()  # what each committed dispatch allows a model to be sent
        self._screened = set()
        self._received = defaultdict(dict)  # by text, then by log: the turn
        self._refused = []
        self._copies = []
        self._outcomes = defaultdict(list)
        self._numbers = itertools.count()

    def state_of(self, key):
        log = self._disk.by_key.get(key)
        return self._auditors[log.info.id].state if log else SessionState()

    # The store

    @noted
    def committed(self, log, append):
        self.logs[id := log.info.id] = log
        auditor = self._auditors[id]
        # A cancel is asked for at once, but has to wait for the children.
        was_interrupted = auditor.state.status == "interrupted" and not auditor.state.turn.stopping
        copied = any(record.type == ev.SessionForked.type for record in append.records)
        for record in append.records:
            self._audit(auditor, entry := ev.decode(record))
            self._note(id, auditor, entry, copied)
            if not copied:
                self._relate(id, entry)
            if append.checkpoint and append.checkpoint.seq == record.seq:
                restored = from_checkpoint(append.checkpoint)
                assert restored == auditor.state, "a checkpoint differs from full replay"
        self.family.committed(id)
        current = (log.info.epoch, self._disk.generation)
        assert append.fence[1:] == current, "promise 3: a replaced writer appended"
        if was_interrupted and auditor.state.status != "interrupted":
            asked = any(
                (each.key or "").startswith("request:") and each.type != ev.InputReceived.type
                for each in append.records
            )
            assert asked, "promise 5: an interrupted turn went on unasked"
        tail = log.info.head - (log.checkpoint.seq if log.checkpoint else 0)
        assert tail < self._checkpoint_every, "promise 8: a restart would read too much"

    @noted
    def _audit(self, auditor, entry):
        auditor.read(entry)

    @noted
    def _relate(self, log_id, entry):
        self.family.read(log_id, entry)

    @noted
    def _note(self, log_id, auditor, entry, copied):
        self.payloads.append(entry.payload)
        match entry.payload:
            case ev.InputReceived(message=message):
                landed = self._received[message.text]
                again = log_id in landed and message.text != PROMPTED
                assert not again, f"promise 1: {message.text!r} landed twice"
                landed[log_id] = entry.turn_id
            case ev.TurnStopped(status=status, reason=reason):
                self._outcomes[entry.turn_id].append((status, reason, auditor.text(entry.turn_id)))
            case _ if copied:
                pass
            case ev.ModelDispatched():
                self._contexts[_ids(auditor.context.messages)] += 1
            case ev.HookDecided(replaced=replaced) if replaced:
                screened = {(log_id, each) for each in replaced}
                assert not screened & self._screened, "promise 6: a hook was asked again"
                self._screened |= screened
            case ev.ToolDispatched(tool_call_id=id, worker=worker):
                self._calls[f"{log_id}:{id}"].unused.append(worker)
            case ev.RecoveryApplied(tool_call_id=id, decision="rerun"):
                self._calls[f"{log_id}:{id}"].leave += 1
            case ev.ToolCutOff(tool_call_id=id, cause="lost"):
                process = self.workers[auditor.workers[id]]
                assert not self._counts(process), "promise 4: a call was lost with a live process"
            case ev.ToolFinished(tool_call_id=id, message=message, reconciled=reconciled):
                self._check_result(self._calls[f"{log_id}:{id}"], *message.tool_results, reconciled)

    def _check_result(self, call, result, reconciled):
        call.over = True
        if result.name.startswith(("call_", "ask_", "run_", "transfer_to_")):
            return  # it ran no tool of the simulation's, and `Family` checks a child's
        if result.state == "success" and result.name != "outside" and not reconciled:
            assert result.text in call.receipts, "promise 4: a result came of no run"
        if result.state == "cancelled" and result.name != "outside":
            assert not call.receipts, "promise 4: a call that ran is reported as not run"

    def _counts(self, process):
        """A runtime that was taken over may yet finish what it had committed to."""
        return process.alive and process.generation == self._disk.generation

    # The agent

    @noted
    def model_called(self, messages):
        check_context(messages)
        ids = _ids(messages)
        ids = ids if self._contexts[ids] else ids[:-1]  # a summary adds its prompt
        assert self._contexts[ids], "promise 6: the model was called with no such dispatch"
        self._contexts[ids] -= 1

    @noted
    def hook_saw(self, messages):
        assert not any("screened" in each.text for each in messages), "promise 6: a hook ran again"

    def tool_ran(self, key):
        self._check_run(key)
        self._calls[key].receipts.append(receipt := f"receipt {next(self._numbers)}")
        return receipt

    @noted
    def _check_run(self, key):
        call, process = self._calls[key], CURRENT.get()
        own = [worker for worker in call.unused if self.workers[worker] is process]
        assert own, "promise 3: a tool ran with no committed dispatch"
        call.unused.remove(own[0])
        log_id, call_id = key.split(":")
        if not self._auditors[log_id].idempotent[call_id]:
            assert len(call.receipts) < call.leave, "promise 4: an unsafe tool ran again unasked"
        assert not (call.over and self._counts(process)), "promise 4: a tool ran after its result"

    # The clients

    def new_message(self):
        return f"message {next(self._numbers)}."

    def copied(self, requests):
        self._copies.append(requests)

    @noted
    def acknowledged(self, text, turn_id=ANY):
        turns = list(self._received[text].values())
        assert turns, f"promise 1: {text!r} was acknowledged and is not in the store"
        assert turn_id in turns, f"promise 1: {text!r} was acknowledged with another turn"

    @noted
    def obeyed(self, since, kind, **fields):
        """A command was acknowledged, so its event must be among those committed since it left."""
        found = any(
            isinstance(each, kind) and fields.items() <= vars(each).items()
            for each in self.payloads[since:]
        )
        assert found, f"promise 1: {kind.type} {fields} was acknowledged and is not in the store"

    @noted
    def refused_again(self, text):
        stored = self._received[text].keys() & self._disk.by_id.keys()
        assert not stored, f"the repeat of {text!r} was refused"

    @noted
    def saw(self, snapshot):
        log_id, seq = snapshot.cursor.split(":")
        records = self.logs[log_id].records
        assert int(seq) <= len(records), "promise 2: a snapshot is ahead of the store"
        stored = transcript(map(ev.decode, records[: int(seq)]))
        assert list(snapshot.messages) == stored, "promise 2: a snapshot differs from its log"

    @noted
    def replayed(self, log_id, state):
        assert state == self._auditors[log_id].state, "checkpoint plus tail is not full replay"

    def refused(self, text):
        self._refused.append(text)

    @noted
    def shown(self, event, after):
        log = self.logs.get(event.event_id.split(":")[0])
        assert log is not None, "promise 2: an event was shown before its commit"
        assert event.seq <= log.info.head, "promise 2: an event was shown before its commit"
        record = log.records[event.seq - 1]
        stored = (record.type, json.loads(record.data))
        assert (event.type, event.payload) == stored, "promise 2: what was shown is not stored"
        skipped = log.records[after : event.seq - 1]
        missed = streamed(skipped) if event.source else skipped
        assert event.seq > after, "promise 2: a follower met a repeat"
        assert not missed, "promise 2: a follower met a gap"
        depth = self._auditors[log.info.id].state.depth
        assert depth == (event.source.depth if event.source else 0), "an event has a wrong source"

    @noted
    def told(self, outcome):
        told = (outcome.status, outcome.reason, outcome.text)
        if outcome.reason == "PARKED":
            statuses = {each[0] for each in self._outcomes[outcome.blocked_by]}
            assert statuses & {"suspended", "interrupted"}, "promise 2: it is parked behind nothing"
        else:
            assert told in self._outcomes[outcome.turn_id], f"promise 2: {told} is not stored"

    # The end

    def restless(self):
        """The sessions that still have something to do unasked."""
        return [] if self._is_full() else [key.id for key in self._unfinished()]

    def _unfinished(self):
        return [key for key in self._disk.by_key if not _rests(self.state_of(key))]

    def _is_full(self):
        """Of sessions whose tools ask. The others wait for room, which only an answer makes."""
        states = map(self.state_of, self._disk.by_key)
        return sum(bool(_rests(each) and each.dispatches) for each in states) >= self.most_active

    @noted
    def finish(self):
        assert not self.restless(), f"promise 5: {self.restless()} never came to rest"
        for key, log in self._disk.by_key.items():
            state = self.state_of(key)
            self._auditors[log.info.id].check_state()
            waits = state.open_turn and state.status != "running"
            assert not waits or state.turn.reason in WAITS_FOR, "a turn waits unexplained"
        self.family.finish({self._disk.by_key[key].info.id for key in self._unfinished()})

    @noted
    def check_refusals(self):
        for text in self._refused:
            # A refusal is not stored, so a copy that the network kept can still be obeyed.
            stored = self._received[text].keys() & self._disk.by_id.keys()
            if stored and not any(text.encode() in each for each in self._copies):
                raise AssertionError(f"{text!r} was refused and is in the store")


def _where(error):
    return traceback.extract_tb(error.__traceback__)[-1].line


def _ids(messages):
    """A user's message goes by its text, since the hook gives it a new id."""
    return tuple(m.text.removesuffix(", screened") if m.role == "user" else m.id for m in messages)


def _rests(state):
    calls = state.turn.calls if state.turn else ()
    expires = any(each.expires_at for each in state.pending)
    awaited = any(call.running or (call.dispatch and not call.asking) for call in calls)
    waiting = not state.open_turn and (state.queue or state.inputs)
    return not (state.status == "running" or expires or awaited or waiting)
