"""Children as cards within cards, and a workflow's steps and scope."""

import json

from playwright.sync_api import expect

from tests.browser.agents import HELD_TEXT
from tests.server.client import ok


def test_a_grandchild_is_live_across_a_refresh_and_loaded_on_demand_once_done(new_tab, holds):
    tab = new_tab().open(agent="desk")
    holds.hold("text")
    tab.send("/slow")
    reply = tab("#live .child .child .markdown").first
    for _ in range(2):
        expect(reply).to_have_text(HELD_TEXT)
        expect(tab("#speakers")).to_have_text("demo is speaking")
        tab.refresh()
    expect(reply).to_have_text(HELD_TEXT)
    holds.hold("tool")
    holds.release("text")
    expect(tab("#live .child .child .tool").first).to_have_attribute("data-status", "running")
    streamed = reply.inner_text()
    holds.release("tool")

    expect(tab.forms).to_contain_text("Is /slow done?")
    expect(tab("#live .nested .item")).to_have_count(0)
    expect(tab("#speakers")).to_be_empty()
    tab("#live .child summary").first.click()
    tab("#live .child .child summary").first.click()
    expect(reply).to_have_text(streamed)


def test_a_descendants_approval_and_a_human_step_are_answered_at_the_root(new_tab):
    tab = new_tab().open(agent="desk")
    tab.send("/pay")
    expect(tab(".request .asker")).to_have_text("Asked by lead › demo")  # noqa: RUF001
    tab.refresh()
    tab.button("Approve").click()
    expect(tab.forms).to_contain_text("Is /pay done?")

    tab("#live .scope:visible > summary").click()
    expect(tab(".steps .name")).to_have_text(["lead", "review"])
    expect(tab(".steps .state")).to_have_text(["Done", "Needs you"])
    tab.forms.get_by_label("Your answer").fill("Quite")
    tab.button("Answer").click()
    tab.until_turns(1)
    expect(tab(".values dt")).to_have_text(["request", "draft", "verdict"])
    expect(tab(".values dd").last).to_have_text("Quite")


def test_a_hubs_cards_show_what_each_member_heard_even_in_a_fork(new_tab):
    tab = new_tab().open(agent="room")
    tab.send("<b>Hi</b>")
    tab.until_turns(1)
    original = tab.api
    ok(original.post("/fork", new_id="copy"))
    tab.page.close()  # or it would ask in vain for the original, once that is deleted
    tab = new_tab().open(agent="room", session="copy")

    expect(tab("#live .child > * > summary .name")).to_have_text(["ann", "demo", "ann"])
    expect(tab("#live .child > * > summary .preview").last).to_have_text(
        "Only listens. New messages: 1"
    )
    tab("#live .child > * > summary").nth(1).click()
    expect(tab(".nested .bubble .text")).to_have_text(["<b>Hi</b>", "ann: ann(<b>Hi</b>)"])

    original.delete()
    tab("#live .child summary").first.click()
    expect(tab("#live .child .result:visible")).to_contain_text("ann(<b>Hi</b>)")


def test_a_fan_out_opens_a_few_cards_on_one_connection(new_tab, holds):
    tab = new_tab().open(agent="fan")
    holds.hold("text")
    tab.send(json.dumps(["/slow"] * 8))
    expect(tab("#speakers")).to_have_text("8 agents are speaking")
    expect(tab("#live .nested .markdown")).to_have_text([HELD_TEXT] * 3)
    expect(tab("#live .child .news").last).to_have_text(HELD_TEXT)

    assert sum("/stream?" in each.url for each in tab.requests) == 2  # the plain one came first
    assert sum("/children/" in each.url for each in tab.requests) == 3
    tab.button("Cancel turn").click()
    expect(tab("#live .child > [open]")).to_have_count(0)
