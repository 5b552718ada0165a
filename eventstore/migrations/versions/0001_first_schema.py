"""The owner, logs, events, checkpoints and notes."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, Text, text

revision = "0001"
down_revision = None


# PostgreSQL would sort by the rules of a language, and other stores sort by code point.
_Ordered = Text().with_variant(Text(collation="C"), "postgresql")


def _only_with(column: str) -> dict[str, Any]:
    return {f"{each}_where": text(f"{column} IS NOT NULL") for each in ("sqlite", "postgresql")}


def upgrade() -> None:
    owner = op.create_table(
        "perdure_owner",
        Column("generation", BigInteger, nullable=False),
        Column("holder", Text, nullable=False),
        Column("stamp", BigInteger, nullable=False),
    )
    op.bulk_insert(owner, [{"generation": 0, "holder": "", "stamp": 0}])

    op.create_table(
        "perdure_logs",
        Column("agent", _Ordered, nullable=False),
        Column("session_id", _Ordered, nullable=False),
        Column("id", BigInteger, primary_key=True, autoincrement=False),
        Column("epoch", BigInteger, nullable=False),
        Column("head", BigInteger, nullable=False),
        Column("updated_at", BigInteger, nullable=False),
        Column("status", Text, nullable=False),
        Column("title", Text, nullable=False),
        Column("user_id", Text),
        Column("wake_at", BigInteger),
        Column("stamp", BigInteger),
    )
    op.create_index("perdure_logs_by_key", "perdure_logs", ["agent", "session_id"], unique=True)
    # A long user and a long id together would not fit in one entry of PostgreSQL's.
    user = text("left(user_id, 64)") if op.get_bind().dialect.name == "postgresql" else "user_id"
    op.create_index("perdure_logs_by_stamp", "perdure_logs", ["stamp"])
    op.create_index(
        "perdure_logs_by_user",
        "perdure_logs",
        [user, "agent", "session_id"],
        **_only_with("user_id"),
    )
    op.create_index(
        "perdure_logs_by_wake_at",
        "perdure_logs",
        ["wake_at"],
        **_only_with("wake_at"),
    )

    op.create_table(
        "perdure_events",
        Column("log_id", BigInteger, primary_key=True, autoincrement=False),
        Column("seq", BigInteger, primary_key=True),
        Column("type", Text, nullable=False),
        Column("version", Integer, nullable=False),
        Column("at", BigInteger, nullable=False),
        Column("turn_id", Text),
        Column("run_id", Text),
        Column("key", Text),
        Column("data", Text, nullable=False),
        Column("checksum", BigInteger, nullable=False),
    )
    op.create_index(
        "perdure_events_by_key",
        "perdure_events",
        ["log_id", "key"],
        **_only_with("key"),
    )

    op.create_table(
        "perdure_checkpoints",
        Column("log_id", BigInteger, primary_key=True, autoincrement=False),
        Column("seq", BigInteger, nullable=False),
        Column("version", Integer, nullable=False),
        Column("data", Text, nullable=False),
    )

    op.create_table(
        "perdure_notes",
        Column("name", _Ordered, primary_key=True),
        Column("value", Text, nullable=False),
    )
