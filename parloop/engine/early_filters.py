"""Applying quick filters to lists before workers start, so that a fork inherits what is left.

After a fork, each object that a filter touches costs the caller a copy of its page.
"""

from collections.abc import Iterable
from itertools import islice
from time import perf_counter
from typing import Any, Final, NamedTuple

from parloop.engine.plan import Level
from parloop.engine.rows import filtered

_SECONDS: Final = 0.002
_SECONDS_PER_ROW: Final = 1e-6
_ROWS_PER_STEP: Final = 256


class Filtered(NamedTuple):
    kept: list[Any]
    rest: Iterable[Any] | None = None  # if the filters are too slow to keep workers waiting
    error: Exception | None = None  # that one raised, just after those kept


def can_filter_early(level: Level) -> bool:
    return all(type(s.values) in (list, tuple, range) and s.length for s in level.sources)


def filter_early(level: Level) -> Filtered:
    tables, is_bare = [source.table() for source in level.sources], len(level.sources) == 1
    allowance = 0 if {range}.issuperset(map(type, tables)) else _SECONDS_PER_ROW
    rows = iter(tables[0]) if is_bare else zip(*tables)
    kept: list[Any] = []
    done, deadline = 0, perf_counter() + _SECONDS
    try:
        while done < len(tables[0]):
            if perf_counter() > deadline + done * allowance:
                return Filtered(kept, filtered(rows, level, is_bare))
            step = min(done + 1, _ROWS_PER_STEP)
            kept += filtered(islice(rows, step), level, is_bare)
            done += step
    except Exception as error:
        return Filtered(kept, error=error)
    return Filtered(kept)
