"""The tools and the life cycle that all back ends share."""

import asyncio
import functools
import hashlib
import json
import shlex
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from itertools import takewhile
from pathlib import Path
from types import MethodType
from typing import Annotated, Any, Literal, TypedDict, Unpack, get_args

from pydantic import Field

from perdure.actors.agent.agent import Agent
from perdure.actors.agent.capabilities import Capability
from perdure.actors.agent.context import Context, ToolContext
from perdure.actors.agent.custom import reducer
from perdure.actors.agent.hooks import PostCall, hook
from perdure.actors.agent.outside_state import OutsideState
from perdure.actors.agent.threads import see_through
from perdure.actors.agent.tools import Tool, tool
from perdure.actors.agent.window import is_request
from perdure.actors.errors import ConfigurationError, InputError
from perdure.actors.text import describe_error, storable
from perdure.actors.validation import check_counts
from perdure.eventstore.store import EventStore, LogInfo
from perdure.harness import portions, processes
from perdure.harness.files import FileTools, OwnsFiles
from perdure.harness.workspace import Workspace
from perdure.sandbox.archives import Source, checked_path
from perdure.sandbox.box import Box, SandboxError
from perdure.sandbox.contents import BoxFiles
from perdure.sandbox.guards import Guard, Lease
from perdure.sandbox.snapshots import FolderSnapshots, SnapshotStore, StoreSnapshots
from perdure.sandbox.state import Changed, SandboxState, Saved, Started
from perdure.sandbox.visit import Shelf, Spec, Visit

Scope = Literal["session", "user", "agent", "global"]

COMMAND_CHARS = 30_000  # Linux takes 128 KiB in one argument
CALL_SECONDS = 2 * processes.LONGEST_SECONDS  # waiting for the guard counts
UNSAVED = "The sandbox's files were not saved"


class SandboxOptions(TypedDict, total=False):
    scope: Scope
    """Who shares the files. With `user`, a session that has none gets a sandbox of its own."""
    entries: Mapping[str, Source]
    """By their paths, what a new sandbox starts with: text, bytes, or a `Path` on the host."""
    ephemeral: Mapping[str, Source] | Callable[[Context], Mapping[str, Source]]
    """Written anew for each turn, and left out of snapshots."""
    snapshots: SnapshotStore | Literal["store"] | None
    """By default they are beside the store, or in it if that is a server."""
    save: Literal["turn", "call"]
    """When a session's own sandbox is saved. A shared one always is after each call."""
    keep_snapshots: int
    max_snapshot_bytes: int
    guard: Guard | Literal["store"] | None
    """For shared scopes. By default, a lock of the store's."""


class Sandbox(OutsideState, OwnsFiles):
    """`execute` and the file tools, in isolation. A back end has only to make a `Box`."""

    name = "Sandbox"
    initial_state = SandboxState()

    def __init__(self, **options: Unpack[SandboxOptions]) -> None:
        _check(options)
        self._options = options
        self._scope = options.get("scope", "session")

    @abstractmethod
    def _box(self, store: EventStore, key: str) -> Box:
        """It contacts nothing yet. The key has only letters, digits and hyphens."""

    def parts_for(self, agent: Agent) -> list[Capability]:
        if self not in agent.capabilities:
            raise ConfigurationError("Give a sandbox to the agent itself, not to a capability.")
        folders = (each.folder for each in agent.capabilities if isinstance(each, Workspace))
        return [_Tools(self, next(folders, None))]

    async def close(self) -> None:
        for each in (self._options.get("snapshots"), self._options.get("guard")):
            if close := getattr(each, "close", None):
                await close()

    @reducer(Started)
    def _started(self, state: SandboxState, event: Started) -> SandboxState:
        unsaved = state.unsaved and event.instance == state.instance
        return SandboxState(event.key, event.instance, event.snapshot, unsaved)

    @reducer(Changed)
    def _changed(self, state: SandboxState, event: Changed) -> SandboxState:
        return state._replace(unsaved=True)

    @reducer(Saved)
    def _saved(self, state: SandboxState, event: Saved) -> SandboxState:
        return state._replace(snapshot=event.snapshot, unsaved=False)

    async def _forked(self, store: EventStore, fork: LogInfo, source: str, state: Any) -> None:
        if (state.key or "").startswith(own_key("")):
            await self._shelf(store, own_key(fork.id)).adopt(own_key(source), state.snapshot)

    async def _deleted(self, store: EventStore, log_id: str) -> None:
        shelf = self._shelf(store, own_key(log_id))
        # Destroying may cost a remote call. A snapshot shows that the scope was once another.
        if self._scope not in ("session", "user") and not await shelf.names():
            return
        box = self._box(store, own_key(log_id))
        try:
            if not box.supplied:
                await box.destroy()
        finally:
            await box.close()
        await shelf.trim(0)

    async def _tidy(self, store: EventStore) -> None:
        return

    def _shelf(self, store: EventStore, key: str) -> Shelf:
        if isinstance(given := self._options.get("snapshots", "store"), str):
            given = (
                FolderSnapshots(store.annex / "snapshots") if store.annex else StoreSnapshots(store)
            )
        return Shelf(given, key)

    def _key(self, context: Context) -> str:
        served = context._served
        if self._scope == "session" or (self._scope == "user" and context.user is None):
            return own_key(served.log_id)
        sharers = {"user": [served.key.agent, context.user], "agent": [served.key.agent]}
        digest = hashlib.sha256(json.dumps(sharers.get(self._scope)).encode()).hexdigest()
        return "global" if self._scope == "global" else f"{self._scope}-{digest[:32]}"


def own_key(log_id: str) -> str:
    return f"session-{log_id}"


class _Tools(Capability):
    """A sandbox in one agent. Calls run in turn, so each finds the state that the last one left."""

    def __init__(self, sandbox: Sandbox, workspace: Path | None) -> None:
        self._sandbox, options = sandbox, sandbox._options
        self._spec = Spec(
            options.get("entries", {}),
            options.get("ephemeral", {}),
            workspace,
            options.get("keep_snapshots", 20),
            options.get("max_snapshot_bytes", 256 * 2**20),
        )
        on_files = [each for each in vars(FileTools).values() if isinstance(each, Tool)]
        tools = [tool(self.execute), *map(self._inside, on_files)]
        self.tools = [tool(each, sequential=True, timeout=CALL_SECONDS) for each in tools]
        self._names = {each.name for each in tools}

    async def execute(
        self,
        command: Annotated[str, Field(max_length=COMMAND_CHARS, pattern=r"^[^\x00]*$")],
        context: ToolContext,
        working_directory: Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")] = ".",
        timeout: Annotated[int, Field(ge=1, le=processes.LONGEST_SECONDS)] = (
            processes.TIMEOUT_SECONDS
        ),
    ) -> str:
        """Run a bash command in the sandbox. Only the workspace's files outlast it.

        Args:
            working_directory: Relative to the workspace.
            timeout: In seconds.
        """
        script = f"cd -- {shlex.quote(working_directory or '.')} || exit; {storable(command)}"

        async def run(visit: Visit) -> str:
            return str(await visit.box.execute(script, timeout, context.progress))

        return await self._call(context, run, changes=True)

    def _inside(self, plain: Tool[..., Any]) -> Tool[..., Any]:
        @functools.wraps(plain.function)  # so it has that method's parameters, `self` first
        async def inside(_: object, *values: Any, context: ToolContext, **arguments: Any) -> str:
            async def run(visit: Visit) -> str:
                files = BoxFiles(visit.contents)
                method = MethodType(plain.function, FileTools(lambda _: files))
                work = asyncio.to_thread(method, *values, context=context, **arguments)
                return str(await see_through(asyncio.ensure_future(work)))

            return await self._call(context, run, changes=not plain.read_only)

        return tool(MethodType(inside, self), **plain._options)

    async def _call(
        self, context: Context, run: Callable[[Visit], Awaitable[str]], changes: bool
    ) -> str:
        began = False
        try:
            async with self._visit(context, guarded=True) as visit:
                await visit.begin()
                began, notices = True, [visit.notice]
                try:
                    text = await run(visit)
                except InputError as error:  # an error drops the events, so the model is told again
                    raise InputError(f"{error} {visit.notice}".strip()) from None
                if changes:
                    visit.note_change()
                    if visit.shared or self._sandbox._options.get("save") == "call":
                        notices.append(await see_through(asyncio.create_task(_save(visit))))
                return "\n\n".join([*(f"[{each}]" for each in notices if each), text])
        except asyncio.CancelledError:
            if began:
                raise
        raise SandboxError("The turn was interrupted before this call began.")

    @hook(PostCall, priority=900)
    async def stop_sandbox(self, event: PostCall) -> None:
        context = event.context
        # A call that was cut off has recorded no change, but may have made one.
        latest = takewhile(lambda each: not is_request(each), reversed(context.messages))
        used = any(result.name in self._names for each in latest for result in each.tool_results)
        if used or context.state(self._sandbox).unsaved:
            async with portions.optional(context, UNSAVED), self._visit(context) as visit:
                if await visit.finds_its_files():
                    await visit.box.stop()
                    if not visit.shared:
                        await visit.save()

    @asynccontextmanager
    async def _visit(self, context: Context, guarded: bool = False) -> AsyncIterator[Visit]:
        sandbox, store = self._sandbox, context._served.store
        box, lease = sandbox._box(store, key := sandbox._key(context)), Lease()
        shared, guard = (
            key != own_key(context._served.log_id),
            sandbox._options.get("guard", "store"),
        )
        try:
            box.alone = not shared
            if guarded and shared and guard and not box.supplied:
                await lease.enter(store.lock(key) if isinstance(guard, str) else guard.hold(key))
                box.alone = True
            yield Visit(box, sandbox._shelf(store, key), self._spec, shared, context)
        finally:
            await see_through(asyncio.ensure_future(asyncio.gather(box.close(), lease.release())))


async def _save(visit: Visit) -> str:
    """The call has had its effect, so a failure is only added to its result."""
    try:
        await visit.save()
    except Exception as error:
        return f"{UNSAVED}, so this change may be lost. {describe_error(error)}"
    return ""


def _check(options: SandboxOptions) -> None:
    if unknown := options.keys() - SandboxOptions.__optional_keys__:
        known = ", ".join(SandboxOptions.__annotations__)
        raise ConfigurationError(f"A sandbox has no option {min(unknown)}. All have: {known}.")
    for name, choices in (("scope", get_args(Scope)), ("save", ("turn", "call"))):
        if (given := options.get(name, choices[0])) not in choices:
            raise ConfigurationError(f"{name} is one of {', '.join(choices)}, not {given!r:.60}.")
    for name, kind in (("snapshots", SnapshotStore), ("guard", Guard)):
        if not (isinstance(given := options.get(name), kind) or given in (None, "store")):
            raise ConfigurationError(f"{name} takes a {kind.__name__} object, 'store' or None.")
    counts: Any = {
        n: x for n, x in options.items() if n in ("keep_snapshots", "max_snapshot_bytes")
    }
    check_counts(1, **counts)
    for entries in (options.get("entries", {}), options.get("ephemeral", {})):
        for name in () if callable(entries) else entries:
            checked_path(name)
