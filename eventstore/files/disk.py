"""Writes that survive a loss of power, and small JSON files."""

import fcntl
import json
import os
import sys
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from perdure.eventstore.errors import DamagedLogError

M = TypeVar("M", bound=BaseModel)

DRAFT = ".draft"  # one name is enough, since writers take turns


def sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # where a plain fsync leaves data in the disk's cache
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def replace(path: Path, content: bytes, *, synced: bool = True, draft: Path | None = None) -> None:
    """After a crash the file is either as it was, or whole."""
    draft = draft or path.with_name(DRAFT)
    try:
        with draft.open("wb") as file:
            file.write(content)
            if synced:
                file.flush()
                sync(file.fileno())
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    if synced:
        sync_folder(path.parent)


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def save(path: Path, value: BaseModel) -> None:
    replace(path, f"{value.model_dump_json(indent=2)}\n".encode())


def load(path: Path, model: type[M]) -> M | None:
    try:
        return model.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return None
    except (ValidationError, UnicodeError):
        raise DamagedLogError(
            f"{path} is not the JSON in UTF-8 that perdure wrote. "
            "Undo the change, or restore the file from a backup."
        ) from None
