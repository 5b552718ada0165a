import re

from perdure import tool
from perdure.actors import limits
from perdure.harness import Compaction, Eviction
from perdure.harness.eviction import PIECE_CHARS
from perdure.hooks import PostActing, hook
from perdure.testing import LocalRuntime
from tests.harness.scribe import Scribe, use


@tool
def dump(size: int, at: int = 0) -> str:
    return f"{'é' * at}needle{'x' * (size - at - 9)}end"


def path_in(text):
    return re.search(r"large_tool_results/\w+", text)[0]


def test_50_mb_leave_a_preview_and_are_read_back_in_parts_by_this_session_alone():
    scribe, at = Scribe(), 7 * PIECE_CHARS - 3
    agent = scribe.agent(Eviction(), Compaction(trigger_messages=8, keep_messages=2), tools=[dump])
    with LocalRuntime([agent]) as runtime:
        chat = runtime.session(agent, "a")
        preview = use(chat, "dump", size=50_000_000, at=at)
        assert (len(preview) < 4300, "50,000,000" in preview, preview[-4:]) == (True, True, "xend")
        runtime.restart()

        def read(chat=chat, **arguments):
            return use(chat, "read_tool_result", path=path_in(preview), **arguments)

        assert read(find="needle", limit=7).splitlines() == [
            "[Characters 6,999,997 to 7,000,004 of 50,000,000]",
            "needlex",
        ]
        assert read(offset=at - 1, limit=3).endswith("\néne")
        assert read(chat.fork("b"), offset=49_999_997).endswith("\nend")
        assert read(find="needle", offset=49_000_000).startswith("It does not occur")
        assert "no such result" in read(runtime.session(agent, "other"))
        assert "summary" in scribe.chores


def test_only_what_hooks_leave_is_kept_and_a_short_result_is_untouched():
    @hook(PostActing)
    def redact(event):
        event.text = event.text.replace("needle", "******")

    agent = Scribe().agent(
        Eviction(max_result_chars=100, preview_chars=5), tools=[dump], hooks=[redact]
    )
    with LocalRuntime([agent]) as runtime:
        chat = runtime.session(agent, "a")
        assert len(use(chat, "dump", size=100)) == 100
        path = path_in(use(chat, "dump", size=101, at=50))
        assert use(chat, "read_tool_result", path=path, find="*", limit=7).endswith("******x")


def test_past_the_limit_the_model_is_told_how_much_was_kept(monkeypatch):
    monkeypatch.setattr(limits, "KEPT_BYTES_PER_CALL", 2**20 + 6000)
    agent = Scribe().agent(Eviction(), tools=[dump])
    with LocalRuntime([agent]) as runtime:
        preview = use(runtime.session(agent, "a"), "dump", size=3 * PIECE_CHARS)

    assert "Only the first 1,000,000 are kept" in preview
