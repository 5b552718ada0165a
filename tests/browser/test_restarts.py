"""Pages that stay open while the server goes away. A start takes seconds, so stories share one."""

from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.browser.agents import HELD_TEXT, Holds
from tests.browser.slow import FIRST_NOTES, expect_all_of_slow
from tests.runtime.puppet import Stage, gate


def latest_turn(tab):
    return tab.api.snapshot()["turns"][-1]


def survive(server, end, tabs):
    for tab in tabs:
        tab.expects_failed_requests = True
    end()
    for tab in tabs:
        expect(tab("#offline")).to_contain_text("The connection is lost")
    server.start()
    for tab in tabs:
        tab.until_live()
        expect(tab("#offline")).to_be_hidden()


class TestAfterARestart:
    @pytest.fixture(scope="class")
    @staticmethod
    def before(server, tabs, tmp_path_factory):
        holds, stage = Holds(server.folder), Stage(tmp_path_factory.mktemp("stage"))
        with tabs() as new_tab:
            history = new_tab().open()
            history.send("My name is Ada")
            history.send("I like tea")
            history.until_turns(2)

            asking = new_tab().open()
            asking("#preset-cards").get_by_text("/ask").click()
            asking.forms.get_by_label("Your answer").fill("Capt")
            expect(asking.turn).to_have_text("Waiting for you")

            paused = new_tab().open()
            holds.hold("text")
            try:
                paused.send("/slow")
                expect(paused.replies).to_have_text([HELD_TEXT])
                paused.button("Pause").click()
                expect(paused.turn).to_have_text("Paused")
            finally:
                holds.release("text")

            parked = new_tab().open(agent="puppet")
            parked.send(stage.script(["Thinking", gate("go")]))
            expect(parked.replies).to_have_text(["Thinking"])
            parked.send("next task")
            parked.send("a steer", "Steer")
            parked.send("a fact", "Add context")
            parked.button("Pause").click()
            expect(parked.turn).to_have_text("Paused")

            question = latest_turn(asking)
            survive(server, server.stop, [history, asking, paused, parked])
            yield SimpleNamespace(
                history=history,
                asking=asking,
                question=question,
                paused=paused,
                parked=parked,
                stage=stage,
            )

    def test_history_is_there_and_the_model_remembers(self, before):
        tab = before.history
        tab.refresh()
        expect(tab.said).to_have_text(["My name is Ada", "I like tea"])
        tab.send("Who am I?")
        expect(tab.replies).to_contain_text(["1 user message", "2 user", "3 user messages"])
        expect(tab.replies.last).to_contain_text('The earliest is "My name is Ada"')

    def test_a_question_is_answered_in_the_same_turn_and_a_new_run(self, before):
        tab = before.asking
        tab.refresh()
        expect(tab.forms).to_contain_text("What should I call you?")
        answer = tab.forms.get_by_label("Your answer")
        expect(answer).to_have_value("Capt")
        answer.fill("Captain")
        answer.press("Enter")
        expect(tab.replies.last).to_have_text('Thank you. You answered: "Captain"')
        expect(tab.forms).to_have_count(0)
        assert latest_turn(tab)["turnId"] == before.question["turnId"]
        assert latest_turn(tab)["runId"] not in (before.question["runId"], None)

    def test_a_paused_turn_continues_and_keeps_its_fragment(self, before):
        tab = before.paused
        tab.refresh()
        expect(tab.turn).to_have_text("Paused")
        tab.button("Continue").click()
        expect_all_of_slow(tab, fragments=[HELD_TEXT])
        expect(tab.items.nth(1).get_by_text("Cut short")).to_be_visible()

    def test_the_queue_is_still_parked_and_then_moves(self, before):
        tab = before.parked
        tab.refresh()
        expect(tab("#queue-title")).to_have_text("Parked · 3")
        expect(tab.waiting).to_have_text(["a steer", "a fact", "next task"])
        before.stage.open("go")
        tab.button("Continue").click()
        tab.until_turns(2)
        expect(tab.said).to_contain_text(["Thinking", "a steer", "a fact", "next task"])
        expect(tab.said).to_have_count(4)
        expect(tab.replies.last).to_contain_text("a steer | a fact | next task")
        expect(tab("#queue")).to_be_hidden()


class TestAfterASigkill:
    @pytest.fixture(scope="class")
    @staticmethod
    def before(server, tabs):
        holds = Holds(server.folder)
        with tabs() as new_tab:
            in_tool, paying, in_text = (new_tab().open() for _ in range(3))
            holds.hold("tool")
            try:
                in_tool.send("/slow")
                expect(in_tool(".tool .news")).to_have_text(FIRST_NOTES)
                paying.send("/pay")
                paying.button("Approve").click()
                expect(paying(".tool .news")).to_have_text("Paying the bakery (1/4)")
                holds.hold("text")
                in_text.send("/slow")
                expect(in_text.replies).to_have_text([HELD_TEXT])
                survive(server, server.kill, [in_tool, paying, in_text])
            finally:
                holds.release("text", "tool")
            yield SimpleNamespace(in_tool=in_tool, paying=paying, in_text=in_text)

    @pytest.mark.parametrize("moment", ["in_text", "in_tool"])
    def test_the_open_page_sees_the_turn_go_on_by_itself(self, before, moment):
        tab = getattr(before, moment)
        expect_all_of_slow(tab)
        assert tab.snapshots_fetched() == 1

    def test_a_payment_waits_for_someone_who_knows(self, before):
        tab = before.paying
        expect(tab(".tool .state")).to_have_text("Outcome unknown")
        tab.forms.get_by_label("It succeeded").check()
        tab.forms.get_by_label("Its result").fill("Receipt 7")
        tab.forms.get_by_label("How you know").fill("The bank says so")
        tab.button("Record and continue").click()
        expect(tab.replies.last).to_have_text('Here is how it went: "Receipt 7"')
        events = tab.api.get("/events", limit=256).json()
        assert [each["type"] for each in events].count("tool/dispatch") == 1
        [recovery] = [each for each in events if each["type"] == "recovery/applied"]
        assert "The bank says so" in recovery["payloadJson"]


def test_a_token_comes_from_the_form_or_the_address(server, new_tab):
    tab = new_tab().open()
    tab.expects_failed_requests = True
    tab.send("Hello")
    tab.until_turns(1)
    server.kill()
    server.token = "s3cret+/="  # it stays, and tabs that open later bring it along
    server.arguments += ["--token", server.token]
    server.start()

    field = tab.page.get_by_label("Token", exact=True)
    field.fill("wrong")
    field.press("Enter")
    expect(tab("#access")).to_contain_text("That token was not accepted.")
    field.fill(server.token)
    field.press("Enter")
    tab.until_live()
    tab.refresh()
    expect(tab.said).to_have_text(["Hello"])

    linked = new_tab()
    linked.page.goto(f"{tab.page.url}&token={server.token}")
    expect(linked.said).to_have_text(["Hello"])
    assert linked.address == tab.address
    assert not any("s3cret" in each.url.partition("#")[0] for each in linked.requests)
