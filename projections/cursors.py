"""A reader's position as text: `LOG:SEQ`, and then `~PATH.SEQ` for each child at work."""

import re
from collections.abc import Mapping
from typing import NamedTuple

Positions = Mapping[tuple[int, ...], int]
"""How far each child has been read, by the seqs of the dispatches that lead down to it."""

_NUMBER = "[0-9]{1,18}"
_BRANCH = re.compile(rf"~({_NUMBER}(?:-{_NUMBER})*)\.({_NUMBER})")
_CURSOR = re.compile(rf"(?:(.+):)?({_NUMBER})((?:{_BRANCH.pattern})*)", re.DOTALL)


class Cursor(NamedTuple):
    log: str | None
    """A log's id. A session's id stands in before it has a log, and clients may leave it out."""
    seq: int
    children: Positions

    @classmethod
    def parse(cls, text: str) -> "Cursor | None":
        if not (found := _CURSOR.fullmatch(text)):
            return None
        branches = _BRANCH.findall(found[3])
        children = {tuple(map(int, path.split("-"))): int(seq) for path, seq in branches}
        return cls(found[1], int(found[2]), children)


def cursor_text(log: str, seq: int, children: Positions | None = None) -> str:
    branches = [f"~{'-'.join(map(str, path))}.{at}" for path, at in (children or {}).items()]
    return f"{log}:{seq}{''.join(branches)}"
