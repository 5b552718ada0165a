"""One user, over any connection. It journals all that it sends, is told and is shown.

It works through one session after another, and leaves each in whatever state it is in. So there
are always interrupted, suspended and running turns that nobody looks after.
"""

import asyncio
import secrets
from functools import partial
from random import Random

from tests.chaos import journal
from tests.chaos.habits import next_command

COMMANDS_PER_SESSION = (5, 30)
THINKING_SECONDS = (0.02, 0.25)
RETRY_SECONDS = 0.1
REPEAT_CHANCE = 0.05
SNAPSHOT_ITEMS = 8


class NoAnswerError(Exception):
    """The request may or may not have taken effect, and the docs say to send it again."""


class RefusedError(Exception):
    """The command does not fit, and nothing was stored."""


class Client:
    def __init__(self, name, connection, folder, seed):
        self._name = name
        self._connection = connection
        self._folder = folder
        self._seed = seed

    async def run(self):
        """After a restart it goes on with the session that it was in."""
        number = len(list((self._folder / journal.JOURNALS).glob(f"{self._name}-*"))) or 1
        while True:
            await Visit(f"{self._name}-{number}", self._connection, self._folder, self._seed).run()
            number += 1


class Visit:
    def __init__(self, session, connection, folder, seed):
        self._session = session
        self._connection = connection
        self._ledger = folder / journal.LEDGER
        path = folder / journal.JOURNALS / f"{session}.jsonl"
        self._note = partial(journal.append, path)
        self._random = Random(f"{seed} {session}")
        self._earlier = journal.read(path)
        shown = [each for each in self._earlier if each["kind"] in ("event", "frame")]
        self._shown_through = shown[-1]["seq"] if shown else 0
        self._cursor = next((e["cursor"] for e in reversed(self._earlier) if "cursor" in e), None)

    async def run(self):
        async with asyncio.TaskGroup() as group:
            following = group.create_task(self._persist(self._follow))
            await self._finish_what_was_cut_off()
            await self._converse()
            # A stream that has stalled holds the client here, which the run notices.
            head = (await self._look())["seq"]
            while self._shown_through < head:
                await asyncio.sleep(RETRY_SECONDS)
            following.cancel()

    async def _finish_what_was_cut_off(self):
        exchanges = [each for each in self._earlier if each["kind"] in ("sent", "told", "refused")]
        if exchanges and exchanges[-1]["kind"] == "sent":
            await self._send(exchanges[-1]["command"])

    async def _converse(self):
        sent = [each["command"] for each in self._earlier if each["kind"] == "sent"]
        length = self._random.randint(*COMMANDS_PER_SESSION)
        while len(sent) < length:
            await asyncio.sleep(self._random.uniform(*THINKING_SECONDS))
            snapshot, id = await self._look(), secrets.token_hex(6)
            messages = [each for each in sent if each["verb"] in ("submit", "inject")]
            if messages and self._random.random() < REPEAT_CHANCE:
                await self._send(self._random.choice(messages))
            elif chosen := next_command(self._random, self._session, id, snapshot, self._receipts):
                sent.append({"id": id, "seen": snapshot["seq"], **chosen})
                await self._send(sent[-1])

    async def _send(self, command):
        async def attempt():
            self._note(kind="sent", command=command)
            return await self._connection.send(self._session, command)

        try:
            self._note(kind="told", id=command["id"], answer=await self._persist(attempt))
        except RefusedError as error:
            self._note(kind="refused", id=command["id"], error=str(error))

    async def _look(self):
        whole = await self._persist(partial(self._connection.snapshot, self._session))
        snapshot = {name: whole[name] for name in ("seq", "status", "pending", "turns")}
        items = [
            {name: item[name] for name in ("id", "kind", "status", "content")}
            for item in whole["items"]
        ]
        self._note(kind="snapshot", **snapshot, items=items)
        return snapshot

    async def _follow(self):
        async for shown in self._connection.follow(self._session, self._cursor):
            if shown.get("source"):
                shown["kind"] = "nested"
            else:
                self._shown_through = shown["seq"]
            self._note(**shown)
            self._cursor = shown["cursor"]
        raise NoAnswerError("The stream ended.")

    async def _persist(self, attempt):
        while True:
            try:
                return await attempt()
            except NoAnswerError as error:
                self._note(kind="outage", error=str(error))
                await asyncio.sleep(RETRY_SECONDS)

    def _receipts(self, call):
        return [line["receipt"] for line in journal.read(self._ledger) if line["call"] == call]


async def run_clients(connection, folder, seed, *names):
    async with asyncio.TaskGroup() as group:
        for name in names:
            group.create_task(Client(name, connection, folder, seed).run())
