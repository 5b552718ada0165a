"""The commands that look after a store. Each imports what it needs when it runs."""

from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli.commands import Json, Owner, SessionId, Store, until_the_pipe_closes
from perdure.eventstore.codec import Encryption
from perdure.eventstore.opening import DEFAULT_STORE

if TYPE_CHECKING:
    from perdure.cli.upkeep import Upkeep

commands = typer.Typer()

File = Annotated[str, typer.Argument(metavar="FILE", help="Such as sessions.jsonl.gz.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what it would do; change nothing.")]
OnlyAgent = Annotated[
    str | None, typer.Option("--agent", metavar="NAME", help="Only this agent's sessions.")
]
PlainFile = Annotated[bool, typer.Option("--decrypt", help="Write the file without encryption.")]
PlainStore = Annotated[
    bool, typer.Option("--decrypt", help="The keys are only for the file: the store has none.")
]
OverFile = Annotated[bool, typer.Option("--overwrite", help="Replace a backup of that name.")]
OverSessions = Annotated[
    bool, typer.Option("--overwrite", help="Replace sessions that differ. Stop the runtime first.")
]
Interrupt = Annotated[
    bool, typer.Option("--interrupt", help="Keep running turns from continuing until resumed.")
]


def _upkeep(store: str, dry_run: bool = False, as_json: bool = False) -> "Upkeep":
    from perdure.cli.upkeep import Upkeep

    return Upkeep(store, dry_run, as_json)


@commands.command()
def backup(
    file: File,
    store: Store = DEFAULT_STORE,
    decrypt: PlainFile = False,
    overwrite: OverFile = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Write every session to a file, also beside a runtime.

    A damaged session is named and left out, and the exit status is then 1.
    """
    _upkeep(store, dry_run, as_json).backup(file, decrypt, overwrite)


@commands.command()
def restore(
    file: File,
    store: Store = DEFAULT_STORE,
    agent: OnlyAgent = None,
    session: Annotated[
        str | None, typer.Option("--session", metavar="ID", help="Only sessions with this id.")
    ] = None,
    decrypt: PlainStore = False,
    overwrite: OverSessions = False,
    interrupt: Interrupt = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Add a backup's sessions to a store of any kind.

    Without --interrupt, turns that were running continue, and may repeat what tools did after the
    backup was taken.
    """
    _upkeep(store, dry_run, as_json).restore(file, agent, session, decrypt, overwrite, interrupt)


@commands.command()
def export(
    session: SessionId,
    file: File,
    store: Store = DEFAULT_STORE,
    agent: Owner = None,
    decrypt: PlainFile = False,
    overwrite: OverFile = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Write one session to a file."""
    _upkeep(store, dry_run, as_json).export(agent, session, file, decrypt, overwrite)


@commands.command("import")
def import_(
    file: File,
    store: Store = DEFAULT_STORE,
    as_id: Annotated[
        str | None, typer.Option("--as", metavar="ID", help="Make a copy with this id.")
    ] = None,
    decrypt: PlainStore = False,
    overwrite: OverSessions = False,
    interrupt: Interrupt = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Add an exported session to a store."""
    _upkeep(store, dry_run, as_json).import_(file, as_id, decrypt, overwrite, interrupt)


@commands.command()
def transcript(session: SessionId, store: Store = DEFAULT_STORE, agent: Owner = None) -> None:
    """Print a whole conversation as Markdown."""
    with until_the_pipe_closes():
        _upkeep(store).transcript(agent, session)


@commands.command()
def prune(
    older_than: Annotated[
        str,
        typer.Option(
            "--older-than", metavar="TIME", help="Since the last event: 30d, 12h or '2 weeks'."
        ),
    ],
    store: Store = DEFAULT_STORE,
    agent: OnlyAgent = None,
    user: Annotated[
        str | None, typer.Option("--user", metavar="USER", help="Only this user's sessions.")
    ] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Erase old sessions, except those with an open turn."""
    _upkeep(store, dry_run, as_json).prune(older_than, agent, user)


@commands.command()
def delete(
    session: SessionId,
    store: Store = DEFAULT_STORE,
    agent: Owner = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Erase a session, with its attachments."""
    _upkeep(store, dry_run, as_json).delete(agent, session)


@commands.command()
def stats(store: Store = DEFAULT_STORE, as_json: Json = False) -> None:
    """Print a store's size, what it holds and how it grows."""
    _upkeep(store, as_json=as_json).stats()


@commands.command()
def keygen() -> None:
    """Print a new encryption key, for PERDURE_KEYS."""
    print(Encryption.new_key())


@commands.command()
def rekey(store: Store = DEFAULT_STORE, dry_run: DryRun = False, as_json: Json = False) -> None:
    """Rewrite a store under the first key of PERDURE_KEYS=NEW,OLD.

    Stop the runtime first. If this is cut short, run it again with the same keys.
    """
    _upkeep(store, dry_run, as_json).rekey()


@commands.command()
def stop(store: Store = DEFAULT_STORE) -> None:
    """End a store's runtime, wherever it runs.

    Running tools get their grace period, and open turns continue at the next start.
    """
    _upkeep(store).stop()


@commands.command()
def sink(
    name: Annotated[
        str,
        typer.Argument(metavar="SINK", help="A .py file or a module; add :NAME to pick one sink."),
    ],
    store: Store = DEFAULT_STORE,
    follow: Annotated[bool, typer.Option("--follow", help="Go on until stopped.")] = False,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Reset the sink, and start from the beginning.")
    ] = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Give a sink of your own the events that it has not had."""
    _upkeep(store, dry_run, as_json).sink(name, follow, rebuild)
