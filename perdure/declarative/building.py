"""From a file's values to the objects of the Python API, whose constructors check them."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from perdure import models
from perdure.actors.agent.agent import Agent
from perdure.actors.agent.delegation import with_descendants
from perdure.actors.agent.options import ExecutionConfig, GenerateOptions, check_sync
from perdure.actors.agent.permissions import Permissions
from perdure.actors.agent.tools import Tool
from perdure.actors.errors import ConfigurationError
from perdure.declarative.calling import LINE, Reader, arguments, blaming, checked
from perdure.declarative.conditions import Comparison, Routes
from perdure.declarative.document import DEPTH, Node
from perdure.declarative.references import PYTHON, References
from perdure.projections.permissions import Rule
from perdure.teams import (
    Conditional,
    Flow,
    Goal,
    Graph,
    Human,
    Loop,
    MsgHub,
    Parallel,
    ParallelMap,
    Planner,
    Sequence,
    Step,
    Supervisor,
    Workflow,
    transfer_to,
)
from perdure.teams.flows import as_flow
from perdure.teams.workflow import REQUEST

SECTIONS = ("agents", "hubs", "workflows")
PLANNERS: dict[str, Callable[..., Flow]] = {
    "sequence": Sequence,
    "loop": Loop,
    "parallel": Parallel,
    "conditional": Conditional,
    "supervisor": Supervisor,
    "goal": Goal,
    "graph": Graph,
}
PARTS = ("step", "human", *PLANNERS, "parallel_map", "planner")

_PROVIDERS = {getattr(getattr(models, name), "provider", None) for name in models.__all__}


def served(root: Node) -> list[Agent]:
    """Those under `serve`, or else each that no other calls, in the file's order."""
    sections = root.mapping([*SECTIONS, "serve"])
    chosen = sections.pop("serve", None)
    builder = _Builder(root, sections)
    agents = [builder.defined(name, node) for name, (_, node) in builder.definitions.items()]
    if not agents:
        raise root.error("The file defines no agent. Add one under `agents`, with a `model`.")
    if chosen is None:
        return [each for each in agents if each.name not in builder.called]
    if not (agents := _one_or_each(builder.agent)(chosen)):
        raise chosen.error("`serve` is empty. Name an agent in it, or remove it.")
    builder.claim_names(agents, chosen)
    return list(dict.fromkeys(agents))


class _Builder:
    def __init__(self, root: Node, sections: dict[str, Node]) -> None:
        self.definitions: dict[str, tuple[str, Node]] = {}
        self.called: set[str] = set()
        for section, members in sections.items():
            for name, node in members.mapping().items():
                if name in self.definitions:
                    line = self.definitions[name][1].line
                    raise node.error(f"{name!r} is already defined on line {line}. Rename one.")
                self.definitions[name] = section, node
        self._built: dict[str, Agent] = {}
        self._by_name: dict[str, Agent] = {}  # also supervisors' own, and those from Python
        self._open: dict[str, list[Node]] = {}  # those being built, with their conditions' keys
        self._supervisors: dict[str, Node] = {}
        self._heights: dict[str, int] = {}  # the levels below each that is built, its own included
        self._depth = self._deepest = 0
        self._python = python = References(root.file)
        self.readers: dict[str, Reader] = {
            "model": self._model,
            "fallback": _one_or_each(self._model),
            "instructions": python.text_or_value,
            "tools": _each(self._tool),
            "hooks": _each(python.value),
            "capabilities": _each(python.value),
            "deps": python.function,
            "output": python.annotation,
            "options": partial(self._settings, GenerateOptions),
            "tool_execution": partial(self._settings, ExecutionConfig),
            "execution": partial(self._settings, ExecutionConfig),
            "retry_on": python.function,
            "permissions": partial(self._settings, Permissions),
            "rules": _each(_rule),
            "workspace": Node.text,
            "approval": self._approval,
            "paths": _one_or_each(Node.text),
            "participants": _each(self.agent),
            "guests": _each(self.agent),
            "announcements": _one_or_each(Node.text),
            "flow": self._part,
            "inputs": _one_or_each(Node.text),
            "result": python.text_or_value,
            "types": _each(python.value),
            "on_error": python.function,
            "until": self._condition,
        }

    def agent(self, node: Node) -> Agent:
        if not isinstance(found := self._action(node), Agent):
            raise node.error(f"{node.label} takes an agent, not this {type(found).__name__}.")
        return found

    def _action(self, node: Node) -> Any:
        """An agent of the file, or anything from Python. No agent's name has a colon."""
        if isinstance(node.value, dict) or ":" in node.text():
            return self._python.value(node)
        self.called.add(name := self._name(node))
        return self.defined(name, node)

    def _name(self, node: Node) -> str:
        if (name := node.text()) not in self.definitions:
            raise node.unknown("agent", name, self.definitions, "Python is named as module:name.")
        return name

    def defined(self, name: str, reference: Node) -> Agent:
        if name in self._open:
            cycle = [*self._open, name][list(self._open).index(name) :]
            raise reference.error(
                f"{name!r} would call itself: {' -> '.join(cycle)}. Remove one of these "
                "references. Agents can hand over to each other in a `graph`."
            )
        if name not in self._built:
            section, node = self.definitions[name]
            build = {"agents": self._agent, "hubs": self._hub, "workflows": self._workflow}
            self._open[name] = []
            outer, self._deepest = self._deepest, self._depth
            with self._inside(reference), blaming(node):
                self._built[name] = build[section](name, node)
            del self._open[name]
            self._heights[name], self._deepest = self._deepest - self._depth, outer
            self.claim_names([self._built[name]], node)
        # Also for one that was built earlier, or the limit would depend on the file's order.
        self._reach(self._depth + self._heights[name], reference)
        return self._built[name]

    def claim_names(self, agents: list[Agent], node: Node) -> None:
        for each in with_descendants(agents):
            if self._by_name.setdefault(each.name, each) is not each:
                raise node.error(
                    f"With {node.label}, two agents are named {each.name!r}. Rename one. A "
                    "supervisor is an agent too, and takes a `name`."
                )

    @contextmanager
    def _inside(self, node: Node) -> Iterator[None]:
        self._depth += 1
        self._reach(self._depth, node)
        yield
        self._depth -= 1

    def _reach(self, depth: int, node: Node) -> None:
        if depth > DEPTH:
            raise node.error(f"Agents and parts are nested more than {DEPTH} deep. Flatten them.")
        self._deepest = max(self._deepest, depth)

    def _agent(self, name: str, node: Node) -> Agent:
        options = arguments(node, Agent, self.readers, "transfer_to", given="name")
        if targets := node.mapping().get("transfer_to"):
            transfers = _one_or_each(self._transfer)(targets)
            options["capabilities"] = [*options.get("capabilities", ()), *transfers]
        return Agent(name, **options)

    def _hub(self, name: str, node: Node) -> Agent:
        return MsgHub(name, **arguments(node, MsgHub, self.readers, given="name"))

    def _workflow(self, name: str, node: Node) -> Agent:
        options = arguments(node, Workflow, self.readers | {"inputs": self._inputs}, given="name")
        workflow = Workflow(name, **options)
        # A misspelt key would make a condition false for ever, and nothing would say so.
        known = {*(options.get("inputs") or [REQUEST]), *(options.get("state") or ())}
        known |= options["flow"]._writes()
        for key in self._open[name]:
            if (first := key.text().partition(".")[0]) not in known:
                fix = "If Python writes it, declare it under `state`."
                raise key.unknown("scope key", first, sorted(known), fix)
        return workflow

    def _inputs(self, node: Node) -> dict[str, Any]:
        return {key: self._python.annotation(each) for key, each in node.mapping().items()}

    def _model(self, node: Node) -> Any:
        if isinstance(model := self._python.text_or_value(node), str):
            provider, _, name = model.partition(":")
            # A known provider would ask for its key, which `--model` may make needless.
            if not (provider.strip().lower() in _PROVIDERS and name.strip()):
                try:
                    models.resolve(Agent("any", model=model))
                except ConfigurationError as error:
                    raise node.error(
                        f"{error} Name an object as {{python: module:name}}."
                    ) from None
        return model

    def _settings(self, kind: type, node: Node) -> Any:
        if _is_python(node):
            return self._python.value(node)
        with blaming(node):
            return kind(**arguments(node, kind, self.readers))

    def _approval(self, node: Node) -> Any:
        return self._python.function(node) if _is_python(node) else checked(node, bool)

    def _tool(self, node: Node) -> Any:
        options, action = {}, node
        if isinstance(node.value, dict) and not _is_python(node):
            action = node.required(node.kind(["tool"]))
            options = arguments(node, Agent.as_tool, self.readers, "tool")
        found = self._action(action)
        with blaming(node):
            if isinstance(found, Agent):
                return found.as_tool(**options)
            return found if isinstance(found, Tool) and not options else Tool(found, **options)

    def _transfer(self, node: Node) -> Any:
        if not isinstance(node.value, dict):
            return transfer_to(self._name(node))
        about = node.mapping(["agent", "description"]).get("description")
        name = self._name(node.required("agent"))
        return transfer_to(name, description=about.text() if about else None)

    def _part(self, node: Node) -> Flow:
        if isinstance(node.value, list):
            raise node.needs("one part", "Put the list under `sequence` or `parallel`.")
        with self._inside(node), blaming(node):
            if isinstance(node.value, dict) and not _is_python(node):
                flow = self._flow(node.kind(PARTS), node)
            else:
                flow = copy.copy(as_flow(self._action(node)))
        setattr(flow, LINE, node.line)
        return flow

    def _flow(self, kind: str, node: Node) -> Flow:
        first = node.required(kind)

        def options(target: type, given: str) -> dict[str, Any]:
            return arguments(node, target, self.readers, kind, given=given)

        if kind == "step":
            return Step(self._action(first), **options(Step, "action"))
        if kind == "human":
            return Human(first.text(), **options(Human, "question"))
        if kind == "parallel_map":
            return ParallelMap(self._part(first), **options(ParallelMap, "step"))
        if kind == "planner":
            return self._own_planner(node)
        read: dict[str, Reader] = {"graph": self.agent, "conditional": self._branch}
        parts = _each(read.get(kind, self._part))(first)
        readers = self.readers | {"edges": partial(self._edges, parts)}
        flow = PLANNERS[kind](*parts, **arguments(node, PLANNERS[kind], readers, kind))
        if isinstance(flow, Supervisor):
            self._claim_supervisor(flow.name, node)
        return flow

    def _claim_supervisor(self, name: str, node: Node) -> None:
        """The workflow would object too, but in terms of steps that the file does not show."""
        other = self.definitions[name][1] if name in self.definitions else None
        if other := other or self._supervisors.get(name):
            raise node.error(
                f"A supervisor is an agent too, and the one on line {other.line} is also named "
                f"{name!r}. Give this one another `name`."
            )
        self._supervisors[name] = node

    def _own_planner(self, node: Node) -> Flow:
        found = node.mapping(["planner", "parts", "arguments", "name"])
        kind = self._python.value(found["planner"])
        # Or a file could have any function called with any arguments.
        if not (isinstance(kind, type) and issubclass(kind, Planner)):
            raise found["planner"].needs("a subclass of perdure.teams.Planner")
        parts = _each(self._part)(found["parts"]) if "parts" in found else []
        options = checked(found["arguments"], dict[str, Any]) if "arguments" in found else {}
        if "name" in found:
            options["name"] = found["name"].text()
        return kind(*parts, **options)

    def _branch(self, node: Node) -> tuple[Any, Flow]:
        node.mapping(["when", "then"])
        return self._condition(node.required("when")), self._part(node.required("then"))

    def _condition(self, node: Node) -> Any:
        if _is_python(node):
            with blaming(node):
                check_sync(function := self._python.function(node), "A condition")
            return function
        if not isinstance(node.value, dict):
            raise node.needs("a comparison or module:name", "Write {key: score, at_least: 3}.")
        comparison = Comparison.read(node)
        if comparison.path:
            self._open[next(reversed(self._open))].append(node.required("key"))
        return comparison

    def _edges(self, agents: list[Agent], node: Node) -> dict[str, Any]:
        names = [each.name for each in agents]

        def member(name: str, place: Node) -> str:
            if name not in names:
                raise place.unknown("member of the graph named", name, names)
            return name

        def route(entry: Node) -> tuple[Any, str]:
            when, then = entry.mapping(["when", "then"]).get("when"), entry.required("then")
            return self._condition(when) if when else None, member(then.text(), then)

        def edge(each: Node) -> Any:
            if _is_python(each):
                return self._python.function(each)
            if isinstance(each.value, str):
                return member(each.value, each)
            return Routes(tuple(_one_or_each(route)(each)))

        return {member(name, each): edge(each) for name, each in node.mapping().items()}


def _rule(node: Node) -> Rule:
    behavior = node.kind(["allow", "ask", "deny"])
    found = node.mapping([behavior, "arguments"])
    patterns = checked(found["arguments"], dict[str, str]) if "arguments" in found else {}
    rule: Rule = getattr(Rule, behavior)(found[behavior].text(), **patterns)
    return rule


def _is_python(node: Node) -> bool:
    value = node.value
    return ":" in value if isinstance(value, str) else isinstance(value, dict) and PYTHON in value


def _each(read: Reader) -> Callable[[Node], list[Any]]:
    return lambda node: [read(each) for each in node.entries()]


def _one_or_each(read: Reader) -> Callable[[Node], list[Any]]:
    return lambda node: _each(read)(node) if isinstance(node.value, list) else [read(node)]
