import json

from playwright.sync_api import expect

from tests.browser.agents import HELD_TEXT
from tests.browser.slow import FIRST_NOTES, expect_all_of_slow


def test_a_row_opens_its_event_with_its_turn_run_and_payload(puppet):
    puppet.button("Inspector").click()
    puppet.send("Hello")
    puppet.until_turns(1)
    events = puppet.api.get("/events").json()
    puppet.page.get_by_label("Chunks").check()
    expect(puppet(".event .type")).to_have_text([each["type"] for each in events])

    puppet.page.get_by_label("Filter events").fill("message/")
    rows = puppet(".event:visible")
    expect(rows.locator(".type")).to_have_text(["message/user", "message/assistant"])
    rows.last.locator("summary").click()
    [event] = [each for each in events if each["type"] == "message/assistant"]
    expect(rows.locator("[data-fact=turn]")).to_have_text(event["turnId"])
    expect(rows.locator("[data-fact=run]")).to_have_text(event["executionRunId"])
    assert json.loads(rows.locator("pre").text_content()) == json.loads(event["payloadJson"])

    puppet.send("Again")
    expect(rows).to_have_count(4)
    expect(rows.locator("pre")).to_be_visible()
    expect(puppet(".totals dd")).to_have_text(["4", "4", "4", "2"])
    puppet.refresh()
    expect(puppet(".totals dd")).to_have_text(["4", "4", "4", "2"])
    puppet.page.get_by_label("Filter events").fill("nothing of the kind")
    expect(puppet("#no-events")).to_be_visible()


def test_the_slider_shows_the_past_while_the_turn_goes_on(demo, holds):
    holds.hold("text", "tool")
    demo.button("Inspector").click()
    demo.send("/slow")
    expect(demo.replies).to_have_text([HELD_TEXT])
    in_text = demo.api.snapshot()["seq"]
    holds.release("text")
    expect(demo(".tool .news")).to_have_text(FIRST_NOTES)
    # A reply with open calls is in the history, and not yet in the model's context.
    expect(demo("#historical")).to_have_text("2")
    expect(demo("#working")).to_have_text("1")

    slider = demo.page.get_by_label("Rewind", exact=True)
    slider.fill(str(in_text))
    expect(demo("#past .markdown")).to_have_text([HELD_TEXT])
    expect(demo.box).to_be_hidden()
    expect(demo("#live")).to_be_hidden()
    holds.release("tool")
    demo.until_turns(1)
    expect(demo("#past .item")).to_have_count(2)
    expect(demo("#past-state")).to_have_text(f"Read-only, as of event {in_text}")

    demo.button("Next event").click()
    expect(slider).to_have_value(str(in_text + 1))
    slider.press("Home")
    expect(demo("#past")).to_contain_text("Nothing had been said yet.")
    expect(demo("#past .item")).to_have_count(0)
    demo.button("Back to live").click()
    expect(demo.box).to_be_focused()
    expect_all_of_slow(demo)

    demo(".event").filter(has_text="tool/result").first.locator("summary").click()
    demo.button("Rewind to here").click()
    expect(demo("#past .tool .state").filter(has_text="Done")).to_have_count(1)
    demo.page.keyboard.press("Escape")
    expect(demo("#live")).to_be_visible()
