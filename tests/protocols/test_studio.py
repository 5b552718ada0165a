"""AgentScope Studio, against a stand-in."""

import io
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from perdure import Agent, ConfigurationError, Image, InputError, StateError, TurnFailedError
from perdure.actors import validation
from perdure.models.demo import DemoModel
from perdure.operations import runner
from perdure.protocols.studio import AsyncStudio, Studio, api, link
from perdure.testing import AsyncLocalRuntime, FunctionModel, LocalRuntime, ToolCall
from tests.protocols.studio_stand_in import StandIn
from tests.support import wait_until
from tests.test_docs import ROOT, WITHOUT_RAY, code_of


def weather(city: str) -> str:
    """Today's weather."""
    return f"Sunny in {city}"


async def scripted(messages):
    if (said := messages[-1].text) == "Weather?":
        yield ToolCall("weather", {"city": "Oslo"})
    elif said == "Fail":
        raise ValueError("no model")
    else:
        yield f"Re: {said}"


HELPER = Agent("helper", model=FunctionModel(scripted), tools=[weather])
DEMO = Agent("demo", model=DemoModel(speed=1000))


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(runner, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(api, "FIRST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(link, "FIRST_PAUSE_SECONDS", 0.005)


@pytest.fixture
def server():
    yield (server := StandIn())
    server.close()


@pytest.fixture
def runtime(server):
    with LocalRuntime([HELPER, DEMO]) as runtime:
        yield runtime


@pytest.fixture
def chat(runtime):
    return runtime.session(HELPER, "alice")


@pytest.fixture
def studio(runtime, server):
    with Studio(runtime, server.url) as studio:
        yield studio


@pytest.fixture
def typed(monkeypatch):
    return lambda text: monkeypatch.setattr("sys.stdin", io.StringIO(text))


def test_a_turn_shows_under_the_run_with_its_trace(server, studio, chat):
    run = wait_until(lambda: server.runs.get(studio.run_id))
    assert (run["project"], run["status"], run["pid"]) == ("UnnamedProject", "running", os.getpid())

    chat.call("Weather?")
    studio.close()

    assert [
        (push["replyRole"], push["msg"]["role"], push["msg"]["content"][0]["type"])
        for push in server.pushes
    ] == [
        ("user", "user", "text"),
        ("assistant", "assistant", "tool_use"),
        ("assistant", "system", "tool_result"),
        ("assistant", "assistant", "text"),
    ]
    assert len({push["replyId"] for push in server.pushes}) == 2
    assert sorted(span["name"].split()[0] for span in server.spans.values()) == [
        "chat",
        "chat",
        "execute_tool",
        "invoke_agent",
    ]
    assert {span["run"] for span in server.spans.values()} == {studio.run_id}
    wait_until(lambda: server.runs[studio.run_id]["status"] == "done")


@pytest.mark.parametrize("page", [1, 512])
def test_traces_are_whole_however_the_events_are_batched(server, runtime, monkeypatch, page):
    monkeypatch.setattr(runner, "PAGE", page)
    chat = runtime.session(DEMO, "alice")
    chat.respond(chat.call("/ask").pending[0].request_id, "Al").wait()

    Studio(runtime, server.url).close()

    spans = server.spans.values()
    assert [span["name"] for span in spans].count("invoke_agent demo") == 2
    assert [span["parent"] for span in spans if span["parent"] not in server.spans] == [b""]
    assert any(text.startswith("ask_user waits") for text in server.texts())


def test_media_failures_and_forks(server, runtime, chat):
    chat.call(["Look", Image.from_bytes(b"GIF89a", "image/gif"), Image.from_url("http://a/b.png")])
    with pytest.raises(TurnFailedError):
        chat.fork("detour").call("Fail")

    Studio(runtime, server.url).close()

    blocks = [block for push in server.pushes for block in push["msg"]["content"]]
    assert [block["source"] for block in blocks if block["type"] == "image"] == [
        {"type": "base64", "media_type": "image/gif", "data": "R0lGODlh"},
        {"type": "url", "url": "http://a/b.png"},
    ]
    *said, failure = sorted(server.texts())  # sessions come in any order
    assert said == ["Fail", "Look", "Re: Look"]
    assert "no model" in failure
    assert len(server.spans) == 4


def test_sessions_and_traces_can_be_left_out(server, runtime, chat):
    with Studio(runtime, server.url, include=lambda each: each.id == "alice", traces=False):
        runtime.session(HELPER, "bob").call("Private")
        chat.call("Hi")

    assert (server.texts(), server.spans) == (["Hi", "Re: Hi"], {})


def test_turns_go_on_through_an_outage_and_studio_catches_up(server, studio, chat, caplog):
    chat.call("One")
    wait_until(lambda: len(server.spans) == 2)
    server.kill()

    assert chat.call("Two").text == "Re: Two"
    wait_until(lambda: "wait in the log" in caplog.text)
    server.start()

    wait_until(lambda: len(server.spans) == 4)
    assert server.texts() == ["One", "Re: One", "Two", "Re: Two"]
    assert len(server.pushes) == 4


def test_a_restart_continues_the_run_and_a_rebuild_adds_nothing(server, tmp_path):
    def run(message, **options):
        with LocalRuntime([HELPER], store=tmp_path / "chat.db") as runtime:
            studio = Studio(runtime, server.url, **options)
            runtime.session(HELPER, "alice").call(message)
        studio.close()  # the runtime has done so

    run("One")
    server.kill()
    run("Two")
    server.start()
    run("Three")
    assert (len(server.runs), len(server.pushes), len(server.spans)) == (1, 6, 6)

    run("Four", rebuild=True)
    assert (len(server.messages), len(server.spans)) == (8, 8)
    assert len(server.pushes) >= 14


def test_a_batch_that_fails_halfway_repeats_nothing(server, runtime, chat):
    chat.call("Hi")
    statuses = iter([200, *[500] * 6])
    server.status_for = lambda push: next(statuses, 200)

    with Studio(runtime, server.url):
        wait_until(lambda: server.spans)

    assert (server.texts(), len(server.pushes)) == (["Hi", "Re: Hi"], 2)


def test_a_refused_message_holds_nothing_up(server, studio, chat, caplog):
    server.status_for = lambda push: 413 if push["replyRole"] == "user" else 200

    chat.call("Hi")
    studio.close()

    assert server.texts() == ["Re: Hi"]
    assert "HTTP 413" in caplog.text


def test_a_message_that_always_gives_500_is_left_out(server, studio, chat, caplog, monkeypatch):
    monkeypatch.setattr(link, "MOST_FAULTS", 6)
    server.status_for = lambda push: 500 if push["replyRole"] == "user" else 200

    chat.call("Hi")

    wait_until(lambda: server.texts() == ["Re: Hi"])
    assert "left out: HTTP 500" in caplog.text


def test_a_studio_that_gives_500_for_everything_loses_nothing(server, studio, chat, monkeypatch):
    monkeypatch.setattr(link, "MOST_FAULTS", 2)
    wait_until(lambda: server.runs)
    server.broken = True

    chat.call("Hi")
    wait_until(lambda: server.faults > 10)
    monkeypatch.setattr(link, "MOST_FAULTS", 1000)  # or it might mend between a push and the check
    faults = server.faults
    wait_until(lambda: server.faults > faults + 1)
    server.broken = False

    wait_until(lambda: server.texts() == ["Hi", "Re: Hi"])


def test_traces_that_fail_hold_no_message_up(server, studio, chat, caplog):
    server.takes_traces = False
    chat.call("One")
    wait_until(lambda: "HTTP 500" in caplog.text)

    chat.call("Two")

    wait_until(lambda: server.texts()[2:] == ["Two", "Re: Two"])


def test_a_run_that_was_deleted_in_studio_comes_back(server, studio, chat):
    wait_until(lambda: server.runs).clear()

    chat.call("Hi")

    wait_until(lambda: server.texts() == ["Hi", "Re: Hi"])


def test_a_second_studio_takes_over(server, runtime, studio, chat, caplog):
    chat.call("One")
    wait_until(lambda: server.spans)

    with Studio(runtime, server.url):
        wait_until(lambda: "this one stops" in caplog.text)
        chat.call("Two")

    assert server.texts() == ["One", "Re: One", "Two", "Re: Two"]


def test_instant_answers_arrive_and_unusable_ones_are_asked_again(server, studio, chat):
    source = {"type": "base64", "media_type": "image/gif", "data": "R0lGODlh"}
    picture = ([{"type": "text", "text": ""}, {"type": "image", "source": source}], None)
    server.answers = [" ", ([{"type": "file"}], None), picture, ([], {"age": 7})]

    said = studio.ask()

    assert (said.content, said.source) == ((Image.from_bytes(b"GIF89a", "image/gif"),), "studio")
    assert chat.call(said.content).status == "completed"
    assert studio.ask(schema={"type": "object"}).values == {"age": 7}


def test_an_unanswered_request_is_withdrawn(server, studio, typed):
    typed("\nHere\n")
    server.answers = ["Connected"]
    studio.ask()

    said = studio.ask(timeout=0.1)

    assert (said.text, said.source) == ("Here", "terminal")
    wait_until(lambda: not server.requests)


def test_the_terminal_stands_in_until_studio_is_back(server, studio, typed):
    typed("Here\n")
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(studio.ask, timeout=30)
        [stale] = wait_until(lambda: server.requests)
        server.kill()
        assert asking.result().source == "terminal"

        server.start()
        asking = pool.submit(studio.ask, timeout=30)
        wait_until(lambda: set(server.requests) - {stale})
        assert len(server.requests) == 1
        server.answer("There")
        assert asking.result().text == "There"


async def test_with_asyncio(server, typed):
    typed('seven\n{"age": 7}\n')
    server.answers = ["Hi"]
    async with AsyncLocalRuntime([HELPER]) as runtime, AsyncStudio(runtime, server.url) as studio:
        await runtime.session(HELPER, "alice").call((await studio.ask()).content)
        assert (await studio.ask(schema={}, timeout=0)).values == {"age": 7}
        with pytest.raises(EOFError):
            await studio.ask(timeout=0)

    assert server.texts() == ["Hi", "Re: Hi"]


def test_mistakes_are_named(server, runtime, studio, monkeypatch):
    for url in ("localhost:3000", "http://", "http://localhost:port", None):
        with pytest.raises(ConfigurationError, match="url"):
            Studio(runtime, url)
    with pytest.raises(ConfigurationError, match="AsyncRuntime"):
        AsyncStudio(runtime, server.url)
    with pytest.raises(InputError, match="project"):
        Studio(runtime, server.url, project="")
    with pytest.raises(InputError, match="schema"):
        studio.ask(schema=str)
    studio.close()
    with pytest.raises(StateError, match="not open"):
        studio.ask()
    monkeypatch.setattr(validation, "find_spec", lambda name: None)
    with pytest.raises(ConfigurationError, match=r"perdure\[studio\]"):
        Studio(runtime, server.url)


def test_the_example_talks_until_exit(server, scripts):
    server.answers = ["/ask", "Captain", "exit"]
    code = WITHOUT_RAY + code_of(ROOT / "examples/studio.py")

    assert scripts.run(code, env=os.environ | {"STUDIO_URL": server.url}).splitlines() == [
        "helper: {'question': 'What should I call you?'}",
        'helper: Thank you. You answered: "Captain"',
    ]
    assert server.texts()[-1] == 'Thank you. You answered: "Captain"'
