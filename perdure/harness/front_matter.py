"""Markdown files that begin with fields between two lines of dashes."""

import copy
import functools
import re
from pathlib import Path
from typing import Any

import yaml

from perdure.actors.errors import InputError
from perdure.harness.documents import read_text

_LINES_ABOVE = 5  # that are not blank, such as a title
_TEXT_FIELDS = ("name", "description")
_FENCE = re.compile(r"\s*-{3,}\s*")
_END = re.compile(r"(-{3,}|\.{3})\s*")
_FIELD = re.compile(r"""["']?(\w[\w.-]*)["']?\s*[:\uff1a](?!//)\s*(.*)""")
_TITLE = re.compile(r"\s*(#.*|<!--.*-->\s*)")


def read(path: Path) -> tuple[dict[str, Any], str]:
    """The fields, under lower-case keys, and the text below. Without any, all of it is text.

    `name` and `description` are never numbers or flags. Raises `InputError` and `OSError`.
    """
    text = read_text(path)
    lines = text.split("\n")
    filled = [at for at, line in enumerate(lines) if line.strip()][: _LINES_ABOVE + 1]
    start = next((at for at in filled if _FENCE.fullmatch(lines[at])), None)
    if start is None:
        return {}, text.strip()
    on_top = start == filled[0]
    ends = (at for at in range(start + 1, len(lines)) if _END.fullmatch(lines[at]))
    if (end := next(ends, None)) is None:
        if on_top and filled[1:] and _FIELD.match(lines[filled[1]]):
            raise InputError(f"The front matter of {path} does not end. Add a line --- below it.")
        return {}, text.strip()
    fields = copy.deepcopy(_fields("\n".join(lines[start + 1 : end])))
    # Further down, two lines of dashes may as well be rules in the text.
    if not (fields if on_top else fields.keys() & _TEXT_FIELDS):
        return {}, text.strip()
    above = [line for line in lines[:start] if not _TITLE.fullmatch(line)]
    return fields, "\n".join([*above, *lines[end + 1 :]]).strip()


@functools.lru_cache(maxsize=1024)  # folders are read again at each step
def _fields(block: str) -> dict[str, Any]:
    if (fields := _as_yaml(block)) is not None:
        return fields
    # Other agents take `description: Use when: asked`, so people write it. One such field must
    # not cost the others their types.
    entries: list[tuple[str, list[str]]] = []
    for line in block.split("\n"):
        if field := _FIELD.match(line):
            entries.append((field[1].lower(), [field[2]]))
        elif entries and not line.startswith("#"):
            entries[-1][1].append(line.expandtabs(2))
    fields = {}
    for key, lines in entries:
        fields |= _as_yaml(f"{key}: " + "\n".join(lines)) or {key: _as_typed(lines)}
    return fields


def _as_yaml(block: str) -> dict[str, Any] | None:
    try:
        typed, plain = yaml.safe_load(block), yaml.load(block, yaml.BaseLoader)
    except Exception:  # a wrong date or tag raises something other than YAMLError
        return None
    if not isinstance(typed, dict):
        return None
    fields = {str(key).lower(): value for key, value in typed.items()}
    for key, value in plain.items():
        if key.lower() in _TEXT_FIELDS and isinstance(value, str):
            fields[key.lower()] = value.strip()
    return fields


def _as_typed(lines: list[str]) -> str:
    text = re.sub(r"^[>|][+-]? ", "", " ".join(" ".join(lines).split()))
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text
