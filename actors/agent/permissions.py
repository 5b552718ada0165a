"""Whether a call may run: rules, the tool's own check, and the mode, in a fixed order."""

import difflib
import glob
import logging
import os
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic_core import to_jsonable_python

from perdure.actors.agent.toolkit import META_TOOL
from perdure.actors.agent.tools import Tool
from perdure.actors.effects import Ruling
from perdure.actors.errors import ConfigurationError
from perdure.actors.text import as_text
from perdure.actors.validation import check_seconds
from perdure.projections.permissions import Behavior, Rule

Mode = Literal["default", "accept_edits", "explore", "bypass", "dont_ask"]

_SENSITIVE = re.compile(r"(?<![\w.-])\.(env|ssh|git)(?![\w-])", re.IGNORECASE)
_PARENT = re.compile(r"(?<![\w.])\.\.(?![\w.])")
_FROM_FIRST_WILDCARD = re.compile(r"(?<![^/])[^/]*[*?[].*", re.DOTALL)

logger = logging.getLogger("perdure")


class Permissions:
    """Which calls run, are denied, or wait for a person.

    Args:
        rules: Made with `Rule.allow`, `Rule.deny` and `Rule.ask`.
        mode: What becomes of a call that nothing else decides. With rules, `default`: it asks.
        workspace: Where `accept_edits` allows edits. By default, the working directory.
        approval_timeout: Seconds after which an approval counts as denied. By default, never.
    """

    def __init__(
        self,
        rules: Iterable[Rule] = (),
        *,
        mode: Mode | None = None,
        workspace: str | os.PathLike[str] = ".",
        approval_timeout: float | None = None,
    ) -> None:
        self.rules: tuple[Rule, ...] = tuple(rules) if isinstance(rules, Iterable) else (rules,)
        if not all(isinstance(rule, Rule) for rule in self.rules):
            raise ConfigurationError("Permissions takes a list of rules: [Rule.allow('search')].")
        self.mode: str | None = "default" if self.rules else None
        if mode is not None:
            self.mode = str(mode).lower()
            if self.mode not in get_args(Mode):
                raise ConfigurationError(f"mode is one of {get_args(Mode)}, not {mode!r}.")
        self.workspace = workspace
        self.approval_timeout = check_seconds(approval_timeout, "approval_timeout")

    def _check_rules(self, tools: Iterable[Tool[..., Any]]) -> None:
        """A deny rule with a misspelt argument would deny nothing."""
        known = {each.name: each.schema.parameters.get("properties", {}) for each in tools}
        for rule in self.rules:
            for name in rule.rule_content or ():
                if name not in known.get(rule.tool_name, [name]):
                    raise ConfigurationError(f"{rule.tool_name} has no parameter {name}: {rule}.")

    def _warn_of_typos(self, names: Collection[str]) -> None:
        """No error: the rules may be several agents', or for tools that are found at run time."""
        for rule in self.rules:
            if rule.behavior != "allow" and not any(fnmatchcase(n, rule.tool_name) for n in names):
                for name in difflib.get_close_matches(rule.tool_name, names, n=1, cutoff=0.85):
                    logger.warning("The rule %s fits no tool. Did you mean %s?", rule, name)

    async def _rule_on(
        self,
        tool: Tool[..., Any],
        arguments: dict[str, Any],
        remembered: Sequence[Rule],
        own_check: Callable[[], Awaitable[Ruling | None]],
        prior: Ruling | None = None,
    ) -> Ruling | None:
        """None if nothing has a say. `prior` is a hook's wish to ask, or a person's approval."""
        self._check_rules([tool])  # it may have been found at run time
        call = _Call(tool, arguments)
        rules = (*self.rules, *remembered)
        ruling = (
            call.first("deny", rules)
            or prior
            or call.first("ask", rules)
            or (call.sensitivity() if self.mode else None)
            # A person's "always allow" is the answer to the tool's own check.
            or call.first("allow", remembered)
            or await own_check()
            or call.first("allow", self.rules)
            or self._by_mode(call)
        )
        if ruling is None or ruling.behavior != "ask":
            return ruling
        if self.mode == "dont_ask":
            return Ruling("deny", "It needs approval, and nobody can be asked.", "mode dont_ask")
        return ruling._replace(expires_in=tool.approval_timeout or self.approval_timeout)

    def _by_mode(self, call: "_Call") -> Ruling | None:
        tool, by = call.tool, f"mode {self.mode}"
        # An external tool is itself a question to a person.
        if self.mode is None or (tool.name == META_TOOL and tool.read_only) or tool.external:
            return None
        if self.mode == "bypass" or (tool.read_only and self.mode in ("explore", "accept_edits")):
            return Ruling("allow", by=by)
        if self.mode == "explore":
            return Ruling("deny", "Only tools that change nothing may run.", by)
        if self.mode == "accept_edits" and call.is_within(_resolved(os.fspath(self.workspace))):
            return Ruling("allow", by=by)
        return Ruling("ask", "No rule allows this call.", by)


class _Call:
    """Arguments as text, after validation, so that `"10"` and `10` meet the same rule."""

    def __init__(self, tool: Tool[..., Any], arguments: dict[str, Any]) -> None:
        self.tool = tool
        self._given = {name: list(_texts(value)) for name, value in arguments.items()}
        self._flags = {name for name, value in arguments.items() if isinstance(value, bool)}
        self._paths = {name: [*_paths(name, arguments.get(name))] for name in tool.paths}

    def first(self, behavior: Behavior, rules: Iterable[Rule]) -> Ruling | None:
        for rule in rules:
            if rule.behavior == behavior and self._matches(rule):
                return Ruling(behavior, f"The rule is: {rule}.", f"rule {rule}")
        return None

    def sensitivity(self) -> Ruling | None:
        names = self.tool.paths or self._given
        for text in (t for n in names for t in (*self._given.get(n, ()), *self._paths.get(n, ()))):
            if found := _SENSITIVE.search(text):
                return Ruling("ask", f"It names {found[0]}, which is sensitive.", "sensitive path")
        return None

    def is_within(self, folder: str) -> bool:
        paths = [path for each in self._paths.values() for path in each]
        return bool(paths) and all(Path(path).is_relative_to(folder) for path in paths)

    def _matches(self, rule: Rule) -> bool:
        content = (rule.rule_content or {}).items()
        return fnmatchcase(self.tool.name, rule.tool_name) and all(
            self._fits(name, pattern, rule.behavior == "allow") for name, pattern in content
        )

    def _fits(self, name: str, pattern: str, allowing: bool) -> bool:
        """In doubt, a rule that allows does not match, and one that restricts does."""
        given = self._given.get(name, [])
        pattern = pattern.lower() if name in self._flags else pattern  # Python's True is true
        as_given = [fnmatchcase(text, pattern) for text in given]
        if name in self._paths:
            paths, whole = self._paths[name], _path_pattern(pattern)
            if allowing:
                return bool(paths) and all(fnmatchcase(path, whole) for path in paths)
            # Deleting or searching a folder reaches all that is in it.
            forms = (form for path in paths for form in (path, f"{path}/"))
            return any(as_given) or any(fnmatchcase(form, whole) for form in forms)
        if allowing:
            escapes = any(text != pattern and _PARENT.search(text) for text in given)
            return bool(given) and all(as_given) and not escapes
        # It may be a path all the same, and models write ./a for a.
        return any(as_given) or any(fnmatchcase(os.path.normpath(t), pattern) for t in given if t)


def _elements(value: object) -> list[object]:
    value = to_jsonable_python(value, fallback=repr, bytes_mode="base64")
    return [each for each in (value if isinstance(value, list) else [value]) if each is not None]


def _texts(value: object) -> Iterator[str]:
    for each in _elements(value):
        yield as_text(int(each) if isinstance(each, float) and each.is_integer() else each)


def _paths(name: str, value: object) -> Iterator[str]:
    for each in _elements(value):
        if not isinstance(each, str):  # its JSON would pass for a file in the working directory
            raise TypeError(
                f"{name} is among the tool's paths, so it takes a path or a list of them"
            )
        yield _resolved(each)


def _path_pattern(pattern: str) -> str:
    """With its folder resolved, whose real name may hold brackets that are no wildcard."""
    pattern += "*" if pattern.endswith("/") and pattern != "/" else ""
    if pattern.startswith("*"):
        return pattern
    if not (rest := _FROM_FIRST_WILDCARD.search(pattern)):
        return glob.escape(_resolved(pattern))
    return f"{glob.escape(_resolved(pattern[: rest.start()])).rstrip('/')}/{rest[0]}"


def _resolved(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path.replace("\0", "")))  # noqa: PTH111
