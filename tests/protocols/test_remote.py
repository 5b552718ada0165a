"""A remote agent, against the official SDK's server."""

import pickle
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from perdure import ConfigurationError
from perdure.actors.agent.parcel import pack
from perdure.models import resolve
from perdure.protocols.a2a import RemoteAgent
from perdure.protocols.a2a.remote_state import RemoteError
from perdure.teams import Sequence, Step, Workflow
from perdure.testing import LocalRuntime
from tests.protocols.remote_peer import Peer, until
from tests.teams.cast import Review, crashing, failure_of, using

TOKEN = "s3cret-of-the-caller"


@pytest.fixture(scope="module")
def server():
    peer = Peer()
    yield peer
    peer.close()


@pytest.fixture
def peer(server):
    server.reset()
    return server


@pytest.fixture(params=["1.0", "0.3"])
def version(request, peer):
    peer.served = peer.old_card() if request.param == "0.3" else None
    yield
    assert peer.versions == {request.param}


@pytest.fixture
def open_chat(peer):
    runtimes = []

    def open_chat(card=None, under=lambda far: far, **options):
        agent = under(RemoteAgent("far", card or peer.url, **options))
        runtimes.append(LocalRuntime([agent], grace_seconds=5))
        open_chat.runtime = runtimes[-1]
        return runtimes[-1].session(agent, "chat")

    yield open_chat
    for runtime in runtimes:
        runtime.close()


def notes(chat):
    return [each for each in chat.events() if each.type == "tool/chunk"]


def at_work(chat, message="slow"):
    """Returns once the task's id is committed, and its progress has been heard."""
    before, turn = len(notes(chat)) if chat.snapshot().messages else 0, chat.submit(message)
    until(lambda: len(notes(chat)) > before)
    return turn


def lead(far):
    return using("lead", far.as_tool())


def test_a_session_is_one_context_of_messages_and_tasks(peer, version, open_chat):
    chat = open_chat()

    assert [chat.call(each).text for each in ("hello", "sums", "status", "rate", "files")] == [
        "hi",
        "did sums",
        "Only this.",
        '{"score": 3}',
        "See\nurn:a\n[b.png of 3 bytes is left out.]\n\nnotes",
    ]
    assert len({each.context_id for each in peer.heard}) == 1
    assert chat.fork("other").call("more").text == "did more"
    assert len({each.context_id for each in peer.heard}) == 2


def test_a_card_may_be_given_or_resolved(peer, open_chat):
    async def look_up():
        return peer.url

    url = f"{peer.url}/.well-known/agent-card.json"
    for card in (peer.card(streaming=False, binding="HTTP+JSON"), peer.old_card(), url, look_up):
        assert open_chat(card).call("sums").text == "did sums"
    assert RemoteAgent("far", peer.card()).as_tool().schema.description == "Does as told."


def test_it_is_a_workflow_step_with_a_typed_answer(peer, open_chat):
    chat = open_chat(
        under=lambda far: Workflow(
            "flow", Sequence(Step(far, output=Review, output_key="review")), result="review"
        )
    )

    assert chat.call("rate").text == '{"score":3}'
    assert '"score"' in peer.texts[0]


def test_an_answer_that_does_not_fit_is_sent_back_a_few_times(peer, open_chat):
    chat = open_chat(under=lambda far: Workflow("flow", Step(far, output=int)))

    assert "max_repairs" in failure_of(chat.call, "sums")[1]
    assert len(peer.texts) == 4
    assert all(each.endswith('this schema: {"type": "integer"}') for each in peer.texts)


def test_questions_surface_at_the_root_and_answers_go_to_the_task(peer, version, open_chat):
    chat = open_chat(under=lead)

    [first] = chat.call("ask").pending
    [second] = chat.respond(first.request_id, "what?").wait().pending
    open_chat.runtime.restart()

    assert (first.kind, first.reason, second.reason) == ("question", "Which city?", "Which city?")
    assert chat.respond(second.request_id, "Oslo").wait().text == "lead(did Oslo)"
    assert peer.texts == ["ask", "what?", "Oslo"]
    assert len({each.task_id for each in peer.heard}) == 1


def test_a_question_that_lingers_after_its_answer_is_not_asked_again(peer, open_chat):
    chat = open_chat()
    [request] = chat.call("ask").pending

    turn = chat.respond(request.request_id, "late")
    until(lambda: chat.snapshot().messages[-1].text == "working")
    peer.gates.add("uptake")

    assert turn.wait().text == "did late"


def test_what_was_injected_or_steered_is_sent_once(peer, open_chat):
    chat = open_chat()
    turn = at_work(chat)
    chat.steer("faster")
    peer.gates.add("work")

    assert turn.wait().text == "did faster"
    chat.inject("FYI")
    chat.call("sums")
    assert peer.texts == ["slow", "faster", "FYI\n\nsums"]
    assert failure_of(chat.call)[0] == "INVALID_INPUT"


def test_an_interrupt_cancels_the_task_and_a_resume_starts_another(peer, version, open_chat):
    chat = open_chat(under=lead)
    turn = chat.submit("slow")
    next(each for each in turn.events() if each.type == "tool/chunk")

    chat.interrupt()

    assert turn.wait().status == "interrupted"
    assert peer.cancelled == [peer.heard[0].task_id]
    peer.gates.add("work")
    assert chat.resume().wait().text == "lead(did slow)"
    first, second = peer.heard
    assert first.context_id == second.context_id
    assert first.message_id != second.message_id


def test_a_cancel_waits_for_the_id_of_a_task_that_is_being_sent(peer, open_chat):
    chat = open_chat()
    turn = chat.submit("dawdle")
    until(lambda: peer.heard)

    with ThreadPoolExecutor() as pool:
        pool.submit(chat.cancel)
        until(lambda: any("stop" in each.type for each in chat.events()))
        peer.gates.add("reply")

    assert turn.wait().status == "cancelled"
    assert peer.cancelled == [peer.heard[0].task_id]


def test_a_task_that_a_cancel_left_asking_is_cancelled_before_the_next(peer, open_chat):
    chat = open_chat()
    chat.call("ask")
    chat.cancel()

    assert chat.call("sums").text == "did sums"
    assert peer.cancelled == [peer.heard[0].task_id]


def test_crashes_and_a_shutdown_leave_the_task_running(peer, tmp_path):
    far, store = RemoteAgent("far", peer.url), tmp_path / "store.db"
    with LocalRuntime([far], store=store, grace_seconds=0.05) as runtime:
        at_work(chat := runtime.session(far, "chat"))
        runtime.restart()
        until(lambda: len(notes(chat)) == 2)

    with LocalRuntime([far], store=store) as runtime:
        chat = runtime.session(far, "chat")
        until(lambda: len(notes(chat)) == 3)
        peer.gates.add("work")
        until(lambda: chat.snapshot().messages[-1].text == "did slow")

    assert (len(peer.sent), peer.cancelled) == (1, [])


def test_a_crash_at_any_commit_starts_one_task_and_answers_it_once(peer):
    far = RemoteAgent("far", peer.card(streaming=False))
    for runtime in crashing(far):
        peer.reset()
        peer.deduplicates = True
        chat = runtime.session(far, "chat")

        [request] = chat.call("ask").pending

        assert chat.respond(request.request_id, "Oslo").wait().text == "did Oslo"
        assert (peer.texts, peer.cancelled) == (["ask", "Oslo"], [])
        # Only the first message relies on the server to notice a repeat.
        assert peer.sent.count(peer.sent[-1]) == 1


def test_a_task_that_goes_wrong_fails_the_turn_and_no_token_is_stored(peer, version, open_chat):
    peer.token = TOKEN
    chat = open_chat(headers={"Authorization": f"Bearer {TOKEN}"})

    assert failure_of(chat.call, "auth")[0] == "REMOTE_AUTH_REQUIRED"
    assert failure_of(chat.call, "reject")[0] == "REMOTE_REJECTED"
    reason, error = failure_of(chat.call, "fail")
    assert reason == "REMOTE_FAILED"
    assert "The remote agent 'far' reports the task as failed: No: ***" in error
    assert failure_of(chat.resume().wait)[0] == "REMOTE_FAILED"
    assert peer.texts == ["auth", "reject", "fail", "fail"]
    assert TOKEN not in repr(list(chat.events()))


def test_a_wrong_token_is_not_tried_again(peer, open_chat):
    peer.token = TOKEN

    reason, error = failure_of(open_chat().call, "sums")

    assert (reason, peer.refused) == ("REMOTE_ERROR", 1)
    assert "HTTP 401" in error


def test_a_fetched_card_cannot_lead_the_token_elsewhere(peer, open_chat):
    with socket.socket() as other:
        other.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{other.getsockname()[1]}"
        peer.served = peer.old_card() | {"url": url}

        led = failure_of(open_chat(headers={"X-Key": TOKEN}).call, "sums")
        unreachable = failure_of(open_chat(url, retry_seconds=0.01).call, "sums")

    assert "its headers are not sent" in led[1]
    assert unreachable[0] == "REMOTE_UNREACHABLE"
    assert url in unreachable[1]


def test_a_short_outage_goes_unnoticed(peer, open_chat):
    peer.status = 503
    turn = open_chat().submit("sums")
    until(lambda: peer.refused)
    peer.status = None

    assert turn.wait().text == "did sums"


def test_after_a_long_outage_or_a_timeout_a_resume_attaches_again(peer, open_chat):
    chat = open_chat(retry_seconds=0.01, timeout=0.6)
    turn = at_work(chat)
    peer.status = 503
    assert failure_of(turn.wait)[0] == "REMOTE_UNREACHABLE"
    peer.status = None
    assert failure_of(chat.resume().wait)[0] == "REMOTE_TIMEOUT"
    peer.gates.add("work")

    assert chat.resume().wait().text == "did slow"
    assert (len(peer.sent), peer.cancelled) == (1, [])


def test_a_task_that_the_server_forgot_is_sent_again_only_on_resume(peer, open_chat):
    chat = open_chat()
    [request] = chat.call("ask").pending
    peer.forget(peer.heard[0].task_id)

    assert failure_of(chat.respond(request.request_id, "Oslo").wait)[0] == "REMOTE_LOST"
    assert chat.resume().wait().pending
    assert peer.texts == ["ask", "ask"]


@pytest.mark.parametrize(
    ("card", "options"),
    [
        ("127.0.0.1:1", {}),
        ("http://127.0.0.1:port", {}),
        (f"http://me:{TOKEN}@127.0.0.1", {}),
        (f"http://127.0.0.1?key={TOKEN}", {}),
        (7, {}),
        ({}, {"headers": {"Authorization": f"{TOKEN}\n"}}),
        ({}, {"headers": TOKEN}),
        ({}, {"timeout": 0}),
        ({}, {"retry_seconds": "long"}),
    ],
)
def test_a_wrong_definition_is_refused_without_quoting_a_token(card, options):
    with pytest.raises(ConfigurationError) as raised:
        RemoteAgent("far", card, **options)

    assert TOKEN not in str(raised.value)


def test_it_can_travel(peer):
    assert pack(resolve(RemoteAgent("far", peer.card())))
    assert pickle.loads(pickle.dumps(RemoteError("A", "b"))).problem.text == "b"


def test_defining_one_does_not_import_the_sdk():
    code = (
        "import sys; from perdure.protocols.a2a import RemoteAgent; "
        "RemoteAgent('far', 'http://127.0.0.1'); assert 'a2a' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
