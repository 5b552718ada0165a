"""A folder that gives an agent its persona, its files and its memory."""

import json
import logging
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path

from perdure.actors.agent.agent import Agent
from perdure.actors.agent.capabilities import Capability
from perdure.actors.agent.context import Context
from perdure.actors.agent.model import Model
from perdure.actors.errors import ConfigurationError, InputError
from perdure.actors.validation import check_counts
from perdure.harness import subagents
from perdure.harness.documents import find, first_tokens, tagged
from perdure.harness.files import FileTools, OwnsFiles
from perdure.harness.folders import Folder
from perdure.harness.index import MemoryIndex
from perdure.harness.recalling import Recalling
from perdure.harness.remembering import Remembering
from perdure.harness.shell import HostShell
from perdure.harness.skills import Skills
from perdure.models import as_model

DEFAULT_FOLDER = ".perdure/workspace"
LISTED_FILES = 200

logger = logging.getLogger("perdure")


class Workspace(Capability):
    """Puts `AGENTS.md`, knowledge and memory in the prompt, and gives file and memory tools.

    Args:
        folder: On a cluster, every node that runs the agent must mount it at this path.
        max_context_tokens: Of `MEMORY.md` in the prompt.
        flush_after_call: After each turn, a model writes new facts to the daily log.
        flush_before_compact: It does so before messages are summed up, too.
        consolidate_seconds: The least time between two rewrites of `MEMORY.md`. None for never.
        memory_model: Does both. By default, the agent's.
        shell: Gives `execute`, whose commands run on the host and can reach all that you can.
        shell_approval: Each command waits for a person.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] = DEFAULT_FOLDER,
        *,
        max_context_tokens: int = 8000,
        flush_after_call: bool = True,
        flush_before_compact: bool = True,
        consolidate_seconds: float | None = 6 * 3600,
        memory_model: Model | str | None = None,
        shell: bool = False,
        shell_approval: bool = True,
    ) -> None:
        check_counts(0, max_context_tokens=max_context_tokens)
        if not isinstance(consolidate_seconds, int | float | None):
            raise ConfigurationError("consolidate_seconds is a number, or None.")
        self.folder: Path = Path(folder).expanduser().resolve()
        if self.folder.exists() and not self.folder.is_dir():
            raise ConfigurationError(f"{self.folder} is a file. A workspace is a folder.")
        if not find(self.folder, "AGENTS.md"):
            logger.warning("%s has no AGENTS.md. 'perdure init' writes a starter.", self.folder)
        self._memory_tokens = max_context_tokens
        model = None if memory_model is None else as_model(memory_model)
        self._tooling = [Recalling(self._reach), FileTools(self._reach)]
        self._shell = [HostShell(self._reach, shell_approval)] if shell else []
        self._before_compact = flush_before_compact
        self._remembering = partial(
            Remembering,
            self._reach,
            model,
            after_call=flush_after_call,
            consolidate_seconds=consolidate_seconds,
        )

    def index(self, user: str | None = None) -> MemoryIndex:
        """Searches the memory of that user, or of the sessions that have none."""
        return MemoryIndex(Folder(self.folder, user).home)

    def parts_for(self, agent: Agent) -> list[Capability]:
        shared = Folder(self.folder, None)
        names = [name for name in _files(shared, "subagents", False) if _declares(name)]
        paths = [self.folder / name for name in names]
        skills = Skills(self.folder / shared.spelt("skills"), source="workspace", optional=True)
        sandboxed = any(isinstance(each, OwnsFiles) for each in agent.capabilities)
        if sandboxed and self._shell:
            raise ConfigurationError("A sandbox has its own execute. Drop the workspace's shell.")
        tooling = [*self._tooling, *self._shell]
        children = subagents.declared(paths, agent, tooling)
        # An agent with a window is never compacted, and may have no hook for that.
        remembering = self._remembering(before_compact=self._before_compact and not agent.window)
        return [*(tooling[:1] if sandboxed else tooling), remembering, skills, children]

    def instructions(self, context: Context) -> str:
        folder = self._reach(context)
        facts = {"date": f"{datetime.now(UTC):%Y-%m-%d}", "id": context.session_id}
        facts |= {} if context.user is None else {"user": context.user}
        path = folder.spelt("MEMORY.md")
        try:
            whole = folder.text(path)
        except (InputError, PermissionError) as error:
            whole = f"[It is left out. {error}]"
            logger.warning("A memory file in %s is left out. %s", folder.home, error)
        if (memory := first_tokens(whole, self._memory_tokens)) != whole:
            memory += "\n[There is more. Use memory_search.]"
        files = list(islice(_files(folder, "knowledge", True), LISTED_FILES + 1))
        files[LISTED_FILES:] = ["[There are more. Use glob_files.]"] * (len(files) > LISTED_FILES)
        # What changes least comes first, for providers that cache a prompt's start.
        sections = {
            "persona": folder.text(folder.spelt("AGENTS.md")),
            "knowledge": folder.text(folder.spelt("knowledge/KNOWLEDGE.md")),
            "knowledge_files": "\n".join(files),
            "memory": memory,
            "session": json.dumps(facts, ensure_ascii=False),
        }
        return "\n\n".join(tagged(name, text) for name, text in sections.items() if text.strip())

    def _reach(self, context: Context) -> Folder:
        return Folder(self.folder, context.user)


def _files(folder: Folder, name: str, recursive: bool) -> Iterator[str]:
    if folder.resolve(name := folder.spelt(name)).is_dir():
        for path, size in folder.entries(name, recursive=recursive):
            if size is not None and "/." not in path:
                yield path


def _declares(path: str) -> bool:
    return path.lower().endswith(".md") and not path.lower().endswith("/readme.md")
