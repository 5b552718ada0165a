"""Alembic's entry point. The caller's transaction makes the whole upgrade atomic."""

from alembic import context

from perdure.eventstore.migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
