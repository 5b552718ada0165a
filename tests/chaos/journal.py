"""Files of JSON lines that any number of processes append to, and that survive a SIGKILL."""

import contextlib
import json
import os

STORE = "sessions.db"
DATABASE = "database.url"  # while a run has its store in PostgreSQL
ZOMBIES = "zombies.jsonl"
LEDGER = "ledger.jsonl"
CONTEXTS = "contexts.jsonl"
JOURNALS = "journals"


def append(path, **entry):
    # One write, so that writers do not mingle. The first newline ends a line that a kill tore.
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    try:
        os.write(file, f"\n{json.dumps(entry)}\n".encode())
    finally:
        os.close(file)


def read(path):
    """A torn line is left out: its writer died before it could act on it."""
    entries = []
    for line in filter(None, path.read_text().split("\n") if path.exists() else ()):
        with contextlib.suppress(json.JSONDecodeError):
            entries.append(json.loads(line))
    return entries
