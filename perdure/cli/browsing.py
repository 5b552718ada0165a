"""`sessions`, `show` and `events`: reading a store, without Ray and without creating anything."""

import contextlib
import json
import shlex
import sys
from collections.abc import AsyncIterator, Sequence
from datetime import datetime

from rich.cells import cell_len
from rich.text import Text

from perdure import reading
from perdure.actors import limits
from perdure.actors.errors import InputError
from perdure.checks import checked_id
from perdure.cli.layout import Layout, counted, spaced
from perdure.cli.screen import Screen
from perdure.cli.text import crop, one_line
from perdure.cli.wording import byte_size
from perdure.events import Event
from perdure.eventstore.events import Data
from perdure.eventstore.opening import open_store
from perdure.eventstore.store import EventStore, LogInfo, SessionKey
from perdure.projections.events import MediaStored
from perdure.projections.snapshot import Snapshot
from perdure.projections.turns import read_outcome
from perdure.reading import SessionInfo

LEAST_LAST_COLUMN = 8

_NEEDS = {"unknown_outcome": "reconciling", "confirmation": "approval"}
_PAST_EVERY_ID = chr(sys.maxunicode) * (limits.ID_CHARS + 1)


async def sessions(
    location: str, agent: str | None, limit: int, after: str | None, as_json: bool
) -> None:
    start = None if after is None else _parsed_position(after)
    async with opened(location) as store:
        await _check_agent(store, agent)
        page = await reading.list_sessions(store, agent, start, limit)
        more = page and await reading.list_sessions(store, agent, page[-1], 1)
    if as_json:
        print_json(page)
    elif page:
        print_table(
            ("AGENT", "SESSION", "STATUS", "EVENTS", "UPDATED", "TITLE"),
            [
                (s.agent, s.id, s.status, str(s.events), f"{_time(s.updated_at):%F %R}", s.title)
                for s in page
            ],
        )
    else:
        remark("There are no more sessions." if after else "This store has no sessions yet.")
    if more:
        last = shlex.quote(f"{page[-1].agent}/{page[-1].id}")
        remark(f"There are more sessions. For the next page, use --after {last}")


async def show(
    location: str, agent: str | None, id: str, limit: int, before: int | None, as_json: bool
) -> None:
    async with opened(location) as store:
        log = await find_log(store, agent, id)
        snapshot = await reading.snapshot(store, log.key, limit, before)
        errors = {
            turn.turn_id: outcome.error or ""
            for turn in snapshot.turns
            if turn.status == "failed"
            and (outcome := await read_outcome(store, log.id, turn.turn_id))
        }
    if as_json:
        print_json(snapshot)
    else:
        screen = Screen(sys.stdout)
        screen.draw(_conversation(Layout(screen.width), log.key, snapshot, errors))
    if snapshot.earlier:
        remark(f"There is more before this. For that page, use --before {snapshot.earlier}")


async def events(
    location: str, agent: str | None, id: str, limit: int, after: str, as_json: bool
) -> None:
    async with opened(location) as store:
        log = await find_log(store, agent, id)
        start = reading.position(log.key, log, after)
        end = min(start + limit, log.head)
        stored = reading.stored_events(store, log.id, start, end)
        page = [event if as_json else _without_data(event) async for event in stored]
    if as_json:
        print_json(page)
    elif page:
        print_table(
            ("SEQ", "TIME", "TURN", "TYPE", "PAYLOAD"),
            [
                (
                    str(event.seq),
                    f"{_time(event.occurred_at):%F %T}",
                    event.turn_id or "-",
                    event.type,
                    json.dumps(event.payload, ensure_ascii=False, separators=(",", ":")),
                )
                for event in page
            ],
        )
    else:
        remark(f"The log ends at event {log.head}.")
    if end < log.head:
        remark(f"The log goes on to event {log.head}. For the next page, use --after {end}")


@contextlib.asynccontextmanager
async def opened(location: str) -> AsyncIterator[EventStore]:
    store = await open_store(location, create=False)
    try:
        yield store
    finally:
        await store.close()


def _without_data(event: Event) -> Event:
    if event.type != MediaStored.type:
        return event
    size = len(event.payload["data"].rstrip("=")) * 3 // 4
    return event.model_copy(update={"payload": event.payload | {"data": f"({byte_size(size)})"}})


def _parsed_position(after: str) -> SessionInfo:
    agent, _, id = after.partition("/")  # an id may hold a slash, but an agent's name cannot
    if not agent or not id:
        raise InputError(f"--after takes AGENT/ID, the last session of a page; got {after!r}.")
    checked_id(agent, "name")
    checked_id(id, "session id")
    return SessionInfo(agent=agent, id=id, status="", title="", user=None, events=0, updated_at=0)


async def _agents(store: EventStore) -> list[str]:
    """One lookup for each agent, however many sessions it has."""
    names: list[str] = []
    after = None
    while page := await store.sessions(after=after, limit=1):
        names.append(page[0].key.agent)
        after = SessionKey(names[-1], _PAST_EVERY_ID)
    return names


async def _check_agent(store: EventStore, agent: str | None) -> None:
    if agent is not None and agent not in (known := await _agents(store)):
        raise InputError(
            f"This store has no sessions of an agent named {agent!r} "
            f"(its agents: {', '.join(known) or 'none'})."
        )


async def find_log(store: EventStore, agent: str | None, id: str) -> LogInfo:
    checked_id(id, "session id")
    await _check_agent(store, agent)
    names = await _agents(store) if agent is None else [agent]
    logs = [log for name in names if (log := await store.describe(SessionKey(name, id)))]
    match [log for log in logs if log.head]:
        case [log]:
            return log
        case [] if agent is None and id.partition("/")[0] in names and "/" in id:
            return await find_log(store, *id.split("/", 1))  # as reports name a session
        case []:
            owner = "This store" if agent is None else f"The agent {agent!r}"
            raise InputError(f"{owner} has no session {id!r}. 'perdure sessions' lists them.")
        case several:
            owners = ", ".join(log.key.agent for log in several)
            raise InputError(f"Several agents have a session {id!r}. Pick with --agent: {owners}.")


def _conversation(
    layout: Layout, key: SessionKey, snapshot: Snapshot, errors: dict[str, str]
) -> list[Text]:
    facts = [f"agent {key.agent}", f"session {key.id}", snapshot.status]
    if snapshot.user:
        facts.insert(2, f"user {snapshot.user}")
    if tokens := snapshot.usage.total_tokens:
        facts.append(counted(tokens, "token"))
    lines = layout.note(" · ".join(facts)) + layout.page(snapshot.items, snapshot.turns, errors)
    for pending in snapshot.pending:
        need = _NEEDS.get(pending.kind, "an answer")
        text = f"{pending.call.name} waits for {need} (request {pending.request_id})."
        lines += spaced(layout.block(text, "yellow") + layout.note(pending.reason))
        if pending.asked_by:  # whose own conversation has the call
            arguments = json.dumps(pending.call.input, ensure_ascii=False)
            lines += layout.note(f"Asked by {' > '.join(pending.asked_by)}, with {arguments}")
        lines += layout.terms(pending)
    if queued := sum(turn.status == "queued" for turn in snapshot.turns):
        lines += spaced(layout.note(f"Queued: {counted(queued, 'message')}."))
    return lines


def print_json(value: Data | Sequence[Data]) -> None:
    if isinstance(value, Data):
        dumped: object = value.model_dump(mode="json")
    else:
        dumped = [each.model_dump(mode="json") for each in value]
    # All in ASCII, so that the text is exact and yet no control character reaches a terminal.
    print(json.dumps(dumped, indent=2, ensure_ascii=True), flush=True)


def print_table(header: Sequence[str], body: Sequence[Sequence[str]]) -> None:
    """One line a row. Only the last column is ever cut, because the others get copied."""
    screen = Screen(sys.stdout)
    rows = [[one_line(cell) for cell in row] for row in (header, *body)]
    widths = [max(cell_len(row[index]) for row in rows) + 2 for index in range(len(header) - 1)]
    room = screen.width and max(screen.width - sum(widths), LEAST_LAST_COLUMN)
    lines = []
    for *cells, last in rows:
        padded = (c + " " * (width - cell_len(c)) for c, width in zip(cells, widths, strict=True))
        lines.append(Text("".join(padded) + (crop(last, room) if room else last)))
    lines[0].stylize("bold")
    screen.draw(lines)


def remark(text: str) -> None:
    """On stderr, so that stdout stays a table or JSON."""
    print(one_line(text), file=sys.stderr)


def _time(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000)
