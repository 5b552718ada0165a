"""Whole turns of the adapters on real Ray, against a stand-in server."""

import os
import signal
import subprocess

import pytest

from perdure import Agent, ExecutionConfig, GenerateOptions, Runtime, TurnFailedError, Usage, tool
from tests.models.stand_in import (
    DONE,
    DROP,
    STALL,
    call_block,
    calls,
    closing,
    delta,
    opening,
    part,
    text,
    thinking_block,
    usage,
)
from tests.support import PATIENCE_SECONDS, wait_until

KEY = "sk-test-0123456789abcdef"


@pytest.fixture
def asked(tmp_path):
    """A file with a line for each city that the tool was asked about."""
    path = tmp_path / "asked.txt"
    path.touch()
    return path


@pytest.fixture
def start(shared_ray, server, asked, tmp_path, monkeypatch):
    def weather(city: str) -> str:
        """Today's weather in a city."""
        with asked.open("a") as file:
            file.write(f"{city}\n")
        return f"Sunny in {city}"

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    options = GenerateOptions(execution=ExecutionConfig(initial_backoff=0.01))
    helper = Agent(
        "helper", model="openai:small", instructions="Be brief.", tools=[weather], options=options
    )
    return lambda: Runtime([helper], store=tmp_path / "store" / "chat.db", pool_size=1)


@pytest.fixture
def runtime(start):
    with start() as runtime:
        yield runtime


@pytest.fixture
def chat(runtime):
    return runtime.session("helper", "chat")


def test_parallel_calls_with_one_id_each_get_their_own_result(chat, server):
    server.will_stream(
        calls(part(0, "same", "weather", '{"city":'), part(1, "same", "weather", '{"city":')),
        calls(part(1, arguments='"Rome"}'), part(0, arguments='"Oslo"}')),
        *(delta("tool_calls"), usage(10, 5), DONE),
    )
    server.will_stream(text("Both "), text("sunny."), delta("stop"), usage(20, 2), DONE)

    outcome = chat.call("Oslo and Rome?", timeout=PATIENCE_SECONDS)

    assert (outcome.text, outcome.usage) == ("Both sunny.", Usage(input_tokens=30, output_tokens=7))
    system, _, asking, *results = server.requests[1].body["messages"]
    assert system == {"role": "system", "content": "Be brief."}
    first, second = (call["id"] for call in asking["tool_calls"])
    assert first != second
    assert [(each["tool_call_id"], each["content"]) for each in results] == [
        (first, "Sunny in Oslo"),
        (second, "Sunny in Rome"),
    ]


def test_an_interrupt_closes_the_request_and_keeps_the_partial_text_marked(
    start, runtime, chat, server
):
    server.will_stream(text("Once upon "), text("a time"), STALL)
    turn = chat.submit("Tell a story.")
    wait_until(lambda: [item.text for item in chat.snapshot().items][1:] == ["Once upon a time"])
    assert not server.hung_up.is_set()

    chat.interrupt()

    # Well within the grace period that a running tool would get.
    assert server.hung_up.wait(3)
    assert turn.wait(PATIENCE_SECONDS).status == "interrupted"
    runtime.close()
    with start() as restarted:
        snapshot = restarted.session("helper", "chat").snapshot()
    partial = snapshot.items[-1]
    assert (partial.text, partial.status) == ("Once upon a time", "interrupted")
    assert (snapshot.status, len(server.requests)) == ("interrupted", 1)


def test_no_call_of_a_broken_stream_runs_and_it_is_retried(chat, server, asked):
    whole, half = part(0, "a", "weather", '{"city":"Oslo"}'), part(1, "b", "weather", '{"ci')
    server.will_stream(text("Looking."), calls(whole), calls(half), DROP)
    server.will_stream(calls(part(0, "c", "weather", '{"city":"Rome"}')), delta("tool_calls"), DONE)
    server.will_say("Sunny.")

    assert chat.call("Weather?", timeout=PATIENCE_SECONDS).text == "Sunny."

    assert [item.text for item in chat.snapshot().items][1:] == ["Sunny in Rome", "Sunny."]
    assert asked.read_text() == "Rome\n"
    assert server.requests[1] == server.requests[0]


def test_each_request_is_one_logged_attempt_and_retry_after_is_kept(chat, server):
    server.will_refuse(429, "Slow down", {"Retry-After": "1"})
    server.will_refuse(503, "Busy", {})
    server.will_refuse(500, "Broken", {})

    with pytest.raises(TurnFailedError, match=r"Broken.*attempt 3"):
        chat.call("Hello", timeout=PATIENCE_SECONDS)

    retry, _ = (event for event in chat.events() if event.type == "model/retry")
    _, second, _ = (event for event in chat.events() if event.type == "model/dispatch")
    assert second.occurred_at - retry.occurred_at >= 1000
    assert len(server.requests) == 3


def test_a_signature_goes_back_unchanged_after_a_sigkill_and_never_to_the_fallback(
    shared_ray, server, tmp_path
):
    @tool(idempotent=True)
    def crash_once():
        if not (crashed := tmp_path / "crashed").exists():
            crashed.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    thinking, call = thinking_block(0, "Hm.", "c2ln+/="), call_block(1, "t1", "crash_once", "{}")
    server.will_stream(opening(), *thinking, *call, *closing("tool_use"))
    server.will_refuse(403, "No more")
    server.will_say("From the fallback")
    helper = Agent("helper", model="anthropic:big", fallback="openai:small", tools=[crash_once])

    with Runtime([helper], store="memory://", pool_size=1) as runtime:
        assert runtime.call(helper, "Go", timeout=PATIENCE_SECONDS).text == "From the fallback"

    _, again, fallback = (request.body for request in server.requests)
    sent = again["messages"][1]["content"][0]
    assert sent == {"type": "thinking", "thinking": "Hm.", "signature": "c2ln+/="}
    assert "c2ln" not in str(fallback)


def test_the_key_appears_nowhere_in_the_store(runtime, chat, server, tmp_path):
    def stored():
        files = [path for path in (tmp_path / "store").rglob("*") if path.is_file()]
        # In another process: closing a file of the store here would drop SQLite's locks on it.
        return subprocess.run(["cat", *files], capture_output=True, check=True).stdout

    server.will_say("Hi")
    server.will_refuse(401, f"Incorrect API key: {KEY}")
    chat.call("Hello", timeout=PATIENCE_SECONDS)

    with pytest.raises(TurnFailedError, match=r"Incorrect API key: \*\*\*"):
        chat.call("Again", timeout=PATIENCE_SECONDS)

    assert {request.authorization for request in server.requests} == {f"Bearer {KEY}"}
    while_open = stored()
    runtime.close()
    for everything in (while_open, stored()):
        assert b"Incorrect API key" in everything
        assert KEY.encode() not in everything
