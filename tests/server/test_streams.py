import contextlib
import socket
import sqlite3

import httpx

from perdure import Limits, following
from perdure.server import feeds, reads
from tests.runtime.observe import actors
from tests.runtime.puppet import call, gate
from tests.server.client import Chat, ok, refusal
from tests.server.mirror import Mirror, comparable
from tests.support import sigkill, wait_until


def seqs(frames):
    return [frame["seq"] for frame in frames]


def epoch(site, chat):
    """It rises whenever a session is woken. None if the store has never heard of it."""
    with contextlib.closing(sqlite3.connect(site.store)) as store:
        query = "SELECT epoch FROM perdure_logs WHERE session_id = ?"
        return store.execute(query, [chat.id]).fetchone()


def count_looks(monkeypatch):
    """A list that grows each time a stream has waited for events, which it now does briefly."""
    looks, wait = [], following.next_update

    async def counted(*arguments):
        looks.append(await wait(*arguments))
        return looks[-1]

    monkeypatch.setattr(following, "RECHECK_SECONDS", 0.05)
    monkeypatch.setattr(following, "next_update", counted)
    return looks


def test_frames_are_pushed_as_they_commit_and_keep_a_snapshot_current(chat, stage, monkeypatch):
    # With no second look in the store, only a push can deliver them.
    monkeypatch.setattr("perdure.following.RECHECK_SECONDS", 3600)
    snapshot = chat.snapshot()
    mirror = Mirror(snapshot)

    with chat.stream(snapshot["cursor"]) as stream:
        chat.submit(stage.script(["a\u2028b\n\nc", gate("text"), call("lookup", gate="tool")]))
        for type, next_gate in [("model/chunk", "text"), ("tool/chunk", "tool")]:
            for frame in stream.through(type):
                mirror.apply(frame)
            assert mirror.view == comparable(chat.snapshot())
            stage.open(next_gate)
        for frame in stream.through("turn/completed"):
            mirror.apply(frame)

    assert mirror.view == comparable(chat.snapshot())
    assert stream.last_id == chat.snapshot()["cursor"]


def test_a_client_that_reconnects_after_every_frame_misses_and_repeats_nothing(connect, chat):
    chat = Chat(connect(), chat.id)
    chat.http.event_hooks["request"] = [with_demo_agent]
    mirror, last_id = Mirror(chat.snapshot()), None
    chat.submit("/slow")

    frame = {"type": None}
    while frame["type"] != "turn/completed":
        with chat.stream(0, {"Last-Event-ID": last_id} if last_id else None) as stream:
            mirror.apply(frame := next(iter(stream)))
            last_id = stream.last_id

    assert mirror.view == comparable(chat.snapshot())
    ok(chat.delete())


def with_demo_agent(request):
    request.url = request.url.copy_add_param("agent", "demo")


def test_the_later_cursor_wins(chat):
    chat.call("hello")

    for after, header in [(2, 5), (5, 2)]:
        with chat.stream(f"{chat.id}:{after}", {"Last-Event-ID": f"{chat.id}:{header}"}) as stream:
            assert next(iter(stream))["seq"] == 6


def test_reading_wakes_nothing_and_leaving_stops_nothing(site, chat, stage, monkeypatch):
    looks = count_looks(monkeypatch)
    with chat.stream():
        chat.snapshot()
        wait_until(lambda: len(looks) > 3)
        assert epoch(site, chat) is None
    with chat.stream() as stream:
        chat.submit(stage.script(["so far", gate("go"), " and on"]))
        stream.through("model/chunk")
    wait_until(lambda: not site.feeds._feeds)
    stage.open("go")

    chat.until("completed")
    assert (chat.texts()[-1], len(stage.ledger("model"))) == ("so far and on", 1)


def test_a_stream_outlasts_the_actor_of_its_session(chat):
    snapshot = chat.call("one")

    with chat.stream(snapshot["cursor"]) as stream:
        sigkill(actors("SessionActor"))
        chat.submit("two")
        frames = stream.through("turn/completed")

    assert seqs(frames) == list(range(snapshot["seq"] + 1, chat.snapshot()["seq"] + 1))


def test_a_stalled_reader_holds_nobody_up_and_catches_up_from_the_log(site, connect, chat):
    big = "x" * 1_000_000
    stalled = Chat(connect(transport=small_window()), chat.id)

    with stalled.stream() as slow, chat.stream() as quick:
        seen = []
        for _ in range(8):  # far more than the sockets between them hold
            chat.submit(big)
            seen += quick.through("turn/completed")
            [feed] = site.feeds._feeds.values()
            assert sum(map(len, feed._recent)) <= feeds.RECENT_BYTES

        assert [frame for _ in range(8) for frame in slow.through("turn/completed")] == seen
    assert seqs(seen) == list(range(1, len(seen) + 1))


def small_window():
    return httpx.HTTPTransport(socket_options=[(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)])


def test_a_stream_ends_with_its_session(chat):
    cursor = chat.call("hello")["cursor"]

    with chat.stream(cursor) as stream:
        ok(chat.delete())
        assert list(stream) == []
    assert refusal(chat.get("/stream", after=cursor))[0] == 400


def test_a_stream_of_a_damaged_log_says_so(site, chat):
    chat.call("hello")
    with contextlib.closing(sqlite3.connect(site.store)) as store, store:
        log = "(SELECT id FROM perdure_logs WHERE session_id = ?)"
        store.execute(f"DELETE FROM perdure_events WHERE seq = 3 AND log_id = {log}", [chat.id])

    with chat.stream() as stream:
        [block] = stream.blocks
    assert block.startswith('event: error\ndata: {"error":"Event 3 is missing.')
    assert refusal(chat.get())[0] == 500


def test_a_quiet_stream_is_kept_alive(chat, monkeypatch):
    monkeypatch.setattr(reads, "KEEPALIVE_SECONDS", 0.05)

    with chat.stream() as stream:
        assert next(stream.blocks) == ": keepalive"


def test_streams_are_limited_and_a_closed_one_makes_room(site, chat, monkeypatch):
    wait_until(lambda: site.feeds._streams == 0)
    monkeypatch.setattr(site.runtime._driver, "limits", Limits(streams=1))

    with chat.stream():
        status, error = refusal(chat.get("/stream"))
        assert (status, "1 streams are open already, which is the limit" in error) == (503, True)
    wait_until(lambda: site.feeds._streams == 0)
    with chat.stream():
        pass
