"""Languages, themes, phones and keyboards."""

import re

from playwright.sync_api import expect

from tests.runtime.puppet import call

IS_DARK = "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128"
PLACEHOLDERS = """async language => {
    const {default: strings} = await import(`./static/strings/${language}.js`);
    return Object.entries(strings).map(([key, text]) => [key, text.match(/{\\w+}/g)?.sort()]);
}"""
# Code and tables scroll inside their own boxes.
SIDEWAYS = """[...document.querySelectorAll("html, body, body *:not(pre *, .table *, .unseen *)")]
    .filter(each => each.checkVisibility({visibilityProperty: true}))
    .filter(each => each.getBoundingClientRect().right > 375.5)
    .map(each => each.id || each.className || each.tagName)"""


def tab_to(tab, target, key="Tab"):
    for _ in range(60):
        tab.page.keyboard.press(key)
        if target.evaluate("target => target === document.activeElement"):
            return
    raise AssertionError(f"{key} never reaches {target}")


def test_the_browsers_language_and_theme_hold_until_the_reader_chooses(new_tab):
    tab = new_tab(locale="zh-CN", color_scheme="dark").open()
    expect(tab("html")).to_have_attribute("lang", "zh-Hans")
    assert tab.page.evaluate(IS_DARK)
    assert tab.page.evaluate(PLACEHOLDERS, "zh") == tab.page.evaluate(PLACEHOLDERS, "en")
    tab.send("/ask")
    expect(tab.turn).to_have_text("等你处理")
    tab.forms.get_by_label("你的回答").fill("船长")

    tab.page.get_by_role("radio", name="浅色").check()
    tab.page.get_by_role("radio", name="English").check()
    for _ in ("at once", "after a refresh"):
        expect(tab("html")).to_have_attribute("lang", "en")
        expect(tab.forms.get_by_label("Your answer")).to_have_value("船长")
        assert not re.search("[\u4e00-\u9fff]", tab("#main").inner_text())
        assert not tab.page.evaluate(IS_DARK)
        tab.refresh()


def test_a_phone_has_drawers_and_never_scrolls_sideways(new_tab, stage):
    phone = {"viewport": {"width": 375, "height": 667}, "is_mobile": True, "has_touch": True}
    tab = new_tab(**phone).open(agent="puppet")
    expect(tab("#sidebar")).to_be_hidden()
    wide = "w" * 300
    reply = f"{wide}\n\n```\n{wide}\n```\n\n|{wide}|b|\n|-|-|\n"
    tab.box.fill(stage.script([reply, call("gated_lookup", answer=wide)]))
    tab.button("Send").tap()
    expect(tab.forms).to_be_visible()
    expect(tab("#live table")).to_be_visible()
    tab.send(wide)
    tab(".tool summary").tap()
    expect(tab.waiting).to_be_visible()
    assert tab.page.evaluate(SIDEWAYS) == []

    tab.button("Inspector").tap()
    tab(".event").filter(has_text="tool/requested").locator("summary").tap()
    expect(tab(".envelope pre")).to_be_visible()
    assert tab.page.evaluate(SIDEWAYS) == []
    tab.page.touchscreen.tap(5, 300)
    expect(tab("#inspector")).to_be_hidden()

    tab.button("Conversations").tap()
    expect(tab("#main")).to_have_attribute("inert", "")
    assert tab.page.evaluate(SIDEWAYS) == []
    tab.button("New conversation").tap()
    expect(tab("#sidebar")).to_be_hidden()
    expect(tab("#welcome")).to_be_visible()


def test_a_phones_keyboard_leaves_room_for_the_conversation(new_tab):
    phone = {"viewport": {"width": 375, "height": 340}, "is_mobile": True, "has_touch": True}
    tab = new_tab(**phone).open()
    for text in ("/ask", "one", "two", "three"):
        tab.send(text)
    expect(tab("#queue-title")).to_have_text("Parked · 3")
    answer = tab.forms.get_by_label("Your answer")
    answer.tap()
    assert tab("#live").bounding_box()["height"] > answer.bounding_box()["height"] * 1.5
    tab.button("Remove from the queue").last.tap()
    expect(tab.waiting).to_have_text(["one", "two"])


def test_the_keyboard_alone_is_enough(demo, holds):
    keys = demo.page.keyboard
    expect(demo.box).to_be_focused()
    keys.type("one")
    keys.press("Shift+Enter")
    keys.type("two")
    keys.press("Enter")
    demo.until_turns(1)
    expect(demo.box).to_have_value("")
    assert demo.said.text_content() == "one\ntwo"
    # A screen reader hears the reply once, whole.
    heard = demo("#announcer p").filter(has_text="I have")
    expect(heard).to_have_text([demo.replies.text_content()])

    holds.hold("text")
    keys.type("/slow")
    keys.press("Enter")
    expect(demo.replies).to_have_count(2)
    tab_to(demo, demo.button("Pause"), "Shift+Tab")
    assert demo.button("Pause").evaluate("each => getComputedStyle(each).outlineStyle") == "solid"
    keys.press("Enter")
    expect(demo.button("Continue")).to_be_focused()
    holds.release("text")
    keys.press("Enter")
    demo.until_turns(2)
    expect(demo.box).to_be_focused()

    keys.type("/pay")
    keys.press("Enter")
    expect(demo.forms).to_be_visible()
    tab_to(demo, demo.button("Approve"), "Shift+Tab")
    keys.press("Enter")
    expect(demo.replies.last).to_contain_text("Paid 12")
    expect(demo.box).to_be_focused()

    tab_to(demo, demo.button("Inspector"), "Shift+Tab")
    keys.press("Enter")
    tab_to(demo, demo("#slider"))
    keys.press("ArrowLeft")
    expect(demo("#past")).to_be_visible()
    keys.press("Escape")
    expect(demo("#past")).to_be_hidden()


def test_enter_that_ends_a_composition_does_not_send(demo):
    devtools = demo.page.context.new_cdp_session(demo.page)
    demo.box.focus()
    devtools.send("Input.imeSetComposition", {"text": "ni", "selectionStart": 2, "selectionEnd": 2})
    devtools.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
    devtools.send("Input.insertText", {"text": "你好"})
    demo.page.keyboard.press("Enter")
    expect(demo.said).to_have_text(["你好"])
