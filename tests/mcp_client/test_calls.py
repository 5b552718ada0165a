"""Calls over each transport and revision, and what their results become."""

import asyncio
import json

import pytest

from perdure import Audio, Image
from tests.agent.local import logged, until
from tests.mcp_client.servers import KINDS, bare, offered, order, shop, use


async def last_result(chat):
    return (await chat.snapshot()).messages[-2].tool_results[0]


@pytest.mark.parametrize("kind", KINDS)
async def test_results_errors_progress_and_new_tools(start, web, kind, ledger):
    chat = await start(shop(kind, web))

    assert await use(chat, "add", a=2, b=3) == ("success", "5")
    assert start.model.tools["add"].description == "Add two numbers."
    assert start.model.tools["add"].parameters["required"] == ["a", "b"]
    assert await use(chat, "fail", text="Sold out") == ("error", "MCPToolError: Sold out")
    for code in (-32000, -32600, -32602, -32603):
        assert await use(chat, "fail", text="Closed", code=code) == (
            "error",
            "MCPToolError: The MCP server 'shop' answered: Closed",
        )

    assert await use(chat, "picture", size=2**21) == ("success", "A picture")
    image = (await last_result(chat)).output[1]
    assert (type(image), image.source.size) == (Image, 2**21)

    turn = await chat.submit(order("work", ledger=ledger.path))
    await until(lambda: logged(chat, "tool/chunk"))
    ledger.go()
    assert (await turn.wait()).text == "worked"
    assert (await chat.snapshot()).items[-2].progress == ("Halfway (1/2)",)

    async def has_grown():
        return f"new-{kind}" in await offered(chat)

    await use(chat, "grow", name=f"new-{kind}")
    async with asyncio.timeout(20):  # less than a list is kept
        await until(has_grown)
    assert await use(chat, f"new-{kind}") == ("success", "new")


@pytest.mark.parametrize("kind", KINDS)
async def test_an_interrupt_reaches_the_server_and_spares_other_sessions(
    start, local, web, kind, ledger, tmp_path
):
    chat = await start(shop(kind, web), grace=0.01)
    other = type(ledger)(tmp_path / "other")
    turn = await chat.submit(order("work", ledger=ledger.path))
    bystander = await local.session("other").submit(order("work", ledger=other.path))
    await until(lambda: ledger.pids() and other.pids())

    await chat.interrupt()

    await until(lambda: "cancelled" in ledger.lines())
    assert [each.kind for each in (await turn.wait()).pending] == ["unknown_outcome"]
    other.go()
    assert (await bystander.wait()).text == "worked"
    assert ledger.pids() == other.pids()


async def test_a_call_past_its_timeout_is_cancelled_and_its_outcome_unknown(start, web, ledger):
    chat = await start(shop("http", web, timeout=1))

    [pending] = (await chat.call(order("work", ledger=ledger.path))).pending

    assert pending.kind == "unknown_outcome"
    assert "timeout of 1 s" in pending.reason
    await until(lambda: "cancelled" in ledger.lines())


async def test_a_command_gets_its_own_variables_and_folder_only(start, tmp_path, monkeypatch):
    monkeypatch.setenv("UNRELATED", "the agent's own")
    chat = await start(shop("stdio", env={"SHOP": "Corner shop"}, cwd=tmp_path))

    _, text = await use(chat, "surroundings")

    assert json.loads(text) == ["Corner shop", None, str(tmp_path)]


@pytest.mark.parametrize(
    ("kind", "path", "revision"),
    [
        ("http", "/mcp", "2026-07-28"),
        ("http-legacy", "/mcp", "2025-11-25"),
        ("sse", "/sse", "2025-11-25"),
    ],
)
async def test_headers_and_query_are_sent(start, web, ledger, kind, path, revision):
    url = f"http://127.0.0.1:{web.port}{path}?a=1"
    headers = {"X-Shop": "Corner shop\n", "X-Ledger": ledger.path}
    chat = await start(shop(kind, web, url=url, headers=headers, query={"b": "x y&z"}))

    _, text = await use(chat, "surroundings")

    assert json.loads(text) == ["Corner shop", revision]
    assert {line for line in ledger.lines() if line.startswith(path)} == {f"{path}?a=1&b=x+y%26z"}


def says(text):
    return {"type": "text", "text": text}


def embeds(**resource):
    return {"type": "resource", "resource": {"uri": "file:///a", **resource}}


@pytest.mark.parametrize(
    ("content", "structured", "expected"),
    [
        ([], None, ""),
        ([], {"n": 1}, '{"n":1}'),
        ([says('{ "n": 1 }')], {"n": 1}, '{ "n": 1 }'),
        ([says("a"), says("b")], {"result": ["a", "b"]}, "a\nb"),
        ([says("One row")], {"n": 1}, 'One row\n{"n":1}'),
        ([embeds(text="Hello")], None, "[Resource file:///a]\nHello"),
        ([embeds(blob="SGk=", mimeType="text/csv")], None, "[Resource file:///a]\nHi"),
        (
            [embeds(blob="SGk=", mimeType="application/pdf")],
            None,
            "[Resource file:///a: 2 bytes of application/pdf, left out]",
        ),
        (
            [{"type": "resource_link", "uri": "file:///a", "name": "A"}],
            None,
            "[Resource file:///a: A]",
        ),
    ],
)
async def test_what_the_model_reads(start, content, structured, expected):
    chat = await start(bare("echo"))
    result = {"content": content} | ({"structuredContent": structured} if structured else {})

    assert await use(chat, "echo", reply={"result": result}) == ("success", expected)


async def test_audio_and_embedded_images_are_media(start):
    chat = await start(bare("echo"))
    audio = {"type": "audio", "data": "SGk=", "mimeType": "audio/wav"}
    content = [audio, embeds(blob="SGk=", mimeType="image/png")]

    await use(chat, "echo", reply={"result": {"content": content}})

    assert [type(each) for each in (await last_result(chat)).output[1:]] == [Audio, Image]
