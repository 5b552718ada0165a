"""From a path or URL to an open store."""

import os
import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from perdure.eventstore.codec import Codec, codec_from_environment
from perdure.eventstore.coded import CodedStore, check_codec
from perdure.eventstore.errors import StoreError
from perdure.eventstore.store import EventStore

DEFAULT_STORE = ".perdure/sessions.db"
MEMORY = "memory://"
PLUGINS = "perdure.stores"

# By name, so that each driver is imported only by those who use it.
_POSTGRES = ("perdure.eventstore.postgres:PostgresStore", "postgres")
_REDIS = ("perdure.eventstore.redis:RedisStore", "redis")
_CLASS_AND_EXTRA = {
    "postgresql": _POSTGRES,
    "postgres": _POSTGRES,
    "postgresql+asyncpg": _POSTGRES,
    "redis": _REDIS,
    "rediss": _REDIS,
    "file": ("perdure.eventstore.files:FileStore", ""),
}

# One slash is enough: that is what `Path` leaves of a URL's two.
_SCHEME = re.compile(r"\s*([\w+:.-]+):/(/?)")


@dataclass(frozen=True, repr=False)  # both fields may hold secrets
class Address:
    """All that another process needs to open a store."""

    url: str
    codec: Codec | None

    @classmethod
    def of(cls, store: EventStore) -> "Address":
        return cls(store.url, store.codec if isinstance(store, CodedStore) else None)

    async def open(self, *, create: bool = False) -> EventStore:
        store = await open_raw(self.url, create=create)
        try:
            await check_codec(store, self.codec, adopt=create)
        except BaseException:
            await store.close()
            raise
        return CodedStore(store, self.codec) if self.codec else store


async def open_store(
    location: str | os.PathLike[str], *, create: bool = True, codec: Codec | None = None
) -> EventStore:
    """Open a store and bring its schema up to date. Readers pass `create=False`.

    Without `codec`, it takes the one that the environment names, if any.
    """
    return await Address(os.fspath(location), codec or codec_from_environment()).open(create=create)


async def open_raw(location: str | os.PathLike[str], *, create: bool) -> EventStore:
    """The store as it is, with whatever a codec wrote left encoded."""
    store = _store_at(os.fspath(location))
    try:
        await store.open(create=create)
    except BaseException:
        await store.close()
        raise
    return store


def _store_at(text: str) -> EventStore:
    path = text.removeprefix("sqlite:///")
    if text != MEMORY and (url := _SCHEME.match(path)):
        if url[2] and (found := _class_of(scheme := url[1].lower())):
            return found(f"{scheme}://{path[url.end() :].strip()}")
        raise _unknown(f"{url[1]}://…")  # the rest may hold a password
    if "\0" in path or path.strip() in ("", ":memory:"):
        raise _unknown(repr(text))
    # By name too: SQLAlchemy takes a quarter of a second to import.
    sqlite = pkgutil.resolve_name("perdure.eventstore.sqlite")
    store: EventStore = (
        sqlite.TemporaryStore() if text == MEMORY else sqlite.SqliteStore(Path(path))
    )
    return store


def _class_of(scheme: str) -> Callable[[str], EventStore] | None:
    found: Callable[[str], EventStore] | None = None
    if scheme in _CLASS_AND_EXTRA:
        name, extra = _CLASS_AND_EXTRA[scheme]
        try:
            found = pkgutil.resolve_name(name)
        except ModuleNotFoundError as error:
            raise StoreError(
                f"A {scheme}:// store needs {error.name}. Install perdure with the extra [{extra}]."
            ) from None
    else:
        from importlib.metadata import entry_points

        found = next((each.load() for each in entry_points(group=PLUGINS, name=scheme)), None)
    return found


def _unknown(shown: str) -> StoreError:
    return StoreError(
        f"{shown} is not a store that perdure knows. Use a file's path, or as a string "
        f"sqlite:///PATH, postgresql://…, redis://…, file://FOLDER or {MEMORY}."
    )
