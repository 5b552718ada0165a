"""Servers that die, hang, refuse or never start."""

import asyncio
import sys

import psutil
import pytest

from perdure import ExecutionConfig, TurnFailedError
from perdure.mcp import MCP, server
from tests.agent.local import results, until
from tests.mcp_client.servers import Web, bare, offered, order, shop, use
from tests.support import is_running, sigkill

PROMPT_SECONDS = 20  # far less than a call's timeout
REMOTE = ["http", "http-legacy", "sse"]


@pytest.fixture
def mortal():
    web = Web()
    yield web
    web.kill()


async def cut_off(turn):
    async with asyncio.timeout(PROMPT_SECONDS):
        [pending] = (await turn.wait()).pending
    assert pending.kind == "unknown_outcome"
    assert pending.reason.startswith("The MCP server 'shop' was sent the call, but gave no result")
    return pending


async def test_a_command_killed_during_a_call_and_between_calls_is_started_again(start, ledger):
    chat = await start(shop("stdio"))
    turn = await chat.submit(order("work", ledger=ledger.path))
    await until(ledger.pids)

    sigkill([psutil.Process(*ledger.pids())])
    pending = await cut_off(turn)
    await (await chat.reconcile(pending.call_id, error="Lost")).wait()
    second = psutil.Process(int((await use(chat, "pid"))[1]))
    second.kill()
    await until(lambda: not second.is_running())

    assert await use(chat, "add", a=1, b=2) == ("success", "3")
    assert len(ledger.pids()) == 1


async def test_a_remote_server_killed_during_a_call_and_between_calls(start, local, mortal, ledger):
    """All three kinds at once, since each start of the server takes seconds."""
    await start(*(shop(kind, mortal, prefix=f"{kind}_") for kind in REMOTE))
    chats = {kind: local.session(kind) for kind in REMOTE}
    turns = [await chats[k].submit(order(f"{k}_work", ledger=ledger.path)) for k in REMOTE]
    await until(lambda: len(ledger.pids()) == 3)

    mortal.kill()
    unknown = [await cut_off(turn) for turn in turns]
    mortal.start()
    for (kind, chat), pending in zip(chats.items(), unknown, strict=True):
        await (await chat.reconcile(pending.call_id, error="Lost")).wait()
        assert await use(chat, f"{kind}_pid") == ("success", str(mortal.process.pid))

    mortal.kill()
    await asyncio.to_thread(mortal.start)
    for kind, chat in chats.items():
        assert await use(chat, f"{kind}_pid") == ("success", str(mortal.process.pid))
    assert len(ledger.pids()) == 3


async def test_a_call_to_a_server_that_is_down_says_that_it_was_not_sent(start, local, mortal):
    options = {"optional": True, "tool_options": {"*": {"approval": True}}}
    await start(*(shop(kind, mortal, prefix=f"{kind}_", **options) for kind in REMOTE))
    chats = {kind: local.session(kind) for kind in REMOTE}
    waiting = [(await chats[kind].call(order(f"{kind}_pid"))).pending[0] for kind in REMOTE]

    await asyncio.to_thread(mortal.kill)

    for chat, pending in zip(chats.values(), waiting, strict=True):
        await (await chat.respond(pending.request_id, True)).wait()
        [(state, text)] = await results(chat)
        assert state == "error"
        assert "The call was not sent. The MCP server 'shop' is not available" in text


async def test_an_idempotent_call_that_was_cut_off_gets_an_error_or_its_retry(start, ledger):
    again = ExecutionConfig(max_attempts=2, initial_backoff=0)
    chat = await start(
        bare("slow", tool_options={"slow": {"idempotent": True, "execution": again}})
    )
    turn = await chat.submit(order("slow", ledger=ledger.path))

    for attempt in (1, 2):
        await until(lambda attempt=attempt: len(ledger.pids()) == attempt)
        sigkill([psutil.Process(ledger.pids()[-1])])

    assert "was sent the call, but gave no result" in (await turn.wait()).text


@pytest.mark.parametrize("kind", REMOTE)
@pytest.mark.parametrize("status", [401, 502])
async def test_a_refusal_is_an_error_and_a_gateways_failure_is_unknown(
    start, web, tmp_path, kind, status
):
    file = tmp_path / "status"
    settings = {"optional": True, "tool_options": {"add": {"approval": True}}}
    chat = await start(shop(kind, web, headers={"X-Status-File": str(file)}, **settings))
    [approval] = (await chat.call(order("add", a=1, b=2))).pending

    file.write_text(str(status))
    outcome = await (await chat.respond(approval.request_id, True)).wait()

    if status == 401:
        assert "refused the call with HTTP 401 Unauthorized" in outcome.text
    else:
        assert outcome.pending[0].kind == "unknown_outcome"
        assert "HTTP 502 Bad Gateway" in outcome.pending[0].reason


@pytest.mark.parametrize("status", [200, 202])
async def test_a_page_in_place_of_a_reply_leaves_the_outcome_unknown(start, web, tmp_path, status):
    file = tmp_path / "status"
    chat = await start(shop("http-legacy", web, headers={"X-Status-File": str(file)}))
    await use(chat, "pid")

    file.write_text(str(status))
    [pending] = (await chat.call(order("add", a=1, b=2))).pending

    assert pending.kind == "unknown_outcome"
    assert f"HTTP {status} without a reply" in pending.reason


async def test_a_reply_that_cannot_be_read_leaves_the_outcome_unknown(start):
    chat = await start(bare("echo"))

    [pending] = (await chat.call(order("echo", reply={"result": {"content": 5}}))).pending

    assert pending.kind == "unknown_outcome"
    assert "its reply is not valid" in pending.reason


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"command": "./no-such-server"}, "No such file or directory: './no-such-server'"),
        ({"args": ["-c", "exit('No database')"]}, "Its stderr ends: No database"),
        ({"args": ["-c", "import sys; sys.stdin.read()"], "init_timeout": 0.2}, "within 0.2 s"),
    ],
)
async def test_a_server_that_does_not_start_fails_the_turn_by_name(start, settings, reason):
    chat = await start(MCP("shop", **{"command": sys.executable} | settings))

    with pytest.raises(TurnFailedError) as raised:
        await chat.call("Hello")

    assert "The MCP server 'shop'" in str(raised.value)
    assert reason in str(raised.value)


async def test_an_optional_server_is_left_out_until_it_is_back(
    start, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(server, "RETRY_SECONDS", 0)
    flaky = bare("a", name="flaky", optional=True, config={"needs": str(tmp_path / "up")})
    chat = await start(flaky, bare("b"))

    assert await offered(chat) == ["b"]
    assert await use(chat, "b") == ("success", "b {}")
    assert caplog.text.count("Going on without its tools") == 1

    async def is_back():
        return await offered(chat) == ["a", "b"]

    (tmp_path / "up").touch()
    await until(is_back)


async def test_a_server_that_hangs_is_replaced_after_a_call_timed_out(start):
    chat = await start(
        bare("pid", timeout=1, init_timeout=2, tool_options={"*": {"idempotent": True}})
    )
    frozen = psutil.Process(int((await use(chat, "pid"))[1]))

    frozen.suspend()

    assert "timeout of 1 s" in (await use(chat, "pid"))[1]
    assert (await use(chat, "pid"))[0] == "success"
    await until(lambda: not is_running(frozen))
