"""From a file to values that know their lines.

PyYAML only parses. Its loaders let a repeated key win, take `no` for false, and bound nothing.
"""

import bisect
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from perdure.actors.errors import ConfigurationError
from perdure.actors.text import storable

FILE_BYTES = 256 * 1024
DEPTH = 50
VALUES = 10_000  # with each alias counted as all that it stands for
CHARACTERS = 4_000_000  # likewise

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99}|(?=\.[0-9]))(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None, ".inf": float("inf")}
_TEXT_TAG = "tag:yaml.org,2002:str"
_MERGE = "<<"
_NOTICED_LATE = re.compile("flow (sequence|mapping)|quoted scalar|simple key")
_STRAY_KEY = re.compile("mapping values|<block mapping start>")
# Where YAML needs a space, one that only looks like it, as text copied from a web page has.
_FALSE_SPACE = re.compile(r"[ -]*(?:[\w-]+:)?([\u00a0\u2000-\u200b\u202f\u3000\ufeff])")


class LocatedError(ConfigurationError):
    """Its message starts with the file and the line."""


@dataclass(frozen=True)
class Node:
    value: Any
    """A scalar, a list of nodes, or a dict of them."""
    file: str
    line: int
    """Under a key, the key's."""
    label: str = "The file"
    """What a message calls it."""

    def error(self, problem: str) -> LocatedError:
        return LocatedError(f"{self.file}, line {self.line}: {problem}")

    def needs(self, what: str, fix: str = "") -> LocatedError:
        if self.value is None:
            return self.error(f"{self.label} is empty. It takes {what}.")
        kinds: dict[type, str] = {list: "a list", dict: "a mapping"}
        found = kinds.get(type(self.value)) or f"{json.dumps(self.value, ensure_ascii=False):.60}"
        return self.error(f"{self.label} takes {what}, not {found}. {fix}".strip())

    def unknown(self, what: str, name: str, known: Iterable[str], fix: str = "") -> LocatedError:
        choices = list(known)
        if close := get_close_matches(name[:100], choices, 1):
            fix = f"Did you mean {close[0]!r}?"
        elif choices:
            fix = f"Choose from: {', '.join(choices):.500}. {fix}"
        return self.error(f"There is no {what} {name!r:.80}. {fix}".strip())

    def text(self) -> str:
        if not isinstance(self.value, str):
            listed = isinstance(self.value, list)
            raise self.needs("text", "If it is text, quote it." if listed else "Put it in quotes.")
        return self.value

    def entries(self) -> list["Node"]:
        if not isinstance(self.value, list):
            raise self.needs("a list", "Write [a, b], or start each entry's line with '- '.")
        return [replace(each, label=f"An entry of {self.label}") for each in self.value]

    def mapping(self, keys: Iterable[str] | None = None) -> dict[str, "Node"]:
        """With `keys`, any other is refused."""
        if not isinstance(self.value, dict):
            raise self.needs("a mapping", "Write 'key: value', with a space after the colon.")
        known = self.value if keys is None else list(keys)
        for key, each in self.value.items():
            if key not in known:
                raise each.unknown("key", key, known)
        return dict(self.value)

    def required(self, key: str) -> "Node":
        if key not in (found := self.mapping()):
            raise self.error(f"{self.label} has no `{key}`. Add it, indented like its other keys.")
        return found[key]

    def kind(self, kinds: Iterable[str]) -> str:
        """The one of these keys that it has."""
        choices, keys = list(kinds), self.mapping()
        found = [key for key in keys if key in choices]
        if len(found) > 1:
            raise keys[found[1]].error(
                f"`{found[0]}` and `{found[1]}` exclude each other. Remove one, or in a list "
                "start a new entry with '- '."
            )
        if not found:
            raise self.error(
                f"{self.label} needs one of the keys {', '.join(choices)}, but has "
                f"{', '.join(keys) or 'none':.200}. In module:name, no space follows the colon."
            )
        return found[0]

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: each.plain() for key, each in self.value.items()}
        return [each.plain() for each in self.value] if isinstance(self.value, list) else self.value


def read(file: str) -> Node:
    if not os.path.isfile(file):  # noqa: PTH113 (Path's raises for some bad names)
        raise ConfigurationError(f"There is no file {file}. Give the path of a YAML file.")
    try:
        with Path(file).open("rb") as stream:
            data = stream.read(FILE_BYTES + 1)
    except OSError as error:
        raise ConfigurationError(f"{file} cannot be read: {error.strerror}.") from None
    if len(data) > FILE_BYTES:
        raise Node(None, file, data.count(b"\n") + 1).error(
            f"The file passes {FILE_BYTES // 1024} KiB here. Move long texts to a Python module."
        )
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Node(None, file, line).error("This is not UTF-8. Save the file as UTF-8.") from None
    return _Reader(file, re.sub(r"\r\n?", "\n", text)).document()


class _Reader:
    def __init__(self, file: str, text: str) -> None:
        self._file, self._text = file, text
        # PyYAML's own line numbers also count separators that editors do not.
        self._breaks = [match.start() for match in re.finditer("\n", text)]
        self._events: Iterator[Any] = yaml.parse(text, yaml.SafeLoader)
        self._anchors: dict[str, Node] = {}
        self._values = self._characters = self._index = 0
        self._unquoted: int | None = None  # where the last event starts, if it is such a text

    def document(self) -> Node:
        found: list[Node] = []
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent) and (node := self._node(event)).value is not None:
                if found:
                    raise node.error("A second document starts here. Remove the --- before it.")
                found.append(node)
        return found[0] if found else Node({}, self._file, 1)

    def _here(self, index: int) -> Node:
        return Node(None, self._file, bisect.bisect_left(self._breaks, index) + 1)

    def _next(self) -> Any:
        try:
            event = next(self._events)
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except yaml.reader.ReaderError as error:
            raise self._here(error.position).error(
                f"YAML does not allow the character U+{ord(self._text[error.position]):04X}. "
                "Remove it, and save the file as UTF-8."
            ) from None
        except (ValueError, OverflowError):
            raise self._here(self._index).error(
                "An escape here, or just below, is no character. Write a backslash twice."
            ) from None
        start, self._index, self._unquoted = event.start_mark.index, event.end_mark.index, None
        if isinstance(event, yaml.ScalarEvent) and event.style is None and event.value:
            self._unquoted = start
            self._check_spaces(start)
        return event

    def _check_spaces(self, index: int) -> None:
        if match := _FALSE_SPACE.match(self._text, index):
            raise self._here(index).error(
                f"U+{ord(match[1]):04X}, a no-break or other special space, is no space to YAML. "
                "Replace it with an ordinary one, or if it is part of a text, quote that."
            )

    def _starts_line(self, index: int) -> bool:
        return not self._text[self._text.rfind("\n", 0, index) + 1 : index].strip(" -")

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> LocatedError:
        at = error.problem_mark.index if error.problem_mark else self._index
        here, cause = self._here(min(at, len(self._text) - 1)), error.problem
        fix = "Check the indentation, and quote text that holds ': ' or starts with punctuation."
        if self._text[at : at + 1] == "\t":
            cause, fix = "found a tab", "Use spaces."
        elif self._text.startswith("```", at):
            cause, fix = "found a Markdown fence", "Remove the lines that start with ```."
        elif "escape" in str(cause):
            fix = "Write a backslash twice, or use single quotes."
        elif error.context_mark and _NOTICED_LATE.search(error.context or ""):
            self._check_spaces(error.context_mark.index)
            here, cause = self._here(error.context_mark.index), f"{error.context}, {cause}"
            fix = "Close quotes and brackets, quote text with punctuation, and write 'key: '."
        elif _STRAY_KEY.search(str(cause)) and self._unquoted and self._starts_line(self._unquoted):
            # A first key that lacks its ': ' is text, and fails only at the next key's colon.
            here, cause = self._here(self._unquoted), f"a key follows this text on line {here.line}"
            fix = "Write a key as 'key: value', with the space. Put text that holds ': ' in quotes."
        return here.error(f"This is not valid YAML: {cause}. {fix}")

    def _node(self, event: Any, depth: int = 1) -> Node:
        node = self._here(event.start_mark.index)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise node.error(
                    f"*{event.anchor:.60} names no anchor that ends above it. Define "
                    f"&{event.anchor:.60} first, or if this is text, put it in quotes."
                )
            node = replace(self._anchors[event.anchor], line=node.line)
            self._count_copy(node, node, depth)
            return node
        scalar = isinstance(event, yaml.ScalarEvent)
        if event.tag is not None and not (scalar and event.tag == _TEXT_TAG):
            raise node.error(
                f"The tag {event.tag:.80} is not read. Name Python as module:name, and put text "
                "that starts with ! in quotes."
            )
        self._count(node, depth, event.value if scalar else "")
        value: Any
        if scalar:
            value = storable(event.value)
            if event.style is None and event.tag is None:
                value = unquoted(value)
        elif isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(depth + 1)
        else:
            value = []
            while not isinstance(entry := self._next(), yaml.SequenceEndEvent):
                value.append(self._node(entry, depth + 1))
        node = replace(node, value=value)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _mapping(self, depth: int) -> dict[str, Node]:
        found: dict[str, Node] = {}
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            here = self._here(event.start_mark.index)
            if not isinstance(event, yaml.ScalarEvent) or event.tag or event.anchor:
                raise here.error("A key is plain text. If this is part of a text, quote all of it.")
            if (key := storable(event.value)) in found:
                raise here.error(
                    f"The key {key!r:.80} is already on line {found[key].line}. Remove or rename "
                    "one, or in a list start a new entry with '- '."
                )
            self._characters += len(key)
            node = self._node(self._next(), depth)
            found[key] = replace(node, line=here.line, label=f"`{key:.80}`")
        if merged := found.pop(_MERGE, None):
            for source in merged.entries() if isinstance(merged.value, list) else [merged]:
                found = source.mapping() | found
        return found

    def _count(self, here: Node, depth: int, text: str) -> None:
        self._values += 1
        self._characters += len(text)
        if depth > DEPTH:
            raise here.error(f"This is nested more than {DEPTH} deep. Make a part a workflow.")
        if self._values > VALUES or self._characters > CHARACTERS:
            raise here.error(
                f"With its aliases written out, the file passes {VALUES:,} values or "
                f"{CHARACTERS:,} characters here. Move data to a Python module."
            )

    def _count_copy(self, alias: Node, node: Node, depth: int) -> None:
        value = node.value
        text = "".join(value) if isinstance(value, dict) else value
        self._count(alias, depth, text if isinstance(text, str) else "")
        if isinstance(value, list | dict):
            for each in value.values() if isinstance(value, dict) else value:
                self._count_copy(alias, each, depth + 1)


def unquoted(text: str) -> Any:
    """JSON's types, so that `no`, `12:30` and a date stay the text that they look like."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if not _NUMBER.fullmatch(text):
        return text
    return int(text) if text.lstrip("-").isdigit() else float(text)
