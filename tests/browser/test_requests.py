"""A running tool's questions, and approvals with their reasons, deadlines and rules."""

import json

from playwright.sync_api import expect


def answered(tab):
    tab.until_turns(1)
    return tab.api.texts()[1].removeprefix("Booked ")


def test_a_flat_schema_gives_fields_that_outlast_a_refresh(skilled):
    skilled.send("book flat")
    form = skilled.forms
    expect(form).to_contain_text("Who is coming?")
    expect(form).to_contain_text("As on the passport")
    form.get_by_label("Name").fill("Ada")
    form.get_by_label("breakfast").uncheck()
    form.get_by_label("room").select_option("double")
    skilled.button("Answer").click()
    expect(form.get_by_label("guests")).to_be_focused()  # it is required
    skilled.refresh()
    form.get_by_label("guests").fill("2")
    form.get_by_label("guests").press("Enter")

    assert json.loads(answered(skilled)) == {
        "name": "Ada",
        "guests": 2,
        "room": "double",
        "breakfast": False,
    }


def test_any_question_can_be_answered_in_words(skilled):
    for turns, form in enumerate(["flat", "nested", "none"], 1):
        skilled.send(f"book {form}")
        if form == "flat":
            skilled.forms.get_by_label("Answer in my own words").check()
        skilled.forms.get_by_label("Your answer").fill(f"Nobody {form}")
        expect(skilled.forms.filter(has_text='"rooms"')).to_have_count(int(form == "nested"))
        skilled.button("Answer").click()
        skilled.until_turns(turns)
        expect(skilled.replies.last).to_have_text(f"Results: Booked Nobody {form}")


def test_an_approval_says_why_and_can_hold_for_the_conversation(skilled):
    skilled.send("pay Ada Bob")
    expect(skilled(".request .why")).to_have_text(["Ada is a new payee.", "Bob is a new payee."])
    skilled.forms.first.get_by_label("Always allow").check()
    skilled.button("Deny").first.click()
    expect(skilled.forms).to_have_count(1)
    skilled.button("Approve").click()
    skilled.until_turns(1)

    skilled.send("pay Cy")  # the box of a denied call allowed nothing
    skilled.forms.get_by_label("Always allow this tool in this conversation").check()
    skilled.button("Approve").click()
    skilled.until_turns(2)
    skilled.send("pay Di")
    expect(skilled.replies.last).to_have_text("Results: Paid Di")


def test_a_long_number_is_approved_with_all_its_digits(skilled):
    account = "12345678901234567891"  # JavaScript would round it
    skilled.send(f"wire {account}")
    expect(skilled.forms).to_contain_text(account)
    skilled.button("Edit arguments").click()
    skilled.forms.get_by_label("Arguments").fill(f'{{"account": {account}1}}')
    skilled.button("Approve").click()
    expect(skilled.replies.last).to_contain_text(f"Wired to {account}1")


def test_an_approval_that_expires_takes_its_form_away(skilled):
    skilled.send("bid Ada")
    expect(skilled(".expiry").last).to_contain_text("Unless approved by")
    expect(skilled(".tool .state")).to_have_text(["Denied", "Needs you"])
    expect(skilled(".request header code")).to_have_text(["pay"])
