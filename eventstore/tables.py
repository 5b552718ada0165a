"""The tables as they are now. `migrations/` builds them; a test checks that the two agree."""

from typing import Any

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


# PostgreSQL would sort by the rules of a language, and other stores sort by code point.
_Ordered = Text().with_variant(Text(collation="C"), "postgresql")


def _only_with(column: str) -> dict[str, Any]:
    return {f"{each}_where": text(f"{column} IS NOT NULL") for each in ("sqlite", "postgresql")}


metadata = MetaData()

owner = Table(
    "perdure_owner",
    metadata,
    Column("generation", BigInteger, nullable=False),
    Column("holder", Text, nullable=False),
    Column("stamp", BigInteger, nullable=False),
)

logs = Table(
    "perdure_logs",
    metadata,
    Column("agent", _Ordered, nullable=False),
    Column("session_id", _Ordered, nullable=False),
    Column("id", LogId, primary_key=True, autoincrement=False),
    Column("epoch", BigInteger, nullable=False),
    Column("head", BigInteger, nullable=False),
    Column("updated_at", BigInteger, nullable=False),
    Column("status", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("user_id", Text),
    Column("wake_at", BigInteger),
    Column("stamp", BigInteger),
    Index("perdure_logs_by_key", "agent", "session_id", unique=True),
    Index(
        "perdure_logs_by_user",
        "user_id",
        "agent",
        "session_id",
        **_only_with("user_id"),
    ),
    Index("perdure_logs_by_stamp", "stamp"),
    Index("perdure_logs_by_wake_at", "wake_at", **_only_with("wake_at")),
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
    Index("perdure_events_by_key", "log_id", "key", **_only_with("key")),
)

checkpoints = Table(
    "perdure_checkpoints",
    metadata,
    Column("log_id", LogId, primary_key=True, autoincrement=False),
    Column("seq", BigInteger, nullable=False),
    Column("version", Integer, nullable=False),
    Column("data", Text, nullable=False),
)

notes = Table(
    "perdure_notes",
    metadata,
    Column("name", _Ordered, primary_key=True),
    Column("value", Text, nullable=False),
)
