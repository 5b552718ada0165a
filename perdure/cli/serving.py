"""Starting and ending `perdure serve`: the socket, the runtime, the server and the signals."""

import asyncio
import dataclasses
import errno
import ipaddress
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable

import uvicorn
import uvloop
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from perdure.actors.agent.agent import Agent
from perdure.actors.errors import ConfigurationError, UnavailableError
from perdure.actors.limits import Limits
from perdure.cli.activity import running
from perdure.cli.loading import chosen, load_agents
from perdure.eventstore.errors import StoreError, StoreOwnedError
from perdure.protocols.a2a import routes as a2a_routes
from perdure.protocols.a2a import server as a2a_server
from perdure.protocols.ag_ui import mounting as ag_ui
from perdure.runtime import AsyncRuntime
from perdure.server import create_app
from perdure.server.guard import is_loopback
from perdure.server.problems import problem

BACKLOG = 2048
LAST_REQUESTS_SECONDS = 2  # also ends a stream whose reader has stalled
WATCH_SECONDS = 2
A2A_DISPATCHERS = ("a2a.server.routes.jsonrpc_dispatcher", "a2a.compat.v0_3.jsonrpc_adapter")

logger = logging.getLogger("perdure")


def run_server(
    app: str | None,
    model: str | None,
    names: list[str],
    runtime_for: Callable[[list[Agent]], AsyncRuntime],
    host: str,
    port: int,
    token: str | None,
) -> None:
    host = _checked_host(host)
    if token is None and not is_loopback(host):
        raise ConfigurationError(
            f"Other machines may reach {host!r}, so it needs a token. Set PERDURE_TOKEN to a long "
            "secret, such as the output of 'openssl rand -hex 24'."
        )
    # Tools get this process's environment, and a model could have them print it.
    os.environ.pop("PERDURE_TOKEN", None)
    agents = chosen(load_agents(app, model), names)
    runtime = runtime_for(agents)
    api = create_app(runtime, token=token)
    if ag_ui.is_installed():
        ag_ui.add_ag_ui(api)
    if a2a_server.is_installed():
        a2a_routes.add_routes(api, bearer=token is not None)
        # They log each refused request, with a traceback and what its user wrote. The client is
        # told why, and the handler logs the server's own faults.
        for name in A2A_DISPATCHERS:
            logging.getLogger(name).setLevel(logging.CRITICAL)
    # Before Ray starts, so that a taken port fails fast. Early requests wait in the backlog.
    with _listen(host, port) as listener:
        banner = f"Serving {', '.join(each.name for each in agents)} at {_url(listener)}"
        uvloop.run(_run(runtime, _ending_quietly(api), listener, banner))


def limits_of(settings: list[str]) -> Limits:
    names, values = [each.name for each in dataclasses.fields(Limits)], {}
    for setting in settings:
        name, _, number = setting.partition("=")
        name = name.strip().lower().replace("-", "_")
        try:
            values[names[names.index(name)]] = int(number.replace(",", ""))
        except ValueError:
            raise ConfigurationError(
                f"--max takes a name and a whole number, such as queue_length=10, not {setting!r}. "
                f"The names are {', '.join(names)}."
            ) from None
    return Limits(**values)


def _checked_host(given: str) -> str:
    host = given.strip("[] ")
    try:
        return str(ipaddress.IPv6Address(host)) if ":" in host else host
    except ValueError:
        raise ConfigurationError(
            f"--host takes an address alone, such as 127.0.0.1, not {given!r}. Use --port too."
        ) from None


def _ending_quietly(app: ASGIApp) -> ASGIApp:
    """At shutdown uvicorn cancels the last requests, and would answer each with a traceback."""

    async def quiet(scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def noting(message: Message) -> None:
            nonlocal started
            started = True
            await send(message)

        try:
            await app(scope, receive, noting)
        except asyncio.CancelledError:
            if not started:
                await problem(503, "The server is stopping. Try again.")(scope, receive, send)

    return quiet


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        taken = error.errno == errno.EADDRINUSE
        cause = "it is in use. Stop what has it, or pass another --port" if taken else error
        raise ConfigurationError(f"Cannot listen on port {port} of {host}: {cause}.") from None


def _url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


async def _run(runtime: AsyncRuntime, api: ASGIApp, listener: socket.socket, banner: str) -> None:
    config = uvicorn.Config(
        api,
        lifespan="off",
        log_level="warning",
        backlog=BACKLOG,
        timeout_graceful_shutdown=LAST_REQUESTS_SECONDS,
    )
    server = uvicorn.Server(config)
    # Cutting off a stalled reader is part of stopping, which uvicorn reports as errors.
    logging.getLogger("uvicorn.error").addFilter(
        lambda record: not server.should_exit or bool(record.exc_info)
    )
    starting = asyncio.create_task(runtime.start())
    signalled = False

    def on_signal() -> None:
        """Only the first counts, so that none cuts the drain short."""
        nonlocal signalled
        if not signalled:
            signalled = server.should_exit = True
            starting.cancel()
            print("Stopping. Open turns continue at the next start.", file=sys.stderr)

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    try:
        await asyncio.wait([starting])
        if starting.cancelled():
            return
        starting.result()
        print(banner, flush=True)
        async with running(_stop_with_the_runtime(runtime, server)) as watcher:
            await server.serve([listener])
        if not watcher.cancelled():
            watcher.result()
    finally:
        await runtime.close()


async def _stop_with_the_runtime(runtime: AsyncRuntime, server: uvicorn.Server) -> None:
    """A server that can run no turn ends with the reason, so that it can be started again."""
    try:
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            try:
                await runtime._driver.check()
            except StoreError as error:
                if isinstance(error, StoreOwnedError):
                    raise
            except UnavailableError:
                if not runtime._driver.on_a_cluster:  # where Ray ends a driver whose head is lost
                    raise
                logger.warning("No node runs the runtime's actors. Turns wait until one does.")
    finally:
        server.should_exit = True
