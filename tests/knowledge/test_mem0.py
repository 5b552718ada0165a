"""Mem0's two APIs, against a stand-in."""

import os
import pickle

import pytest

from perdure import ConfigurationError
from perdure.knowledge import KnowledgeError, LongTermMemory, Mem0, MemoryEntry
from perdure.testing import LocalRuntime
from tests.knowledge.stand_ins import KEY, STALL, Mem0Service
from tests.knowledge.support import Script, log_of, notes, tool_states
from tests.test_docs import ROOT, WITHOUT_RAY, code_of

TEA = [MemoryEntry("user", "I like tea.", "k")]


@pytest.fixture
def api_type():
    return "platform"


@pytest.fixture(autouse=True)
def service(no_real_service, server, monkeypatch, api_type):
    monkeypatch.setenv("MEM0_API_BASE_URL", server.url + "/")
    monkeypatch.setenv("MEM0_API_TYPE", api_type)
    monkeypatch.setenv("MEM0_API_KEY", KEY + "\n")
    server.answer = Mem0Service(api_type)


both = pytest.mark.parametrize("api_type", ["platform", "self-hosted"])


@both
def test_a_turn_is_one_search_and_one_add(server):
    script = Script()
    with LocalRuntime([script.agent(LongTermMemory(Mem0(metadata={"via": "chat"})))]) as runtime:
        runtime.session("a", "first", user="ada@example.com").call("I like tea.")
        runtime.session("a", "second", user="ada@example.com").call("A drink?")

    search, add, _, _ = [each.body for each in server.requests]
    assert search == {"query": "I like tea.", "filters": {"user_id": "ada@example.com"}, "top_k": 5}
    assert add == {
        "messages": [
            {"role": "user", "content": "I like tea."},
            {"role": "assistant", "content": "Answer 1"},
        ],
        "metadata": {"via": "chat"},
        "infer": True,
        "user_id": "ada@example.com",
    }
    assert "I like tea." in script.last


@both
def test_ids_that_mem0_would_confuse_stay_apart(api_type):
    name = "app_id" if api_type == "platform" else "agent_id"
    mem0, users = Mem0(**{name: "shop"}), ["ada", " ada", "*", "%2A", "Ada Byron", "Ada%20Byron"]
    for user in users:
        mem0.record(user, [MemoryEntry("user", user, "k")])
    mem0 = pickle.loads(pickle.dumps(mem0))

    assert [each.text for user in users for each in mem0.recall(user, "q")] == users
    assert Mem0(**{name: "bank"}).recall("ada", "q") == []


def test_a_self_hosted_server_may_need_no_key_and_answer_with_a_list(server, monkeypatch):
    monkeypatch.delenv("MEM0_API_KEY")
    server.always(200, [{"memory": "Likes tea."}])

    assert Mem0(api_type="self-hosted").recall("ada", "q")[0].text == "Likes tea."
    assert not {"x-api-key", "authorization"} & server.requests[0].headers.keys()


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((404, {}), "404. Check MEM0_API_BASE_URL and MEM0_API_TYPE"),
        ((429, {"detail": "Quota"}), "429. .*Quota"),
        ((200, b"<html>"), "not JSON"),
        ((200, {"error": "No model"}), "No model"),
        ((200, {"status": "FAILED", "event_id": "e"}), "FAILED"),
        (STALL, "Timeout"),
    ],
)
def test_failures_raise(server, answer, message):
    server.always(*answer)
    mem0 = Mem0(timeout=0.05 if answer == STALL else 60)

    with pytest.raises(KnowledgeError, match=message):
        mem0.recall("ada", "q")
    with pytest.raises(KnowledgeError, match=message):
        mem0.record("ada", TEA)


def test_a_server_that_ignores_the_filter_is_not_believed(server):
    server.always(200, {"results": [{"memory": "Earns a lot.", "user_id": "bob"}]})

    with pytest.raises(KnowledgeError, match="another user's") as raised:
        Mem0().recall("ada", "q")
    assert "Earns" not in str(raised.value)


def test_a_refused_key_is_visible_and_stays_out_of_the_log():
    script = Script()
    script.will_call("retrieveFromMemory", keywords=["tea"])
    with LocalRuntime([script.agent(LongTermMemory(Mem0(api_key="m0-a-wrong-key")))]) as runtime:
        (chat := runtime.session("a", "s", user="ada")).call("One")

        assert all("401. Check MEM0_API_KEY" in each[-1] for each in script.seen)
        assert [note.warning for note in notes(chat)] == [True] * 3
        assert tool_states(chat) == ["error"]
        assert "a-wrong-key" not in log_of(chat)


def test_recording_is_not_declared_idempotent():
    assert [each.idempotent for each in LongTermMemory(Mem0()).tools] == [False, True]


@pytest.mark.parametrize(
    ("options", "unset", "message"),
    [
        ({}, "MEM0_API_KEY", "needs a key"),
        ({"api_type": "self-hosted"}, "MEM0_API_BASE_URL", "needs MEM0_API_BASE_URL"),
        ({"api_type": "cloud"}, "", "'platform' or 'self-hosted'"),
        ({"base_url": "localhost:8000"}, "", "not a valid address"),
        ({"api_key": "two\nlines"}, "", "one line of ASCII"),
        ({"agent_id": "a"}, "", "with app_id"),
        ({"api_type": "self-hosted", "app_id": "a"}, "", "Use agent_id"),
        ({"metadata": {"user_id": "bob"}}, "", "cannot set user_id"),
    ],
)
def test_bad_settings_are_refused(monkeypatch, options, unset, message):
    monkeypatch.delenv(unset, raising=False)

    with pytest.raises(ConfigurationError, match=message):
        Mem0(**options)


def test_the_example_remembers(scripts):
    code = WITHOUT_RAY + code_of(ROOT / "examples/mem0_memory.py")

    assert scripts.run(code, env=os.environ).splitlines() == [
        "alice: I remember nothing about you.",
        "alice: I remember: I am vegetarian.",
        "bob: I remember nothing about you.",
    ]
