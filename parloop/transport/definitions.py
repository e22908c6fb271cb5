"""Functions, classes and modules by value.

`skeletons` does this for classes. Functions are done here, since theirs must keep their file name,
share their globals with a mirrored module, and on the way back bind to the caller's real one.
"""

import functools
import marshal
import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from operator import getitem
from types import CellType, FunctionType, ModuleType
from typing import Any, Final

from parloop.core.values import library_of
from parloop.transport.bytecode import Chain, looks_native, mentions
from parloop.transport.lazy_imports import LAZY_IMPORT, resolve_chain
from parloop.transport.ledger import Ledger, callers_classes, loading
from parloop.transport.modules import (
    identity_of,
    is_helper_namespace,
    is_users_module,
    is_users_namespace,
    module_of,
    namespace_of,
)
from parloop.transport.skeletons import has_compiled_fields, skeleton_of
from parloop.transport.type_hints import evaluated, quoted_types

Reduction = tuple[Any, ...]
Namespace = dict[str, Any]

_MODULE_MACHINERY: Final = frozenset(
    {"__builtins__", "__spec__", "__loader__", "__cached__", "__path__", "__warningregistry__"}
)
_PYTHON: Final = sys.version_info[:2]


class ForeignCode(Exception):
    """Another Python version compiled it, and running it could crash this one."""


class Lazy:
    """Pickles as the result of a call that the receiver makes."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._call = (function, arguments)

    def __reduce__(self) -> Reduction:
        return self._call


def after(first: Any, value: Any) -> Lazy:
    """Pickles as the value, with something to be loaded before it."""
    return Lazy(getitem, (first, value), 1)


def before(value: Any, last: Any) -> Lazy:
    return Lazy(getitem, (value, last), 0)


def used_globals(function: FunctionType) -> Iterator[tuple[Namespace, str, Chain]]:
    """Each variable that the function reads from its module, or through it from the user's others.

    With it come the attributes that the code goes on to take from that variable.
    """
    for chains in mentions(function.__code__).globals.values():
        for chain in chains:
            namespace = function.__globals__
            if LAZY_IMPORT and chain[0] in namespace:
                resolve_chain(namespace, chain)
            for depth, name in enumerate(chain):
                if name not in namespace:
                    break
                yield namespace, name, chain[depth + 1 :]
                if not is_mirrored(namespace[name]):
                    break
                namespace = vars(namespace[name])


def annotations_of(function: FunctionType) -> dict[str, Any]:
    annotations: dict[str, Any] = evaluated(function, "__annotations__", {})
    return annotations


def is_mirrored(value: object) -> bool:
    return isinstance(value, ModuleType) and is_users_namespace(vars(value))


def imported_modules(function: FunctionType) -> Iterator[ModuleType]:
    """The user's loaded modules that import statements inside the function would give."""
    for name, dots in mentions(function.__code__).imports:
        parts = name.split(".") if name else []
        if dots:
            package = str(function.__globals__.get("__package__")).split(".")
            parts = package[: len(package) - dots + 1] + parts
        for end in range(len(parts)):
            prefix = ".".join(parts[: end + 1])
            if prefix in sys.modules and prefix != "__main__" and is_users_module(prefix):
                yield sys.modules[prefix]


def _submodules(module: Any, attributes: Chain) -> Iterator[ModuleType]:
    """`xml.dom.minidom` works only where someone has imported it, not merely `xml`."""
    for name in attributes:
        module = vars(module).get(name) if isinstance(module, ModuleType) else None
        if isinstance(module, ModuleType) and not is_mirrored(module):
            yield module


class Definitions:
    """The state of one pickle."""

    def __init__(self, ledger: Ledger, with_globals: bool) -> None:
        self._ledger = ledger
        self._with_globals = with_globals
        self._mirrors: dict[int, Lazy] = {}
        self.sent_globals: set[tuple[int, str]] = set()

    def function(self, function: FunctionType, address: int | None) -> Reduction:
        namespace = function.__globals__
        home = module_of(namespace)
        assignments: list[Any] = []
        needed: list[Any] = []
        if home and not (self._with_globals and is_users_module(home)):
            module = Lazy(import_module, home)
        else:
            module = self._mirror(namespace)
            for owner, name, attributes in used_globals(function):
                if owner is namespace or self._with_globals:
                    assignments += self._assignment(owner, name, in_part=bool(attributes))
                    needed += _submodules(owner[name], attributes)
            needed += imported_modules(function)
        free = mentions(function.__code__).free
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            for chain in free[name] if cell != CellType() else ():
                needed += _submodules(cell.cell_contents, chain[1:])
        attributes_by_name = {
            "__name__": function.__name__,
            "__qualname__": function.__qualname__,
            "__module__": function.__module__,
            "__doc__": function.__doc__,
            "__defaults__": function.__defaults__,
            "__kwdefaults__": function.__kwdefaults__,
            "__annotations__": annotations_of(function),
            "__type_params__": function.__type_params__,
            "__dict__": function.__dict__,
        }
        shell = (marshal.dumps(function.__code__), module, function.__closure__, address, _PYTHON)
        state = (attributes_by_name, assignments, needed)
        return _new_function, shell, state, None, None, _fill_function

    def module(self, module: ModuleType) -> Reduction:
        namespace = vars(module)
        if module_of(namespace) and not (self._with_globals and is_mirrored(module)):
            return import_module, (module.__name__,)
        names = [name for name in namespace if name not in _MODULE_MACHINERY]
        assignments = [found for name in names for found in self._assignment(namespace, name)]
        return *self._mirror(namespace).__reduce__(), assignments, None, None, _assign

    def unsendable_class(self, cls: type) -> Reduction | None:
        """How a worker gets a class that it cannot be sent, if this is one."""
        namespace = namespace_of(cls.__module__)
        is_excused = (id(namespace), cls.__qualname__) in self._ledger.unsendable_globals
        if not (is_excused or has_compiled_fields(cls)):
            return None
        if is_helper_namespace(namespace) and namespace.get(cls.__qualname__) is cls:
            return _from_source, (identity_of(namespace), cls.__qualname__)
        raise TypeError(f"{library_of(type(cls))} makes its fields in compiled code")

    def hinted(self, cls: type, can_travel: Callable[[Any], bool]) -> list[Any]:
        """The types that a class's annotations quote, which pydantic and the like will look up."""
        namespace = namespace_of(cls.__module__)
        names = quoted_types(cls, namespace) if is_users_namespace(namespace) else []
        sendable = [name for name in names if can_travel(namespace[name])]
        return [found for name in sendable for found in self._assignment(namespace, name)]

    def _mirror(self, namespace: Namespace) -> Lazy:
        if id(namespace) not in self._mirrors:
            is_module = self._with_globals and module_of(namespace) is not None
            self._mirrors[id(namespace)] = Lazy(
                _mirror, id(namespace), identity_of(namespace), is_module
            )
        return self._mirrors[id(namespace)]

    def _assignment(self, owner: Namespace, name: str, in_part: bool = False) -> list[Any]:
        key, value = (id(owner), name), owner[name]
        if self._with_globals and in_part and is_mirrored(value):
            return [(self._mirror(owner), name, self._mirror(value.__dict__))]
        if key in self._ledger.sent_globals:
            return []
        self.sent_globals.add(key)
        if key in self._ledger.unsendable_globals:
            value = Lazy(_from_source, identity_of(owner), name)
        return [(self._mirror(owner), name, value)]


def _mirror(address: int, identity: Namespace, is_module: bool) -> ModuleType:
    return loading.ledger.mirrors.get(address, identity, is_module)


def _from_source(identity: Namespace, name: str) -> Any:
    return loading.ledger.mirrors.from_source(identity, name)


def _assign(_: object, assignments: list[tuple[ModuleType, str, Any]]) -> None:
    for module, name, value in assignments:
        vars(module)[name] = value


# Code that has run before is also specialised to its data already.
_code_from: Final = functools.lru_cache(maxsize=256)(marshal.loads)


def _new_function(
    code: bytes, module: ModuleType, closure: Any, address: int | None, python: Any = None
) -> Any:
    if not (python == _PYTHON if python else looks_native(code)):
        raise ForeignCode(f"{module.__name__} was compiled by another version of Python")
    function = FunctionType(_code_from(code), vars(module), closure=closure)
    if address is None:
        return function
    # A function that its own closure refers to is built twice, and pickle keeps the first.
    if address not in loading.ledger.objects:
        loading.ledger.note(function, address)
    return function


def _fill_function(function: FunctionType, state: tuple[Namespace, list[Any], Any]) -> None:
    for name, value in state[0].items():
        setattr(function, name, value)
    _assign(function, state[1])


# In every pickle of a body, and known to go by name.
REBUILDERS: Final = frozenset[object]({_mirror, _new_function, _fill_function, import_module})


def reduce_cell(cell: CellType) -> Reduction:
    if cell == CellType():
        return _new_cell, ()
    return _new_cell, (), (cell.cell_contents,), None, None, _fill_cell


def _new_cell() -> CellType:
    return CellType()


def _fill_cell(cell: CellType, state: tuple[Any]) -> None:
    (cell.cell_contents,) = state


def reduce_class(cls: type, address: int | None, assignments: list[Any]) -> Reduction:
    making, filling = skeleton_of(cls)
    state: Any = (*filling, cls.__qualname__, address)
    if assignments:
        state = after(Lazy(_assign, None, assignments), state)
    return *making, state, None, None, _fill_class


def _fill_class(cls: type, state: tuple[Any, Any, str, int | None]) -> None:
    fill, contents, cls.__qualname__, address = state
    fill(cls, contents)
    if address is not None:
        loading.ledger.note(cls, address)
        callers_classes[cls] = address


def reduce_cached(function: Any) -> Reduction:
    """An `lru_cache` function travels without its cache."""
    return _new_cached, (function.__wrapped__, function.cache_parameters())


def _new_cached(function: Any, parameters: Namespace) -> Any:
    return functools.lru_cache(**parameters)(function)
