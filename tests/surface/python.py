"""The public names, as lines of text.

Annotations, and whatever is inherited from other packages, vary with versions and are left out.
What a class inherits from a public one is listed there.
"""

import ast
import dataclasses
import inspect
import textwrap
from functools import cached_property
from importlib import import_module
from typing import Unpack, get_args, get_origin

from pydantic import BaseModel

from perdure.actors.agent.hooks import POINTS

MODULES = [
    "perdure",
    "perdure.declarative",
    "perdure.harness",
    "perdure.hooks",
    "perdure.knowledge",
    "perdure.mcp",
    "perdure.models",
    "perdure.operations",
    "perdure.protocols.a2a",
    "perdure.protocols.ag_ui",
    "perdure.protocols.studio",
    "perdure.sandbox",
    "perdure.server",
    "perdure.stores",
    "perdure.teams",
    "perdure.testing",
    "perdure.testing.contract",
]
SUITES = {"StoreContract"}  # only pytest calls their methods
GIVEN = {  # only perdure makes these
    *("Session", "Turn", "AsyncSession", "AsyncTurn"),
    *("Context", "ToolContext", "Hook", *(point.__name__ for point in POINTS)),
}
PROTOCOLS = {
    *("__enter__", "__exit__", "__aenter__", "__aexit__", "__await__", "__call__", "__add__"),
    *("__iter__", "__aiter__", "__len__", "__getitem__", "__contains__"),
}


def lines():
    public = {
        f"{module}.{name}": getattr(import_module(module), name)
        for module in MODULES
        for name in sorted(import_module(module).__all__)
    }
    for name, value in public.items():
        yield from describe(name, value, public.values())


def describe(name, value, public=()):
    if inspect.isclass(value):
        yield from _class(name, value, public)
    elif inspect.isfunction(value):
        yield name + _signature(value)
    else:
        yield f"{name} = {_shown(value)}"


def _class(name, cls, public):
    ours = _ours(cls)
    bases = [
        each.__name__
        for each in cls.__mro__[1:]
        if each not in (object, BaseException)
        and (each.__module__ == "builtins" or _is_among(each, public))
    ]
    yield f"{name}: class" + (f", extends {', '.join(bases)}" if bases else "")
    if cls.__name__ in SUITES:
        return
    if cls.__name__ not in GIVEN and (constructor := _constructor(cls, ours)):
        yield name + constructor
    inherited = {
        member for each in ours[1:] if _is_among(each, public) for member in _all_members(each)
    }
    for member, facts in sorted(set(_all_members(cls)) - inherited):
        if member in PROTOCOLS or not member.startswith("_"):
            yield f"{name}.{member}{facts}"


def _all_members(cls):
    members = {}
    for each in reversed(_ours(cls)):
        members |= dict.fromkeys(_attributes(each), "") | _members(each)
    return (members | _fields(cls)).items()


def _ours(cls):
    return [each for each in cls.__mro__ if _package(each) == _package(cls)]


def _is_among(cls, public):
    return any(cls is each for each in public)


def _package(cls):
    return cls.__module__.partition(".")[0]


def _constructor(cls, ours):
    if issubclass(cls, BaseModel):
        return None  # it takes its fields, by name
    for each in ours:
        for method in ("__init__", "__new__"):
            if method in vars(each) and not getattr(each, "_is_protocol", False):
                return _signature(getattr(each, method), bound=True)
    return None


def _members(cls):
    members = {}
    for name, value in vars(cls).items():
        if issubclass(cls, BaseModel) and (name.startswith("model_") and hasattr(BaseModel, name)):
            continue
        if isinstance(value, classmethod | staticmethod):
            signature = _signature(value.__func__, bound=isinstance(value, classmethod))
            members[name] = f"{signature}, on the class"
        elif inspect.isfunction(value):
            members[name] = _signature(value, bound=True)
        elif isinstance(value, property | cached_property) or inspect.isdatadescriptor(value):
            members[name] = ""
        else:
            members[name] = f" = {_shown(value)}"
    return members


def _attributes(cls):
    """Those that are only annotated, or that `__init__` sets."""
    yield from inspect.get_annotations(cls)
    init = vars(cls).get("__init__")
    if inspect.isfunction(init) and init.__code__.co_filename == inspect.getfile(cls):
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(init)))):
            match node:
                case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                    yield node.attr


def _fields(cls):
    if dataclasses.is_dataclass(cls):  # the constructor shows their defaults
        return {field.name: "" for field in dataclasses.fields(cls)}
    if not issubclass(cls, BaseModel):
        return {}
    return {name: _default(field) for name, field in cls.model_fields.items()}


def _default(field):
    if field.is_required():
        return ", required"
    # A factory is not called, since it may give an id or the time.
    return " = <factory>" if field.default_factory else f" = {_shown(field.default)}"


class _Verbatim(str):
    __repr__ = str.__str__


def _signature(function, bound=False):
    parameters = [
        each.replace(
            annotation=each.empty,
            default=each.empty if each.default is each.empty else _Verbatim(_shown(each.default)),
        )
        for declared in list(inspect.signature(function).parameters.values())[bound:]
        for each in _spelt_out(declared)
    ]
    function = inspect.unwrap(function)
    waits = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    return f"{inspect.Signature(parameters)}{', async' if waits else ''}"


def _spelt_out(parameter):
    """`**options: Unpack[Options]` stands for the keywords that `Options` names."""
    if parameter.kind != parameter.VAR_KEYWORD or get_origin(parameter.annotation) is not Unpack:
        return [parameter]
    [options] = get_args(parameter.annotation)
    return [
        inspect.Parameter(
            name,
            parameter.KEYWORD_ONLY,
            default=parameter.empty if name in options.__required_keys__ else ...,
        )
        for name in sorted(options.__annotations__)
    ]


def _shown(value):
    """Never an arbitrary `repr`, which could hold an address or follow a library's version."""
    if value is ...:
        return "..."
    if value is None or type(value) in (bool, int, float, str, bytes):
        return repr(value)
    if type(value) in (tuple, list, dict):
        return repr(
            {key: _Verbatim(_shown(each)) for key, each in value.items()}
            if isinstance(value, dict)
            else type(value)(_Verbatim(_shown(each)) for each in value)
        )
    if type(value) in (set, frozenset):
        return f"{{{', '.join(sorted(map(_shown, value)))}}}"
    if inspect.isclass(value) or inspect.isfunction(value):
        return value.__name__
    return "<factory>" if repr(value) == "<factory>" else f"<{type(value).__name__}>"
