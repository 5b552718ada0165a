import pytest

from perdure import ConfigurationError, Message, TurnFailedError, tool
from perdure.eventstore.sqlite import SqliteStore
from perdure.harness import Compaction, Workspace
from perdure.hooks import PreCall, PreContext, hook
from perdure.testing import LocalRuntime
from tests.harness.scribe import Scribe, calls, notes
from tests.teams.cast import crashing


@tool(idempotent=True)
def look(size: int = 1) -> str:
    return "x" * size


def looks(count):
    return calls(*[("look", {})] * count)


def compactions(chat):
    return [each.payload for each in chat.events(types=["context/compacted"])]


def test_the_model_gets_a_summary_and_the_transcript_stays_whole():
    scribe = Scribe()
    agent = scribe.agent(Compaction(trigger_messages=7, keep_messages=3))
    with LocalRuntime([agent]) as runtime:
        chat = runtime.session(agent, "a")
        outcomes = [chat.call(f"m{n}") for n in range(4)]

        assert [each.text for each in scribe.requests[-1][2:]] == ["m2", "Noted.", "m3"]
        assert scribe.requests[-1][1].text.endswith("Summary of 4 more.")
        assert [each.usage.input_tokens for each in outcomes] == [1, 1, 1, 2]
        assert (len(chat.snapshot().messages), chat.snapshot().usage.input_tokens) == (8, 5)
        assert [each.topic for each in notes(chat)] == ["compaction"]

        before = scribe.requests[-1]
        runtime.restart()
        for each in (chat.fork("b"), chat):
            each.call()
            assert scribe.requests[-1][:-1] == before
        assert scribe.chores == ["summary"]


@pytest.mark.parametrize("keep", range(1, 13))
def test_no_boundary_parts_a_call_from_its_result(keep):
    scribe = Scribe()  # which checks each request
    agent = scribe.agent(Compaction(trigger_messages=14, keep_messages=keep), tools=[look])
    with LocalRuntime([agent]) as runtime:
        chat = runtime.session(agent, "a")
        for count in (3, 1, 4, 2):
            chat.call(looks(count))
            runtime.restart()

        assert compactions(chat)
        assert max(map(len, scribe.requests)) <= 14
        assert len(chat.snapshot().messages) == 22


def test_a_crash_at_any_commit_saves_each_fact_once_and_leaves_no_session_stuck(tmp_path):
    workspace = Workspace(tmp_path, flush_after_call=False, consolidate_seconds=None)
    agent = Scribe().agent(workspace, Compaction(trigger_messages=3, keep_messages=1))
    for number, runtime in enumerate(crashing(agent)):
        chat = runtime.session(agent, "a", user=str(number))
        assert [chat.call(text).text for text in ("FACT one", "two")] == ["Noted."] * 2

        assert [hit.content for hit in workspace.index(str(number)).search("one")] == ["- FACT one"]
        assert (len(compactions(chat)), len(chat.snapshot().messages)) == (1, 4)


def test_a_few_large_messages_trigger_it_and_fewer_are_kept():
    scribe = Scribe()
    agent = scribe.agent(Compaction(trigger_tokens=1000))
    with LocalRuntime([agent]) as runtime:
        chat = runtime.session(agent, "a")
        for _ in range(3):
            chat.call("数" * 400)

    assert [len(each) for each in scribe.requests] == [2, 4, 4]


def test_an_overflow_compacts_once_in_portions_that_the_model_takes():
    scribe = Scribe(most_chars=5000)
    agent = scribe.agent(Compaction())
    with LocalRuntime([agent]) as runtime:
        chat = runtime.session(agent, "a")
        assert {chat.call("word " * 190).text for _ in range(6)} == {"Noted."}
        assert len(compactions(chat)) == 1

        with pytest.raises(TurnFailedError, match="too long"):
            chat.call("word " * 5000)
        assert len(compactions(chat)) == 2
        assert chat.call("Shorter, then.").text == "Noted."


def test_a_summary_that_fills_the_model_is_shortened():
    class Wordy(Scribe):
        def _chore(self, kind, prompt):
            return ["Much was said.\n" * 330]

    agent = Wordy(most_chars=5000).agent(Compaction(trigger_messages=5, keep_messages=2))
    with LocalRuntime([agent]) as runtime:
        chat = runtime.session(agent, "a")
        assert {chat.call("word " * 20).text for _ in range(6)} == {"Noted."}


def test_a_summary_that_fails_is_shown_and_tried_at_the_next_step():
    scribe = Scribe()
    agent = scribe.agent(Compaction(trigger_messages=3, keep_messages=1))
    with LocalRuntime([agent]) as runtime:
        chat, scribe.broken = runtime.session(agent, "a"), {"summary"}
        assert [chat.call(text).text for text in "ab"] == ["Noted."] * 2
        [note] = notes(chat)
        assert (note.warning, "401" in note.text, compactions(chat)) == (True, True, [])

        scribe.broken = set()
        chat.call("c")
        assert [each["removed"] for each in compactions(chat)] == [4]


def test_the_summary_sees_only_what_hooks_left_and_waking_reads_only_what_was_kept(monkeypatch):
    @hook(PreCall)
    def screen(event):
        event.messages = [Message.user("Mind you:"), event.messages[0].with_text("***")]

    prompts, read, seqs = [], SqliteStore.read, []

    async def counted(*arguments, **options):
        page = await read(*arguments, **options)
        seqs.append(options["after"]) if options.get("types") and not options["backward"] else 0
        return page

    class Watched(Scribe):
        def _chore(self, kind, prompt):
            prompts.append(prompt)
            return super()._chore(kind, prompt)

    scribe = Watched()
    agent = scribe.agent(Compaction(trigger_messages=8, keep_messages=1), hooks=[screen])
    with LocalRuntime([agent]) as runtime:
        chat = runtime.session(agent, "a")
        for _ in range(5):
            last = chat.call("secret")
        before = scribe.requests[-1]
        start = next(each.seq for each in chat.events() if each.turn_id == last.turn_id)
        runtime.restart()
        monkeypatch.setattr(SqliteStore, "read", counted)
        chat.call("secret")

    assert scribe.requests[-1][:-3] == before
    assert min(seqs) > start
    assert prompts
    assert "secret" not in "".join(prompts)


def test_a_hooks_cut_between_a_call_and_its_result_is_refused():
    @hook(PreContext)
    def hack(event):
        event.cut, event.summary = 2 * (len(event.messages) > 2), "All was well."

    agent = Scribe().agent(hooks=[hack], tools=[look])
    with LocalRuntime([agent]) as runtime, pytest.raises(TurnFailedError, match="part no tool"):
        runtime.call(agent, looks(1))


@pytest.mark.parametrize(
    ("define", "advice"),
    [
        (lambda: Compaction(trigger_messages=10), "raise trigger_messages above 21"),
        (lambda: Compaction(keep_messages=0), "keep_messages is a whole number from 1"),
        (lambda: Compaction(model="gpt"), "There is no model"),
        (lambda: Scribe().agent(Compaction(), window=10), "Keep one of the two"),
    ],
)
def test_settings_that_cannot_work_are_refused(define, advice):
    with pytest.raises(ConfigurationError, match=advice):
        define()
