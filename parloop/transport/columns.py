"""Many records of one layout as a column for each field, and back again."""

from collections import deque
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import Any

from parloop.transport.instances import slots_of

Columns = dict[Any, list[Any]]


def columns_of(records: list[Any]) -> Columns | None:
    """Of tuples, lists, dicts or plain objects, all of one class. None if their fields differ."""
    cls: type = type(records[0])
    if cls is tuple or cls is list:
        length, *others = set(map(len, records))
        return None if others else {n: list(map(itemgetter(n), records)) for n in range(length)}
    if cls is dict:
        return _columns_of_dicts(records)
    try:
        slots = {name: list(map(slot.__get__, records)) for name, slot in slots_of(cls).items()}
    except AttributeError:  # one was never set
        return None
    rest = _columns_of_dicts(list(map(vars, records))) if cls.__dictoffset__ else {}
    if rest is None or any(_is_managed(cls, name) for name in rest):
        return None
    return slots | rest


def records_of(cls: Any, count: int, columns: Columns) -> list[Any]:
    rows = zip(*columns.values())
    if cls is tuple or cls is list:
        return list(map(cls, rows))
    if cls is dict:
        return list(map(dict, map(zip, repeat(list(columns)), rows)))
    objects = list(map(cls.__new__, repeat(cls, count)))
    is_guarded = any("__setattr__" in vars(owner) for owner in cls.__mro__[:-1])
    assign = object.__setattr__ if is_guarded else setattr  # which is faster
    for name, column in columns.items():
        deque(map(assign, objects, repeat(name), column), 0)
    return objects


def lists_of(items: list[Any], lengths: list[int]) -> list[list[Any]]:
    return list(map(list, map(islice, repeat(iter(items)), lengths)))


def interleaved(records: list[Any], others: list[Any], is_other: bytes) -> list[Any]:
    sources = iter(records), iter(others)
    return list(map(next, map(sources.__getitem__, is_other)))


def _columns_of_dicts(dicts: list[dict[Any, Any]]) -> Columns | None:
    """Keys of other types could be equal without being the same, as 1 and True are."""
    keys, *others = set(map(tuple, dicts))
    if others or not {str}.issuperset(map(type, chain.from_iterable(dicts))):
        return None
    return {key: list(map(itemgetter(key), dicts)) for key in keys}


def _is_managed(cls: type, name: str) -> bool:
    """Assigning it would run a property."""
    return any(hasattr(type(vars(owner).get(name)), "__set__") for owner in cls.__mro__)
