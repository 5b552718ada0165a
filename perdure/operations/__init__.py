"""Looking after a store, without Ray. `docs/operations.md` and `docs/sinks.md` are the manual."""

from perdure.operations.api import AsyncOperations
from perdure.operations.blocking import Operations
from perdure.operations.reports import (
    BackupReport,
    Count,
    DeleteReport,
    Growth,
    Problem,
    RekeyReport,
    RestoreReport,
    SessionSize,
    SinkReport,
    Stats,
)
from perdure.operations.sink import Sink, SinkError

__all__ = [
    "AsyncOperations",
    "BackupReport",
    "Count",
    "DeleteReport",
    "Growth",
    "Operations",
    "Problem",
    "RekeyReport",
    "RestoreReport",
    "SessionSize",
    "Sink",
    "SinkError",
    "SinkReport",
    "Stats",
]
