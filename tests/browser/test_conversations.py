"""The list, drafts, forks, deletion and long histories."""

import re

import pytest
from playwright.sync_api import expect

from tests.runtime.puppet import call, gate
from tests.server.client import Chat, ok
from tests.support import wait_until


def test_the_list_keeps_its_order_and_follows_other_conversations(demo):
    demo.send("Older")
    older = demo.api
    demo.new_conversation()
    demo.send("Newer")
    titles = demo("#sessions .title")
    expect(titles.first).to_have_text("Newer")
    older.submit("/ask")
    expect(demo.link(older.id)).to_contain_text("Needs you")
    assert titles.all_text_contents()[:2] == ["Newer", "Older"]

    def one_a_page(route):
        route.continue_(url=route.request.url.replace("limit=100", "limit=1"))

    demo.page.route(re.compile(r"/api/sessions\?"), one_a_page)
    demo.refresh()
    expect(titles).to_have_text(["Newer"])
    demo("#more-sessions").click()
    expect(titles).to_have_text(["Newer", "Older"])


def test_drafts_and_the_selection_survive_a_switch_and_a_refresh(demo):
    demo.send("Hello")
    first = demo.address["session"]
    demo.page.get_by_role("radio", name="Add context").check()
    demo.box.fill("half a\nthought")
    demo.new_conversation()
    expect(demo.box).to_have_value("")
    demo.box.fill("not yet begun")

    demo.switch_to(first)
    demo.page.goto("about:blank")
    demo.open()
    assert demo.address["session"] == first
    expect(demo.box).to_have_value("half a\nthought")
    expect(demo.page.get_by_role("radio", name="Add context")).to_be_checked()
    demo.new_conversation()
    expect(demo.box).to_have_value("not yet begun")


def test_each_agent_has_its_conversations_and_only_the_demo_has_presets(demo):
    demo.send("For the demo")
    session = demo.address["session"]
    expect(demo("#presets")).to_be_visible()
    demo("#agent").select_option("puppet")
    expect(demo("#subtitle")).to_have_text("puppet · FunctionModel")
    demo.send("For the puppet")
    expect(demo.replies).to_have_text(["Heard: For the puppet"])
    expect(demo("#presets")).to_be_hidden()
    expect(demo.link(session)).to_have_count(0)
    demo("#agent").select_option("demo")
    expect(demo.said).to_have_text(["For the demo"])


def test_an_address_that_cannot_be_opened_says_why(new_tab):
    tab = new_tab()
    tab.expects_failed_requests = True
    tab.visit(agent="nobody", session="x")
    expect(tab("#failure")).to_contain_text("no agent named 'nobody'")
    tab.new_conversation()
    assert tab.address["agent"] == "demo"


def test_a_fork_has_the_history_through_its_turn(demo):
    demo.send("One")
    demo.send("Two")
    demo.until_turns(2)
    source = demo.address["session"]
    demo.button("Fork from here").first.click()
    expect(demo.said).to_have_text(["One"])
    demo.send("Another two")
    expect(demo.replies.last).to_contain_text("I have 2 user messages")

    demo.switch_to(source)
    demo.button("Fork conversation").click()
    expect(demo.link(source)).not_to_have_attribute("aria-current", "page")
    expect(demo.said).to_have_text(["One", "Two"])


def test_deleting_asks_first_and_empties_other_tabs(demo, new_tab):
    demo.send("Forget me")
    api = demo.api
    other = new_tab().open(**demo.address)
    other.expects_failed_requests = demo.expects_failed_requests = True
    other.until_turns(1)

    demo.button("Delete conversation").click()
    expect(demo("#confirm")).to_contain_text("“Forget me”")
    demo.page.keyboard.press("Enter")
    expect(demo("#confirm")).to_be_hidden()
    assert api.snapshot()["items"]

    demo.button("Delete conversation").click()
    demo.button("Delete").click()
    expect(demo.link(api.id)).to_have_count(0)
    expect(other("#welcome")).to_be_visible()
    assert api.snapshot()["items"] == []
    other.send("Afresh")
    expect(other.said).to_have_text(["Afresh"])


def test_the_page_works_under_a_prefix_with_any_session_id(new_tab):
    tab = new_tab()
    asked = []

    def unmount(route):
        asked.append(route.request.url)
        route.continue_(url=route.request.url.replace("/chat/", "/", 1))

    tab.page.route("**/*", unmount)
    tab.open("chat/", agent="demo", session="a/b?c#d %41 世界")
    tab.send("Hello")
    tab.until_turns(1)
    assert tab.api.snapshot()["sessionId"] == "a/b?c#d %41 世界"
    assert [url for url in asked if "/chat/" not in url] == []


def test_only_a_reader_at_the_end_is_moved_by_new_text(puppet, stage):
    lines = "".join(f"Line {number}\n\n" for number in range(40))
    puppet.send(
        stage.script([lines, gate("a"), lines, "A", gate("b"), lines, "B", gate("c"), lines])
    )
    live, paragraphs = puppet("#live"), puppet(".markdown p")
    expect(paragraphs).to_have_count(40)
    stage.open("a")
    expect(paragraphs).to_have_count(81)
    expect(paragraphs.last).to_be_in_viewport()

    live.evaluate("live => live.scrollTop = 500")
    expect(puppet.button("Go to the latest message")).to_be_visible()
    stage.open("b")
    expect(paragraphs).to_have_count(121)
    puppet.next_frames()
    assert live.evaluate("live => live.scrollTop") == 500

    puppet.button("Go to the latest message").click()
    stage.open("c")
    expect(puppet(".ending")).to_be_in_viewport()


def test_an_open_card_stays_open_and_long_output_is_bounded(puppet, stage):
    puppet.send(stage.script([call("lookup", gate="go", answer="x" * 9000 + "END")]))
    expect(puppet(".tool .state")).to_have_text("Running")
    puppet(".tool summary").click()
    expect(puppet(".tool .progress pre")).to_have_text("lookup began")
    stage.open("go")
    puppet.until_turns(1)
    expect(puppet(".tool .result pre")).to_be_visible()
    expect(puppet(".tool .result pre")).to_have_text("x" * 4000)
    puppet(".tool .result").get_by_text("Show more (5,003 characters left)").click()
    expect(puppet(".tool .result pre")).to_contain_text("END")


class TestALongHistory:
    TURNS = 155

    @pytest.fixture(scope="class")
    @staticmethod
    def long(http):
        chat = Chat(http("puppet"), "long")
        for number in range(TestALongHistory.TURNS):
            chat.submit(f"m{number}")
        wait_until(lambda: chat.snapshot(limit=2)["turns"][-1]["status"] == "completed")
        return chat

    @pytest.fixture
    def tab(self, long, new_tab, request):
        ok(long.post("/fork", new_id=request.node.name))
        return new_tab().open(agent="puppet", session=request.node.name)

    def test_it_loads_by_page_without_moving_and_is_trimmed_at_the_end(self, tab):
        expect(tab.items).to_have_count(100)
        expect(tab.items.last).to_be_in_viewport()
        earlier = tab.button("Show earlier messages")
        for count in (200, 300, 310):
            tab("#live").evaluate("live => live.scrollTop = 0")
            reading = tab.items.first.element_handle()
            top = reading.bounding_box()["y"]
            earlier.click()
            expect(tab.items).to_have_count(count)
            tab.next_frames()
            assert reading.bounding_box()["y"] == pytest.approx(top, abs=1)
        expect(earlier).to_be_hidden()
        expect(tab.said).to_have_text([f"m{number}" for number in range(self.TURNS)])

        tab.button("Go to the latest message").click()
        tab.send("One more")
        expect(tab.items).to_have_count(201)
        earlier.click()
        expect(tab.said).to_have_text([*(f"m{n}" for n in range(6, self.TURNS)), "One more"])

    def test_its_timeline_is_a_bounded_window(self, tab):
        tab.button("Inspector").click()
        rows, latest = tab(".event .seq"), tab.button("Go to the latest events")
        head = str(tab.api.snapshot(limit=1)["seq"])
        expect(rows.last).to_have_text(head)
        while not latest.is_visible():
            first = rows.first.text_content()
            tab.button("Earlier events").click()
            expect(rows.first).not_to_have_text(first)
        shown = list(map(int, rows.all_text_contents()))
        assert len(shown) == 500
        assert shown == sorted(set(shown))
        latest.click()
        expect(rows.last).to_have_text(head)
