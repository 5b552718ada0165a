"""The store for development: a folder of JSON Lines files."""

from perdure.eventstore.files.store import FileStore

__all__ = ["FileStore"]
