"""The offline model's scripts and their pace."""

from collections import Counter

import pytest

from perdure import Permissions
from perdure.models import DemoModel
from tests.agent.local import logged, results


@pytest.fixture
def pauses(monkeypatch):
    """How often it would have paused for so many seconds."""
    counted = Counter()

    async def pause(_, seconds):
        counted[seconds] += 1

    monkeypatch.setattr(DemoModel, "_pause", pause)
    return counted


async def test_it_reports_its_context_and_takes_no_injected_text_for_a_command(local, pauses):
    chat = await local.start(DemoModel())
    first = await chat.call("Hello")
    assert pauses == {0.012: len(first.text)}

    await chat.inject("/ask")

    assert (await chat.call()).text == (
        'I have 2 user messages in context. The earliest is "Hello". The current one is "Hello". '
        'Also noted: "/ask"'
    )


async def test_slow_has_three_stages_of_tools_that_only_read(local, pauses):
    chat = await local.start(DemoModel(), permissions=Permissions(mode="explore"))
    await chat.call("/slow")

    calls = [each["call"] for each in await logged(chat, "tool/requested")]
    assert [(each["name"], each["input"]["topic"]) for each in calls] == [
        ("demo_lookup", "session history"),
        ("demo_lookup", "event resumption"),
        ("demo_verify", "recovery"),
    ]
    assert [state for state, _ in await results(chat)] == ["success"] * 3
    items = (await chat.snapshot()).items
    assert [len(each.progress) for each in items if each.kind == "tool"] == [4] * 3
    replies = [each.text for each in items if (each.kind, each.role) == ("message", "assistant")]
    assert len(replies) == 3
    assert pauses == {0.1: len("".join(replies)), 0.2: 10 + 10 + 7, 2.0: 12}
