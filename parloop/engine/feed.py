"""Cutting a loop's inputs into chunks."""

from collections import deque
from itertools import islice
from math import prod
from operator import itemgetter
from time import perf_counter
from typing import Any, Final

from parloop.core.interrupts import interruptible
from parloop.core.messages import Chunk
from parloop.engine.plan import Plan
from parloop.engine.rows import Marks, walk
from parloop.engine.sources import common_length

# Reading is timed in small steps. That bounds its bytes too, as nothing can be copied much faster.
_READ_SECONDS: Final = 0.004
_ROWS_PER_STEP: Final = 32


class Feed:
    def __init__(self, plan: Plan, reads_ahead: bool) -> None:
        levels = plan.levels
        sources = [source for level in levels for source in level.sources]
        for source in sources:
            source.require_unspent()
        lengths = [common_length(lv.sources, [s.length for s in lv.sources]) for lv in levels]
        is_filtered = any(level.filters for level in levels)
        self.count = None if is_filtered or None in lengths else prod(n or 0 for n in lengths)
        tables = [source.table() for source in sources] if reads_ahead else []
        self.tables = [table for table in tables if table is not None]
        self.is_indexed = len(levels) == 1 and not is_filtered and len(self.tables) == len(sources)
        if self.is_indexed:  # a grouped frame may have more groups than it says, or fewer
            self.count = common_length(sources, list(map(len, self.tables)))
        self.is_in_memory = not is_filtered and all(source.is_stable for source in sources)
        self.marks: Marks = deque()
        self.position = 0
        self.is_finished = self.is_indexed and not self.count
        self.error: Exception | None = None  # that the inputs raised, just after `position`
        self._levels = levels
        self._width = len(sources)
        self._reads_ahead = reads_ahead
        self._rows: Any = None

    @property
    def rows(self) -> Any:
        if self._rows is None:
            self._rows = walk(self._levels, self.marks, self._reads_ahead)
        return self._rows

    def read(self, size: int, is_exact: bool = False) -> Chunk:
        """Up to ``size`` more iterations, and fewer if they are slow to come."""
        start = self.position
        if self.is_indexed:
            assert self.count is not None
            self.position = min(start + size, self.count)
            self.is_finished = self.position == self.count
            return Chunk(start, self.position, self.tables, 0)
        known_marks = len(self.marks)
        rows = self._pull(size, is_exact)
        self.position += len(rows)
        new_marks = islice(reversed(self.marks), len(self.marks) - known_marks)
        cuts = sorted({position for position, _ in new_marks})
        columns = [rows]
        if self._width > 1:  # zip(*rows) makes an iterator per row, and so full collections
            columns = [list(map(itemgetter(n), rows)) for n in range(self._width)]
        return Chunk(start, self.position, columns, start, cuts)

    @interruptible
    def _pull(self, size: int, is_exact: bool) -> list[Any]:
        rows: list[Any] = []
        deadline = perf_counter() + _READ_SECONDS
        try:
            source = self.rows
            have, step = 0, 1
            while have < size and (is_exact or perf_counter() < deadline or not have):
                rows += islice(source, step)
                have += step
                if len(rows) < have:
                    self.is_finished = True
                    break
                if not _ROWS_PER_STEP == step <= size - have:
                    step = min(have, _ROWS_PER_STEP, size - have)
        except Exception as error:
            self.error, self.is_finished = error, True
        return rows
