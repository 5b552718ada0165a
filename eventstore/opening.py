"""From a path or URL to an open store."""

import os
import re
from pathlib import Path

from perdure.eventstore.errors import StoreError
from perdure.eventstore.store import EventStore

DEFAULT_STORE = ".perdure/sessions.db"
MEMORY = "memory://"

# One slash is enough: that is what `Path` leaves of a URL's two.
_SCHEME = re.compile(r"\s*([\w+:.-]+):/")


async def open_store(location: str | os.PathLike[str], *, create: bool = True) -> EventStore:
    """Open a store and bring its schema up to date. Readers pass `create=False`."""
    # SQLAlchemy takes a quarter of a second to import, which `import perdure` should not.
    from perdure.eventstore.sqlite import SqliteStore, TemporaryStore

    text = os.fspath(location)
    path = text.removeprefix("sqlite:///")
    if text == MEMORY:
        store: SqliteStore = TemporaryStore()
    elif (url := _SCHEME.match(path)) or "\0" in path or path.strip() in ("", ":memory:"):
        # Only the scheme is shown: the rest of a URL may hold a password.
        shown = f"{url[1]}://…" if url else repr(text)
        raise StoreError(
            f"{shown} is not a store that perdure knows. "
            f"Use a file's path, sqlite:///PATH or {MEMORY}."
        )
    else:
        store = SqliteStore(Path(path))
    try:
        await store.open(create=create)
    except BaseException:
        await store.close()
        raise
    return store
