"""One skill, made in code or read from a folder, and the files that belong to it."""

import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Self

from perdure.actors.errors import ConfigurationError, InputError
from perdure.harness import front_matter
from perdure.harness.documents import find, read_text

SKILL_FILE = "SKILL.md"
_NOT_CONTENT = ("__pycache__", "node_modules")


@dataclass(frozen=True)
class Skill:
    """Instructions that a model loads when it needs them.

    Args:
        description: What the model chooses it by.
        resources: More texts, by path.
        tools: Offered once the skill has been loaded, for the rest of the session.
        folder: Its files are resources too.
    """

    name: str
    description: str
    instructions: str = field(repr=False)
    _: KW_ONLY
    resources: Mapping[str, str] = field(default_factory=dict, repr=False)
    tools: Sequence[Callable[..., Any]] = ()
    folder: Path | None = None

    def __post_init__(self) -> None:
        texts = (self.name, self.description, self.instructions)
        if not (all(isinstance(each, str) for each in texts) and self.name.strip()):
            raise ConfigurationError("Write Skill(name, description, instructions), all as text.")
        if not isinstance(self.resources, Mapping) or not all(
            isinstance(each, str) for pair in self.resources.items() for each in pair
        ):
            raise ConfigurationError(f"Give the resources of {self.name} as {{path: text}}.")
        if not isinstance(self.tools, list | tuple):
            raise ConfigurationError(f"Give the tools of {self.name} as a list.")

    @classmethod
    def from_folder(
        cls, folder: str | os.PathLike[str], *, tools: Sequence[Callable[..., Any]] = ()
    ) -> Self:
        """Reads its `SKILL.md` now, and its other files when they are asked for."""
        given = Path(folder).expanduser().absolute()
        try:
            if (file := find(given, SKILL_FILE)) is None:
                raise InputError(f"There is no {SKILL_FILE}. Check the path, or write one.")
            if not _is_file_in(file, given.resolve()):
                raise InputError(f"{file.name} must be a file, and no link out of the folder.")
            fields, text = front_matter.read(file)
        except (InputError, OSError) as error:
            raise ConfigurationError(f"The skill in {given} cannot be read: {error}") from None
        name = _one_line(fields.get("name")) or given.name
        description = _one_line(fields.get("description")) or _first_paragraph(text)
        return cls(name, description, text, tools=tools, folder=given.resolve())

    def paths(self) -> Iterator[str]:
        """All that `read` takes."""
        yield SKILL_FILE
        yield from self.resources
        if self.folder is None:
            return
        root = Path(self.folder).resolve()
        for parent, folders, names in os.walk(root):
            folders[:] = sorted(filter(is_content, folders))
            for file in (Path(parent, name) for name in sorted(filter(is_content, names))):
                path = file.relative_to(root).as_posix()
                if not is_skill_file(path) and _is_file_in(file, root):
                    yield path

    def read(self, path: str) -> str | None:
        """None unless it is among `paths`, so that nothing else on the disk can be named."""
        if is_skill_file(path):
            return self.instructions
        # Skills written on macOS and Windows often spell their own files in another case.
        alike = [each for each in self.paths() if _plain(each).lower() == _plain(path).lower()]
        if not alike:
            return None
        path = _plain(path) if _plain(path) in alike else alike[0]
        if path in self.resources or self.folder is None:
            return self.resources[path]
        return read_text(Path(self.folder, path))


def is_skill_file(path: str) -> bool:
    return _plain(path).lower() == SKILL_FILE.lower()


def is_content(name: str) -> bool:
    """Hidden files, such as `.env`, are not for the model."""
    return not name.startswith(".") and name not in _NOT_CONTENT


def _plain(path: str) -> str:
    return posixpath.normpath(path.strip().replace("\\", "/"))


def _is_file_in(file: Path, root: Path) -> bool:
    return file.is_file() and file.resolve().is_relative_to(root)


def _one_line(value: object) -> str:
    """YAML makes a list of `[Draft]`, and a mapping of an indented `Use when: asked`."""
    if isinstance(value, dict):
        value = [f"{key}: {each}" for key, each in value.items() if isinstance(each, str)]
    parts = value if isinstance(value, list) else [value]
    return " ".join(" ".join(each for each in parts if isinstance(each, str)).split())


def _first_paragraph(text: str) -> str:
    prose = re.sub(r"(?m)^(#.*|-{3,})$", "", text).strip()
    return _one_line(re.split(r"\n\s*\n", prose, maxsplit=1)[0])
