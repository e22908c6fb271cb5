"""The hash of checkpoints in format 2. It copes with webs of objects, and with libraries' caches.

Leaving out too much would give stale results, so only what is derived or mere machinery goes.
"""

import functools
import re
from collections import deque
from collections.abc import MappingView
from itertools import count
from math import inf
from types import FunctionType, MappingProxyType
from typing import Any, Final
from weakref import ref

from parloop.core.values import ATOMS, is_instance, library_of
from parloop.transport.digest import Digest
from parloop.transport.modules import is_users_class

_FEW_STEPS: Final = 32  # what takes no more is hashed anew each time, like an equal copy of it
_DEEPEST: Final = 40
_MACHINERY: Final = re.compile(r"(loguru|structlog).*Logger.*|rich.Console|sqlalchemy.ClassManager")
_SYNCHRONISING: Final = ("_thread", "threading", "multiprocessing", "_queue", "_contextvars")
_CACHE: Final = re.compile(r"(.*_)?cache_*")
_MERE_RECORDS: Final = ("types", "argparse")  # their attributes are the user's
# They hold addresses, or all the variables of a module.
_DERIVED_IN_PYDANTIC: Final = (
    "cls_ref core_schema validator serializer __pydantic_validator__ ns_resolver".split()
)
_DERIVED_IN_CLASSES: Final = re.compile(
    r"__signature__|__pydantic_(core_schema|validator|serializer|complete|parent_namespace"
    r"|setattr_handlers)__"
)


class SteadyDigest(Digest):
    _budget = inf  # of steps

    def of(self, value: Any) -> bytes:
        self._steps = self._objects_open = 0
        self._numbered: dict[int, tuple[int, Any]] = {}  # it keeps addresses from being reused
        self._beginnings: dict[int, tuple[bytes, Any]] = {}
        self._waiting: deque[Any] = deque()
        self._add(value)
        self._objects_open = 1
        while self._waiting:
            self._add_object(deep := self._waiting.popleft(), type(deep))
        return self._hash.digest()

    def _add(self, value: Any) -> None:
        self._steps = began = self._steps + 1
        if began > self._budget:
            return
        if type(value) in ATOMS:
            super()._add(value)
        elif id(value) in self._numbered:
            self._scalar(("seen", self._numbered[id(value)][0]))
        elif len(self._open) > _DEEPEST and id(value) not in self._ignored:
            self._scalar("later")
            self._number(value)
            self._waiting.append(value)
        else:
            super()._add(value)
            if self._steps - began > _FEW_STEPS:
                self._number(value)

    def _number(self, value: Any) -> None:
        self._numbered.setdefault(id(value), (len(self._numbered), value))

    def _add_all(self, tag: str, values: Any) -> None:
        values = list(values)
        self._steps += len(values) // _FEW_STEPS
        super()._add_all(tag, values)

    def _add_array(self, array: Any) -> None:
        self._steps += array.nbytes >> 12
        super()._add_array(array)

    def _add_object(self, value: Any, cls: type) -> None:
        if cls is list or cls is tuple or cls is dict:
            super()._add_object(value, cls)
        elif cls is set or cls is frozenset:
            self._add_set(value)
        elif _MACHINERY.fullmatch(f"{(library := library_of(cls))}.{cls.__name__}"):
            self._scalar(library)
        elif library == "numba" and hasattr(value, "__wrapped__"):
            self._add_all("numba", (value.__wrapped__, getattr(value, "targetoptions", None)))
        elif cls is FunctionType and value.__code__.co_filename.startswith("<@beartype"):
            self._add(getattr(value, "__wrapped__", None))
        elif library == "torch" and (array := _contents_of_tensor(value)) is not None:
            self._add_all("tensor", (cls, array))
        elif library == "sqlalchemy" and is_instance(value, "sqlalchemy", "Engine"):
            self._scalar(str(value.url))
        else:
            super()._add_object(value, cls)

    def _add_opaque(self, value: Any, cls: type) -> None:
        if cls is MappingProxyType:
            self._add(dict(value))
        elif issubclass(cls, MappingView):
            self._add_all(cls.__name__, value)
        elif cls is memoryview:
            self._add_all("view", (value.format, value.shape, bytes(value)))
        else:
            super()._add_opaque(value, cls)
            if library_of(cls) in _SYNCHRONISING:
                return
            if not self._objects_open:
                self.unknown = cls
            elif cls is not count and cls is not ref:  # which are mere machinery
                self.left_out.append(value)

    def _add_set(self, items: Any) -> None:
        """In the order of a hash of how each begins, as they may all lead to each other."""
        if ATOMS.issuperset(map(type, items)):
            self._steps += len(items)
            super()._add_object(items, set)
        elif self._budget == inf:
            self._add_all("set", sorted(items, key=self._beginning_of))

    def _beginning_of(self, item: Any) -> bytes:
        if id(item) not in self._beginnings:
            self._beginnings[id(item)] = _Beginning(self._ignored).of(item), item
        return self._beginnings[id(item)][0]

    def _add_reduction(self, cls: type, parts: tuple[Any, ...]) -> None:
        self._objects_open += 1
        super()._add_reduction(cls, parts)
        self._objects_open -= 1

    def _add_definition(self, value: Any) -> None:
        self._objects_open += 1
        super()._add_definition(value)
        self._objects_open -= 1

    def _members_of_class(self, members: dict[str, Any]) -> dict[str, Any]:
        return {name: member for name, member in members.items() if not _is_derived(name, member)}

    def _closure_of_library(self, variables: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in variables.items() if not _is_cache(name, value)}

    def _state_of(self, cls: type, state: Any) -> Any:
        state = super()._state_of(cls, state)
        if is_users_class(cls) or library_of(cls) in _MERE_RECORDS:
            return state
        if type(state) is tuple and len(state) == 2 and type(state[1]) is dict:  # it has slots
            return _lasting(cls, state[0]), _lasting(cls, state[1])
        return _lasting(cls, state)


class _Beginning(SteadyDigest):
    _budget = 100

    def _add_definition(self, value: Any) -> None:
        self._scalar(value.__name__)


def _is_derived(name: str, member: Any) -> bool:
    """From the rest of the user's class. attrs salts its `__hash__` anew in each process."""
    if name == "__hash__" and type(member) is FunctionType:
        return member.__code__.co_filename.startswith("<attrs")
    return library_of(type(member)) == "sqlalchemy" or bool(_DERIVED_IN_CLASSES.fullmatch(name))


def _contents_of_tensor(value: Any) -> Any:
    """Its pickle holds an address."""
    try:
        return value.numpy(force=True) if is_instance(value, "torch", "Tensor") else None
    except TypeError, RuntimeError:  # it is sparse, or of a type that NumPy lacks
        return None


def _is_cache(name: str, value: Any) -> bool:
    return "cache" in name and type(value) not in ATOMS and bool(_CACHE.fullmatch(name))


def _lasting(cls: type, state: Any) -> Any:
    """A library's attributes, without those that mere use of the object fills in."""
    if type(state) is not dict or not all(type(name) is str for name in state):
        return state
    unsteady = _unsteady_in(cls)
    if library_of(cls) == "xarray" and not state.get("_attrs"):  # None until it is first read
        unsteady |= {"_attrs"}
    return {k: v for k, v in sorted(state.items()) if k not in unsteady and not _is_cache(k, v)}


@functools.lru_cache(maxsize=256)
def _unsteady_in(cls: type) -> frozenset[str]:
    members = (member for ancestor in cls.__mro__ for member in vars(ancestor).items())
    cached = [name for name, member in members if type(member) is functools.cached_property]
    return frozenset(cached + (_DERIVED_IN_PYDANTIC if library_of(cls) == "pydantic" else []))
