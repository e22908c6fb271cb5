"""The user's code that arrives among the inputs: tasks, callbacks, and the methods of objects.

Its globals are as much from outside the loop as the body's. What it holds, in a closure or as
``self``, is so only if several iterations get it.
"""

from collections import Counter
from collections.abc import Iterator, Set
from functools import cached_property
from types import FunctionType, MethodType
from typing import Any, Final, NamedTuple

from parloop.core.values import SENTINELS
from parloop.transport.contents import contents_of_samples, parts_of
from parloop.transport.instances import members_of
from parloop.transport.modules import is_users_class, is_users_function

_LABEL: Final = "an input"
_MOST_WRAPPERS: Final = 4


class Inputs(NamedTuple):
    samples: list[list[Any]]  # some items of each collection
    are_repeated: bool = False  # each goes to several iterations


class InputCode:
    """What code that mentions ``names`` could call."""

    def __init__(self, inputs: Inputs, names: Set[str]) -> None:
        self.callees: list[tuple[str, Any]] = []  # each with a label
        self.sentinels: list[Any] = []
        self._names = {name for name in names if not name.startswith("__")} | {"__call__"}
        self._are_repeated = inputs.are_repeated
        self.classes: dict[type, None] = {}  # of the user's objects
        self._routines: dict[int, Any] = {}
        self._holders: Counter[int] = Counter()  # how many samples have each part of a routine
        for samples in inputs.samples:
            for contents in contents_of_samples(samples, names=self._names):
                self._add_sample(contents)
        self.private = {address for address in self._holders if not self._is_shared(address)}
        for routine in self._routines.values():
            is_alone = type(routine) is MethodType and id(routine.__self__) in self.private
            self.callees.append((_LABEL, routine.__func__ if is_alone else routine))
        for cls in self.classes:
            self.callees += self._named_members(cls)

    @cached_property
    def common(self) -> list[Any]:
        """Definitions that would be pickled again for each chunk, with all of their globals."""
        functions = [getattr(routine, "__func__", routine) for routine in self._routines.values()]
        by_code = {id(function.__code__): function for function in functions}
        return [*self.classes, *(f for code, f in by_code.items() if self._is_shared(code))]

    def _add_sample(self, contents: list[Any]) -> None:
        parts: set[int] = set()
        for value in map(_unwrapped, contents):
            cls: type = type(value)
            if (cls is FunctionType or cls is MethodType) and is_users_function(value):
                self._routines[id(value)] = value
                parts.update(map(id, (value.__code__, *parts_of(value, False))))
            elif cls in SENTINELS:
                self.sentinels.append(value)
            elif issubclass(cls, type):
                self.callees += [(value.__name__, value)] * is_users_class(value)
            elif is_users_class(cls):
                self.classes[cls] = None
        if parts:
            self._holders.update(parts)

    def _is_shared(self, address: int) -> bool:
        return self._are_repeated or self._holders[address] > 1

    def _named_members(self, cls: type) -> Iterator[tuple[str, Any]]:
        for owner in filter(is_users_class, cls.__mro__):
            for name in sorted(self._names & vars(owner).keys()):
                yield f"{owner.__name__}.{name}", vars(owner)[name]


def _unwrapped(value: Any) -> Any:
    """The user's function inside a library's wrapper, as of `lru_cache` or `joblib.Memory`."""
    for _ in range(_MOST_WRAPPERS if callable(value) else 0):
        inner = members_of(value).get("__wrapped__")
        if inner is None or is_users_function(value) or is_users_class(type(value)):
            break
        value = inner
    return value
