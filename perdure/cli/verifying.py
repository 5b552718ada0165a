"""`verify`: printing a store's damage as it is found, so that none of it piles up in memory."""

import json
from collections.abc import AsyncIterator

from perdure.cli.layout import counted
from perdure.cli.text import one_line
from perdure.eventstore.opening import open_store
from perdure.eventstore.store import Damage
from perdure.verification import Tally, verify


async def print_damage(location: str, tally: Tally, as_json: bool) -> None:
    store = await open_store(location, create=False)
    try:
        await (_print_json if as_json else _print_text)(verify(store, tally), tally)
    finally:
        await store.close()


async def _print_text(faults: AsyncIterator[Damage], tally: Tally) -> None:
    async for _, message, key, _ in faults:
        print(one_line(f"{key.agent}/{key.id}: {message}" if key else message), flush=True)
    checked = f"{counted(tally.sessions, 'session')} and {counted(tally.events, 'event')}"
    verdict = counted(tally.faults, "fault") if tally.faults else "no damage"
    print(f"Checked {checked}: {verdict}.", flush=True)


async def _print_json(faults: AsyncIterator[Damage], tally: Tally) -> None:
    # Nothing is printed before the verdict is known, or a closed pipe would pass for a sound store.
    opening = '{"damage": ['
    async for kind, message, key, seq in faults:
        agent, id = key or (None, None)
        fields = {"kind": kind, "agent": agent, "id": id, "seq": seq, "message": message}
        print(f"{opening}\n  {json.dumps(fields, default=str)}", end="", flush=True)
        opening = ","
    counts = f'"sessions": {tally.sessions}, "events": {tally.events}'
    print(f"{'' if tally.faults else opening}], {counts}}}", flush=True)
