"""What the paths in a function's code lead to, found without running any of it."""

import gc
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Set
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, Final, NamedTuple

from parloop.core.errors import name_in_users_code
from parloop.core.values import DICT_VIEWS, DICTS, is_instance
from parloop.transport.bytecode import mentions
from parloop.transport.capture import defaults_of
from parloop.transport.effects import HELD_ITEM, ITEM, SUPER, Call, KnownItem, Path, effects
from parloop.transport.instances import members_of
from parloop.transport.modules import is_users_function
from parloop.transport.mutators import is_container, is_users_object

_VIEWS_OF_DICTS: Final = (*DICT_VIEWS, MappingProxyType)
_INDEXERS: Final = frozenset({"loc", "iloc", "at", "iat", "flat", "T"})

# An object's address and the name of one of its variables. No name stands for its contents.
Spot = tuple[int, str]


class Found(NamedTuple):
    label: str
    value: Any


class AnyInstance:
    """It stands for those of a class that code makes, or finds in ways that are not followed."""

    def __init__(self, cls: type, assigned_names: Set[str]) -> None:
        self.cls = cls
        self.assigned_names = assigned_names  # by any code, so they may hide the class's own
        self.attributes: dict[str, Found | None] = {}

    def assign(self, name: str, given: Found | None) -> None:
        """An attribute is known as long as it is always one object."""
        earlier = self.attributes.setdefault(name, given)
        if not (earlier and given and earlier.value is given.value):
            self.attributes[name] = None


class Scope(NamedTuple):
    code: CodeType
    namespace: dict[str, Any]
    variables: dict[str, Found | None]
    sees_through: bool = False  # `super()`, and properties that only return something

    @classmethod
    def of(
        cls, function: FunctionType, without: Set[int] = frozenset(), sees_through: bool = False
    ) -> Scope:
        """Its closure and defaults, but for the objects at some addresses."""
        cells = zip(function.__code__.co_freevars, function.__closure__ or ())
        held = {name: cell.cell_contents for name, cell in cells if cell != CellType()}
        held |= defaults_of(function)
        kept = {name: value for name, value in held.items() if id(value) not in without}
        variables: dict[str, Found | None] = {name: Found(name, kept[name]) for name in kept}
        return cls(function.__code__, function.__globals__, variables, sees_through)

    def owner(self, call: Call) -> Found | None:
        return self.resolve(call.target.owner) if call.target and call.target.steps else None

    def resolve(self, path: Any) -> Found | None:
        """The captured object at the end of a path. One item stands for all in its container."""
        if type(path) is not Path:
            return None
        namespace = self.namespace
        if path.is_global:
            found = Found(path.name, namespace[path.name]) if path.name in namespace else None
        else:
            found = self.variables.get(path.name)
        for step in path.steps:
            if found is None:
                break
            label, value = found
            if type(step) is KnownItem and _is_looked_up_quietly(value, step.key):
                value = _item_at(value, step.key)
            elif step in (ITEM, HELD_ITEM):
                value = _sample_item(value, is_held=step == HELD_ITEM)
            elif step.startswith(SUPER) and self.sees_through:
                value = _inherited(value, self.variables.get("__class__"), step.removeprefix(SUPER))
            elif step not in _INDEXERS or not is_container(value):
                label, value = self._attribute_of(found, step)
            found = None if value is None else Found(label, value)
        return found

    def _attribute_of(self, owner: Found, name: str) -> Found:
        if type(owner.value) is AnyInstance and (given := owner.value.attributes.get(name)):
            return given
        value = attribute(owner.value, name)
        if self.sees_through and type(value) is property and is_users_function(value.fget):
            value = _got_by(value.fget, owner)
        return Found(f"{owner.label}.{name}", value)

    def spot_of(self, path: Path) -> Spot | None:
        """Where the variable or attribute is kept. For a closure's, its value has to do."""
        if not path.steps and path.is_global:
            return id(self.namespace), path.name
        if not (owner := self.resolve(path.owner)):
            return None
        holder = vars(owner.value) if type(owner.value) is ModuleType else owner.value
        return id(holder), (path.name, *path.steps)[-1]

    def contents_at(self, path: Path) -> Spot | None:
        return spot_of_contents(found.value) if (found := self.resolve(path)) else None

    def spots_read(self) -> Iterator[Spot | None]:
        code = self.code
        paths = [Path(True, name) for name in mentions(code).globals]
        for path in *paths, *(Path(False, name) for name in self.variables), *effects(code).reads:
            yield from (self.spot_of(path), self.contents_at(path))


def _got_by(getter: Any, owner: Found) -> Any:
    scope, code = Scope.of(getter), getter.__code__
    scope.variables.update(zip(code.co_varnames, [owner]))
    returned = effects(code).returns
    found = scope.resolve(returned[0]) if returned and all(map(is_whole, returned)) else None
    return found.value if found else None


def is_whole(path: Any) -> bool:
    """Whether it leads to an object itself, where an item of it could be a copy."""
    return type(path) is Path and {ITEM, HELD_ITEM}.isdisjoint(path.steps)


def spot_of_contents(value: Any) -> Spot:
    """`table.get` and `table.values()` show those of the table."""
    if type(value) is BuiltinMethodType:
        value = value.__self__
    return id(gc.get_referents(value)[0] if type(value) in _VIEWS_OF_DICTS else value), ""


def given_by(factory: Any) -> Found | None:
    """The object from outside that a function without arguments just returns.

    A database's cursor stands for its connection.
    """
    if getattr(factory, "__name__", None) == "cursor" and hasattr(factory, "__self__"):
        return Found(name_in_users_code(factory.__self__), factory.__self__)
    if type(factory) is not FunctionType or not is_users_function(factory):
        return None
    found, scope = effects(factory.__code__), Scope.of(factory)
    paths = [path for path in found.returns if type(path) is Path]
    cursors = [call for call in found.returns if type(call) is Call and call.name == "cursor"]
    paths += (call.target.owner for call in cursors if call.target)
    outer = (scope.resolve(path) for path in paths if path not in found.stores)
    return next(filter(None, outer), None)


def attribute(owner: Any, name: str) -> Any:
    """Like getattr, but it runs no code and does not look into libraries."""
    if type(owner) is AnyInstance:
        return None if name in owner.assigned_names else _inherited(owner, None, name)
    if not is_users_object(owner):
        return None
    if not isinstance(owner, type) and name in (members := members_of(owner)):
        return members[name]
    return _inherited(owner, None, name)


def _inherited(owner: Any, after: Found | None, name: str) -> Any:
    """From the owner's classes, or as by `super()` from those after one."""
    is_class = isinstance(owner, type)
    own = owner if is_class else owner.cls if type(owner) is AnyInstance else type(owner)
    skipped = own.__mro__.index(after.value) + 1 if after and after.value in own.__mro__ else 0
    for cls in own.__mro__[skipped:]:
        if name in vars(cls):
            value = vars(cls)[name]
            if isinstance(value, FunctionType | classmethod | staticmethod):
                return value.__get__(None if is_class else owner, own)
            return value
    return None


def _is_looked_up_quietly(container: Any, key: Any) -> bool:
    """A defaultdict would add the key."""
    cls = type(container)
    return cls in (dict, list, tuple, OrderedDict) or (cls is defaultdict and key in container)


def _item_at(container: Any, key: Any) -> Any:
    try:
        return container[key]
    except LookupError, TypeError:
        return None


def _sample_item(container: Any, is_held: bool) -> Any:
    if isinstance(container, defaultdict) and container.default_factory in (list, set, dict):
        return container.default_factory()
    if isinstance(container, DICTS):
        return next(iter(container.values()), None)
    if isinstance(container, list | tuple):
        return container[0] if container else None
    is_row = is_instance(container, "numpy", "ndarray") and container.ndim > 1 and not is_held
    return container if is_row else None
