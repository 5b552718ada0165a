"""What an agent's code shows to people: checklists, sources, dividers and warnings."""

from playwright.sync_api import expect

from tests.server.skilled import MARKUP


def test_only_the_latest_checklist_shows_live_and_after_a_refresh(skilled):
    plan = skilled.page.get_by_role("article", name="Plan")
    skilled.send("tick 0")
    expect(plan).to_contain_text("0 of 3 done")
    skilled.send("tick 1")
    skilled.until_turns(2)

    for act in (skilled.next_frames, skilled.refresh):
        act()
        expect(plan).to_contain_text("1 of 3 done")
        expect(plan.get_by_role("listitem")).to_have_text(["Pack", MARKUP, "Fly"])
        marks = [each.get_attribute("aria-label") for each in plan.get_by_role("img").all()]
        assert marks == ["Done", "In progress", "To do"]


def test_each_kind_of_note_has_its_look_and_stays_text(skilled):
    def note(name):
        return skilled.page.get_by_role("article", name=name)

    skilled.send("remark")
    skilled.until_turns(1)

    expect(note("Warning")).to_have_text(f"The search failed. {MARKUP}")
    expect(note("summed up")).to_be_visible()
    expect(note("Note")).to_contain_text("Something else")
    expect(note("Sources").locator(".label")).to_have_text(["guide.md", "faq.md"])
    note("Sources").get_by_text("guide.md").click()
    expect(note("Sources").get_by_text(MARKUP)).to_be_visible()
    expect(skilled("#live .note img")).to_have_count(0)
