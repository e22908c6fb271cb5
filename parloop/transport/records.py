"""Packing runs of records for which pickle takes a microsecond or more each.

Only pickle keeps an object one with whatever else refers to it, so such a record is left to it.
"""

from collections.abc import Callable
from itertools import chain, compress, islice, repeat
from operator import is_not, not_, or_
from types import SimpleNamespace
from typing import Any, Final

from parloop.core.mutability import are_held_by_more_than, is_unchanging
from parloop.core.values import is_instance, library_of
from parloop.transport.columns import columns_of, interleaved, lists_of, records_of
from parloop.transport.definitions import Lazy
from parloop.transport.instances import is_plain_class
from parloop.transport.modules import is_users_class

_FEWEST: Final = 32
_MOST_FIELDS: Final = 256
_LOOKED_AT: Final = 4

Compact = Callable[[list[Any], bool], Any]


def packed_records(values: list[Any], is_slice: bool, compact: Compact) -> Lazy | None:
    """None if they are anything else. A slice's records are also in what it was cut from."""
    cls, are_lists = _layout(values)
    if cls is None:
        return None
    is_odd = map(is_not, map(type, values), repeat(cls))
    is_other = bytes(map(or_, is_odd, are_held_by_more_than(1 + is_slice, values)))
    if 4 * is_other.count(0) < len(values) or (is_slice and are_lists):
        return None
    records = list(compress(values, map(not_, is_other)))
    packed = _flat(records, compact) if are_lists else _by_columns(records, is_slice, compact)
    return packed and Lazy(interleaved, packed, list(compress(values, is_other)), is_other)


def _layout(values: list[Any]) -> tuple[type | None, bool]:
    """The class of most, it is hoped, and whether they are lists of records in turn."""
    for value in islice(values, _LOOKED_AT):
        if type(value) is list and len(value) * len(values) >= _FEWEST and _is_slow(value[0]):
            return list, True
        if len(values) >= _FEWEST and _is_slow(value):
            return type(value), False
    return None, False


def _is_slow(value: Any) -> bool:
    cls: type = type(value)
    if cls not in (dict, tuple, list):
        return (cls is SimpleNamespace or is_users_class(cls)) and is_plain_class(cls)
    fields = value.values() if cls is dict else value
    return len(value) <= _MOST_FIELDS and "numpy" in map(library_of, set(map(type, fields)))


def _flat(lists: list[list[Any]], compact: Compact) -> Lazy:
    items = compact(list(chain.from_iterable(lists)), True)
    return Lazy(lists_of, items, list(map(len, lists)))


def _by_columns(records: list[Any], is_slice: bool, compact: Compact) -> Lazy | None:
    if (columns := columns_of(records)) is None:
        return None
    # A field could lead back to the whole that they were cut from.
    if is_slice and not all(map(is_unchanging, set(map(type, chain(*columns.values()))))):
        return None
    packed = {name: _packed_column(column, compact) for name, column in columns.items()}
    return Lazy(records_of, type(records[0]), len(records), packed)


def _packed_column(column: list[Any], compact: Compact) -> Any:
    """An array that two fields share must stay one."""
    is_array = is_instance(column[0], "numpy", "ndarray")
    return column if is_array and any(are_held_by_more_than(2, column)) else compact(column, True)
