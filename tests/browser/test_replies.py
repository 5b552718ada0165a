"""Thinking, hints, replies that a hook changed, and retries."""

import re

from playwright.sync_api import expect


def test_thinking_streams_in_a_block_of_its_own(skilled, tmp_path):
    skilled.send(f"think {tmp_path / 'go'}")
    summary, body = skilled(".thinking summary"), skilled(".thinking .text")
    expect(summary).to_have_text("Thinking…")
    expect(skilled.replies).to_be_hidden()
    expect(body).to_be_hidden()
    summary.press("Enter")
    expect(body).to_have_text("Let me see.")
    (tmp_path / "go").touch()
    expect(skilled.replies).to_have_text("It is 42.")
    expect(body).to_have_text("Let me see. " + "Six times seven. " * 20 + "That is all.")
    expect(summary).to_have_text("Thinking")


def test_a_hint_is_not_the_persons_and_a_hook_has_the_last_word(skilled, tmp_path):
    skilled.send("say rude")
    skilled.until_turns(1)
    expect(skilled(".item.user")).to_have_text(["say rude"])
    expect(skilled(".item.hint")).to_have_text(re.compile("Hint from the agent.s codeBe polite."))

    skilled.send(f"leak {tmp_path / 'go'}")
    expect(skilled.replies.last).to_contain_text("The secret is out.")
    (tmp_path / "go").touch()
    expect(skilled.replies.last).to_have_text("Nothing to see.")

    skilled.send("say forbidden")
    expect(skilled(".ending .reason")).to_have_text(["A hook ended the turn."])
    skilled.send("Bye")
    skilled.until_turns(4)
    skilled.refresh()
    expect(skilled(".ending .reason")).to_have_text(["A hook ended the turn."])


def test_a_backoff_is_counted_down_with_its_reason(skilled, tmp_path):
    counting = re.compile(r"Trying again in 5\d\d s")
    skilled.send(f"busy {tmp_path / 'mended'}")
    expect(skilled.turn).to_have_text(counting)
    expect(skilled.replies).to_have_count(0)
    skilled.refresh()
    expect(skilled("#retry-reason")).to_contain_text("the provider is busy")
    skilled.button("Pause").click()
    expect(skilled.turn).to_have_text("Paused")
    expect(skilled("#retry-reason")).to_be_hidden()
    (tmp_path / "mended").touch()
    skilled.button("Continue").click()
    skilled.until_turns(1)

    skilled.send("fetch")
    expect(skilled("#retry-reason")).to_contain_text("the shop is busy")
    expect(skilled(".tool .state")).to_have_text("Waiting")
    skilled.button("Cancel turn").click()
    expect(skilled("#retry-reason")).to_be_hidden()
