"""The commands and their flags. Each imports what it needs when it runs, to start quickly."""

import asyncio
import contextlib
import gc
import os
import sys
from collections.abc import Coroutine, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from perdure.actors.settings import Placement
from perdure.checks import STORE_VARIABLE
from perdure.eventstore.opening import DEFAULT_STORE
from perdure.projections.snapshot import DEFAULT_ITEMS, MAX_ITEMS
from perdure.runtime import GRACE_SECONDS, IDLE_SECONDS, AsyncRuntime

DEFAULT_PORT = 8087
DEFAULT_SESSION = "default"
DEFAULT_ROWS = 100
MAX_ROWS = 5000

cli = typer.Typer(
    help="Run LLM agents whose conversations outlive any process.",
    epilog="Start with 'perdure serve' or 'perdure chat', which need no key.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

App = Annotated[
    str | None,
    typer.Argument(
        metavar="APP",
        help="A .py or .yaml file, or a module, that defines agents. Without it, a demo agent.",
    ),
]
ModelName = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="MODEL",
        help="Replaces the agent's model: demo or openai:NAME, for example.",
    ),
]
TakeOver = Annotated[
    bool, typer.Option("--take-over", help="Fence a live runtime that holds the store.")
]
Address = Annotated[
    str | None,
    typer.Option(
        "--address", metavar="ADDRESS", help="A Ray cluster. By default RAY_ADDRESS, or its own."
    ),
]
Store = Annotated[
    str,
    typer.Option(
        "--store",
        metavar="STORE",
        envvar=STORE_VARIABLE,
        help="The store's path or URL. The variable keeps a password out of process lists.",
    ),
]
SessionId = Annotated[str, typer.Argument(metavar="SESSION", help="The session's id.")]
Owner = Annotated[
    str | None,
    typer.Option("--agent", metavar="NAME", help="Whose session, if several agents use the id."),
]
Rows = Annotated[
    int, typer.Option("--limit", metavar="N", min=1, max=MAX_ROWS, help="The most rows to print.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, with all text exact.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"perdure {version('perdure')}")
        raise typer.Exit


@cli.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


@cli.command()
def serve(
    app: App = None,
    store: Store = DEFAULT_STORE,
    model: ModelName = None,
    agents: Annotated[
        list[str] | None,
        typer.Option("--agent", metavar="NAME", help="Serve only this agent of APP. Repeatable."),
    ] = None,
    host: Annotated[
        str,
        typer.Option(
            "--host", metavar="ADDRESS", help="Where to listen. Beyond loopback it needs a token."
        ),
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option("--port", metavar="N", min=0, max=65535, help="0 picks a free one.")
    ] = DEFAULT_PORT,
    token: Annotated[
        str | None,
        typer.Option(
            "--token",
            metavar="TOKEN",
            envvar="PERDURE_TOKEN",
            help="Require this bearer token. The variable keeps it out of process lists.",
        ),
    ] = None,
    grace: Annotated[
        float,
        typer.Option(
            "--grace",
            metavar="SECONDS",
            min=0,
            help="How long a running tool may take to finish when it is stopped.",
        ),
    ] = GRACE_SECONDS,
    limits: Annotated[
        list[str] | None,
        typer.Option(
            "--max", metavar="NAME=N", help="Sets a limit, such as queue_length=10. Repeatable."
        ),
    ] = None,
    take_over: TakeOver = False,
    address: Address = None,
    placement: Annotated[
        Placement, typer.Option("--placement", help="Whether sessions may share an actor.")
    ] = "pooled",
    pool_size: Annotated[
        int | None, typer.Option("--pool-size", metavar="N", help="Session actors kept warm.")
    ] = None,
    max_pool_size: Annotated[
        int | None, typer.Option("--max-pool-size", metavar="N", help="The pool grows up to this.")
    ] = None,
    idle: Annotated[
        float,
        typer.Option("--idle", metavar="SECONDS", help="How long an idle session stays in memory."),
    ] = IDLE_SECONDS,
) -> None:
    """Serve agents over HTTP, with a chat page.

    Ctrl-C or SIGTERM lets running tools finish, and open turns continue at the next start.
    """
    from perdure.cli.serving import limits_of, run_server

    runtime = partial(
        AsyncRuntime,
        store=store,
        address=address,
        placement=placement,
        pool_size=pool_size,
        max_pool_size=max_pool_size,
        idle_seconds=idle,
        grace_seconds=grace,
        take_over=take_over,
        limits=limits_of(limits or []),
    )
    run_server(app, model, agents or [], runtime, host, port, token)


@cli.command()
def chat(
    app: App = None,
    store: Store = DEFAULT_STORE,
    model: ModelName = None,
    session: Annotated[
        str, typer.Option("--session", metavar="ID", help="The conversation to start or continue.")
    ] = DEFAULT_SESSION,
    agent: Annotated[
        str | None,
        typer.Option("--agent", metavar="NAME", help="One of APP's agents. By default the first."),
    ] = None,
    take_over: TakeOver = False,
    address: Address = None,
    deploy: Annotated[
        bool, typer.Option("--deploy", help="Replace the agent in a live runtime, for everyone.")
    ] = False,
) -> None:
    """Talk to an agent, picking up where the session stands.

    Ctrl-C interrupts a turn, Ctrl-D leaves and /help lists the chat's commands. Piped input is
    read as one message a line.
    """
    from perdure.cli.launch import run_chat

    runtime = partial(AsyncRuntime, store=store, address=address, take_over=take_over)
    with until_the_pipe_closes():
        run_chat(app, agent, model, runtime, session, deploy)


@cli.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to put it.")] = Path(),
) -> None:
    """Write a starter: an agent in app.py, and its workspace. No file is replaced."""
    from perdure.cli.starting import write_starter

    write_starter(folder)


@cli.command()
def sessions(
    store: Store = DEFAULT_STORE,
    agent: Annotated[
        str | None, typer.Option("--agent", metavar="NAME", help="List only this agent's.")
    ] = None,
    limit: Rows = DEFAULT_ROWS,
    after: Annotated[
        str | None, typer.Option("--after", metavar="AGENT/ID", help="Start after this session.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List a store's sessions, by agent and id."""
    from perdure.cli import browsing

    _read(browsing.sessions(store, agent, limit, after, as_json))


@cli.command()
def show(
    session: SessionId,
    store: Store = DEFAULT_STORE,
    agent: Owner = None,
    limit: Annotated[
        int,
        typer.Option(
            "--limit", metavar="N", min=1, max=MAX_ITEMS, help="The most messages and tool calls."
        ),
    ] = DEFAULT_ITEMS,
    before: Annotated[
        int | None,
        typer.Option("--before", metavar="SEQ", help="End before this event, for an earlier page."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Print a session's conversation, and what it waits for."""
    from perdure.cli import browsing

    _read(browsing.show(store, agent, session, limit, before, as_json))


@cli.command()
def events(
    session: SessionId,
    store: Store = DEFAULT_STORE,
    agent: Owner = None,
    limit: Rows = DEFAULT_ROWS,
    after: Annotated[
        str, typer.Option("--after", metavar="SEQ", help="Start after this event, or this cursor.")
    ] = "0",
    as_json: Json = False,
) -> None:
    """Print a session's event log, oldest first."""
    from perdure.cli import browsing

    _read(browsing.events(store, agent, session, limit, after, as_json))


@cli.command()
def trace(
    session: SessionId,
    store: Store = DEFAULT_STORE,
    agent: Owner = None,
    endpoint: Annotated[
        str | None,
        typer.Option(
            "--endpoint", metavar="URL", help="An OTLP receiver. By default OTEL_* names it."
        ),
    ] = None,
    turn: Annotated[
        str | None, typer.Option("--turn", metavar="ID", help="Send only this turn.")
    ] = None,
) -> None:
    """Send a session's traces, rebuilt from its log, to an OpenTelemetry back end."""
    from perdure.cli.tracing import send_traces

    with until_the_pipe_closes():
        asyncio.run(send_traces(store, agent, session, endpoint, turn))


@cli.command()
def verify(store: Store = DEFAULT_STORE, as_json: Json = False) -> None:
    """Check every session of a store, and name what is damaged.

    It repairs nothing, and can run beside a runtime. The exit status is 1 if there is damage.
    """
    from perdure.cli.verifying import print_damage
    from perdure.verification import Tally

    tally = Tally()
    # Not `_read`: this reads the whole store, so it must collect its garbage.
    with until_the_pipe_closes():
        asyncio.run(print_damage(store, tally, as_json))
    raise typer.Exit(1 if tally.faults else 0)


def _read(command: Coroutine[Any, Any, None]) -> None:
    # The process reads one page and ends. Collecting garbage while SQLAlchemy is imported, and
    # again at exit, would take a third of its time.
    gc.disable()
    with until_the_pipe_closes():
        asyncio.run(command)
    gc.freeze()


@contextlib.contextmanager
def until_the_pipe_closes() -> Iterator[None]:
    """A reader such as `head` that has seen enough is no failure."""
    try:
        yield
    except BrokenPipeError:
        # Python flushes once more on its way out, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
