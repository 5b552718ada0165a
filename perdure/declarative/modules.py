"""Running a user's Python so that Ray's workers can find what it defines."""

import importlib
import importlib.util
import runpy
import sys
import sysconfig
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import perdure
from perdure.actors.text import describe_error
from perdure.eventstore.errors import PerdureError

_SCRIPT_NAME = "__perdure_app__"  # not `__main__`, whose block is for running the file itself


def load_module(name: str, folder: Path) -> Mapping[str, Any]:
    # Workers are given this process's import path, so they find the module and its siblings too.
    sys.path.insert(0, str(folder))
    return vars(importlib.import_module(name))


def load_file(path: Path) -> Mapping[str, Any]:
    """Imported where its name allows, since its tools may then use globals that do not pickle."""
    taken = _names_another_module(path)
    if path.suffix == ".py" and path.stem.isidentifier() and not taken:
        return load_module(path.stem, path.parent)
    # An `email.py` at the front of the path would hide the real one from everybody.
    sys.path.insert(len(sys.path) if taken else 0, str(path.parent))
    # No module is left behind, so its functions travel by value, as a script's do.
    return runpy.run_path(str(path), run_name=_SCRIPT_NAME)


def _names_another_module(path: Path) -> bool:
    if not path.stem.isidentifier():
        return False
    if path.stem in sys.modules or (path.with_suffix("") / "__init__.py").exists():
        return True
    spec = importlib.util.find_spec(path.stem)
    return bool(spec and spec.origin and Path(spec.origin).resolve() != path)


def is_missing(module: str, error: BaseException) -> bool:
    """The module itself, and not one that it imports."""
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    return bool(missing) and f"{module}.".startswith(f"{missing}.")


def failure(error: BaseException, source: str) -> str:
    """Where loading failed, and why."""
    what = str(error) if isinstance(error, PerdureError) else describe_error(error)
    if isinstance(error, SyntaxError):
        what = f"{type(error).__name__}: {error.msg}"
    return f"{_users_line(error) or source}: {what}"


def _users_line(error: BaseException) -> str | None:
    """The innermost place that is neither in Python, nor in an installed package, nor in ours."""
    places = [(each.filename, each.lineno) for each in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    ours = str(Path(perdure.__file__).parent)
    libraries = [ours, *map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))]
    for file, line in reversed(places):
        path = Path(file)
        if path.is_absolute() and not any(map(path.is_relative_to, libraries)):
            shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
            return f"{shown}, line {line}"
    return None
