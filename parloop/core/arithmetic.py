"""What "+", "min" and "max" may regroup without changing the left fold's value or type."""

import sys
from abc import abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import reduce
from itertools import groupby
from operator import add, attrgetter
from typing import Any, Final

from parloop.core.messages import RESULTS
from parloop.core.mutability import SMALL_ARRAY_BYTES, is_only_in
from parloop.core.regroup import Rule
from parloop.core.values import MISSING, is_instance

NUMBERS: Final = "numbers"
_COUNTS: Final = "counts"
# NumPy's values have the kind (dtype, shape); a scalar's shape is None.

LEAF: Final = 128  # numbers are added in order within a leaf, which `sum` does quickly
_INTEGERS: Final = frozenset({int, bool})
# Below this size, two thousand million array elements add up without overflowing 64 bits.
_SMALL_INTEGER: Final = 2**32
_FEWEST_STACKED: Final = 8


class _Builtin(Rule):
    def runs(self, values: list[Any]) -> Iterable[tuple[Hashable, list[Any]]]:
        if len(values) == 1:
            return [(self.kind(values[0]), values)]
        types = set(map(type, values))
        if all(map(self._is_number, types)):
            return [(NUMBERS, values)]
        numpy = sys.modules.get("numpy")
        if len(types) == 1 and types.isdisjoint((Counter, numpy and numpy.ndarray)):
            return [(self.kind(values[0]), values)]
        stack = _stacked(values) if len(types) == 1 else None
        if stack is not None and self.kind(stack) is not RESULTS:
            return [(self.kind(values[0]), values)]
        return [(kind, list(run)) for kind, run in groupby(values, self.kind)]

    @staticmethod
    def _is_number(cls: type) -> bool:
        if cls is float or cls in _INTEGERS:
            return True
        return cls is getattr(sys.modules.get("numpy"), "float64", None)

    @abstractmethod
    def kind(self, value: Any) -> Hashable: ...


def _numpy_kind(value: Any) -> tuple[Any, Any] | None:
    numpy = sys.modules.get("numpy")
    if numpy and type(value) is numpy.ndarray:
        return (value.dtype, value.shape) if value.ndim and value.dtype.isnative else None
    return (value.dtype, None) if numpy and isinstance(value, numpy.generic) else None


def _stacked(values: list[Any]) -> Any:
    """Many small arrays of one kind as one, so that a single call to NumPy does for them all."""
    numpy = sys.modules.get("numpy")
    if len(values) < _FEWEST_STACKED or not numpy or type(first := values[0]) is not numpy.ndarray:
        return None
    if first.nbytes > SMALL_ARRAY_BYTES or not (_numpy_kind(first) and first.flags.c_contiguous):
        return None
    are_alike = len(set(map(attrgetter("dtype", "shape"), values))) == 1
    return numpy.array(values) if are_alike else None


class Sum(_Builtin):
    """NumPy's values are totalled in 64 bits, since the accumulator may be wider than they are."""

    def kind(self, value: Any) -> Hashable:
        cls = type(value)
        if self._is_number(cls) or cls is complex:
            return NUMBERS
        if cls is Counter:
            # Adding counters drops counts that are not positive, so their order would matter.
            counts = value.values()
            positive = type(sum(counts)) is int and min(counts, default=1) > 0
            return _COUNTS if positive else RESULTS
        kind = _numpy_kind(value)
        if kind is None or kind[0].char not in "?bBhHiIlLqQfdFD":
            return RESULTS
        dtype, shape = kind
        could_overflow = shape and dtype.kind in "iu" and dtype.itemsize == 8 and value.size
        if could_overflow and not -_SMALL_INTEGER < value.min() <= value.max() < _SMALL_INTEGER:
            return RESULTS
        return kind

    def is_exact(self, kind: Any) -> bool:
        return kind == _COUNTS if isinstance(kind, str) else kind[0].kind in "biu"

    def total(self, kind: Any, values: list[Any]) -> Any:
        if kind == NUMBERS:
            return _add_numbers(values)
        if kind == _COUNTS:
            # The first stays apart: it may yet meet an accumulator with negative counts. The rest
            # go into a plain dict, whose items are set in half the time of a Counter's.
            return self.absorb(kind, (values[0].copy(), {}), values[1:])
        dtype, shape = kind
        if shape is None:
            wide = {"f": float, "c": complex}.get(dtype.kind, int)
            return sum(map(int, values)) if wide is int else _add_numbers(list(map(wide, values)))
        widest = {"f": "float64", "c": "complex128"}.get(dtype.kind, "int64")
        if self.is_exact(kind):
            return self.absorb(kind, _own_first(values, widest), values[1:])
        if len(values) == 1:
            return _own_first(values, widest)
        if (stack := _stacked(values)) is not None:
            stack = stack.astype(widest, copy=False)
            while len(stack) > 1:
                stack = stack[::2] + stack[1::2]
            return stack[0].copy()
        half = len(values) // 2
        return self.absorb(kind, self.total(kind, values[:half]), values[half:])

    def absorb(self, kind: Any, total: Any, values: list[Any]) -> Any:
        if kind == _COUNTS:
            rest, get = total[1], total[1].get
            for counts in values:
                for key, count in counts.items():
                    rest[key] = get(key, 0) + count
        elif kind == NUMBERS or kind[1] is None:
            return self.merge(kind, total, self.total(kind, values))
        elif self.is_exact(kind):
            stack = _stacked(values)
            for array in values if stack is None else [stack.astype("int64").sum(axis=0)]:
                total += array.view("int64") if array.dtype == "uint64" else array
        else:
            total += values[0] if len(values) == 1 else self.total(kind, values)
        return total

    def merge(self, kind: Any, left: Any, right: Any) -> Any:
        if kind == _COUNTS:
            return self.absorb(kind, left, right)
        if type(left) is list and type(right) is list and len(left) + len(right) <= LEAF:
            return _add_numbers(left + right)
        if kind == NUMBERS or kind[1] is None:
            return _settled(left) + _settled(right)
        # A total from a worker is mapped, and each page that is written to would be copied first.
        out = left if left.flags.owndata else right if right.flags.owndata else None
        return sys.modules["numpy"].add(left, right, out=out)

    def operands(self, kind: Any, total: Any, accumulator: Any) -> list[Any]:
        total = _settled(total)
        if kind == NUMBERS:
            return [total]
        if kind == _COUNTS:
            return [total[0], Counter(total[1])] if total[1] else [total[0]]
        import numpy

        dtype, shape = kind
        if dtype.kind == "b":
            return [total]
        has_dtype = hasattr(accumulator, "dtype")
        if has_dtype or type(accumulator) in (float, complex):
            dtype = numpy.result_type(getattr(accumulator, "dtype", accumulator), dtype)
        if dtype.kind not in "iu":
            return [dtype.type(total) if shape is None else total.astype(dtype, copy=False)]
        wide = numpy.uint64(total % 2**64) if shape is None else total
        wrapped = wide.astype(dtype, copy=False)
        # The left fold wraps around too, unless it adds to something else, such as a Fraction.
        wraps = accumulator is MISSING or type(accumulator) in _INTEGERS or has_dtype
        return [wrapped if wraps or numpy.all(wrapped == total) else total]


def _own_first(arrays: list[Any], dtype: str) -> Any:
    """The first array, to add to. As in NumPy's expressions, a temporary need not be copied."""
    is_own = is_only_in(arrays, 0) and arrays[0].flags.owndata and arrays[0].flags.writeable
    return arrays[0].astype(dtype, copy=not is_own)


def _add_numbers(values: list[Any]) -> Any:
    """Too few to fill a leaf of the tree stay a list, until their neighbours arrive."""
    if len(values) < LEAF:
        return values
    values = [sum(values[start : start + LEAF]) for start in range(0, len(values), LEAF)]
    while len(values) > 1:
        pairs = iter(values)
        values = list(map(add, pairs, pairs))
    return values[0]


def _settled(total: Any) -> Any:
    return sum(total) if type(total) is list else total


class Extreme(_Builtin):
    """The least or the greatest. NaN wins, the earlier of equals stays, arrays go by element."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._choose = min if name == "min" else max

    def kind(self, value: Any) -> Hashable:
        if self._is_number(type(value)):
            return NUMBERS
        kind = _numpy_kind(value)
        return kind if kind and kind[0].kind in "biuf" else RESULTS

    def is_exact(self, kind: Any) -> bool:
        return True

    def total(self, kind: Any, values: list[Any]) -> Any:
        if kind != NUMBERS and kind[1] is not None:
            return reduce(self._by_element(), values[1:], values[0].copy())
        return ([value for value in values if value != value] or [self._choose(values)])[0]

    def merge(self, kind: Any, left: Any, right: Any) -> Any:
        return self.pick(left, right)

    def pick(self, left: Any, right: Any) -> Any:
        if getattr(left, "ndim", 0) or getattr(right, "ndim", 0):
            return self._by_element()(left, right)
        if left != left or right != right:
            return left if left != left else right
        return self._choose(left, right)

    def _by_element(self) -> Any:
        import numpy

        return getattr(numpy, f"{self._name}imum")


BUILTIN_RULES: Final = {"+": Sum(), "min": Extreme("min"), "max": Extreme("max")}


def builtin_rule(name: str, init: Any) -> Rule | None:
    """None if all must be folded in order, because nothing is known about the accumulator."""
    rule = BUILTIN_RULES.get(name)
    return rule if rule and (init is MISSING or rule.kind(init) is not RESULTS) else None


def counted(value: Any) -> Any:
    """Turn booleans into integers where ``+`` would otherwise mean "or"."""
    if hasattr(value, "dtypes") and is_instance(value, "pandas", "DataFrame"):
        flags = [name for name, dtype in value.dtypes.items() if dtype.kind == "b"]
        return value.astype(dict.fromkeys(flags, int)) if flags else value
    return value * 1 if getattr(getattr(value, "dtype", None), "kind", None) == "b" else value
