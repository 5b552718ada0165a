"""Long-term memory's modes, on the local store and on one that only takes notes."""

import sqlite3
from contextlib import closing

import pytest

from perdure import Agent, ConfigurationError
from perdure.hooks import PostCall, PreContext, hook
from perdure.knowledge import LocalMemory, LongTermMemory, MemoryEntry, Retrieval
from perdure.testing import FunctionModel, LocalRuntime, ToolCall, every_crash
from tests.knowledge.support import Diary, Script, Shelf, notes, tool_states

TOOLS = ["recordToMemory", "retrieveFromMemory"]


@pytest.fixture
def store(tmp_path, embedder):
    return LocalMemory(tmp_path / "memory.db", embedder=embedder)


@pytest.mark.parametrize(
    ("options", "tools", "automatic"),
    [
        ({}, TOOLS, True),
        ({"mode": "STATIC_CONTROL"}, [], True),
        ({"mode": "agent_control"}, TOOLS, False),
    ],
)
def test_modes(options, tools, automatic):
    script, diary = Script(), Diary()
    agent = script.agent(LongTermMemory(diary, **options))
    with LocalRuntime([agent]) as runtime:
        runtime.session("a", "s", user="ada").call("One")

    assert [each.name for each in agent.tools] == tools
    assert script.last.startswith("<long_term_memory>") == bool(diary.batches) == automatic


@pytest.mark.parametrize("options", [{"mode": "all"}, {"store": "m.db"}, {"default_user": " "}])
def test_bad_settings_are_refused(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        LongTermMemory(**{"store": Diary(), **options})


def test_a_user_is_remembered_across_sessions_and_by_nobody_else(store):
    def told(session, user):
        runtime.session("a", session, user=user).call("Which foods am I allergic to?")
        return "peanuts" in script.last

    script = Script()
    with LocalRuntime([script.agent(LongTermMemory(store))]) as runtime:
        for text in ("I am allergic to peanuts.", "My train leaves at noon."):
            runtime.session("a", "first", user="ada").call(text)

        assert told("second", "ada")
        assert "train" not in script.last
        assert not any(told(f"of {user}", user) for user in ("bob", "Ada", "%", None))
        store.forget("ada")
        assert not told("third", "ada")
        assert store.recall("bob", "allergic")


def test_a_session_without_a_user_is_told_why_it_has_no_memory():
    for default_user, batches in [(None, 0), ("me", 1)]:
        script, diary = Script(), Diary()
        memory = LongTermMemory(diary, default_user=default_user)
        with LocalRuntime([script.agent(memory)]) as runtime:
            (chat := runtime.session("a", "s")).call("One")

            assert len(diary.batches) == batches
            assert [note.warning for note in notes(chat)] == [not default_user]
            assert ("default_user" in script.last) == (not default_user)


def test_the_tools_record_and_retrieve(store):
    script = Script()
    with LocalRuntime([script.agent(LongTermMemory(store, mode="agent_control"))]) as runtime:
        script.will_call("recordToMemory", thinking="Useful", content=["Prefers window seats."])
        runtime.session("a", "first", user="ada").call("One")
        for user in ("ada", "bob"):
            script.will_call("retrieveFromMemory", keywords=["seat", "preference"])
            runtime.session("a", user, user=user).call("Two")
            assert ("window seats" if user == "ada" else "found nothing") in script.last

    assert [each.text for each in store.recall("ada", "Useful seats")] == ["Prefers window seats."]


@pytest.mark.parametrize("window", [None, 2])
def test_only_new_messages_are_recorded(window):
    @hook(PostCall)
    def send_back(event):
        if event.reply.text == "Answer 2":
            event.retry("Again.")

    script, diary = Script(), Diary()
    capabilities = Retrieval(Shelf()), LongTermMemory(diary)
    with LocalRuntime([script.agent(*capabilities, hooks=[send_back], window=window)]) as runtime:
        chat = runtime.session("a", "s", user="ada")
        chat.call("One")
        chat.call("Two")
        runtime.restart()
        script.will_call("retrieveFromMemory", keywords=["tea"])
        chat.call("Three")
        chat.fork("branch").call("Four")

        assert not [event for event in chat.events() if event.type.startswith("custom/")]
    assert diary.batches == [
        ["One", "Answer 1"],
        ["Two", "Answer 3"],
        ["Three", "Answer 5"],
        ["Four", "Answer 6"],
    ]


def test_a_request_that_is_compacted_away_within_its_turn_is_recorded():
    @hook(PreContext)
    def compact(event):
        if event.messages[-1].role == "tool":
            event.cut, event.summary = len(event.messages) - 2, "Earlier talk."

    script, diary = Script(), Diary()
    with LocalRuntime([script.agent(LongTermMemory(diary), hooks=[compact])]) as runtime:
        (chat := runtime.session("a", "s", user="ada")).call("One")
        script.will_call("retrieveFromMemory", keywords=["tea"])
        chat.call("Two")

    assert diary.batches == [["One", "Answer 1"], ["Two"], ["Answer 3"]]


def test_a_failure_to_record_is_shown_and_made_up_for():
    script, diary = Script(), Diary()
    with LocalRuntime([script.agent(LongTermMemory(diary))]) as runtime:
        chat = runtime.session("a", "s", user="ada")
        diary.error = OSError("The disk is full.")
        script.will_call("recordToMemory", thinking="", content=["A fact."])
        assert chat.call("One").text == "Answer 2"
        assert "Saving to long-term memory failed. OSError: The disk is full." in script.last
        assert tool_states(chat) == ["error"]
        assert ["disk is full" in note.text for note in notes(chat) if note.warning] == [True] * 2

        diary.error = None
        chat.call("Two")
        assert "could not be saved" in script.last
        chat.call("Three")
        assert "could not be saved" not in script.last

    assert diary.batches == [["One", "Answer 2", "Two", "Answer 3"], ["Three", "Answer 4"]]


def test_structured_output_is_left_alone():
    async def answer(messages):
        yield '{"days": 14}'

    diary = Diary()
    agent = Agent(
        "a", model=FunctionModel(answer), output=dict, capabilities=[LongTermMemory(diary)]
    )
    with LocalRuntime([agent]) as runtime:
        for text in ("One", "Two"):
            assert runtime.session("a", "s", user="ada").call(text).output == {"days": 14}

    assert list(map(len, diary.batches)) == [2, 2]


def test_a_crash_at_any_commit_records_nothing_twice(tmp_path, embedder):
    replies = iter(range(1000))

    async def script(messages):
        if messages[-1].role == "user":
            yield ToolCall("recordToMemory", {"thinking": "", "content": ["Has a cat."]})
        else:
            yield f"Reply {next(replies)}"  # asked again, a model says something else

    for at, crash in enumerate(every_crash()):
        store = LocalMemory(path := tmp_path / f"{at}.db", embedder=embedder)
        store.record("ada", [MemoryEntry("user", "I like cats.", "earlier")])
        agent = Agent("a", model=FunctionModel(script), capabilities=[LongTermMemory(store)])
        with LocalRuntime([agent], crash=crash) as runtime, closing(sqlite3.connect(path)) as db:
            reply = runtime.session("a", "s", user="ada").call("I have a cat.").text

            kept = sorted(text for [text] in db.execute("SELECT text FROM perdure_passages"))
            assert kept == ["Has a cat.", "I have a cat.", "I like cats.", reply]
