"""Where in a library a change lands. A setter's own source tells that for a call."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType, GetSetDescriptorType, MethodType, ModuleType
from typing import Any, Final, NamedTuple

from parloop.core.values import MISSING, library_of
from parloop.transport.bytecode import Chain, instructions, mentions
from parloop.transport.capture import defaults_of
from parloop.transport.changes import Change, changes_in
from parloop.transport.generators import generators_in
from parloop.transport.instances import members_of
from parloop.transport.modules import is_users_class, is_users_module, namespace_of

# They hold what ties a process to its console or its caller, of which a worker has its own.
_NEVER_PATCHED: Final = ("sys", "warnings", "parloop")
# Their tables hold such ties too, or caches, beside what `workers.setting_table` carries.
_ONLY_ASSIGNED_TO: Final = frozenset(
    "logging multiprocessing threading asyncio os IPython ipykernel joblib loky "
    "numpy pandas polars sklearn matplotlib".split()
)
_CALLABLES: Final = (FunctionType, MethodType, BuiltinFunctionType, type)


class Place(NamedTuple):
    module: str
    path: Chain  # the attributes that lead from it to the value
    is_filled: bool = False  # a list, dict or set, which other modules may hold too

    def __str__(self) -> str:
        return ".".join((self.module, *self.path))


def attribute_of(owner: Any, name: str) -> Any:
    """Its very own, or MISSING. `__getattr__` is not asked: a library may import more there."""
    cls = type(owner)
    if issubclass(cls, type):
        return vars(owner).get(name, MISSING)
    if (own := members_of(owner).get(name, MISSING)) is not MISSING:
        return own
    is_property = type(getattr(cls, name, None)) in (property, GetSetDescriptorType)
    if is_property and not is_users_class(cls):
        with suppress(Exception):
            return getattr(owner, name)
    return MISSING


def places_of(change: Change, root: Any) -> Iterator[tuple[Place, Any]]:
    """With the value that is there now. ``root`` is what the change's first name stands for."""
    path = change.chain[1:]
    if type(root) is not FunctionType and not issubclass(type(root), (ModuleType, type)):
        root, path = _library_with(change.chain[0], root), change.chain
    if root is None:
        return
    if change.kind != "calls":
        yield from _follow(root, Change(change.kind, path))
    elif issubclass(type(setter := _look_up(root, path)), _CALLABLES):
        for owner, inner in _changes_by(setter):
            for place, value in _follow(owner, inner, is_by_setter=True):
                if not generators_in(value, into_libraries=True):  # its copies would draw alike
                    yield place, value


def _library_with(name: str, value: Any) -> ModuleType | None:
    """As after `from mpmath import mp`."""
    for home in library_of(type(value)), type(value).__module__:
        if namespace_of(home).get(name) is value:
            return None if is_users_module(home) else sys.modules[home]
    return None


def _look_up(value: Any, path: Chain) -> Any:
    for name in path:
        if issubclass(type(value), ModuleType):
            value = vars(value).get(name)
        else:
            value = getattr(value, name, None) if issubclass(type(value), type) else None
    return value


def _follow(value: Any, change: Change, is_by_setter: bool = False) -> list[tuple[Place, Any]]:
    """The place is counted from the last module or class on the way."""
    place = Place("", ())
    for name in change.chain:
        if issubclass(type(value), ModuleType):
            place = Place(attribute_of(value, "__name__"), ())
        elif issubclass(type(value), type) and not place.module:
            place = Place(value.__module__, tuple(value.__qualname__.split(".")))
        place = Place(place.module, (*place.path, name), change.kind == "fills")
        if (value := attribute_of(value, name)) is MISSING:
            return []
    library = place.module.partition(".")[0]
    if not place.module or is_users_module(place.module) or library in _NEVER_PATCHED:
        return []
    if (place.is_filled or is_by_setter) and library in _ONLY_ASSIGNED_TO:
        return []
    return [] if place.is_filled and type(value) not in (list, dict, set) else [(place, value)]


@lru_cache(maxsize=256)
def _changes_by(setter: Any) -> list[tuple[Any, Change]]:
    """Each with the module or class where it starts."""
    found: list[tuple[Any, Change]] = []
    if getattr(setter, "__module__", None) == "_sqlite3":  # it has no source
        return [(sys.modules["sqlite3"], Change("fills", (n,))) for n in ("adapters", "converters")]
    setters = [setter]
    for caller in setters:  # which grows
        for function in _functions_of(caller):
            for owner, change in _changes_in_function(function, getattr(caller, "__self__", None)):
                if change.kind != "calls":
                    found.append((owner, change))
                elif issubclass(type(inner := _look_up(owner, change.chain)), _CALLABLES):
                    setters += [] if inner in setters else [inner]
    return found


def _functions_of(setter: Any) -> list[FunctionType]:
    """Those of a library. A class, such as xarray's `set_options`, may act in any method."""
    home = getattr(setter, "__module__", None)
    library = str(home).partition(".")[0]
    if is_users_module(home) or library in _ONLY_ASSIGNED_TO or library in _NEVER_PATCHED:
        return []
    parts = vars(setter).values() if isinstance(setter, type) else [setter]
    functions = [getattr(part, "__func__", part) for part in parts]
    return [getattr(f, "__wrapped__", f) for f in functions if type(f) is FunctionType]


def _changes_in_function(function: Any, bound_to: Any) -> Iterator[tuple[Any, Change]]:
    import inspect

    try:
        changes = changes_in(inspect.getsource(code := function.__code__))
    except OSError, AttributeError:
        return
    known: Mapping[str, Any] = defaults_of(function) | dict(zip(code.co_varnames, [bound_to]))
    stored = {step.argval for step in instructions(code) if step.opname == "STORE_GLOBAL"}
    module = sys.modules.get(function.__globals__.get("__name__"))
    for kind, (name, *rest) in changes:
        if isinstance(known.get(name), type):
            yield known[name], Change(kind, tuple(rest))
        elif name in mentions(code).globals and (rest or kind != "assigns" or name in stored):
            yield module, Change(kind, (name, *rest))
