"""The difference between two JSON values, so that a long job does not log all of it each round."""

from collections.abc import Iterator
from typing import Any

from pydantic import JsonValue

from perdure.eventstore.events import Data


class Change(Data):
    path: tuple[str | int, ...]
    value: JsonValue
    extends: bool = False
    """The value lists items to add, and does not replace what is there."""


def between(old: Any, new: Any, path: tuple[str | int, ...] = ()) -> Iterator[Change]:
    if isinstance(old, dict) and isinstance(new, dict) and list(old) == list(new):
        for key, value in old.items():
            yield from between(value, new[key], (*path, key))
    elif isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
        for index, value in enumerate(old):
            yield from between(value, new[index], (*path, index))
        if added := new[len(old) :]:
            yield Change(path=path, value=added, extends=True)
    elif type(old) is not type(new) or old != new or isinstance(old, dict):
        # To Python, True equals 1, and the order of keys makes no difference.
        yield Change(path=path, value=new)


def applied(change: Change, old: Any, depth: int = 0) -> Any:
    """A new value, which shares with the old one what has not changed."""
    if depth == len(change.path):
        return old + change.value if change.extends else change.value
    new, key = old.copy(), change.path[depth]
    new[key] = applied(change, old[key], depth + 1)
    return new
