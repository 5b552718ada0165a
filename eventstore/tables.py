"""The tables as they are now. `migrations/` builds them; a test checks that the two agree."""

from sqlalchemy import BigInteger, Column, Index, Integer, MetaData, Table, Text, text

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
    Column("id", Text, primary_key=True),
    Column("epoch", BigInteger, nullable=False),
    Column("head", BigInteger, nullable=False),
    Column("updated_at", BigInteger, nullable=False),
    Column("status", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("user_id", Text),
    Column("wake_at", BigInteger),
    Index("perdure_logs_by_key", "agent", "session_id", unique=True),
    Index("perdure_logs_by_wake_at", "wake_at", sqlite_where=text("wake_at IS NOT NULL")),
)

events = Table(
    "perdure_events",
    metadata,
    Column("log_id", Text, primary_key=True),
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
    Column("log_id", Text, primary_key=True),
    Column("seq", BigInteger, nullable=False),
    Column("version", Integer, nullable=False),
    Column("data", Text, nullable=False),
)
