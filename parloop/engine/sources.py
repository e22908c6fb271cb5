"""Where one loop variable's values come from."""

import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count, islice, repeat, tee
from operator import itemgetter, length_hint
from types import GeneratorType
from typing import Any, Final

from parloop.core.errors import ParloopError
from parloop.core.values import DICT_VIEWS, brief, is_frame, is_instance, length_of, library_of
from parloop.engine.input_generators import Guard
from parloop.engine.snapshots import Copier
from parloop.engine.tables import SeriesValues, Stretches, Table, Zipped, groups_in
from parloop.engine.unwrapping import repeated_by, table_behind
from parloop.transport.capture import Capture
from parloop.transport.contents import ITEMS_PER_CONTAINER
from parloop.transport.lost_work import LostWork
from parloop.transport.writes import Writes

_SLICEABLE: Final = frozenset({range, list, tuple, str, bytes})
_IN_MEMORY: Final = frozenset({dict, OrderedDict, set, frozenset, deque, *DICT_VIEWS})


class Source:
    """An iterable, or on an inner level a function of the outer variables that gives one."""

    def __init__(
        self,
        label: str,
        values: Any,
        is_inner: bool = False,
        compute: Callable[..., Any] | None = None,
    ) -> None:
        self.label = label
        self.values = values
        self.compute = compute
        self._is_one_shot = False
        if type(values) not in _SLICEABLE:
            if compute is None:
                require_iterable(label, values)
            self._is_one_shot = isinstance(values, Iterator) and not _is_endless_repeat(values)
        self._is_spent = False
        self._kept: Iterator[Any] | None = None
        self.is_kept = is_inner and self._is_one_shot

    @property
    def length(self) -> int | None:
        return None if self.compute else length_of(self.values)

    @property
    def is_stable(self) -> bool:
        return _is_stable(self.values)

    def table(self) -> Any:
        values = self.values
        if type(values) is list and values and is_instance(values[0], "upath", "UPath"):
            from copy import copy

            return list(map(copy, values))  # without their connections, which no fork survives
        if type(values) in _SLICEABLE or isinstance(values, Table):
            return None if self.length is None else values
        if is_instance(values, "numpy", "ndarray") or is_instance(values, "pandas", "Index"):
            return values
        if is_instance(values, "pandas", "Series"):
            return SeriesValues(values)
        if library_of(type(values)) == "pandas" and "GroupBy" in type(values).__name__:
            is_plain = type(values).__name__ in ("DataFrameGroupBy", "SeriesGroupBy")
            return groups_in(values) if is_plain else list(iter(values))
        # A tuple for each item would keep the collector busy.
        if type(self.values) is DICT_VIEWS[2]:
            return Zipped([list(map(itemgetter(n), values)) for n in (0, 1)])
        return list(values) if type(values) in _IN_MEMORY else None

    def repeated_values(self) -> list[Any]:
        """What every iteration gets, as from ``repeat(x)``, ``[x] * 9`` or ``(n, x)`` pairs."""
        values = self.values
        if type(values) is repeat:
            return repeated_by(values)
        if type(values) not in (list, tuple) or len(values) < 2:
            return []
        first, last = values[0], values[-1]
        if type(first) is type(last) is tuple:
            return [item for item, other in zip(first, last) if item is other]
        return [first] if first is last else []

    def collections(self) -> list[Any]:
        """Those in memory that the values come from, if they can hold objects."""
        if type(self.values) is range:
            return []
        return _collections_in(table_behind(self.values) if self._is_one_shot else self.values)

    def first_items(self, count: int) -> Iterable[Any]:
        """If reading them has no effects, and copies no groups of rows."""
        values = table_behind(self.values) if isinstance(self.values, Iterator) else self.values
        if isinstance(values, Table):
            return () if type(values) is Stretches and is_frame(values.data) else values[:count]
        is_harmless = _is_stable(values) or is_instance(values, "pandas", "Series")
        return islice(values, count) if is_harmless else ()

    @cached_property
    def _computes_unsafe_items(self) -> bool:
        """Whether the function's next call may change them, or they may hold a generator."""
        capture = Capture([("self", self.compute)])
        writes = Writes(self.compute, capture).found + LostWork(self.compute, capture, {}).found
        return bool(capture.generators) or any(
            kind != "cache" or not isinstance(target, dict) for _, target, kind, _ in writes
        )

    def require_unspent(self) -> None:
        is_closed = type(self.values) is GeneratorType and self.values.gi_frame is None
        if self._kept is None and (self._is_spent or is_closed):
            raise ParloopError(
                f"{self.label} is an iterator that has already been used. Make a new one for each "
                "run of the loop, or pass a list or a range."
            )

    def use_up(self, count: int) -> None:
        """Advance an iterator past the items that were taken from the table behind it."""
        self._is_spent = True
        deque(islice(self.values, count), 0)

    def open(
        self, outer: tuple[Any, ...], copier: Copier | None, needs_length: bool = False
    ) -> tuple[Iterable[Any], int | None]:
        """The values for one item of the outer levels, and how many there are.

        A ``copier`` is given if they are read ahead of the body.
        """
        if self.is_kept:
            if self._kept is None:
                copier = copier or Copier(Guard(self.label))
                (self._kept,) = tee(copier.snapshots(self.values), 1)
            return self._kept.__copy__(), None  # type: ignore[attr-defined]
        self._is_spent = self._is_one_shot
        values = self.compute(*outer) if self.compute else self.values
        if copier and self.compute and self._computes_unsafe_items:
            require_iterable(self.label, values)
            return copier.copies(values), length_of(values)
        if type(values) in _SLICEABLE:
            return values, length_of(values) if needs_length else None
        require_iterable(self.label, values)
        length = length_of(values)
        if copier and not _is_stable(values):
            values = copier.snapshots(values)
        return values, length


def require_iterable(label: str, values: Any) -> None:
    if is_frame(values):
        raise TypeError(
            f"{label} is a data frame, and it is unclear what to loop over. "
            "Write rows(frame), columns(frame) or groups(frame, by)."
        )
    is_iterable = isinstance(values, Iterable) or hasattr(type(values), "__getitem__")
    if is_iterable and getattr(values, "ndim", 1) != 0:
        return
    if isinstance(values, int):
        hint = f"To count, write range({values}) or times({values})."
    elif callable(values):
        hint = "Call it, to get its values. Only a nested .foreach takes a function."
    else:
        hint = "Pass a list, range or generator. The body can use a single value directly."
    raise TypeError(f"{label} is not iterable: it is {brief(values)}. {hint}")


def common_length(sources: Iterable[Source], lengths: Sequence[int | None]) -> int | None:
    """The number of rows, if every variable has a length."""
    if len({*lengths, None}) > 2:
        pairs = zip(sources, lengths)
        shown = ", ".join(f"{source.label} has {n}" for source, n in pairs if n is not None)
        raise ValueError(
            f"Variables advance together, but their lengths differ: {shown}. For every "
            "combination, nest them with .foreach(...); to stop at the shortest, use zip()."
        )
    return None if None in lengths else lengths[0]


def _collections_in(table: Any) -> list[Any]:
    if type(table) is Zipped:
        return [found for column in table.columns for found in _collections_in(column)]
    if isinstance(table, Table):
        return _collections_in(table.data)
    if is_instance(table, "pandas", "DataFrame"):
        numbers = [n for n, dtype in enumerate(table.dtypes) if dtype == "O"][:ITEMS_PER_CONTAINER]
        return [table.iloc[:, number].to_numpy() for number in numbers]
    if is_instance(table, "numpy", "ndarray") or is_instance(table, "pandas", "Series"):
        return [sys.modules["numpy"].ravel(table)] if table.dtype == "O" else []
    return [table] if type(table) in (list, tuple) or type(table) in _IN_MEMORY else []


def _is_endless_repeat(values: Any) -> bool:
    return type(values) is repeat and length_hint(values, -1) == -1


def _is_stable(values: Any) -> bool:
    """Whether an item stays as it is while the next ones are fetched."""
    cls = type(values)
    if cls in _SLICEABLE or cls in _IN_MEMORY or cls is repeat or cls is count:
        return True
    return isinstance(values, Table) or is_instance(values, "numpy", "ndarray")
