"""An event in its two forms: an `Entry` holds a typed payload, a `Record` holds its JSON."""

import secrets
import time
import zlib
from collections.abc import Iterable
from typing import ClassVar, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic._internal._model_construction import ModelMetaclass
from pydantic.alias_generators import to_camel

from perdure.eventstore.errors import DamagedLogError


def new_id() -> str:
    """48 random bits: plenty within one log, and short, since every event repeats some."""
    return secrets.token_hex(6)


def new_log_id() -> str:
    """Unique among all logs. It fits a signed 64-bit column."""
    return f"{secrets.randbits(63):016x}"


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class _Concrete(ModelMetaclass):
    """Folds test each event against many classes, and the abstract classes' test is slow."""

    __instancecheck__ = type.__instancecheck__


class Data(BaseModel, metaclass=_Concrete):
    """An immutable value: snake_case in Python, camelCase in JSON."""

    model_config = ConfigDict(
        frozen=True,
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        defer_build=True,
    )


class Payload(Data):
    """What an event says. `type` and `version` are stored; the class's name and path are not."""

    type: ClassVar[str]
    """One that ends in `/*` stands for a family, whose members say what their `stored_type` is."""
    version: ClassVar[int] = 1
    """To raise it, keep the old class, and have `Vocabulary.decode` convert that to the new."""

    @property
    def stored_type(self) -> str:
        return self.type


_CHECKSUMMED = "\x1f".join(["{}"] * 8)


class Record(NamedTuple):
    """An event as it is stored and sent."""

    seq: int
    type: str
    version: int
    at: int
    turn_id: str | None
    run_id: str | None
    key: str | None
    data: str

    def checksum(self) -> int:
        return zlib.crc32(_CHECKSUMMED.format(*self).encode())


class Entry(NamedTuple):
    """An event as rules and folds see it."""

    seq: int
    at: int  # milliseconds since the epoch
    turn_id: str | None
    run_id: str | None
    payload: Payload
    key: str | None = None  # a name under which the store can find the event without a scan

    def encode(self) -> Record:
        seq, at, turn_id, run_id, payload, key = self
        data = payload.__pydantic_serializer__.to_json(payload, exclude_none=True).decode()
        return Record(seq, payload.stored_type, payload.version, at, turn_id, run_id, key, data)


class Vocabulary:
    """The event types that a reader understands."""

    def __init__(self, payloads: Iterable[type[Payload]]) -> None:
        self._payloads = {(payload.type, payload.version): payload for payload in payloads}

    def decode(self, record: Record) -> Entry:
        seq, name, version, at, turn_id, run_id, key, data = record
        known = self._payloads.get((name, version))
        if (known := known or self._payloads.get((f"{name.split('/')[0]}/*", version))) is None:
            raise DamagedLogError(
                f"Event {seq} is {name!r} version {version}, which this release does not know. "
                "Upgrade perdure to open this session."
            )
        try:
            return Entry(
                seq, at, turn_id, run_id, known.__pydantic_validator__.validate_json(data), key
            )
        except ValidationError as error:
            raise DamagedLogError(
                f"Event {seq} is not a valid {name!r} ({error.errors()[0]['msg']}). "
                "Restore the store from a backup, or delete this session."
            ) from None
