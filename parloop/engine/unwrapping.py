"""Looking through `zip`, `enumerate` and the like to the collections that they take items from.

Such items need no copying as they come, and a forked worker has them already.
"""

import ctypes
import gc
import itertools
import sys
from collections.abc import Sequence
from math import prod
from operator import length_hint
from typing import Any, Final

from parloop.core.mutability import is_unchanging
from parloop.core.values import is_instance, length_of
from parloop.engine.tables import Repeated, Zipped
from parloop.transport.contents import sampled_contents
from parloop.transport.generators import is_generator

_EXAMPLES: Final[list[Any]] = [[], (), "", "é", b"", range(0), set(), {}, {}.values(), {}.items()]
# An array's iterator is the one that anything with `__getitem__` gets, such as one of ctypes's.
_OVER_COLLECTIONS: Final = frozenset(type(iter(x)) for x in [*_EXAMPLES, (ctypes.c_int * 0)()])
_BACKWARDS: Final[type] = type(reversed([]))
_COMBINATORIC: Final = frozenset(
    {
        itertools.product,
        itertools.permutations,
        itertools.combinations,
        itertools.combinations_with_replacement,
    }
)


def table_behind(iterator: Any) -> Any:
    """All that an iterator has still to give, without advancing it. None if that is unknown."""
    table = _table_behind(iterator, set())
    return table if table is not None and 0 < (length_of(table) or 0) < sys.maxsize else None


def pools_behind(iterator: Any) -> list[tuple[Any, ...]] | None:
    """What one of itertools's combinatoric iterators chooses from. It has read them already."""
    if type(iterator) not in _COMBINATORIC:
        return None
    pool, *_ = _held_tuples(iterator)
    if type(iterator) is itertools.product:
        return list(pool) if all(map(_can_be_shared, pool)) else None
    return None if needs_care(pool) else [pool]


def repeated_by(iterator: itertools.repeat[Any]) -> list[Any]:
    """The one value, for which it has no attribute."""
    return gc.get_referents(iterator)[-1:]


def _table_behind(iterator: Any, seen: set[int]) -> Any:
    if id(iterator) in seen:  # as in zip(it, it)
        return None
    seen.add(id(iterator))
    cls = type(iterator)
    if cls is zip:
        _, iterators, *is_strict = iterator.__reduce__()
        columns = [_table_behind(inner, seen) for inner in iterators]
        if not columns or any(column is None for column in columns):
            return None
        return None if any(is_strict) and len(set(map(len, columns))) > 1 else Zipped(columns)
    if cls is enumerate:
        inner, start = iterator.__reduce__()[1]
        values = _table_behind(inner, seen)
        return None if values is None else Zipped([range(start, start + len(values)), values])
    if cls is itertools.product:
        return _table_of_product(iterator)
    if cls is itertools.repeat:
        values = repeated_by(iterator)
        length = length_hint(iterator, sys.maxsize)
        return Repeated(values, 1, length) if _can_be_shared(values) else None
    if cls is _BACKWARDS:
        _, (values,), *position = iterator.__reduce__()
        values = values[position[0] :: -1] if position and position[0] >= 0 else []
        return values if type(values) is list and not _has_remote_paths(values) else None
    return _rest_of_collection(iterator) if cls in _OVER_COLLECTIONS else None


def _table_of_product(iterator: Any) -> Zipped | None:
    pools = pools_behind(iterator)
    if not pools or len(_held_tuples(iterator)) > 1:  # once begun, it holds its last item too
        return None
    lengths = list(map(len, pools))
    if not 0 < (count := prod(lengths)) < sys.maxsize:
        return None
    return Zipped([Repeated(pool, prod(lengths[n:]), count) for n, pool in enumerate(pools, 1)])


def _rest_of_collection(iterator: Any) -> Any:
    _, (values,), *position = iterator.__reduce__()
    is_array = is_instance(values, "numpy", "ndarray")
    if not is_array and type(values) not in (list, tuple, str, bytes, range):
        return None
    values = values[position[0] :] if any(position) else values
    if length_of(values) is None or _has_remote_paths(values):
        return None
    return values


def _held_tuples(iterator: Any) -> list[Any]:
    return [part for part in gc.get_referents(iterator) if type(part) is tuple]


def _can_be_shared(values: Sequence[Any]) -> bool:
    """In a sweep, the body may well change a model, a dict or a frame, and return it."""
    array = getattr(sys.modules.get("numpy"), "ndarray", None)
    types = set(map(type, values))
    if types == {tuple}:
        types = set(map(type, itertools.chain.from_iterable(values)))
    return all(cls is array or is_unchanging(cls) for cls in types) and not needs_care(values)


def needs_care(pool: Sequence[Any], into_libraries: bool = False) -> bool:
    """Several iterations must not get one random generator, nor any a remote path as it is."""
    return _has_remote_paths(pool) or any(map(is_generator, sampled_contents(pool, into_libraries)))


def _has_remote_paths(values: Any) -> bool:
    """Their connections do not survive a fork."""
    parts = sampled_contents(values) if "upath" in sys.modules else ()
    return any(is_instance(part, "upath", "UPath") for part in parts)
