"""Turns and tokens by user, in a SQL table of our own. Or run it: `perdure sink` this file."""

import sqlite3
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from perdure import Agent, Runtime, Usage
from perdure.operations import Operations, Sink
from perdure.testing import FunctionModel

TABLE = """
    CREATE TABLE IF NOT EXISTS turns (
        log_id TEXT, seq INTEGER, user TEXT, tokens INTEGER, PRIMARY KEY (log_id, seq)
    )"""


class TurnTable(Sink):
    name = "turns"

    def __init__(self, path):
        self.path = path

    @cached_property
    def database(self):
        database = sqlite3.connect(self.path)
        database.execute(TABLE)
        return database

    def handle(self, log_id, session, events):
        rows = [
            (log_id, event.seq, session.user, Usage(**event.payload.get("usage", {})).total_tokens)
            for event in events
            if event.type == "turn/completed"
        ]
        with self.database:
            # An event can come twice, and the key makes that harmless.
            self.database.executemany("INSERT OR IGNORE INTO turns VALUES (?, ?, ?, ?)", rows)

    def forget(self, log_id):
        with self.database:
            self.database.execute("DELETE FROM turns WHERE log_id = ?", [log_id])

    def reset(self):
        with self.database:
            self.database.execute("DELETE FROM turns")

    def totals(self):
        query = "SELECT user, count(*), sum(tokens) FROM turns GROUP BY user ORDER BY user"
        return self.database.execute(query).fetchall()


async def scripted(messages):
    """Stands in for a model such as "openai:gpt-4.1-mini"."""
    yield "Noted."
    yield Usage(input_tokens=10 * len(messages), output_tokens=2)


turns = TurnTable("usage.db")

if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        store, turns = Path(folder, "chat.db"), TurnTable(Path(folder, "usage.db"))
        helper = Agent("helper", model=FunctionModel(scripted))
        with Runtime([helper], store=store) as runtime:
            for user in ("ann", "ann", "bob"):
                runtime.session(helper, f"{user}'s chat", user=user).call("Take a note.")

        operations = Operations(store)
        operations.run_sink(turns)
        print(turns.totals())
        # -> [('ann', 2, 44), ('bob', 1, 12)]

        operations.delete("helper", "ann's chat")
        operations.run_sink(turns)
        print(turns.totals())
        # -> [('bob', 1, 12)]

        operations.run_sink(turns, rebuild=True)
        print(turns.totals())
        # -> [('bob', 1, 12)]
        turns.database.close()
