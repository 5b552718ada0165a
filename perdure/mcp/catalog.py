"""Which of a server's tools are offered, under which names and with which options."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from perdure.actors.agent.output import OUTPUT_TOOL
from perdure.actors.agent.tools import Tool, ToolOptions
from perdure.actors.errors import ConfigurationError
from perdure.actors.text import storable
from perdure.actors.validation import check_seconds

if TYPE_CHECKING:
    import mcp_types

EVERY = "*"
NAME_CHARS = 64

# The others are about where a function runs, and these tools run in their server.
_OPTIONS = (
    "approval",
    "approval_timeout",
    "description",
    "execution",
    "idempotent",
    "name",
    "paths",
    "presets",
    "read_only",
    "sequential",
    "timeout",
)


class Catalog:
    def __init__(
        self,
        enable: Iterable[str] | None,
        disable: Iterable[str],
        prefix: str,
        options: Mapping[str, ToolOptions],
        trust_annotations: bool,
        timeout: float,
    ) -> None:
        self._enable = None if enable is None else _names(enable, "enable")
        self._disable = _names(disable, "disable")
        if not (
            isinstance(prefix, str) and re.fullmatch(r"([A-Za-z_][A-Za-z0-9_-]{0,31})?", prefix)
        ):
            raise ConfigurationError(
                "prefix has up to 32 ASCII letters, digits, _ or -, and starts with a letter or _."
            )
        self._prefix = prefix
        self._options = _checked(options)
        self._trusting = trust_annotations
        self._timeout = check_seconds(timeout, "timeout") or math.inf

    def presets(self) -> list[tuple[str, str]]:
        given = (each.get("presets") or {} for each in self._options.values())
        return [(k, v) for presets in given for k, v in presets.items() if isinstance(v, str)]

    def check_names(self, listed: Sequence["mcp_types.Tool"]) -> None:
        """A misspelt name would leave a tool switched on, or without its approval."""
        known = [each.name for each in listed]
        named = {
            "enable": self._enable or set(),
            "disable": self._disable,
            "tool_options": self._options.keys() - {EVERY},
        }
        for setting, names in named.items():
            if unknown := names.difference(known):
                raise ConfigurationError(
                    f"{setting} names {min(unknown)!r}, but the MCP server has no such tool. "
                    f"It has: {', '.join(known) or 'none'}."
                )

    def tools(
        self, listed: Sequence["mcp_types.Tool"], call: Callable[..., Any]
    ) -> list[Tool[..., Any]]:
        """`call` takes the server's name for a tool, the arguments and the context."""
        offered = [
            each
            for each in listed
            if each.name not in self._disable
            and (self._enable is None or each.name in self._enable)
        ]
        names = acceptable_names([self._prefix + each.name for each in offered])
        return [
            Tool(partial(call, each.name), **self._options_of(each, name))
            for each, name in zip(offered, names, strict=True)
        ]

    def _options_of(self, listed: "mcp_types.Tool", name: str) -> ToolOptions:
        own = self._options.get(EVERY, {}) | self._options.get(listed.name, {})
        schema = {key: each for key, each in listed.input_schema.items() if each is not None}
        options: dict[str, Any] = {
            "name": name,
            "description": storable(listed.description or listed.title or ""),
            "parameters": schema,
        }
        if getattr(own.get("execution"), "timeout", None) is None:
            options["timeout"] = self._timeout
        # Read-only implies idempotent, so the user's "not idempotent" has to outweigh both.
        if self._trusting and (hints := listed.annotations) and own.get("idempotent", True):
            options["read_only"] = bool(hints.read_only_hint)
            if hints.idempotent_hint:  # left unset, it follows from read_only
                options["idempotent"] = True
        return cast(ToolOptions, options | own)


def acceptable_names(names: Sequence[str]) -> list[str]:
    """Distinct names that every provider takes. One that is fine already never changes."""
    cleaned = [re.sub(r"[^A-Za-z0-9_-]|^(?=[0-9-]|$)", "_", name) for name in names]
    counts = Counter(cleaned)

    def final(name: str, clean: str) -> str:
        if (
            len(clean) <= NAME_CHARS
            and clean != OUTPUT_TOOL
            and (clean == name or counts[clean] < 2)
        ):
            return clean
        digest = hashlib.sha256(storable(name).encode()).hexdigest()[:8]
        return f"{clean[: NAME_CHARS - len(digest) - 1]}_{digest}"

    return list(map(final, names, cleaned))


def _names(given: Any, setting: str) -> set[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [None]
    if not all(isinstance(each, str) for each in names):
        raise ConfigurationError(f"{setting} is a list of tool names.")
    return set(cast(list[str], names))


def _checked(options: Any) -> dict[str, dict[str, Any]]:
    if not isinstance(options, Mapping) or not all(
        isinstance(v, Mapping) for v in options.values()
    ):
        raise ConfigurationError("write tool_options={'a_tool': {'approval': True}}.")
    for each in options.values():
        if not isinstance(each.get("presets", {}), Mapping):
            raise ConfigurationError("presets is a dict of arguments.")
        if unknown := each.keys() - _OPTIONS:
            raise ConfigurationError(
                f"its tools have no option {min(unknown)}. There are: {', '.join(_OPTIONS)}."
            )
    return {name: dict(each) for name, each in options.items()}
