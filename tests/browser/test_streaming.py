"""Leaving and coming back in the middle of a turn."""

import contextlib
import sqlite3

import pytest
from playwright.sync_api import expect

from tests.browser.agents import HELD_ARGUMENTS, HELD_TEXT
from tests.browser.slow import FIRST_NOTES, REPLIES, expect_all_of_slow

SET_HIDDEN = """hidden => {
    Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
    document.dispatchEvent(new Event("visibilitychange"));
}"""


def refresh(tab, meanwhile):
    url = tab.page.url
    tab.page.goto("about:blank")
    meanwhile()
    tab.page.goto(url)
    tab.until_live()


def switch(tab, meanwhile):
    session = tab.address["session"]
    tab.new_conversation()
    meanwhile()
    expect(tab.items).to_have_count(0)
    tab.switch_to(session)


def reconnect(tab, meanwhile):
    tab.connection.click()
    expect(tab.connection).to_have_text("Disconnected")
    shown = tab.items.count()
    meanwhile()
    assert tab.items.count() == shown
    tab.button("Reconnect").click()
    tab.until_live()


@pytest.mark.parametrize("leave", [refresh, switch, reconnect])
def test_slow_is_restored_at_every_point_without_duplicates(demo, holds, leave):
    def in_text():
        expect(demo.replies).to_have_text([HELD_TEXT])
        expect(demo.items).to_have_count(2)

    def in_arguments():
        expect(demo(".tool .preview")).to_have_text([HELD_ARGUMENTS])
        expect(demo(".tool .state")).to_have_text(["Preparing"])
        expect(demo.replies).to_have_text(REPLIES[:1])

    def in_tool():
        expect(demo(".tool .news")).to_have_text(FIRST_NOTES)
        expect(demo(".tool .state")).to_have_text(["Running", "Running"])
        expect(demo.items).to_have_count(4)

    def miss_the_remaining_steps():
        holds.release("tool")
        api.until("completed")

    api = demo.api
    holds.hold("text", "arguments", "tool")
    demo("#preset-cards").get_by_text("/slow").click()
    for done, check in [(), in_text], [["text"], in_arguments], [["arguments"], in_tool]:
        holds.release(*done)
        check()
        leave(demo, lambda: None)
        check()
        expect(demo.turn).to_have_text("Working…")
    leave(demo, miss_the_remaining_steps)
    expect_all_of_slow(demo)
    # Items would hide a frame that came twice, since each ends by being replaced. Counts add up.
    demo.button("Inspector").click()
    expect(demo("#historical")).to_have_text(str(api.snapshot()["historicalMessages"]))
    if leave is reconnect:
        assert demo.snapshots_fetched() == 1


def test_frames_alone_keep_the_page_current_and_a_refresh_shows_the_same(demo):
    demo.send("/slow")
    expect_all_of_slow(demo)
    assert demo.snapshots_fetched() == 1
    demo.refresh()
    expect_all_of_slow(demo)


def test_a_hidden_tab_lets_go_of_its_stream_and_catches_up(demo):
    with demo.page.expect_event("requestfailed", lambda request: "/stream?" in request.url):
        demo.page.evaluate(SET_HIDDEN, True)
    demo.api.call("/slow")
    expect(demo.items).to_have_count(0)
    demo.page.evaluate(SET_HIDDEN, False)
    expect_all_of_slow(demo)
    assert demo.snapshots_fetched() == 1


def test_a_silent_stream_is_replaced(new_tab):
    tab = new_tab()
    tab.page.clock.install()
    held = []
    tab.page.route("**/stream?*", lambda route: held.append(route), times=1)
    tab.visit()
    tab.until(lambda: held)
    tab.page.clock.fast_forward(41_000)
    tab.until_live()
    assert sum("/stream?" in each.url for each in tab.requests) == 2


def test_a_stream_that_cannot_go_on_says_why(demo, server):
    demo("#connection").click()
    demo.api.call("Hello")
    with contextlib.closing(sqlite3.connect(server.store)) as store, store:
        log = "(SELECT id FROM perdure_logs WHERE session_id = ?)"
        query = f"DELETE FROM perdure_events WHERE seq = 3 AND log_id = {log}"
        store.execute(query, [demo.address["session"]])

    demo("#connection").click()

    expect(demo("#failure")).to_contain_text("Event 3 is missing.")
    demo("#delete").click()
    demo.button("Delete").click()
    demo.until_live()


def test_a_late_snapshot_of_another_conversation_is_dropped(demo):
    demo.send("First")
    demo.until_turns(1)
    first = demo.address["session"]
    demo.new_conversation()
    demo.send("Second")
    demo.until_turns(1)
    second = demo.address["session"]

    held = []
    demo.page.route(f"**/sessions/{first}?*", lambda route: held.append(route))
    demo.link(first).click()
    demo.until(lambda: held)
    demo.switch_to(second)
    held[0].continue_()
    demo.send("Third")
    demo.until_turns(2)
    expect(demo.said).to_have_text(["Second", "Third"])
