"""Settings, and which tools are offered under which names."""

import re
import sys

import pytest

from perdure import ConfigurationError, ExecutionConfig, ToolGroup, Toolkit, TurnFailedError
from perdure.mcp import MCP, listing
from tests.mcp_client.servers import bare, offered, order, use


async def test_every_page_is_read_and_filtered(start):
    chat = await start(
        bare(*"abcde", enable=["a", "c", "e"], disable=["c"], prefix="one_"),
        bare(*"abc", name="second", disable=["a"]),
    )

    assert await offered(chat) == ["one_a", "one_e", "b", "c"]
    assert await use(chat, "one_e", n=1) == ("success", "e {'n': 1}")
    assert "no tool named 'one_c'" in (await use(chat, "one_c"))[1]


@pytest.mark.parametrize(
    "setting", [{"enable": ["dorp"]}, {"disable": ["dorp"]}, {"tool_options": {"dorp": {}}}]
)
async def test_a_misspelt_name_fails_every_turn_even_of_an_optional_server(start, setting):
    chat = await start(bare("drop", optional=True, **setting))

    for _ in range(2):
        with pytest.raises(TurnFailedError, match=r"bare.*names 'dorp'.*It has: drop"):
            await chat.call("Hello")


async def test_names_are_made_acceptable_and_still_reach_their_tools(start):
    names = ["files.read", "a.b", "a_b", "a/b", "3d", "查询", "天气", "x" * 70, "x" * 71]
    names.append("generate_response")
    chat = await start(bare(*names))

    given = await offered(chat)

    assert (given[0], given[2], given[4]) == ("files_read", "a_b", "_3d")
    assert "generate_response" not in given
    for name, new in zip(names, given, strict=True):
        assert re.fullmatch(r"[A-Za-z_][\w-]{0,63}", new, re.ASCII)
        assert await use(chat, new) == ("success", f"{name} {{}}")


async def test_two_servers_with_one_name_for_a_tool_fail_the_turn(start):
    chat = await start(bare("a"), bare("a", name="second"))

    with pytest.raises(TurnFailedError, match=r"second.*another tool named a"):
        await chat.call("Hello")


async def test_options_apply_to_all_tools_and_to_one(start):
    options = {"*": {"approval": True}, "b": {"approval": False, "name": "c", "presets": {"n": 1}}}
    chat = await start(bare("a", "b", tool_options=options))

    assert await use(chat, "c", n=2) == ("success", "b {'n': 1}")
    [pending] = (await chat.call(order("a"))).pending
    assert pending.kind == "confirmation"
    assert (await (await chat.respond(pending.request_id, True)).wait()).text == "a {}"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [(False, False)] * 3),
        ({"trust_annotations": True}, [(True, True), (False, True), (False, False)]),
        (
            {"trust_annotations": True, "tool_options": {"*": {"idempotent": False}}},
            [(False, False)] * 3,
        ),
    ],
)
async def test_annotations_count_only_when_trusted(settings, expected):
    read = {"name": "read", "annotations": {"readOnlyHint": True}}
    put = {"name": "put", "annotations": {"idempotentHint": True}}
    server = bare(read, put, "post", **settings)

    tools = await server.find_tools(None)
    await server.close()

    assert [(each.read_only, each.idempotent) for each in tools] == expected


async def test_a_tools_own_timeout_comes_first():
    options = {"b": {"timeout": 5}, "c": {"execution": ExecutionConfig(timeout=7)}}
    server = bare(*"abc", tool_options=options)

    tools = await server.find_tools(None)
    await server.close()

    assert [each.execution.timeout for each in tools] == [120, 5, 7]


async def test_the_list_is_kept_until_it_is_old(monkeypatch):
    server = bare("a")
    assert await server.find_tools(None) is await server.find_tools(None)
    await server.close()

    monkeypatch.setattr(listing, "FRESH_SECONDS", 0)
    assert await server.find_tools(None) is not await server.find_tools(None)
    await server.close()


async def test_a_server_in_a_group_starts_when_the_group_is_chosen(start, tmp_path):
    server = bare("a", config={"needs": str(tmp_path / "up")})
    chat = await start(Toolkit(ToolGroup("extra", "More tools", capabilities=[server])))
    assert await offered(chat) == ["reset_equipped_tools"]

    (tmp_path / "up").touch()
    await use(chat, "reset_equipped_tools", to_activate=["extra"])

    assert await use(chat, "a") == ("success", "a {}")


URL = "http://127.0.0.1/mcp"


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({}, "either a command or a url"),
        ({"command": "a", "url": URL}, "either a command or a url"),
        ({"command": "a", "args": "hunter2"}, "args a list"),
        ({"command": ["a", "hunter2"]}, "strings or paths"),
        ({"command": "a", "headers": {"a": "hunter2"}}, "go with a url"),
        ({"command": "a", "env": {"KEY": None}}, r"env\['KEY'\] is NoneType"),
        ({"url": URL, "env": {"a": "hunter2"}}, "go with a command"),
        ({"url": "127.0.0.1/?key=hunter2"}, "needs http://"),
        ({"url": "http://127.0.0.1:hunter2/"}, "needs http://"),
        ({"url": URL, "headers": {"Key": "hunter2\nmore"}}, "header Key takes printable"),
        ({"url": URL, "headers": {"Key: hunter2": ""}}, "a header's name"),
        ({"url": URL, "transport": "ws"}, "'http' or 'sse'"),
        ({"url": URL, "enable": "a"}, "enable is a list"),
        ({"url": URL, "prefix": "a."}, "prefix has"),
        ({"url": URL, "timeout": 0}, "timeout is a number"),
        ({"url": URL, "elicit": "ask"}, "elicit is"),
        ({"url": URL, "tool_options": {"approval": True}}, "write tool_options="),
        ({"url": URL, "tool_options": {"a": {"aproval": True}}}, "no option aproval"),
    ],
)
def test_wrong_settings_are_refused_without_their_values(settings, advice):
    with pytest.raises(ConfigurationError, match=f"The MCP server 'shop': .*{advice}") as raised:
        MCP("shop", **settings)

    assert "hunter2" not in str(raised.value)


def test_a_missing_sdk_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)

    with pytest.raises(ConfigurationError, match=r"pip install 'perdure\[mcp\]'"):
        MCP("shop", url=URL)


def test_the_sdk_is_imported_on_first_use_and_off_the_event_loop(scripts):
    source = """
        import asyncio, contextlib, sys, threading
        from perdure.mcp import MCP

        server = MCP("shop", command="./missing")
        print("mcp" in sys.modules, "mcp_types" in sys.modules)

        def watch(event, arguments):
            if event == "import" and arguments[0] == "mcp":
                print(threading.current_thread() is threading.main_thread())

        async def main():
            with contextlib.suppress(ConnectionError):
                await server.find_tools(None)
            await server.close()

        sys.addaudithook(watch)
        asyncio.run(main())
    """

    assert scripts.run(source).split() == ["False", "False", "False"]
