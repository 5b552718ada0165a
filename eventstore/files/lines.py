"""One event as one line of JSON. The last line of each append also commits it."""

import codecs
import json
from collections.abc import Sequence
from typing import NamedTuple

from perdure.eventstore.events import Record
from perdure.eventstore.files.disk import to_json
from perdure.eventstore.store import Summary

_ENVELOPE = ("seq", "type", "version", "at", "turnId", "runId", "key")
_SUMMARY = ("status", "title", "user", "wakeAt")

# No JSON string can hold this, since its quotes would be escaped.
_DATA = ',"data":'


class Commit(NamedTuple):
    lines: int  # how many were written together, and so could be torn together
    updated_at: int
    summary: Summary


class Line(NamedTuple):
    record: Record
    sound: bool  # whether it matches its checksum
    commit: Commit | None


def encode(records: Sequence[Record], commit: Commit) -> bytes:
    *others, last = records
    return "".join([*(_line(each, None) for each in others), _line(last, commit)]).encode()


def _line(record: Record, commit: Commit | None) -> str:
    fields: dict[str, object] = dict(zip(_ENVELOPE, record[:-1], strict=True))
    fields["checksum"] = record.checksum()
    if commit:
        summary = dict(zip(_SUMMARY, commit.summary, strict=True))
        fields["commit"] = {"lines": commit.lines, "updatedAt": commit.updated_at, **summary}
    if not _can_nest(record.data):
        return f"{to_json({**fields, 'text': record.data})}\n"
    # Spliced in and later cut out, so that its spelling survives.
    return f"{to_json(fields)[:-1]}{_DATA}{record.data}}}\n"


def _can_nest(data: str) -> bool:
    try:
        json.loads(data, parse_constant=int)  # which refuses NaN and Infinity
    except (ValueError, RecursionError):
        return False
    return "\n" not in data and "\r" not in data


def trimmed(raw: bytes) -> bytes:
    """Without what an editor may add around a line."""
    return raw.removeprefix(codecs.BOM_UTF8).strip()


def decode(raw: bytes) -> Line | None:
    """None for a line that is no event."""
    try:
        envelope, nested, data = trimmed(raw).decode().partition(_DATA)
        fields = json.loads(f"{envelope}}}" if nested else envelope)
        data = data[:-1] if nested else fields["text"]
        record = Record._make([*(fields[name] for name in _ENVELOPE), data])
        if commit := fields.get("commit"):
            summary = Summary._make(commit[name] for name in _SUMMARY)
            if not isinstance(summary.wake_at, int | None):  # it would fail `due` for everyone
                return None
            commit = Commit(int(commit["lines"]), int(commit["updatedAt"]), summary)
        return Line(record, record.checksum() == fields["checksum"], commit)
    except (ValueError, TypeError, KeyError):
        return None


def is_torn(raw: bytes) -> bool:
    """Whether a crash can have left this line: cut short, or with blocks that were never written.

    Whatever else is wrong with a line is damage to an acknowledged event, and is never dropped.
    """
    if b"\0\0\0\0" in raw:
        return True
    if raw.endswith(b"\n") or b"\r" in trimmed(raw):
        return False
    try:
        json.loads(trimmed(raw))
    except (ValueError, RecursionError):
        return True
    return False
