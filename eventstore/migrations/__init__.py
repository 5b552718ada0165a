"""Schema migrations, run by Alembic when a store is opened."""

import threading
from pathlib import Path

from sqlalchemy import Connection, inspect, text

from perdure.eventstore.errors import StoreError

VERSION_TABLE = "perdure_schema"
LATEST = "0001"

_ALEMBIC = threading.Lock()  # it keeps the migration under way in module globals


def version(connection: Connection, name: str, *, shared: bool = False) -> str | None:
    """The schema's version, or None for a blank database. Refuses what is not ours to migrate.

    A `shared` database may hold other programs' tables too.
    """
    tables = inspect(connection).get_table_names()
    if not tables or (shared and VERSION_TABLE not in tables):
        return None
    if VERSION_TABLE not in tables:
        raise StoreError(
            f"{name} is not a perdure store: it holds other tables, such as {tables[0]!r}. "
            "Give perdure a file of its own."
        )
    found = str(connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}")))
    if found > LATEST:
        raise StoreError(
            f"{name} was written by a newer perdure (schema {found}; this release reads up to "
            f"{LATEST}). Upgrade perdure to open it."
        )
    return found


def upgrade(connection: Connection) -> None:
    """Takes a blocking connection: an async one would yield to the loop with the lock held."""
    # Most opens find the schema current, and should not pay for importing Alembic.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with _ALEMBIC:
        command.upgrade(config, LATEST)
