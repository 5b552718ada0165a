"""Random histories: commands, reports and deaths in any order, the same for the same seed."""

import contextlib
import itertools
import random

from perdure.actors.effects import (
    Asked,
    CallModel,
    ChildStands,
    CutOff,
    Fragment,
    ModelFailed,
    Prepared,
    Progressed,
    Report,
    Retry,
    Returned,
    Ruling,
    Streamed,
    Suspended,
    Workers,
)
from perdure.actors.errors import InputError, StateError
from perdure.actors.session.commands import Activated
from perdure.projections import events as ev
from perdure.projections.extensions import Note
from perdure.projections.family import Parent
from perdure.projections.messages import Message, Thinking, Usage
from perdure.projections.permissions import Rule
from perdure.projections.turns import Outcome
from tests.rules.story import Story, delegated, gated, replied, safe, unsafe, working_context

ARGUMENTS = {"none": None, "snake_case": [1.5, {"größe": 2**70}], "text": "\0\n😀"}
NOTE = ev.Custom(name="notes/added", data_version=1, required=True, data={"text": None})
RULINGS = [None] * 6 + [Ruling(kind, "why", "rule") for kind in ("allow", "deny", "error")]
PARENT = Parent(agent="lead", session_id="chat", log_id="0f", depth=1)
ENDINGS = [("completed", "MODEL_STOP")] * 3 + [("failed", "ERROR"), ("failed", "REFUSED")]


def random_history(seed, steps):
    chaos = Chaos(seed)
    for _ in range(steps):
        chaos.act()
    return chaos.story


class Chaos:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.story = Story(max_iterations=self.random.choice([1, 3]))
        if seed % 8 == 7:
            self.story.parent = PARENT
            self.story.submit("A parent's first word is a message.")
        self._numbers = itertools.count()
        self._sent = []
        self._streams = {}
        weights = {self.work: 24, self._say: 5, self._settle: 4, self._stop: 3}
        weights |= {self._fault: 2, self._change_workers: 3, self._repeat: 2, self._wait: 3}
        weights[self._reactivate] = 1
        weights[self._surprise] = 2
        # Each seed has its own mix, so that some are calm and some are nothing but trouble.
        self._actions = list(weights)
        self._weights = [weight * self.random.uniform(0.3, 1) for weight in weights.values()]

    def act(self):
        [action] = self.random.choices(self._actions, self._weights)
        with contextlib.suppress(InputError, StateError):
            action()

    def work(self):
        """One of the running effects or children makes progress, as a healthy one would."""
        busy = [child for child in self._children() if child.status == "running"]
        if not (busy or self.story.effects):
            return
        if (effect := self.random.choice([*busy, *self.story.effects])) in busy:
            self._hear(effect, effect.latest, self._of_child(effect))
            return
        news = self._of_model(effect) if isinstance(effect, CallModel) else self._of_tool(effect)
        self._send(effect, news)

    def _of_model(self, effect):
        text, thoughts, calls = self._streams.setdefault(effect.model_call_id, ([], [], []))
        roll = self.random.random()
        if roll < 0.05 and not effect.dispatch.chunks:
            return Prepared(0, (NOTE, self._screening()))
        if roll < 0.08 and not effect.dispatch.chunks:
            return Prepared(0, self._compaction())
        if roll < 0.12:
            thoughts.append(Thinking(thinking="hm "))
            return Streamed(effect.dispatch.chunks, Fragment("hm ", thinking=True))
        if roll < 0.25:
            text.append(f"word{next(self._numbers)} ")
            return Streamed(effect.dispatch.chunks, Fragment(text[-1]))
        if roll < 0.65 and effect.purpose == "REASONING":
            if not calls or roll < 0.55:
                declare = self.random.choice([safe, safe, unsafe, unsafe, gated, self._delegated])
                call = declare(f"call{next(self._numbers)}", **ARGUMENTS)
                ruling = call.ruling and call.ruling._replace(expires_in=self._maybe(5))
                ruling = ruling or self.random.choice(RULINGS)
                calls.append(call._replace(ruling=ruling, sequential=self.random.random() < 0.2))
            call = self.random.choice(calls).call
            return Streamed(effect.dispatch.chunks, Fragment("{", call.id, call.name))
        usage = self.random.choice([None, Usage(input_tokens=7, output_tokens=3)])
        if roll > 0.95:  # a hook sends it back, without what was streamed
            return replied("", usage=usage, reason="REPAIR", hint="Again.", events=(NOTE,))
        return replied("".join(text), *calls, usage=usage, thinking=thoughts)

    def _delegated(self, id, **arguments):
        to = [{}, {}, {"member": "desk"}, {"member": "desk"}, {"session_id": "no such"}]
        call = delegated(id, **arguments, **self.random.choice(to))
        return call._replace(ruling=gated(id).ruling) if self.random.random() < 0.15 else call

    def _children(self):
        turn = self.story.state.turn
        return [call.child for call in turn.calls if call.child] if turn else []

    def _of_child(self, child):
        pending = [each for _, each in child.requests if self.random.random() < 0.7]
        if child.intent == "cancel":
            status, reason = self.random.choice([("cancelled", "CANCELLED"), ENDINGS[0]])
        elif child.intent == "interrupt" and self.random.random() < 0.7:
            status, reason = "interrupted", "INTERRUPTED"
        elif self.random.random() < 0.5:
            status, reason = "suspended", "TOOL_SUSPENDED"
            pending.append(self._request())
        else:
            status, reason = self.random.choice(ENDINGS)
        usage = Usage(input_tokens=self.random.randrange(2))
        return Outcome(turn_id="t", status=status, reason=reason, pending=pending, usage=usage)

    def _request(self):
        id = f"below{next(self._numbers)}"
        kind = self.random.choice(["question", "confirmation", "unknown_outcome"])
        return ev.Pending(request_id=f"for {id}", kind=kind, call=unsafe(id).call, reason="Well?")

    def _surprise(self):
        """A child goes on by itself, or its news crosses an order."""
        if children := self._children():
            child = self.random.choice(children)
            if child.status == "suspended":
                self._hear(child, child.latest, self._maybe(self._of_child(child)))
            elif child.orders:
                self._hear(child, child.seq, self._of_child(child._replace(orders=())))

    def _hear(self, child, through, outcome):
        self.story.step(Report(child.seq, ChildStands(through, outcome)))

    def _screening(self):
        """A PreCall hook replaces the latest user message with up to two."""
        last = working_context(self.story.entries)[-1:]
        replaced = tuple(each.id for each in last if each.role == "user")
        messages = tuple(Message.user("screened") for _ in range(self.random.randrange(3)))
        return ev.HookDecided(point="PreCall", changed_by=(), replaced=replaced, messages=messages)

    def _compaction(self):
        context = working_context(self.story.entries)
        cuts = [at for at, each in enumerate(context) if at and each.role != "tool"]
        usage = Usage(input_tokens=self.random.randrange(100))
        events = [
            ev.ModelConsulted(purpose="", model="m", started_at=1, ended_at=2, usage=usage),
            ev.NoteShown(note=Note(text="Summed up.")),
        ]
        for cut in self.random.sample(cuts, min(len(cuts), 1)):
            summary, first = Message.user("So far"), context[cut].id
            events.append(ev.ContextCompacted(summary=summary, first_kept=first, removed=cut))
        return (*events, ev.HookDecided(point="PreContext", changed_by=()))

    def _maybe(self, value):
        return self.random.choice([None, value])

    def _reactivate(self):
        self.story.step(Activated())

    def _wait(self):
        self.story.wait(self.random.choice([1, 3]))

    def _of_tool(self, effect):
        options = [Returned("success", "done"), Returned("error", "no"), Suspended("Which?")]
        options += [Returned("success", ""), Progressed(effect.dispatch.chunks, ("busy",))]
        media = ev.MediaStored(id=f"media{next(self._numbers)}", data="AA==")
        options += [Returned("success", "noted", (), (media, NOTE))]
        if not effect.stop:
            options += [Retry("Busy", 2)]
        if not effect.abandoned:
            options += [Asked(effect.dispatch.chunks, "Really?")]
        if effect.stop:
            options += [CutOff("stopped"), CutOff("abandoned"), CutOff("abandoned")]
        return self.random.choice(options)

    def _fault(self):
        if not self.story.effects:
            return
        effect = self.random.choice(self.story.effects)
        if isinstance(effect, CallModel):
            retries = [Retry("Busy", 2), Retry("Down", 0, effect.backoff.fallback + 1)]
            self._send(effect, self.random.choice([ModelFailed("Overloaded"), *retries]))
        elif self.random.random() < 0.4:
            overdue = CutOff("abandoned", "It ran past its timeout.")
            self._send(effect, self.random.choice([Retry("Busy", 2), Retry("Busy", 2), overdue]))
        else:
            causes = ["crashed", "redeclared"] if effect.repeat else ["crashed"]
            self._send(effect, CutOff(self.random.choice(causes)))

    def _send(self, effect, news):
        self._sent.append(Report(effect.dispatch.seq, news))
        self.story.step(self._sent[-1])

    def _repeat(self):
        if self._sent:
            assert self.story.step(self.random.choice(self._sent[-8:])) == []

    def _say(self):
        story, text = self.story, f"message {next(self._numbers)}"
        say = self.random.choice([story.submit, story.submit, story.steer, story.inject])
        if len(story.state.queue) < 3 and len(story.state.inputs) < 3:
            say(None if say == story.submit and self.random.random() < 0.1 else text)

    def _stop(self):
        story = self.story
        queued = [each.turn_id for each in story.state.queue]
        if self.random.random() < 0.6:
            story.interrupt()
        else:
            story.cancel(self.random.choice([None, None, *queued]))

    def _settle(self):
        if not self.story.state.pending:
            self.story.resume()
            return
        request = self.random.choice(self.story.state.pending)
        if request.kind in ("external_execution", "question"):
            self.story.respond(request.request_id, "this one")
        elif request.kind == "confirmation":
            verdicts = [(True, None, None), (True, None, {"edited": True}), (False, "no", None)]
            rules = self._maybe((Rule.allow("look"),)) or ()
            self.story.judge(request.request_id, *self.random.choice(verdicts), rules)
        else:
            decision = self.random.choice(["result", "error", "rerun"])
            self.story.reconcile(request.call_id, decision, "checked")

    def _change_workers(self):
        story = self.story
        busy = frozenset(dispatch.worker for dispatch in story.state.dispatches)
        if story.workers and story.workers.current:
            troubles = [None, Workers(frozenset(), None), Workers(busy, None), story.new_worker()]
            story.set_workers(self.random.choice([*troubles, story.new_worker()]))
        else:
            story.set_workers(story.new_worker(*self.random.choice([busy, ()])))
