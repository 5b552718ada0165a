"""Skills as a capability: their metadata is in the prompt, and the rest is loaded on demand."""

import asyncio
import functools
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from perdure.actors.agent.agent import Agent
from perdure.actors.agent.capabilities import Capability, as_tools
from perdure.actors.agent.context import Context, ToolContext
from perdure.actors.agent.custom import CustomEvent, reducer
from perdure.actors.agent.tools import tool
from perdure.actors.errors import ConfigurationError
from perdure.actors.text import excerpt
from perdure.eventstore.events import new_id
from perdure.harness.skill import SKILL_FILE, Skill, is_content, is_skill_file

__all__ = ["Skill", "SkillLoaded", "Skills"]

DESCRIPTION_CHARS = 2000
LISTED_PATHS = 200
FOLDER_DEPTH = 3  # collections sort their skills into categories

_PROMPT = """\
## Skills

A skill holds instructions for one kind of task. When a task fits one of those below, first call \
load_skill_through_path with its id and the path SKILL.md, and follow what that says. Load the \
files it mentions the same way, when you need them.
"""

logger = logging.getLogger("perdure")


class SkillLoaded(CustomEvent):
    """From here on, the skill's tools are offered."""

    type = "skills/loaded"
    required = False
    skill_id: str


class Skills(Capability):
    """An agent may have several, which then share the tool `load_skill_through_path`.

    Args:
        sources: `Skill` objects, skill folders, and folders of those. Folders are read at each
            step, so a change needs no restart.
        source: A skill's id is `<name>_<source>`.
        optional: Folders may be absent or empty, and a skill that cannot be read is left out
            with a warning in the log.
    """

    def __init__(
        self,
        *sources: Skill | str | os.PathLike[str],
        source: str = "custom",
        optional: bool = False,
    ) -> None:
        if not sources or not all(isinstance(each, Skill | str | os.PathLike) for each in sources):
            raise ConfigurationError('Write Skills("a/folder", Skill(...)), with one or more.')
        if not (isinstance(source, str) and source):
            raise ConfigurationError("The source of Skills is a name, such as 'custom'.")
        self._sources = [
            each if isinstance(each, Skill) else Path(each).expanduser().absolute()
            for each in sources
        ]
        self._source = source
        self._optional = optional
        if not optional:
            self._available()

    def _available(self) -> dict[str, Skill]:
        """The skills by id, as the folders have them now."""
        skills: dict[str, Skill] = {}
        for each in self._sources:
            for found in [each] if isinstance(each, Skill) else self._folders_in(each):
                try:
                    skill = found if isinstance(found, Skill) else Skill.from_folder(found)
                except ConfigurationError as error:
                    self._complain(str(error))
                    continue
                if (first := skills.setdefault(self._id(skill), skill)) is not skill:
                    places = " and ".join(str(one.folder or "code") for one in (first, skill))
                    self._complain(f"Two skills are named {skill.name}, in {places}. Rename one.")
        return skills

    def parts_for(self, agent: Agent) -> Iterable[Capability]:
        loaded = _Loaded(f"Skills {new_id()}")  # an agent's states need names that differ
        bound: dict[Callable[..., Any], set[str]] = {}
        for skill in self._sources:
            if isinstance(skill, Skill):
                for function in skill.tools:
                    bound.setdefault(function, set()).add(self._id(skill))
        gated = [_BoundTool(function, ids, loaded) for function, ids in bound.items()]
        return [loaded, _Shelf(self, agent, loaded), *gated]

    def _id(self, skill: Skill) -> str:
        return f"{skill.name}_{self._source}"

    def _folders_in(self, folder: Path) -> list[Path]:
        found = list(_skill_folders(folder, FOLDER_DEPTH)) if folder.is_dir() else []
        if not (found or self._optional):
            raise ConfigurationError(
                f"{folder} is not a folder with a {SKILL_FILE}, in it or in a folder below. Check "
                "the path, or pass optional=True if skills come later."
            )
        return found

    def _complain(self, problem: str) -> None:
        if not self._optional:
            raise ConfigurationError(problem)
        _warn_once(problem)


class _Loaded(Capability):
    initial_state: frozenset[str] = frozenset()

    @reducer(SkillLoaded)
    def _add(self, ids: frozenset[str], event: SkillLoaded) -> frozenset[str]:
        return ids | {event.skill_id}


class _BoundTool(Capability):
    def __init__(self, function: Callable[..., Any], ids: set[str], loaded: _Loaded) -> None:
        super().__init__(tools=[function])
        self._ids = ids
        self._loaded = loaded

    def is_active(self, context: Context) -> bool:
        return not self._ids.isdisjoint(context.state(self._loaded))


class _Shelf(Capability):
    """One `Skills` in one agent. The first that is active speaks for all of them."""

    name = "Skills"

    def __init__(self, skills: Skills, agent: Agent, loaded: _Loaded) -> None:
        self._skills = skills
        self._agent = agent
        self._loaded = loaded
        self._tool = tool(self.load_skill_through_path, read_only=True)

    def instructions(self, context: Context) -> str:
        rows = [
            f"- {id}: {excerpt(skill.description, DESCRIPTION_CHARS)}"
            for id, skill in self._offered(context).items()
        ]
        return "\n".join([_PROMPT, *rows]) if rows else ""

    async def find_tools(self, context: Context) -> Iterable[Callable[..., Any]]:
        return [self._tool] if await asyncio.to_thread(self._offered, context) else []

    def load_skill_through_path(
        self, context: ToolContext, skillId: str, path: str = SKILL_FILE
    ) -> str:
        """Read a skill's instructions, or another of its files. Its tools then become available.

        Args:
            skillId: The skill's id, from the list of skills.
            path: SKILL.md for the instructions, or a path within the skill.
        """
        skills = self._offered(context)
        named = [id for id, skill in skills.items() if skill.name == skillId]
        id = named[0] if skillId not in skills and len(named) == 1 else skillId
        if (skill := skills.get(id)) is None:
            raise ValueError(f"No skill has the id {id!r:.200}. There are: {', '.join(skills)}.")
        if (text := skill.read(path)) is None:
            raise ValueError(f"{id} has no file {path!r:.200}. It has: {_listed(skill.paths())}.")
        if id not in context.state(self._loaded):
            context.emit(SkillLoaded(skill_id=id))
        return "\n\n".join([text, *_contents(skill)]) if is_skill_file(path) else text

    def _offered(self, context: Context) -> dict[str, Skill]:
        active = (bundle.capability for bundle in self._agent._bundle.active(context))
        shelves = [each for each in active if isinstance(each, _Shelf)]
        skills: dict[str, Skill] = {}
        for shelf in shelves if shelves[:1] == [self] else ():
            for id, skill in shelf._skills._available().items():
                if skills.setdefault(id, skill) != skill:
                    _warn_once(f"Two skills have the id {id}. Give one's Skills another source.")
        return skills


def _skill_folders(folder: Path, depth: int) -> Iterator[Path]:
    try:
        entries = sorted(folder.iterdir())
    except OSError:
        yield folder  # reading it as a skill says what is wrong
        return
    if any(is_skill_file(each.name) for each in entries):
        yield folder
    elif depth:
        for each in entries:
            if is_content(each.name) and each.is_dir():
                yield from _skill_folders(each, depth - 1)


def _contents(skill: Skill) -> Iterator[str]:
    if files := _listed(islice(skill.paths(), 1, None)):
        yield f"Files of this skill{f', in {skill.folder}' if skill.folder else ''}: {files}"
    if skill.tools:
        yield f"Tools that you now have: {', '.join(each.name for each in as_tools(skill.tools))}"


def _listed(paths: Iterator[str]) -> str:
    return ", ".join(islice(paths, LISTED_PATHS)) + (" and more" if next(paths, None) else "")


@functools.lru_cache(maxsize=256)
def _warn_once(problem: str) -> None:
    logger.warning("A skill is left out. %s", problem)
