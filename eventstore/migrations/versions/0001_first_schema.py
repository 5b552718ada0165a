"""The owner, logs, events and checkpoints."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, Text, text

revision = "0001"
down_revision = None


def upgrade() -> None:
    owner = op.create_table(
        "perdure_owner",
        Column("generation", BigInteger, nullable=False),
        Column("holder", Text, nullable=False),
    )
    op.bulk_insert(owner, [{"generation": 0, "holder": ""}])

    op.create_table(
        "perdure_logs",
        Column("agent", Text, nullable=False),
        Column("session_id", Text, nullable=False),
        Column("id", BigInteger, primary_key=True, autoincrement=False),
        Column("epoch", BigInteger, nullable=False),
        Column("head", BigInteger, nullable=False),
        Column("updated_at", BigInteger, nullable=False),
        Column("status", Text, nullable=False),
        Column("title", Text, nullable=False),
        Column("user_id", Text),
        Column("wake_at", BigInteger),
    )
    op.create_index("perdure_logs_by_key", "perdure_logs", ["agent", "session_id"], unique=True)
    op.create_index(
        "perdure_logs_by_user",
        "perdure_logs",
        ["user_id", "agent", "session_id"],
        sqlite_where=text("user_id IS NOT NULL"),
    )
    op.create_index(
        "perdure_logs_by_wake_at",
        "perdure_logs",
        ["wake_at"],
        sqlite_where=text("wake_at IS NOT NULL"),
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
        sqlite_where=text("key IS NOT NULL"),
    )

    op.create_table(
        "perdure_checkpoints",
        Column("log_id", BigInteger, primary_key=True, autoincrement=False),
        Column("seq", BigInteger, nullable=False),
        Column("version", Integer, nullable=False),
        Column("data", Text, nullable=False),
    )
