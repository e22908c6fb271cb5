"""Which values stay as they are while more iterations run."""

import enum
import os
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType
from typing import Any, Final

from parloop.core.values import ATOMS, SENTINELS, ancestors_of, library_of

SMALL_ARRAY_BYTES: Final = 16 << 10
_SMALL_CONTAINER: Final = 256
_CONTAINERS: Final = frozenset({list, tuple, set, frozenset, dict, Counter})
_UNCHANGING: Final = {
    "datetime": ("date", "datetime", "time", "timedelta"),
    "decimal": ("Decimal",),
    "fractions": ("Fraction",),
    "re": ("Match", "Pattern"),
    "sqlite3": ("Row",),
    os.name: ("DirEntry",),
    "uuid": ("UUID",),
    "pandas": ("Timestamp", "Timedelta", "Period", "Interval", "NaTType", "NAType"),
}


@lru_cache(maxsize=256)
def is_unchanging(cls: type) -> bool:
    if cls in ATOMS or cls in SENTINELS or cls in (FunctionType, BuiltinFunctionType):
        return True
    ancestors = ancestors_of(cls)
    if ("numpy", "generic") in ancestors:
        return ("numpy", "void") not in ancestors  # a record is a view of its array
    is_listed = cls.__name__ in _UNCHANGING.get(library_of(cls), ())
    return is_listed or ("pathlib", "PurePath") in ancestors or issubclass(cls, type | enum.Enum)


def is_only_in(values: list[Any], index: int) -> bool:
    """Whether nothing but the list refers to this item."""
    return _references(values, index) == _ALONE and not weakref.getweakrefcount(values[index])


def _references(values: list[Any], index: int) -> int:
    return sys.getrefcount(values[index])


_ALONE: Final = _references([object()], 0)
_ALONE_IN_BULK: Final = max(map(sys.getrefcount, [object()]))


def are_held_by_more_than(holders: int, values: list[Any]) -> Iterator[bool]:
    """For each, whether it has more references than that, counting the one from the list."""
    return map((_ALONE_IN_BULK + holders).__le__, map(sys.getrefcount, values))


def can_wait(results: list[Any]) -> bool:
    """Whether the last need not be folded at once: it is small, and is no buffer in reuse."""
    cls: type = type(results[-1])
    if is_unchanging(cls):
        return True
    if cls is not tuple and not is_only_in(results, -1):
        return False
    value = results[-1]
    if cls in _CONTAINERS:
        parts = value.values() if isinstance(value, dict) else value
        return len(value) <= _SMALL_CONTAINER and ATOMS.issuperset(map(type, parts))
    is_array = cls is getattr(sys.modules.get("numpy"), "ndarray", None)
    is_own = is_array and value.base is None and not value.dtype.hasobject
    return is_own and value.nbytes <= SMALL_ARRAY_BYTES


def while_results_can_wait(
    rows: Iterable[Any], results: list[Any], on_stop: Callable[[], None]
) -> Iterator[Any]:
    """Rows for a loop that appends to ``results``, up to one whose result must be folded."""
    for row in rows:
        yield row
        try:
            if can_wait(results):
                continue
        except IndexError:  # another thread has just sent the results on
            pass
        on_stop()
        return
