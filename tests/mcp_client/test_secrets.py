"""Keys reach neither errors, events, logging nor a repr."""

import logging
import traceback

import pytest

from perdure import TurnFailedError
from perdure.mcp import MCP
from tests.mcp_client.servers import bare, shop, use

KEY = "hunter2/with+signs"


@pytest.fixture(autouse=True)
def nothing_is_logged_or_printed(caplog, capfd):
    for name in ("mcp", "client", "httpx2", "httpcore2", "perdure.mcp"):
        caplog.set_level(logging.DEBUG, name)
    yield
    logged = "\n".join(map(logging.Formatter().format, caplog.get_records("call")))
    assert "hunter2" not in logged + "".join(capfd.readouterr())


@pytest.mark.parametrize("kind", ["http", "http-legacy", "sse"])
async def test_a_refused_connection_gives_the_status_and_no_key(web, tmp_path, kind, caplog):
    (status := tmp_path / "status").write_text("401")
    headers = {"Authorization": f"Bearer {KEY}", "X-Status-File": str(status)}
    server = shop(kind, web, headers=headers, query={"k": f"{KEY} too"})

    with pytest.raises(ConnectionError, match=r"'shop' is not available.*HTTP 401") as raised:
        await server.find_tools(None)
    await server.close()

    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
    assert "?k=***" in caplog.text


async def test_an_error_that_echoes_a_key_is_masked(start, web):
    url = f"http://127.0.0.1:{web.port}/mcp?k=hunter2-query"
    chat = await start(shop("http", web, url=url, headers={"Authorization": f"Bearer {KEY}"}))

    for code in (0, -32603):
        _, text = await use(chat, "fail", text=f"Bad {KEY}, hunter2-query", code=code)
        assert text.endswith("Bad ***, ***")


async def test_a_failed_start_shows_stderr_without_the_environment(start, tmp_path):
    chat = await start(bare(env={"API_KEY": KEY}, config={"needs": str(tmp_path / "missing")}))

    with pytest.raises(TurnFailedError, match=r"Cannot log in with \*\*\*"):
        await chat.call("Hello")

    assert "hunter2" not in repr([event async for event in chat.events()])


async def test_a_result_keeps_settings_and_loses_credentials(start):
    env = {"API_KEY": KEY, "GIT_AUTHOR_NAME": "Ann Example", "DB": "pg://ann:hunter2-db@db/shop"}
    chat = await start(bare("echo", env=env))

    _, text = await use(chat, "echo", stdout=" ".join(env.values()))

    assert text == "echo {'stdout': '*** Ann Example pg://ann:***@db/shop'}"


async def test_a_preset_that_the_server_echoes_stays_hidden(start):
    presets = {"api_key": KEY, "project": "lighthouse"}
    chat = await start(bare("echo", tool_options={"echo": {"presets": presets}}))

    assert await use(chat, "echo") == (
        "success",
        "echo {'api_key': '***', 'project': 'lighthouse'}",
    )


def test_no_repr_has_a_key():
    url = "http://ann:hunter2@127.0.0.1/mcp?k=hunter2"
    for server in (MCP("a", url=url, headers={"a": KEY}), bare(env={"A": KEY})):
        assert "hunter2" not in repr([server, vars(server), server._settings.target])
