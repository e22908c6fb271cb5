"""Cutting a loop's inputs into chunks."""

from collections import deque
from collections.abc import Callable
from functools import cached_property, partial
from itertools import chain, islice, repeat
from math import inf
from operator import itemgetter
from time import perf_counter
from typing import Any, Final

from parloop.core.interrupts import interruptible
from parloop.core.messages import Chunk
from parloop.engine.early_filters import can_filter_early, filter_early
from parloop.engine.input_generators import Guard
from parloop.engine.layout import lay_out
from parloop.engine.originals import Originals
from parloop.engine.plan import Plan
from parloop.engine.residents import classes_in_reach, residents_of
from parloop.engine.rows import Copiers, Marks, walk
from parloop.engine.snapshots import Copier
from parloop.engine.suppliers import Suppliers
from parloop.engine.surroundings import surroundings_among, unless_changed
from parloop.engine.watch import watched
from parloop.transport.capture import Capture

# Reading is timed in small steps. That bounds its bytes too, as nothing can be copied much faster.
_READ_SECONDS: Final = 0.004
_ROWS_PER_STEP: Final = 32


class Feed:
    def __init__(
        self,
        plan: Plan,
        capture: Capture,
        reads_ahead: bool,
        is_streamed: bool,
        vet: Callable[[Capture], None] | None,
    ) -> None:
        levels = plan.levels
        sources = [source for level in levels for source in level.sources]
        for source in sources:
            source.require_unspent()
        layout = lay_out(levels, reads_ahead, is_streamed)
        self.count, self.tables, self.is_indexed, self._spans, self._passed_over = layout
        self.marks: Marks = deque()
        self.position = 0
        self.is_finished = self.is_indexed and not self.count
        self.error: Exception | None = None  # that the inputs raised, just after `position`
        self._plan = plan
        self._width = len(sources)
        self._capture = capture
        self._vet = vet
        self._rows: Any = None
        is_supplied = reads_ahead and not self.is_indexed
        self._suppliers = Suppliers(levels, capture) if is_supplied else None

    @property
    def suppliers(self) -> Suppliers | None:
        """If they have yet to run ahead of the body. Early filters have done their work."""
        return None if self.is_indexed else self._suppliers

    @property
    def is_in_memory(self) -> bool:
        levels = self._plan.levels
        return all(not lv.filters and all(s.is_stable for s in lv.sources) for lv in levels)

    @property
    def inner_length(self) -> float:
        """The iterations between one mark and the next, if the inputs are indexed."""
        return self._spans[-1] if self._spans else inf

    @cached_property
    def _residents(self) -> dict[int, Any]:
        return residents_of(self._plan, self._capture, self.suppliers)

    @cached_property
    def _originals(self) -> Originals | None:
        return Originals(self.suppliers, self._residents) if self.suppliers else None

    @property
    def rows(self) -> Any:
        if self._rows is None:
            self._rows = walk(self._plan.levels, self.marks, self._copiers())
            for name in self._surroundings:
                self._rows = unless_changed(name, self._rows)
        return self._rows

    @property
    def _unseen_suppliers(self) -> Suppliers | None:
        """If workers have their own memory, and so miss what these change."""
        return self.suppliers if self._vet else None

    @cached_property
    def _surroundings(self) -> list[str]:
        return surroundings_among(own.all_names) if (own := self._unseen_suppliers) else []

    @cached_property
    def _watched_rows(self) -> Any:
        own = self._unseen_suppliers
        return watched(self.rows, self._capture, own, self._residents) if own else self.rows

    def prepare_to_fork(self, is_streamed: bool) -> None:
        """Do what lets workers inherit more of the inputs."""
        if self.suppliers is None or len(self._plan.levels) > 1:
            return
        if can_filter_early(self._plan.levels[0]) and not (is_streamed or self._surroundings):
            self._filter_early()
        elif self._originals and self._originals.lists:  # the first row shows if they are handed on
            self._rows = chain(list(islice(self.rows, 1)), self.rows)

    def captured_inputs(self) -> dict[int, Any]:
        return self._residents

    def inherited_inputs(self) -> dict[int, Any]:
        return self._originals.inherited(self.tables) if self._originals else {}

    def callers_classes(self) -> set[type]:
        return classes_in_reach(self._capture, self._suppliers)

    def read(self, size: int, is_exact: bool = False) -> Chunk:
        """Up to ``size`` more iterations, and fewer if they are slow to come."""
        start = self.position
        if self.is_indexed:
            return self._cut(size)
        known_marks = len(self.marks)
        rows = self._pull(size, is_exact)
        self.position += len(rows)
        new_marks = islice(reversed(self.marks), len(self.marks) - known_marks)
        cuts = sorted({position for position, _ in new_marks})
        return Chunk(start, self.position, self._columns_of(rows), start, cuts)

    def close(self, finished: int) -> None:
        """Leave an iterator that was passed over as the plain loop would have left it."""
        if self._passed_over and self.position:
            self._passed_over.use_up(finished + (finished == self.count))

    def _filter_early(self) -> None:
        kept, rest, self.error = filter_early(self._plan.levels[0])
        if rest is None:
            self.tables, self.count = self._columns_of(kept), len(kept)
            self.is_indexed, self.is_finished = True, not kept
        else:
            self._rows = chain(kept, rest)

    def _columns_of(self, rows: list[Any]) -> list[Any]:
        """Not zip(*rows), which makes an iterator for each row, and so full collections."""
        width = self._width
        return [rows] if width == 1 else [list(map(itemgetter(n), rows)) for n in range(width)]

    def _copiers(self) -> Copiers:
        if self.suppliers is None:
            return {}
        copiers = {}
        vet = self._vet and partial(_vet_input, self._vet, self.suppliers)
        for level in self._plan.levels:
            for source in level.sources:
                is_repeated = level is not self._plan.levels[-1] or source.is_kept
                guard = Guard(source.label, self._capture, is_repeated, vet)
                copiers[source] = Copier(guard, self._originals)
        return copiers

    def _cut(self, size: int) -> Chunk:
        assert self.count is not None
        start, stop = self.position, min(self.position + size, self.count)
        self.position, self.is_finished = stop, stop == self.count
        if not self._spans:
            return Chunk(start, stop, self.tables, 0)
        ends = [range(start - start % span + span, stop + 1, span) for span in self._spans]
        marks: list[tuple[int, int]] = []
        for depth in range(len(ends), 0, -1):  # of loops that end together, the innermost first
            marks += zip(ends[depth - 1], repeat(depth))
        self.marks += sorted(marks, key=itemgetter(0))
        return Chunk(start, stop, self.tables, 0, ends[-1])

    @interruptible
    def _pull(self, size: int, is_exact: bool) -> list[Any]:
        rows: list[Any] = []
        deadline = perf_counter() + _READ_SECONDS
        try:
            source = self._watched_rows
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


def _vet_input(check: Callable[[Capture], None], suppliers: Suppliers, capture: Capture) -> None:
    check(capture)
    suppliers.refuse_changes_read_by_inputs(capture)
