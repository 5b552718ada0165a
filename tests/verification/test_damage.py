"""Each kind of damage, done to a real file, is named; and nothing else is."""

import pytest

from perdure.eventstore import integrity
from perdure.eventstore.events import Record
from perdure.projections.replay import CHECKPOINT_VERSION, to_checkpoint
from perdure.verification import SESSIONS_PER_PAGE, Tally
from tests.projections.saving import equal_turns
from tests.rules.chaos import random_history
from tests.rules.story import calling, fold, gated, unsafe
from tests.verification.logs import (
    CHECKPOINT,
    HEAD,
    B,
    faults,
    opened,
    sql,
    verified,
    write,
)

NOT_UTF8 = "CAST(x'7bff7d' AS TEXT)"


def events(change, where):
    return f"UPDATE perdure_events SET {change} WHERE log_id = {B} AND {where}"


def without(where):
    return f"DELETE FROM perdure_events WHERE log_id = {B} AND {where}"


def row(change):
    return f"UPDATE perdure_logs SET {change} WHERE session_id = 'b'"


def checkpoint(change):
    return f"UPDATE perdure_checkpoints SET {change} WHERE log_id = {B}"


async def test_a_sound_store_is_read_in_full_and_left_as_it_is(path):
    before = path.read_bytes()

    assert await verified(path) == ([], Tally(sessions=3, events=3 * HEAD, faults=0))
    assert path.read_bytes() == before


async def test_no_history_of_the_rules_is_taken_for_damage(path):
    async with opened(path) as store:
        for seed in range(30):
            entries = random_history(seed, 120).entries
            await write(store, f"seed{seed}", entries, len(entries) * (seed + 1) // 30)

    assert await faults(path) == []


CASES = {
    "a gap": ([without("seq = 7")], [("missing", 7)], "Event 7 is missing"),
    "a long gap": ([without("seq < 90")], [("missing", 1)], "Events 1 to 89 are missing"),
    "a lost tail": ([without("seq > 120")], [("head", 121)], f"events 121 to {HEAD} are missing"),
    "no events": ([without("true")], [("head", 1)], "ends short of its head"),
    "a vast head": ([row(f"head = {2**62}")], [("head", HEAD + 1)], "ends short of its head"),
    "an early head": ([row("head = 120")], [("head", 121)], "beyond the head, which is 120"),
    "a head of 0": ([row("head = 0")], [("stray", None)], f"Events 1 to {HEAD} with log_id"),
    "a changed payload": (
        [events("data = data || ' '", "seq = 64")],
        [("checksum", 64)],
        "Event 64 does not match its checksum",
    ),
    "a changed envelope": ([events("turn_id = 'x'", "seq = 65")], [("checksum", 65)], "Event 65"),
    "bytes that are no text": ([events(f"data = {NOT_UTF8}", "seq = 9")], [("checksum", 9)], "9"),
    "an event before the first": (
        [events("seq = 0", "seq = 1")],
        [("stray", None), ("missing", 1)],
        "Events 0 to 0",
    ),
    "several, side by side": (
        [
            without("seq BETWEEN 20 AND 29"),
            events("checksum = 0", f"seq IN (1, 30, 31, 99, {HEAD})"),
        ],
        [("checksum", 1), ("missing", 20), *(("checksum", n) for n in (30, 31, 99, HEAD))],
        "Event 1 ",
    ),
    "a damaged event beyond the head": (
        [row(f"head = {HEAD - 1}"), events("checksum = 0", f"seq = {HEAD}")],
        [("head", HEAD)],
        "beyond the head",
    ),
    "a garbled checkpoint": (
        [checkpoint("data = replace(data, 'question', 'Question')")],
        [("checkpoint", None)],
        "is unreadable. It is only a cache: stop the runtime and delete it",
    ),
    "a checkpoint that is no text": (
        [checkpoint(f"data = {NOT_UTF8}")],
        [("checkpoint", None)],
        "is unreadable",
    ),
    "a checkpoint that is a blob": (
        [checkpoint("data = CAST(data AS BLOB)")],
        [("checkpoint", None)],
        "is unreadable",
    ),
    "a checkpoint under another seq": ([checkpoint("seq = 5")], [("checkpoint", None)], "cache"),
    "a checkpoint beyond the head": (
        [without("seq > 20"), row("head = 20, status = 'running', wake_at = 0")],
        [("checkpoint", None)],
        f"is of event {CHECKPOINT}, but the head is 20",
    ),
    "a wrong status": (
        [row("status = 'failed'")],
        [("summary", None)],
        "has status 'failed', but the log gives 'completed'",
    ),
    "a wrong title": ([row("title = ''")], [("summary", None)], "gives 'question 0'"),
    "a wrong user": ([row("user_id = 'eve'")], [("summary", None)], "has user 'eve'"),
    "a needless wake_at": ([row("wake_at = 5")], [("summary", None)], "has wake_at 5"),
    "a title that is no text": ([row(f"title = {NOT_UTF8}")], [("summary", None)], "title"),
    "a head that is no number": ([row("head = 'x'")], [("summary", None)], "unreadable head"),
}


@pytest.mark.parametrize(("statements", "expected", "words"), CASES.values(), ids=CASES)
async def test_damage_is_named_and_the_next_session_is_checked(path, statements, expected, words):
    for statement in statements:
        sql(path, statement)
    sql(path, "UPDATE perdure_logs SET status = 'idle' WHERE session_id = 'c'")

    found, tally = await verified(path)

    assert [(each.kind, each.key.id, each.seq) for each in found] == [
        *((kind, "b", seq) for kind, seq in expected),
        ("summary", "c", None),
    ]
    assert words in found[0].message
    assert tally.faults == len(found)


@pytest.mark.parametrize(
    ("seq", "type", "version", "data", "kind", "words"),
    [
        (5, "turn/teleported", 1, "{}", "event", "Upgrade perdure"),
        (5, "run/start", 2, "{}", "event", "Upgrade perdure"),
        (5, "run/end", 1, '{"sta', "event", "not a valid 'run/end'"),
        (5, "turn/start", 1, "{}", "replay", "a turn/start, does not replay (IndexError"),
        (1, "run/start", 1, "{}", "replay", "starts with its only session/created"),
        (5, "session/created", 1, '{"agent":"a"}', "replay", "its only session/created"),
    ],
)
async def test_a_good_checksum_does_not_excuse_an_event(
    path, seq, type, version, data, kind, words
):
    record = Record(seq, type, version, 0, None, None, None, data)
    replace = f"REPLACE INTO perdure_events VALUES ({B}, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
    sql(path, replace, *record, record.checksum())
    sql(path, events("checksum = 0", "seq = 110"))

    [first, later], _ = await verified(path)

    assert (first.kind, first.seq, later.seq) == (kind, seq, 110)
    assert words in first.message


async def test_a_checkpoint_that_replay_would_trust_is_compared_with_the_log(path):
    state = fold(equal_turns(10).entries[:CHECKPOINT])
    sql(path, checkpoint("data = ?"), to_checkpoint(state._replace(messages=1)).data)

    [damage], _ = await verified(path)
    assert f"differs from a replay to event {CHECKPOINT}. It is only a cache" in damage.message

    sql(path, f"DELETE FROM perdure_checkpoints WHERE log_id = {B}")
    assert await faults(path) == []


@pytest.mark.parametrize("version", [CHECKPOINT_VERSION - 1, CHECKPOINT_VERSION + 1])
async def test_the_checkpoint_of_another_release_is_no_damage(path, version):
    sql(path, checkpoint(f"version = {version}, data = 'another shape'"))

    assert await faults(path) == []


@pytest.mark.parametrize("call", [unsafe("c1"), gated("c1", expires_in=60)], ids=["work", "expiry"])
@pytest.mark.parametrize("wake_at", ["NULL", "wake_at + 1000000"])
async def test_a_session_that_would_oversleep_is_named(path, call, wake_at):
    async with opened(path) as store:
        await write(store, "open", calling(call).entries)
    assert await faults(path) == []

    sql(path, f"UPDATE perdure_logs SET wake_at = {wake_at}")

    [damage], _ = await verified(path)
    assert (damage.key.id, "wake_at" in damage.message) == ("open", True)


async def test_what_a_lost_row_leaves_behind_is_named(path):
    [(log_id,)] = sql(path, f"SELECT {B}")
    sql(path, "DELETE FROM perdure_logs WHERE session_id = 'b'")

    found, tally = await verified(path)

    assert [each.message.partition(".")[0] for each in found] == [
        f"Events 1 to {HEAD} with log_id {log_id} belong to no log",
        f"The checkpoint with log_id {log_id} belongs to no log",
    ]
    assert tally.sessions == 2


async def test_a_list_of_strays_is_bounded_and_says_so(path, monkeypatch):
    monkeypatch.setattr(integrity, "MOST_NAMED", 1)
    sql(path, "DELETE FROM perdure_logs")
    sql(path, "DELETE FROM perdure_checkpoints")

    [_, more], _ = await verified(path)

    assert "more of this kind than the 1 named" in more.message


async def test_a_store_without_its_owner_row_is_damaged(path):
    sql(path, "DELETE FROM perdure_owner")

    assert await faults(path) == [("store", None, None)]


async def test_every_page_of_sessions_is_checked(path):
    entries = equal_turns(1).entries
    async with opened(path) as store:
        for number in range(SESSIONS_PER_PAGE):
            await write(store, f"s{number:03}", entries)

    assert (await verified(path))[1].sessions == SESSIONS_PER_PAGE + 3


def overwrite_page(path, marker):
    """Garbles the header of the first page that holds these bytes."""
    [(size,)] = sql(path, "PRAGMA page_size")
    data = bytearray(path.read_bytes())
    start = data.index(marker) // size * size
    data[start : start + 12] = b"\xff" * 12
    path.write_bytes(data)


async def test_a_torn_page_is_named_with_the_session_that_it_cuts_short(path):
    overwrite_page(path, b"question 5")

    found, tally = await verified(path)

    assert (found[0].kind, found[0].key) == ("store", None)
    [cut] = [each for each in found if each.key]
    assert (cut.key.id, f"cannot be read from event {cut.seq} on" in cut.message) == ("a", True)
    assert tally.events == cut.seq - 1 + 2 * HEAD


async def test_an_index_that_lacks_a_row_shows_only_in_the_integrity_check(path):
    [(size,)] = sql(path, "PRAGMA page_size")
    [(page,)] = sql(path, "SELECT rootpage FROM sqlite_master WHERE name = 'perdure_events_by_key'")
    data = bytearray(path.read_bytes())
    data[data.index(b"request:", (page - 1) * size, page * size)] ^= 1
    path.write_bytes(data)

    found, _ = await verified(path)

    assert {each.kind for each in found} == {"store"}
    assert any("missing from index perdure_events_by_key" in each.message for each in found)


async def test_sessions_that_cannot_be_listed_are_said_to_be_unchecked(path):
    overwrite_page(path, b"completedquestion 0")

    found, tally = await verified(path)

    assert "cannot be listed, and were not checked" in found[-1].message
    assert tally.sessions == 0
