"""Schema migrations, run by Alembic when a store is opened."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from perdure.eventstore.errors import StoreError

VERSION_TABLE = "perdure_schema"
LATEST = "0001"


def is_current(connection: Connection, name: str) -> bool:
    """Whether the schema is up to date. Refuses, changing nothing, what is not ours to migrate."""
    tables = inspect(connection).get_table_names()
    if not tables:
        return False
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
    return found == LATEST


def upgrade(connection: Connection) -> None:
    # Most opens find the schema current, and should not pay for importing Alembic.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, LATEST)
