"""What `module:name` stands for."""

import importlib
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from perdure.declarative.document import Node
from perdure.declarative.modules import failure, is_missing, load_file, load_module

PYTHON = "python"

_REFERENCE = re.compile(r"((?:[^\W\d]\w*\.)*[^\W\d]\w*):(\w+)")
_TYPES = {each.__name__: each for each in (str, int, float, bool, list, dict)}


class References:
    def __init__(self, file: str) -> None:
        self._folder = Path(file).resolve().parent
        self._modules: dict[str, Mapping[str, Any]] = {}
        importlib.invalidate_caches()  # a program may have only just written the module

    def value(self, node: Node) -> Any:
        """Of `module:name`, or of `{python: module:name}`."""
        if isinstance(node.value, dict) and PYTHON in node.value:
            node = node.mapping([PYTHON])[PYTHON]
        if not (isinstance(node.value, str) and (match := _REFERENCE.fullmatch(node.value))):
            raise node.needs("module:name", "For `f` in tools.py, write tools:f, with no space.")
        module, name = match.groups()
        if module not in self._modules:
            self._modules[module] = self._imported(module, node)
        if name not in (found := self._modules[module]):
            public = [each for each in found if not each.startswith("_")]
            choices = [f"{module}:{each}" for each in public]
            raise node.unknown("Python name", node.value, choices, f"Define it in {module}.")
        return found[name]

    def function(self, node: Node) -> Any:
        if not callable(value := self.value(node)):
            raise node.error(f"{node.label} takes a function, not this {type(value).__name__}.")
        return value

    def text_or_value(self, node: Node) -> Any:
        """Where `module:name` would be a text like any other."""
        named = isinstance(node.value, dict) and PYTHON in node.value
        return self.value(node) if named else node.text()

    def annotation(self, node: Node) -> Any:
        if not isinstance(node.value, str) or ":" in node.value.partition("[")[0]:
            return self.value(node)
        if node.value in _TYPES:
            return _TYPES[node.value]
        if match := re.fullmatch(r"list\[([^\[\]]+)\]", node.value):
            item = self.annotation(Node(match[1], node.file, node.line, node.label))
            return list[item]  # type: ignore[valid-type]
        raise node.unknown("type", node.value, [*_TYPES, "list[TYPE]", "module:name"])

    def _imported(self, module: str, node: Node) -> Mapping[str, Any]:
        top = module.partition(".")[0]
        file, package = self._folder / f"{module}.py", self._folder / top
        try:
            if file.is_file():
                return _running(file) or load_file(file)
            if not package.is_dir():
                return vars(importlib.import_module(module))
            found = load_module(module, self._folder)
        except (Exception, SystemExit) as error:
            if is_missing(module, error):
                raise node.error(
                    f"There is no module {module!r:.80}. Put {module.replace('.', '/'):.80}.py "
                    "beside this file, or install it."
                ) from None
            raise node.error(f"Importing {module} failed: {failure(error, module)}") from None
        own = package / "__init__.py"
        if own.is_file() and _file_of(top) != own.resolve():
            raise node.error(f"Another module named {top} hides {package}. Rename the folder.")
        return found


def _running(file: Path) -> Mapping[str, Any] | None:
    """Running it again would make a second class of each type that the caller has."""
    names = [name for name in (file.stem, "__main__") if _file_of(name) == file.resolve()]
    return vars(sys.modules[names[0]]) if names else None


def _file_of(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file).resolve() if file else None
