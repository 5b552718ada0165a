"""Markdown, and text that tries to be more than text."""

from playwright.sync_api import expect

from tests.runtime.puppet import call, gate

CODE = 'def greet():\n    return "<b>hi</b>"'
DOCUMENT = f"""\
## Plan 😀\r
\r
Some **bold** and ~~gone~~ text, with [a link][docs].

- one
- two

```python
{CODE}
```

| a | b |
|---|--:|
| 1 | 2 |

![a chart](https://images.example/chart.png)

[docs]: https://docs.example/
"""
HOSTILE = '<img src=x onerror=alert(1)><script>alert(2)</script>"><svg onload=alert(3)> {count}'
# Notes every text that a reply ever shows.
WATCH_REPLIES = """
window.seen = new Set();
new MutationObserver(() => {
    for (const reply of document.querySelectorAll(".markdown")) seen.add(reply.textContent);
}).observe(document, {subtree: true, childList: true, characterData: true});
"""


def texts_parsed(tab):
    asked = [each for each in tab.requests if each.url.endswith("/api/markdown")]
    return [each.post_data_json["texts"] for each in asked]


def test_markdown_streams_by_its_tail_and_ends_as_a_refresh_shows_it(new_tab, stage):
    tab = new_tab(permissions=["clipboard-read", "clipboard-write"]).open(agent="puppet")
    first, second = DOCUMENT.index("return"), DOCUMENT.index("![")
    pieces = [DOCUMENT[:first], gate("a"), DOCUMENT[first:second], gate("b"), DOCUMENT[second:]]
    tab.send(stage.script(pieces))
    reply = tab.replies
    expect(reply.locator("pre [data-colour=keyword]")).to_have_text(["def"])
    stage.open("a")
    expect(reply.locator("td")).to_have_text(["1", "2"])
    expect(reply.locator("h2")).to_have_text(["Plan 😀"])
    assert texts_parsed(tab)[-1][0].startswith("```python")
    stage.open("b")
    links = reply.get_by_role("link")
    expect(links).to_have_text(["a link", "a chart"])
    expect(links.first).to_have_attribute("href", "https://docs.example/")
    expect(links.first).to_have_attribute("rel", "noopener noreferrer")
    tab.until(lambda: texts_parsed(tab)[-1] == [DOCUMENT])
    expect(reply.locator("strong, s, li")).to_have_text(["bold", "gone", "one", "two"])

    streamed = reply.inner_html()

    tab.button("Copy code").click()
    tab.until(lambda: tab.page.evaluate("navigator.clipboard.readText()") == CODE)
    tab.button("Copy reply").click()
    tab.until(lambda: tab.page.evaluate("navigator.clipboard.readText()") == DOCUMENT)

    tab.send("Another")
    tab.until_turns(2)
    tab.page.add_init_script(WATCH_REPLIES)
    tab.page.goto("about:blank")
    earlier = len(texts_parsed(tab))
    tab.open()
    assert reply.first.inner_html() == streamed
    assert [len(batch) for batch in texts_parsed(tab)[earlier:]] == [2]
    assert tab.page.evaluate("[...seen]") == reply.all_text_contents()


def test_a_selection_survives_the_growth_and_the_end_of_its_reply(puppet, stage):
    puppet.send(stage.script(["Keep `this` part", gate("go"), " and **more**.\n\nThe end."]))
    expect(puppet.replies.locator("code")).to_be_visible()
    puppet.replies.locator("p").evaluate(
        "p => getSelection().setBaseAndExtent(p.firstChild, 0, p.lastChild, 5)"
    )
    stage.open("go")
    expect(puppet.replies.locator("strong")).to_be_visible()
    puppet.until_turns(1)
    assert puppet.page.evaluate("getSelection().toString()") == "Keep this part"


def test_text_shows_plain_when_it_cannot_be_rendered(puppet, stage):
    puppet.expects_failed_requests = True
    puppet.page.route("**/api/markdown", lambda route: route.abort())
    puppet.send(stage.script(["**still**", gate("go"), " here"]))
    expect(puppet.replies).to_have_text(["**still**"])
    stage.open("go")
    puppet.until_turns(1)
    puppet.refresh()
    expect(puppet.replies).to_have_text(["**still** here"])


def test_hostile_text_stays_text_wherever_it_shows(new_tab, stage):
    # Without the server's policy, so that this tests the page and not the second line of defence.
    tab = new_tab(bypass_csp=True).open(agent="puppet", session=HOSTILE)
    tab.button("Inspector").click()
    tab.send(f"{HOSTILE} **plain**")
    tab.until_turns(1)
    reply = f"{HOSTILE} [click](javascript:alert(4))"
    calls = [call("lookup", answer=HOSTILE), call("ask", question=HOSTILE), call(HOSTILE)]
    tab.send(stage.script([reply, *calls]))
    expect(tab.turn).to_have_text("Waiting for you")
    tab.send(HOSTILE)
    for summary in tab(".tool summary").all():
        summary.click()
    tab(".event").filter(has_text="input/received").first.locator("summary").click()

    expect(tab.said.first).to_have_text(f"{HOSTILE} **plain**")
    expect(tab.replies.last).to_have_text(f"{HOSTILE} click")
    expect(tab(".tool .result pre").first).to_have_text(HOSTILE)
    expect(tab(".request .asked")).to_have_text(HOSTILE)
    expect(tab.waiting).to_have_text([HOSTILE])
    for place in ("#title", "#sessions [aria-current] .title", ".envelope pre"):
        expect(tab(place)).to_contain_text("<img src=x onerror=alert(1)>")
    expect(tab("body script, [onerror], [onload], #live :is(a, img, strong)")).to_have_count(0)
