"""Encryption, and all that a store or a codec of your own is written against."""

from perdure.eventstore.codec import Codec, Encryption
from perdure.eventstore.errors import (
    ConflictError,
    DamagedLogError,
    FencedError,
    LogDeletedError,
)
from perdure.eventstore.events import Record, new_log_id
from perdure.eventstore.opening import open_store
from perdure.eventstore.store import (
    Append,
    Census,
    Change,
    Checkpoint,
    Damage,
    EventStore,
    Fence,
    LogInfo,
    Owner,
    SessionKey,
    Summary,
)

__all__ = [
    "Append",
    "Census",
    "Change",
    "Checkpoint",
    "Codec",
    "ConflictError",
    "Damage",
    "DamagedLogError",
    "Encryption",
    "EventStore",
    "Fence",
    "FencedError",
    "LogDeletedError",
    "LogInfo",
    "Owner",
    "Record",
    "SessionKey",
    "Summary",
    "new_log_id",
    "open_store",
]
