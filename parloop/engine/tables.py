"""Inputs that are cut from some data on demand, so that a forked worker can cut its own."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from typing import Any, Final

from parloop.core.frames import require_current_pandas, row_cutter, select_rows
from parloop.transport.compaction import compact

FEW_GROUPS: Final = 1 << 16  # NumPy sorts numbers of 16 bits in linear time


class Table(ABC):
    data: Any = None  # what it is cut from

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __iter__(self) -> Iterator[Any]: ...

    @abstractmethod
    def part(self, start: int, stop: int) -> Table:
        """When it is pickled, it must take along only the data that it needs."""

    def __getitem__(self, which: int | slice) -> Any:
        positions = range(len(self))[which]
        if isinstance(positions, int):
            return next(iter(self.part(positions, positions + 1)))
        if positions.step != 1:
            return [self[position] for position in positions]
        return self.part(positions.start, max(positions.start, positions.stop))

    def __repr__(self) -> str:
        return f"<{len(self)} items for foreach>"


class SeriesValues(Table):
    def __init__(self, series: Any) -> None:
        self.data = series

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Any]:
        yield from self.data

    def part(self, start: int, stop: int) -> SeriesValues:
        return SeriesValues(self.data.iloc[start:stop])


class Stretches(Table):
    """Rows between bounds, counted along ``order`` if there is one, and paired with ``keys``."""

    def __init__(
        self, data: Any, bounds: Sequence[int], keys: list[Any] | None = None, order: Any = None
    ) -> None:
        self.data = data
        self._bounds = bounds
        self._keys = keys
        self._order = order

    @classmethod
    def of_groups(cls, data: Any, keys: list[Any], sizes: Any, ranks: Any) -> Stretches:
        """``ranks`` has a number from 0 up for each row, which sorts as the row's key does."""
        import numpy

        if ranks.dtype == "uint16" or ranks.max(initial=0) < FEW_GROUPS:
            order = ranks.astype("uint16", copy=False).argsort(kind="stable")
        else:  # one number for group and position sorts several times as fast as argsort
            order = numpy.sort(ranks * len(ranks) + numpy.arange(len(ranks))) % len(ranks)
        return cls(data, [0, *sizes.cumsum().tolist()], keys, order)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def part(self, start: int, stop: int) -> Stretches:
        keys = None if self._keys is None else self._keys[start:stop]
        part = Stretches(self.data, self._bounds[start : stop + 1], keys, self._order)
        return part if self._order is None else Stretches(*part._own_rows())

    def __reduce__(self) -> Any:
        return Stretches, self._own_rows()

    def _own_rows(self) -> tuple[Any, list[int], list[Any] | None]:
        first, end = self._bounds[0], self._bounds[-1]
        which = slice(first, end) if self._order is None else self._order[first:end]
        return select_rows(self.data, which), [b - first for b in self._bounds], self._keys

    def __iter__(self) -> Iterator[Any]:
        if self._order is not None:
            for start in range(0, len(self), 256):
                yield from self.part(start, min(start + 256, len(self)))
            return
        parts = map(row_cutter(self.data), map(slice, self._bounds, self._bounds[1:]))
        yield from parts if self._keys is None else zip(self._keys, parts)


class Repeated(Table):
    """A variable of a nested loop: each value so many times in a row, round and round."""

    def __init__(self, values: Any, each: int, length: int, skipped: int = 0) -> None:
        self._values = tuple(values) if type(values) is list else values  # a list could shrink
        self._each = each
        self._length = length
        self._skipped = skipped

    def __len__(self) -> int:
        return self._length

    def part(self, start: int, stop: int) -> Repeated:
        values, each, size = self._values, self._each, len(self._values)
        first, skipped = divmod((self._skipped + start) % (each * size), each)
        end = first + 1 + max(skipped + stop - start - 1, 0) // each
        if end <= size:
            values = values[first:end]
        elif end - first < size:
            values = (*values[first:], *values[: end - size])
        else:
            skipped += first * each
        return Repeated(values, each, stop - start, skipped)

    def __iter__(self) -> Iterator[Any]:
        """Not `cycle`: as in the plain loop, each round must cut its own frames or rows."""
        first, skipped = divmod(self._skipped, self._each)
        values = chain(self._values[first:], chain.from_iterable(repeat(self._values)))
        if self._each > 1:
            counts = chain([self._each - skipped], repeat(self._each))
            values = chain.from_iterable(map(repeat, values, counts))
        return islice(values, self._length)


class Zipped(Table):
    def __init__(self, columns: list[Any]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return min(map(len, self.columns))

    def __iter__(self) -> Iterator[Any]:
        return zip(*self.columns)

    def part(self, start: int, stop: int) -> Zipped:
        return Zipped([column[start:stop] for column in self.columns])

    def __reduce__(self) -> Any:
        return Zipped, ([compact(column, is_slice=True) for column in self.columns],)


def groups_in(grouped: Any) -> Stretches | list[Any]:
    """What iterating over a pandas GroupBy gives."""
    require_current_pandas()
    names = grouped.keys if type(grouped.keys) is list else [grouped.keys]
    data = grouped._selected_obj  # nothing public tells which columns were selected
    is_by_name = grouped.level is None and all(type(name) is str for name in names)
    if is_by_name and grouped.as_index:
        sizes = grouped.size()
        keys = list(zip(sizes.index) if grouped.keys == names[:1] else sizes.index)
        if sizes.all():  # pandas's versions differ on whether an unused category is a group
            ranks = grouped.ngroup().fillna(len(keys)).to_numpy("int64")  # dropped rows go last
            return Stretches.of_groups(data, keys, sizes.to_numpy(), ranks)
    return list(iter(grouped))
