"""What a decorator that returns an object has to do about methods and about pickle."""

import copy
import inspect
import sys
from collections.abc import Callable
from functools import reduce
from importlib import import_module
from types import MethodType
from typing import Any, Self

import cloudpickle


class Decorated:
    function: Callable[..., Any]
    _unbound: "Decorated | None" = None

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """A decorated method, taken from an object, needs no `self`."""
        if instance is None or not inspect.isfunction(self.function):
            return self
        bound = copy.copy(self)
        bound.function, bound._unbound = MethodType(self.function, instance), self
        bound._was_bound()
        return bound

    def _was_bound(self) -> None:
        pass

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        # The decorator hides the function from pickle, which would then copy its module's
        # globals, connections and locks included. What can be imported goes by name.
        module = getattr(self.function, "__module__", "__main__")
        name = getattr(self.function, "__qualname__", "")
        copied = ("__main__", *cloudpickle.list_registry_pickle_by_value())
        by_value = any(f"{module}.".startswith(f"{each}.") for each in copied)
        if not by_value and _find(sys.modules.get(module), name) is (self._unbound or self):
            instance = getattr(self.function, "__self__", None) if self._unbound else None
            return _imported, (module, name, instance)
        return super().__reduce_ex__(protocol)


def _find(module: object, name: str) -> Any:
    return reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)


def _imported(module: str, name: str, instance: object) -> Any:
    return _find(import_module(module), name).__get__(instance)
