"""Long lists of plain values, in forms that are packed and unpacked faster than by pickle."""

import marshal
import sys
from array import array
from itertools import chain, repeat
from typing import Any, Final

from parloop.core.values import ATOMS, library_of
from parloop.transport.arrays import stacked
from parloop.transport.definitions import Lazy
from parloop.transport.records import packed_records

_FEWEST: Final = 256
_FEWEST_OF_NUMPY: Final = 8
_SAMPLE: Final = 32
_SHORT_TEXT: Final = 100
_UNSIGNED: Final = "L" if array("L").itemsize == 8 else "Q"  # "L" is filled twice as fast
_HOOKS: Final = ("__iter__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")
_MARSHAL_KEEPS: Final = ATOMS - {range}


def compact(values: Any, is_slice: bool = False) -> Any:
    """Something that unpickles as these values. A slice's are also in what it was cut from."""
    if type(values) is list and (records := packed_records(values, is_slice, compact)):
        return records
    if type(values) not in (list, tuple) or len(values) < _FEWEST_OF_NUMPY:
        return values
    first = values[0]
    if library_of(type(first)) == "numpy":
        return stacked(values) or values
    if len(values) < _FEWEST:
        return values
    if (codec := _codec(first)) and set(map(type, values)) == {type(first)}:
        encode, decode = codec
        return Lazy(list, Lazy(map, decode, compact(list(map(encode, values)))))
    is_long_integer = type(first) is int and abs(first) >= 2**31  # pickle is quick with the others
    is_record = _is_named_tuple(first)
    if not (is_long_integer or is_record) and type(first) not in (str, tuple, complex):
        return values
    types = set(map(type, values))
    if is_record and len(types) == 1:
        return Lazy(_named_tuples, type(first), compact(list(map(tuple, values))))
    try:
        if types == {int} and first > 0:
            integers = array(_UNSIGNED)
            integers.fromlist(values if type(values) is list else list(values))  # the fastest way
            return Lazy(_integers, integers.tobytes())
        if types == {str} and _are_short_and_distinct(values[:_SAMPLE]):
            text = "\0".join(values)
            if text.isascii() and text.count("\0") == len(values) - 1:
                return Lazy(str.split, text, "\0")
    except OverflowError:
        pass
    if types == {tuple}:
        types = set(map(type, chain.from_iterable(values)))
    try:
        return Lazy(marshal.loads, marshal.dumps(values)) if types <= _MARSHAL_KEEPS else values
    except ValueError:  # a string of more than 2 GB
        return values


def _codec(value: Any) -> tuple[Any, Any] | None:
    """To a string or number and back, where pickle would ask each value how."""
    cls = type(value)
    if cls is getattr(sys.modules.get("decimal"), "Decimal", None):
        return str, cls
    if cls is getattr(sys.modules.get("datetime"), "date", None):
        return cls.toordinal, cls.fromordinal
    return None


def _are_short_and_distinct(texts: list[str]) -> bool:
    """marshal sends a repeated label once, and it stays one object."""
    return max(map(len, texts)) < _SHORT_TEXT and len(set(map(id, texts))) == len(texts)


def _is_named_tuple(value: Any) -> bool:
    """Just as `namedtuple` makes them, without a way of their own to be pickled or iterated."""
    cls = type(value)
    is_generated = cls.__bases__ == (tuple,) and hasattr(cls, "_fields")
    return is_generated and vars(cls).keys().isdisjoint(("__dict__", *_HOOKS))


def _named_tuples(cls: type, rows: list[tuple[Any, ...]]) -> list[Any]:
    return list(map(tuple.__new__, repeat(cls), rows))


def _integers(data: bytes) -> list[int]:
    return array("Q", data).tolist()
