"""All levels of a loop as one stream of rows."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, compress, count, repeat
from typing import Any

from parloop.engine.plan import Level
from parloop.engine.snapshots import Copier
from parloop.engine.sources import Source, common_length

# (position, depth): after so many iterations in all, a loop of that level has ended.
Marks = deque[tuple[int, int]]
Copiers = dict[Source, Copier]  # empty unless the inputs are read ahead of the body


def walk(levels: tuple[Level, ...], marks: Marks, copiers: Copiers) -> Iterator[Any]:
    """A row is the value of the only variable, or else a tuple of all."""
    if len(levels) == 1:
        return iter(_rows(levels[0], (), copiers))
    return chain.from_iterable(_Nest(levels, marks, copiers).loops(0, ()))


class _Nest:
    """Not a closure: one that calls itself would keep the inputs until a collection."""

    def __init__(self, levels: tuple[Level, ...], marks: Marks, copiers: Copiers) -> None:
        self._levels, self._marks, self._copiers = levels, marks, copiers
        # Rows flow through C iterators alone, and the counter advances once for each.
        self._counter = count(1)
        self._readings = count(1)

    def loops(self, depth: int, outer: tuple[Any, ...]) -> Iterator[Iterable[Any]]:
        levels, copiers, counter = self._levels, self._copiers, self._counter
        rows = _rows(levels[depth], outer, copiers)
        if not outer and len(levels[depth].sources) == 1:
            rows = zip(rows)
        for row in rows:
            if depth + 2 < len(levels):
                yield from self.loops(depth + 1, row)
            else:
                yield compress(_rows(levels[-1], row, copiers), counter)
            self._marks.append((next(counter) - next(self._readings), depth + 1))


def _rows(level: Level, outer: tuple[Any, ...], copiers: Copiers) -> Iterable[Any]:
    rows: Iterable[Any]
    is_bare = not outer and len(level.sources) == 1
    if len(level.sources) == 1:
        rows = level.sources[0].open(outer, copiers.get(level.sources[0]))[0]
        if len(outer) == 1:  # the usual case, at a third of the cost
            rows = zip(repeat(outer[0]), rows)
        elif outer:
            rows = zip(*map(repeat, outer), rows)
    else:
        opened = [source.open(outer, copiers.get(source), True) for source in level.sources]
        columns, lengths = zip(*opened)
        common_length(level.sources, lengths)
        rows = zip(*map(repeat, outer), *columns)
    return filtered(rows, level, is_bare)


def filtered(rows: Iterable[Any], level: Level, is_bare: bool) -> Iterable[Any]:
    for test in level.filters:
        rows = _passing(rows, test, is_bare)
    return rows


def _passing(rows: Iterable[Any], test: Callable[..., Any], is_bare: bool) -> Iterable[Any]:
    """Not `filter`, which would take a StopIteration from the test for the end of the rows."""
    return (row for row in rows if test(row)) if is_bare else (row for row in rows if test(*row))
