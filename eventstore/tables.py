"""The tables as they are now. `migrations/` builds them; a test checks that the two agree."""

from sqlalchemy import (
    BigInteger,
    Column,
    Dialect,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    text,
)


class LogId(TypeDecorator[str]):
    """Hexadecimal in Python and a number in the table, where every event holds it twice."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> int | None:
        return None if value is None else int(value, 16)

    def process_result_value(self, value: int | None, dialect: Dialect) -> str | None:
        return None if value is None else f"{value:016x}"


metadata = MetaData()

owner = Table(
    "perdure_owner",
    metadata,
    Column("generation", BigInteger, nullable=False),
    Column("holder", Text, nullable=False),
)

logs = Table(
    "perdure_logs",
    metadata,
    Column("agent", Text, nullable=False),
    Column("session_id", Text, nullable=False),
    Column("id", LogId, primary_key=True, autoincrement=False),
    Column("epoch", BigInteger, nullable=False),
    Column("head", BigInteger, nullable=False),
    Column("updated_at", BigInteger, nullable=False),
    Column("status", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("user_id", Text),
    Column("wake_at", BigInteger),
    Index("perdure_logs_by_key", "agent", "session_id", unique=True),
    Index(
        "perdure_logs_by_user",
        "user_id",
        "agent",
        "session_id",
        sqlite_where=text("user_id IS NOT NULL"),
    ),
    Index("perdure_logs_by_wake_at", "wake_at", sqlite_where=text("wake_at IS NOT NULL")),
)

events = Table(
    "perdure_events",
    metadata,
    Column("log_id", LogId, primary_key=True, autoincrement=False),
    Column("seq", BigInteger, primary_key=True),
    Column("type", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("at", BigInteger, nullable=False),
    Column("turn_id", Text),
    Column("run_id", Text),
    Column("key", Text),
    Column("data", Text, nullable=False),
    Column("checksum", BigInteger, nullable=False),
    Index("perdure_events_by_key", "log_id", "key", sqlite_where=text("key IS NOT NULL")),
)

checkpoints = Table(
    "perdure_checkpoints",
    metadata,
    Column("log_id", LogId, primary_key=True, autoincrement=False),
    Column("seq", BigInteger, nullable=False),
    Column("version", Integer, nullable=False),
    Column("data", Text, nullable=False),
)
