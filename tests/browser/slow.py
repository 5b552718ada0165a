"""What the page shows of `/slow`."""

from playwright.sync_api import expect

REPLIES = [
    "I will look up two things. Stop me, or kill me, at any time.",
    "Both are in. Now I will check them.",
    "All done: two lookups and one check, each recorded once.",
]
RESULTS = [
    "Notes on session history: it is rebuilt from the committed log.",
    "Notes on event resumption: it is rebuilt from the committed log.",
    "Checked recovery: no gap and no repeat.",
]
FIRST_NOTES = ["Reading about session history (1/4)", "Reading about event resumption (1/4)"]


def expect_all_of_slow(tab, fragments=()):
    """Everything once, in the order and under the ids that the server has."""
    tab.until_turns(1)
    expect(tab.said).to_have_text(["/slow"])
    expect(tab.replies).to_have_text([*fragments, *REPLIES])
    expect(tab(".tool .news")).to_have_text(RESULTS)
    shown = tab.items.evaluate_all("rows => rows.map(row => [row.dataset.id, row.dataset.status])")
    assert shown == [[item["id"], item["status"]] for item in tab.api.snapshot()["items"]]
    tab(".tool summary").first.click()
    notes = [f"Reading about session history ({step}/4)" for step in range(1, 5)]
    expect(tab(".tool .progress pre")).to_have_text("\n".join(notes))
