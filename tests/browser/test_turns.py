"""Sending, steering, stopping, and the forms that a turn can wait on."""

import contextlib

from playwright.sync_api import expect

from tests.runtime.puppet import call, fail, gate


def test_a_task_queues_a_steer_joins_the_turn_and_context_starts_nothing(puppet, stage):
    expect(puppet.page.get_by_role("radio", name="Steer")).to_be_disabled()
    puppet.send("a fact", "Add context")
    expect(puppet.said).to_have_text(["a fact"])
    assert puppet.api.snapshot()["turns"] == []

    puppet.send(stage.script([call("lookup", gate="go")]))
    expect(puppet(".tool .state")).to_have_text("Running")
    for text in ("second", "unwanted", "third"):
        puppet.send(text)
    puppet.send("go left", "Steer")
    expect(puppet.waiting).to_have_text(["go left", "second", "unwanted", "third"])
    expect(puppet("#queue-title")).to_have_text("Up next · 4")
    puppet.button("Remove from the queue").nth(1).click()
    expect(puppet.waiting).to_have_text(["go left", "second", "third"])

    stage.open("go")
    puppet.until_turns(3)
    expect(puppet.said).to_contain_text(["a fact", "lookup", "go left", "second", "third"])
    expect(puppet.said).to_have_count(5)
    expect(puppet(".bubble .tag")).to_have_text(["Context", "Steer"])
    expect(puppet("#queue")).to_be_hidden()
    assert stage.last_context()[-1] == "user: go left"
    script, steer = [each for each in puppet.api.snapshot()["items"] if each["role"] == "user"][1:3]
    assert (steer["turnId"], steer["runId"]) == (script["turnId"], script["runId"])


def test_a_question_parks_the_queue_and_cancelling_frees_it(demo):
    demo.send("/ask")
    expect(demo.turn).to_have_text("Waiting for you")
    demo.send("Never mind")
    expect(demo("#queue-title")).to_have_text("Parked · 1")
    demo.button("Cancel turn").click()
    demo.until_turns(2)
    expect(demo(".ending").first).to_have_text("Cancelled")
    expect(demo.forms).to_have_count(0)
    expect(demo.replies.last).to_contain_text('The current one is "Never mind"')


def test_a_failed_turn_says_why_and_can_be_tried_again(puppet, stage):
    puppet.send(stage.script([fail(until="mended"), "Better"]))
    expect(puppet(".ending .error")).to_contain_text("the provider is down")
    stage.open("mended")
    puppet.button("Try again").click()
    expect(puppet.replies).to_have_text(["Better"])
    expect(puppet(".ending .error")).to_have_count(0)


def test_a_call_is_approved_edited_or_denied(demo):
    demo.send("/pay")
    expect(demo.forms).to_contain_text('"to": "the bakery"')
    demo.button("Approve").click()
    expect(demo.replies.last).to_contain_text("Paid 12 to the bakery.")

    demo("#presets").get_by_text("/pay").click()
    demo.button("Edit arguments").click()
    editor = demo.forms.get_by_label("Arguments")
    editor.fill("[1]")
    demo.button("Approve").click()
    expect(demo.forms.get_by_role("alert")).to_have_text("The arguments must be a JSON object.")
    editor.fill('{"amount": 5, "to": "the florist"}')
    demo.refresh()
    expect(editor).to_be_visible()
    demo.button("Approve").click()
    expect(demo.replies.last).to_contain_text("Paid 5 to the florist.")

    demo.send("/pay")
    demo.forms.get_by_label("Reason").fill("Too dear")
    demo.forms.get_by_label("Reason").press("Enter")
    assert not demo.forms.get_attribute("aria-busy")
    demo.button("Deny").click()
    expect(demo.replies.last).to_contain_text("Too dear")
    expect(demo(".tool .state")).to_have_text(["Done", "Done", "Denied"])


def test_several_forms_keep_their_text_and_focus_while_the_turn_moves(puppet, stage):
    calls = [call("ask", question="Why?"), call("gated_lookup"), call("lookup", gate="go")]
    puppet.send(stage.script(calls))
    expect(puppet.forms).to_have_count(2)
    answer = puppet.forms.get_by_label("Your answer")
    answer.press_sequentially("Bec")
    stage.open("go")
    expect(puppet.turn).to_have_text("Waiting for you")
    puppet.page.keyboard.type("ause")
    puppet.page.keyboard.press("Enter")
    expect(puppet.forms).to_have_count(1)
    puppet.button("Deny").click()
    puppet.until_turns(1)
    assert "tool: Because" in stage.last_context()


def test_an_unknown_outcome_is_run_again_or_recorded_as_failed(puppet, stage):
    puppet.send(stage.script([call("transfer", gate="never")]))
    for attempt, choice in enumerate(["Run it again", "It failed"], 1):
        stage.wait_for("transfer", attempt)
        expect(puppet(".tool .state")).to_have_text("Running")
        puppet.button("Pause").click()
        expect(puppet.turn).to_have_text("Paused")
        expect(puppet.button("Continue")).to_be_hidden()
        puppet.forms.get_by_label(choice).check()
        if choice == "It failed":
            puppet.forms.get_by_label("What went wrong").fill("Bounced")
        puppet.button("Record and continue").click()
    puppet.until_turns(1)
    expect(puppet(".tool .state")).to_have_text("Error")
    expect(puppet(".tool .news")).to_contain_text("Bounced")


@contextlib.contextmanager
def double_click(tab, button):
    """The body runs between the two clicks, and gives the page time to change under the pointer."""
    mouse = tab.page.mouse
    button.click()
    yield
    tab.next_frames()
    posts = len(tab.commands())
    mouse.down(click_count=2)
    mouse.up(click_count=2)
    tab.next_frames()
    assert tab.commands()[posts:] == []


def test_a_double_click_does_not_approve_the_next_call(puppet, stage):
    # The text is long, so that the forms are at the bottom and one slides into the other's place.
    puppet.send(stage.script(["Line\n\n" * 40, call("gated_lookup"), call("gated_lookup")]))
    expect(puppet.turn).to_have_text("Waiting for you")
    expect(puppet(".markdown p")).to_have_count(40)
    with double_click(puppet, puppet.button("Approve").last):
        expect(puppet.forms).to_have_count(1)
        expect(puppet(".tool .state")).to_have_text(["Needs you", "Done"])


def test_a_double_click_removes_one_task_and_a_pause_holds(puppet, stage):
    puppet.send(stage.script([gate("never")]))
    puppet.send("wanted")
    puppet.send("unwanted")
    expect(puppet.waiting).to_have_count(2)
    with double_click(puppet, puppet.button("Remove from the queue").last):
        expect(puppet.waiting).to_have_text(["wanted"])
    with double_click(puppet, puppet.button("Pause")):
        expect(puppet.turn).to_have_text("Paused")


def test_a_refused_message_stays_in_the_box(puppet, stage):
    puppet.expects_failed_requests = True
    puppet.send(stage.script([gate("go"), "Over"]))
    puppet.page.get_by_role("radio", name="Steer").check()
    puppet.box.fill("too late")
    stage.open("go")
    puppet.until_turns(1)
    puppet.box.press("Enter")
    expect(puppet("#refusal")).to_contain_text("running")
    expect(puppet.box).to_have_value("too late")
    puppet.send("too late", "New task")
    expect(puppet.said.last).to_have_text("too late")
    expect(puppet("#refusal")).to_be_empty()


def test_a_message_whose_acknowledgement_was_lost_cannot_double(demo):
    def lose_the_reply(route):
        route.fetch()
        route.abort()

    demo.expects_failed_requests = True
    demo.page.route("**/turns?*", lose_the_reply, times=1)
    demo.box.fill("Once")
    demo.box.press("Enter")
    expect(demo("#refusal")).to_contain_text("did not confirm")
    demo.refresh()
    expect(demo.box).to_have_value("Once")
    demo.box.press("Enter")
    expect(demo.box).to_have_value("")
    assert len(demo.api.snapshot()["turns"]) == 1

    demo.send("Once")
    expect(demo.said).to_have_text(["Once", "Once"])
