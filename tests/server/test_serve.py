"""The `perdure serve` process."""

import signal
import socket
import subprocess
import sys
from unittest.mock import AsyncMock, Mock

import httpx
import psutil
import pytest

from perdure import StoreOwnedError, UnavailableError
from perdure.cli import serving
from tests.runtime.puppet import call, gate
from tests.server.client import Chat, ok, refusal
from tests.server.mirror import Mirror, comparable
from tests.server.serving import Server
from tests.support import PATIENCE_SECONDS, is_running, sigkill, tree, wait_until

TOKEN = "a-long-secret"
HALF_A_REQUEST = (
    f"POST /api/sessions/x/turns HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
    "Content-Length: 100\r\n\r\n{"
).encode()


def refused(*arguments, cwd):
    command = [sys.executable, "-m", "perdure", "serve", *map(str, arguments)]
    done = subprocess.run(
        command, cwd=cwd, capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )
    assert (done.returncode, done.stdout, list(cwd.iterdir())) == (1, "", [])
    return done.stderr


def test_another_address_needs_a_token(tmp_path):
    assert "needs a token. Set PERDURE_TOKEN" in refused("--host", "0.0.0.0", cwd=tmp_path)


def test_a_host_with_a_port_is_told_apart(tmp_path):
    assert "Use --port" in refused("--host", "localhost:9000", cwd=tmp_path)


def test_the_runtime_is_given_its_settings(tmp_path):
    refusal = refused("--pool-size", 5, "--max-pool-size", 3, cwd=tmp_path)

    assert "max_pool_size" in refusal
    assert "5" in refusal


def test_a_taken_port_is_refused_before_anything_starts(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "it is in use" in refused("--port", taken.getsockname()[1], cwd=tmp_path)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("PERDURE_TOKEN", TOKEN)
    server = Server(tmp_path, "tests.server.app", "--grace", 60)
    yield server.start()
    server.close()


def is_listening(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.port)) == 0


def test_sigterm_drains_and_the_next_server_goes_on_until_its_ray_dies(server, stage):
    headers = {"authorization": f"Bearer {TOKEN}"}
    with httpx.Client(
        base_url=server.url, headers=headers, timeout=PATIENCE_SECONDS, trust_env=False
    ) as http:
        paying, writing = Chat(http, "paying"), Chat(http, "writing")
        old, family = server.process, tree(server.process.pid)
        listening = [each for each in family[0].net_connections() if each.status == "LISTEN"]
        assert ("127.0.0.1", server.port) in [tuple(each.laddr) for each in listening]
        assert refusal(http.get("api/sessions", headers={"authorization": "none"}))[0] == 401
        mirror = Mirror(writing.snapshot())
        paying.submit(stage.script([call("charge", gate="paid")]))
        [charge] = stage.wait_for("charge")
        assert "PERDURE_TOKEN" not in psutil.Process(charge["pid"]).environ()

        # An open stream does not hold the server up, and a running tool does.
        with (
            writing.stream() as stream,
            socket.create_connection(("127.0.0.1", server.port)) as half,
        ):
            half.sendall(HALF_A_REQUEST)
            writing.submit(stage.script(["So far", gate("written"), ", so good"]))
            frames = stream.through("model/chunk")
            old.send_signal(signal.SIGTERM)
            frames += stream
            assert half.recv(100).startswith(b"HTTP/1.1 503")
        wait_until(lambda: not is_listening(server))
        old.send_signal(signal.SIGTERM)
        server.launch()
        wait_until(lambda: is_listening(server))
        assert old.poll() is None
        stage.open("paid")
        assert old.wait(PATIENCE_SECONDS) == 0
        wait_until(lambda: not any(map(is_running, family)))

        stage.open("written")
        with writing.stream(headers={"Last-Event-ID": stream.last_id}) as stream:
            frames += stream.through("turn/completed")
        for frame in frames:
            mirror.apply(frame)
        assert mirror.view == comparable(writing.snapshot())
        assert writing.texts()[1:] == ["So far, so good"]
        paying.until("completed")
        assert (paying.texts()[1:], len(stage.ledger("charge"))) == (["charged", "Done"], 1)
        ok(http.get("healthz"))

    serving = f"Serving puppet at {server.url}"
    stopping = "Stopping. Open turns continue at the next start."
    assert server.output().splitlines() == [serving, stopping, serving]
    sigkill(tree(server.process.pid)[1:])
    assert server.process.wait(PATIENCE_SECONDS) == 1
    assert "perdure: The embedded Ray has died." in server.output()


@pytest.mark.parametrize(("on_a_cluster", "checks"), [(True, 3), (False, 1)])
async def test_only_on_a_cluster_does_a_server_wait_for_its_actors(
    monkeypatch, on_a_cluster, checks
):
    monkeypatch.setattr(serving, "WATCH_SECONDS", 0)
    check = AsyncMock(side_effect=[UnavailableError(), None, StoreOwnedError()])
    runtime = Mock(_driver=Mock(check=check, on_a_cluster=on_a_cluster))

    with pytest.raises(StoreOwnedError if on_a_cluster else UnavailableError):
        await serving._stop_with_the_runtime(runtime, Mock())

    assert check.await_count == checks
