"""Drives the session rules with plain values: no store, no clock and no actors."""

import itertools
from functools import reduce

from perdure.actors.effects import (
    CallModel,
    CutOff,
    Fragment,
    Greeting,
    ModelFailed,
    Progressed,
    Replied,
    Report,
    Requested,
    Returned,
    Ruling,
    RunTool,
    Streamed,
    Suspended,
    Workers,
)
from perdure.actors.limits import Limits
from perdure.actors.session import commands as cmd
from perdure.actors.session.decision import World
from perdure.actors.session.rules import decide, effects
from perdure.eventstore.store import SessionKey
from perdure.projections.family import Delegate
from perdure.projections.messages import Message, Text, ToolUse
from perdure.projections.state import SessionState, evolve
from perdure.projections.transcript import WorkingContext
from perdure.projections.turns import live_outcome, turn_states

NOW = 1_700_000_000_000


def safe(id, **arguments):
    """A call of an idempotent tool."""
    return Requested(ToolUse(id=id, name="look", input=arguments), idempotent=True)


def unsafe(id, **arguments):
    return Requested(ToolUse(id=id, name="charge", input=arguments), idempotent=False)


def delegated(id, member=None, **arguments):
    """A call that a child does."""
    use = ToolUse(id=id, name="call_expert", input={"message": "help", **arguments})
    delegate = Delegate(agent="expert", member=member, continuable=not member or None)
    return Requested(use, idempotent=False, delegate=delegate)


def say(kind, text):
    return cmd.Say(kind, None if text is None else (Text(text=text),))


def replied(text, *calls, usage=None, thinking=(), **more):
    content = (
        *thinking,
        *([Text(text=text)] if text or not calls else []),
        *(c.call for c in calls),
    )
    return Replied(Message(id="m", role="assistant", content=content, usage=usage), calls, **more)


def gated(id, expires_in=None, **arguments):
    """A call that needs approval."""
    return unsafe(id, **arguments)._replace(
        ruling=Ruling("ask", "This call needs approval.", "tool", expires_in)
    )


def calling(*calls):
    """A story whose first turn is running these calls."""
    story = Story()
    story.submit("go")
    story.reply("", *calls)
    return story


def fold(entries):
    return reduce(evolve, entries, SessionState())


def working_context(entries):
    context = WorkingContext()
    for entry in entries:
        context.apply(entry)
    return context.messages


class Story:
    limits = Limits()

    """One session's history. Each action returns the types of the events that it added."""

    def __init__(self, max_iterations=10):
        self.state = SessionState()
        self.entries = []
        self.now = NOW
        self.parent = None  # who sends the commands, if not a person
        self._max_iterations = max_iterations
        self._ids = (f"id{number}" for number in itertools.count(1))
        self._requests = (f"r{number}" for number in itertools.count(1))
        self._worker_ids = (f"w{number}" for number in itertools.count(1))
        self.workers = self.new_worker()

    @property
    def world(self):
        return World("helper", self.now, lambda: next(self._ids), self.workers, (), self.limits)

    def step(self, input=None):
        decision = decide(self.state, input, self.world)
        self.state = decision.state
        self.entries += decision.entries
        return [entry.payload.type for entry in decision.entries]

    def wait(self, seconds):
        self.now += round(seconds * 1000)
        return self.step()

    # What people do.

    def command(self, command, user=None):
        return self.step(cmd.Request(next(self._requests), command, user, self.parent))

    def submit(self, text=None, user=None):
        return self.command(say("submit", text), user)

    def steer(self, text):
        return self.command(say("steer", text))

    def inject(self, text):
        return self.command(say("inject", text))

    def interrupt(self, run_id=None):
        return self.command(cmd.Interrupt(run_id))

    def resume(self):
        return self.command(cmd.Resume())

    def cancel(self, turn_id=None):
        return self.command(cmd.Cancel(turn_id))

    def respond(self, id, answer):
        return self.command(cmd.Respond(id, answer))

    def judge(self, id, approved, reason=None, arguments=None, rules=()):
        return self.command(cmd.Respond(id, None, cmd.Verdict(approved, reason, arguments, rules)))

    def reconcile(self, id, decision, text="", reason=None):
        return self.command(cmd.Reconcile(id, decision, text, reason))

    def fork(self, through):
        fork = Story(self._max_iterations)
        fork._ids, fork._requests = self._ids, self._requests
        fork.entries = self.entries[:through]
        fork.state = fold(fork.entries)
        fork.command(cmd.Fork(SessionKey("helper", "source"), "log1", through))
        return fork

    def chat(self, text, answer="ok"):
        """A whole turn without tools."""
        self.submit(text)
        self.reply(answer)

    # What the model and the tools report.

    def report(self, effect, news):
        return self.step(Report(effect.dispatch.seq, news))

    def stream(self, text, call_id=None, name=""):
        fragment = Fragment(text, call_id, name)
        return self.report(self.model, Streamed(self.model.dispatch.chunks, fragment))

    def reply(self, text, *calls, **more):
        return self.report(self.model, replied(text, *calls, **more))

    def model_fails(self, error="Overloaded"):
        return self.report(self.model, ModelFailed(error))

    def progress(self, id, *notes):
        return self.report(self.tools[id], Progressed(self.tools[id].dispatch.chunks, notes))

    def returns(self, id, text="done", state="success"):
        return self.report(self.tools[id], Returned(state, text))

    def asks(self, id, question="Which one?"):
        return self.report(self.tools[id], Suspended(question))

    def cut_off(self, id, cause):
        return self.report(self.tools[id], CutOff(cause))

    # What happens to the agent's processes.

    def new_worker(self, *survivors):
        greeting = Greeting(next(self._worker_ids), self._max_iterations)
        return Workers(frozenset({greeting.worker, *survivors}), greeting)

    def set_workers(self, workers):
        self.workers = workers
        return self.step()

    def kill_worker(self):
        """It dies, and another takes its place."""
        return self.set_workers(self.new_worker())

    # What can be seen.

    @property
    def effects(self):
        return effects(self.state)

    @property
    def model(self):
        [effect] = self.effects
        assert isinstance(effect, CallModel)
        return effect

    @property
    def tools(self):
        return {each.call.id: each for each in self.effects if isinstance(each, RunTool)}

    @property
    def pending(self):
        return [(each.call_id, each.kind) for each in self.state.pending]

    @property
    def outcome(self):
        return live_outcome(self.state, self.state.turn.id)

    @property
    def statuses(self):
        """Of every turn, in the order of submission."""
        return [turn.status for turn in turn_states(self.entries).values()]

    @property
    def context(self):
        """What the model would be sent, one line for each message."""
        return [_line(message) for message in working_context(self.entries)]

    @property
    def results(self):
        """The state of each recorded result, by call id."""
        messages = [payload.message for payload in self.payloads("tool/result")]
        return {result.id: result.state for each in messages for result in each.tool_results}

    def payloads(self, type):
        return [entry.payload for entry in self.entries if entry.payload.type == type]


def _line(message):
    if message.role == "tool":
        return f"{message.tool_results[0].id}: {message.text}"
    calls = [f"<{call.id}>" for call in message.tool_calls]
    return " ".join(filter(None, [f"{message.role}:", message.text, *calls]))
