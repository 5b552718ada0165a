"""A group chat."""

import re
from collections.abc import Iterable
from typing import Any, Unpack

from perdure.actors.agent.agent import Agent
from perdure.actors.agent.custom import CustomEvent, reducer
from perdure.actors.errors import ConfigurationError, InputError
from perdure.checks import checked_text
from perdure.teams.flows import Done, Next, Planner, checked_bound
from perdure.teams.scope import Remark, Remarked, Scope, ScopeKeeper, Written
from perdure.teams.steps import Step, member, unseen
from perdure.teams.workflow import AgentOptions, Workflow

PARTICIPANTS = "participants"
AUTO_BROADCAST = "auto_broadcast"


class _Joined(CustomEvent):
    type = "hub/joined"
    agent: str


class _Left(CustomEvent):
    type = "hub/left"
    agent: str


class _Room(ScopeKeeper):
    @reducer(_Joined)
    def join(self, scope: Scope, event: _Joined) -> Scope:
        if event.agent not in (present := scope[PARTICIPANTS]):
            scope._apply(Written(key=PARTICIPANTS, value=[*present, event.agent]))
            scope._observed[event.agent] = len(scope.context)
        return scope

    @reducer(_Left)
    def leave(self, scope: Scope, event: _Left) -> Scope:
        present = [each for each in scope[PARTICIPANTS] if each != event.agent]
        return scope._apply(Written(key=PARTICIPANTS, value=present))


class MsgHub(Workflow):
    """Each of its sessions is a room, where each participant observes what the others say.

    For each message the participants speak in order. One that starts with `@name`s has only those
    speak. The answer is what they said.

    Args:
        guests: Those who may join later.
        announcements: What the first participants observe before anything else.
        rounds: How often each speaks in a turn.
    """

    def __init__(
        self,
        name: str,
        participants: Iterable[Agent],
        *,
        guests: Iterable[Agent] = (),
        announcements: Iterable[str] = (),
        auto_broadcast: bool = True,
        rounds: int = 1,
        **options: Unpack[AgentOptions],
    ) -> None:
        first = [member(each) for each in participants]
        everyone = [*first, *map(member, guests)]
        self._known = [each.name for each in everyone]
        if not first or len(set(self._known)) < len(everyone):
            raise ConfigurationError(f"The hub {name!r} needs one or more participants, each once.")
        lines = [announcements] if isinstance(announcements, str) else announcements
        floor = _Floor(everyone, [checked_text(each, "announcement") for each in lines], rounds)
        state = {PARTICIPANTS: self._known[: len(first)], AUTO_BROADCAST: bool(auto_broadcast)}
        super().__init__(name, floor, state=state, **options)

    def join(self, agent: Agent | str) -> CustomEvent:
        """For `session.emit`, like the next three. It observes what is said from then on."""
        return _Joined(agent=self._name_of(agent))

    def leave(self, agent: Agent | str) -> CustomEvent:
        """It neither speaks nor observes any more, and keeps its memory."""
        return _Left(agent=self._name_of(agent))

    def broadcast(self, text: str, *, speaker: Agent | str | None = None) -> CustomEvent:
        """All but the speaker observe it before they next speak."""
        name = None if speaker is None else self._name_of(speaker)
        return Remarked(remark=Remark(speaker=name, text=checked_text(text, "broadcast")))

    def auto_broadcast(self, on: bool) -> CustomEvent:
        """Whether replies reach the other participants."""
        return Written(key=AUTO_BROADCAST, value=bool(on))

    def restore(self, scope: Scope) -> CustomEvent:
        event = super().restore(scope)
        # A reducer that raised on it would stop the room for good.
        if not isinstance(scope.get(PARTICIPANTS), list) or AUTO_BROADCAST not in scope:
            raise InputError(
                f"A hub's scope holds the list {PARTICIPANTS!r} and {AUTO_BROADCAST!r}. "
                "Start from one that a room's state gave."
            )
        return event

    def _name_of(self, agent: Agent | str) -> str:
        if (name := agent.name if isinstance(agent, Agent) else agent) not in self._known:
            raise InputError(f"{name!r:.80} is no participant of {self.name}. Add it to guests=.")
        return name

    def _keeper(self, initial: Scope) -> ScopeKeeper:
        return _Room(initial)


class _Floor(Planner):
    def __init__(self, members: list[Step], announcements: list[str], rounds: int) -> None:
        super().__init__(*members, name="MsgHub")
        self._members = {each.name: each for each in members}
        self._announcements = announcements
        self._rounds = checked_bound(rounds, "rounds", 1000)

    def plan(self, scope: Scope, position: Any, results: list[Any]) -> Next | Done:
        present = [name for name in scope[PARTICIPANTS] if name in self._members]
        if position is None:
            speakers = _addressed(str(results[0]), present) or present * self._rounds
            position = {"left": speakers, "said": [], "speaker": None}
        elif (speaker := position["speaker"]) is None:
            return Done("\n\n".join(position["said"]))
        else:
            position["said"].append(f"{speaker}: {results[0]['text']}")
            if scope[AUTO_BROADCAST] and speaker in present:
                scope._remark(speaker, results[0]["text"])
        left = [name for name in position["left"] if name in present]
        position |= {"left": left[1:], "speaker": left[0] if left else None}
        if left:
            return Next([self._addressing(scope, left[0])], position)
        # So that a turn ends with everyone having observed all of it.
        behind = [name for name in present if unseen(scope, name) or self._preface(scope, name)]
        return Next([self._addressing(scope, name, silent=True) for name in behind], position)

    def _addressing(self, scope: Scope, name: str, silent: bool = False) -> Step:
        return self._members[name].given(preface=self._preface(scope, name), silent=silent)

    def _preface(self, scope: Scope, name: str) -> list[str]:
        return [] if name in scope._observed else self._announcements


def _addressed(text: str, present: list[str]) -> list[str]:
    names = "|".join(map(re.escape, sorted(present, key=len, reverse=True)))
    mention = re.compile(rf"\s*@({names})(?!\w)[,:]?", re.IGNORECASE)
    found, at = [], 0
    while present and (match := mention.match(text, at)):
        found += [name for name in present if name.lower() == match[1].lower()][:1]
        at = match.end()
    return list(dict.fromkeys(found))
