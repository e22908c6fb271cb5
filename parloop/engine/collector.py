"""From outcomes to the loop's value: the error policy, labels and each level's combiner."""

from collections import deque
from collections.abc import Callable, Collection, Iterable
from itertools import chain
from typing import Any

from parloop.core.accumulators import Accumulator, AsList
from parloop.core.combiners import AS_LIST, combiner
from parloop.core.errors import warn
from parloop.core.interrupts import interruptible
from parloop.core.messages import FAILED, RESULTS, Piece
from parloop.core.values import MISSING, name_iteration
from parloop.engine.labels import Labels
from parloop.engine.ordering import AsFinished, InOrder, ItemsAsFinished, Ordering
from parloop.engine.plan import Level, Plan
from parloop.engine.record import Failure, Run
from parloop.engine.rows import Marks

RowsOf = Callable[[int, int], Iterable[Any]]


def _passes_all_on(level: Level) -> bool:
    """A function of the user's may make a small result of many large ones."""
    is_builtin = level.combiner is AS_LIST or level.combiner.name is not None
    return level.combiner.keeps_results and is_builtin and level.final is None


def _bound_once(plan: Plan) -> Plan:
    """An "rbind" inside another passes its rows on: only all rows tell which columns clash."""
    levels = plan.levels
    for depth, level in enumerate(levels, 1):
        inner = levels[depth:]
        is_twice = level.combiner.name == "rbind" and any(i.combiner.name == "rbind" for i in inner)
        if is_twice and all(map(_only_gathers_rows, inner)):
            joining = combiner("c", MISSING, associative=False)
            joined = [each._replace(combiner=joining) for each in inner]
            return plan._replace(levels=(*levels[:depth], *joined))
    return plan


def _only_gathers_rows(level: Level) -> bool:
    how = level.combiner
    return _passes_all_on(level) and how.init is MISSING and how.name != "cbind"


class _Outbox(Accumulator):
    """Stands in for the outermost combiner of a stream."""

    def __init__(self) -> None:
        self._results: deque[Any] = deque()

    def add(self, piece: Piece) -> None:
        self._results += piece[3]

    def result(self) -> deque[Any]:
        return self._results


class Collector:
    def __init__(
        self,
        plan: Plan,
        marks: Marks,
        run: Run,
        labels: Labels,
        is_streamed: bool,
    ) -> None:
        self._plan = plan = _bound_once(plan) if plan.is_labeled else plan
        self._run = run
        self._labels = labels
        levels = plan.levels
        self._accumulators = [level.combiner.start() for level in levels]
        if is_streamed:
            self._accumulators[0] = _Outbox()
        self._counts = [0] * len(levels)
        self._is_begun = False  # the innermost accumulator holds something
        self._inner_results: list[Any] = []  # of innermost loops, on their way to the level above
        self._ordering: Ordering
        if plan.is_ordered or (len(levels) == 1 and levels[0].combiner.rule):
            self._ordering = InOrder(marks)
        else:
            self._ordering = AsFinished(marks) if len(levels) == 1 else ItemsAsFinished(marks)
        keeps_all = levels[0].combiner.keeps_results and all(map(_passes_all_on, levels[1:]))
        self.keeps_results = keeps_all and not is_streamed
        self._unfolded: deque[Piece] = deque()
        self._unfolded_count = 0
        self._is_flat_list = (
            len(levels) == 1 and not levels[0].final and type(self._accumulators[0]) is AsList
        )
        self._stretches: list[range] = []
        self.first_failure: Failure | None = None  # of those that stop the loop

    def accept(self, pieces: Iterable[Piece], rows_of: RowsOf) -> None:
        for start, stop, kind, value in self._under_policy(pieces, rows_of):
            if self._plan.is_labeled and kind is RESULTS:
                value = self._labels.attach(rows_of(start, stop), value)
            self._ordering.add((start, stop, kind, value))

    @interruptible
    def combine(self) -> None:
        """Hand on whatever is ready, and if a combiner fails, all that came before."""
        try:
            self._combine_innermost()
        except Exception:
            self._pass_up()
            raise
        self._pass_up()

    def held(self) -> Collection[Piece]:
        return self._ordering.held()

    def outbox(self) -> deque[Any]:
        results: deque[Any] = self._accumulators[0].result()
        return results

    @interruptible
    def result(self) -> Any:
        self.combine()
        self.warn_of_removals()
        return self._result_of(0)

    def warn_of_removals(self) -> None:
        if self._plan.errors == "remove" and (failures := self._run.failures):
            first = min(failures, key=lambda failure: failure.index)
            warn(
                f"{len(failures)} of {self._run.finished} iterations failed and were removed. "
                f"The first was {name_iteration(first.index, first.variables)}, with "
                f"{first.exception!r}. parloop.last_run().failures has them all."
            )

    def partial(self) -> dict[int, Any]:
        def by_index(pieces: Iterable[Piece]) -> dict[int, Any]:
            results = (
                enumerate(value, start) for start, _, kind, value in pieces if kind is RESULTS
            )
            return {index: value for pairs in results for index, value in pairs}

        found = by_index(self._ordering.held())
        given = by_index(self._unfolded)
        if self._is_flat_list:
            given = dict(zip(chain.from_iterable(self._stretches), self._accumulators[0].result()))
        folded = 0 if self.keeps_results else len(given) - self._accumulators[-1].unfolded
        found |= given
        for index in list(given)[: max(folded, 0)]:
            del found[index]
        return dict(sorted(found.items()))

    def _under_policy(self, pieces: Iterable[Piece], rows_of: RowsOf) -> list[Piece]:
        """Failures that are passed on join the results around them, as each piece takes time."""
        kept: list[Piece] = []
        joined: list[Any] = []  # the last piece's results, if they are a list of our own
        for start, stop, kind, value in pieces:
            self._run.finished += stop - start
            if kind == FAILED:
                (row,) = rows_of(start, stop)
                if self._stops_loop(Failure(start, self._labels.of(row), value)):
                    continue
                if self._plan.errors == "pass":
                    kind, value = RESULTS, [value]
            if kind is RESULTS and kept and kept[-1][1:3] == (start, RESULTS):
                start, _, _, earlier = kept.pop()
                joined = earlier if earlier is joined else earlier.copy()
                joined += value
                value = joined
            kept.append((start, stop, kind, value))
        return kept

    def _stops_loop(self, failure: Failure) -> bool:
        index, variables, error = failure
        self._run.failures.append(failure)
        if isinstance(error, Exception):
            note = f"Raised in {name_iteration(index, variables)}."
            object.__setattr__(error, "__notes__", [*getattr(error, "__notes__", ()), note])
            if self._plan.errors != "stop":
                return False
        if self.first_failure is None or index < self.first_failure.index:
            self.first_failure = failure
        return True

    def _combine_innermost(self) -> None:
        piece = None  # held back for one step, in case that it is the whole of an inner loop
        is_nested = len(self._accumulators) > 1
        for step in self._ordering.release():
            if isinstance(step, int):
                self._end_inner_loop(step, piece)
                piece = None
            elif step[2] != FAILED:
                if piece:
                    self._add(piece)
                if is_nested:
                    piece = step
                else:
                    self._add(step)
        if piece:
            self._add(piece)

    def _add(self, piece: Piece) -> None:
        accumulator, unfolded = self._accumulators[-1], self._unfolded
        self._is_begun = True
        if self._is_flat_list:  # the list itself is the record, and the piece can be freed
            self._stretches.append(range(piece[0], piece[1]))
            accumulator.add(piece)
            return
        unfolded.append(piece)
        self._unfolded_count += piece[1] - piece[0]
        accumulator.add(piece)
        while unfolded and not self.keeps_results:
            rest = self._unfolded_count - (unfolded[0][1] - unfolded[0][0])
            if rest < accumulator.unfolded:
                break
            unfolded.popleft()
            self._unfolded_count = rest

    def _end_inner_loop(self, depth: int, piece: Piece | None) -> None:
        level = self._plan.levels[depth]
        if piece and piece[2] is RESULTS and not self._is_begun and level.final is None:
            result = level.combiner.at_once(piece[3])
            if result is not MISSING:
                if self.keeps_results:
                    self._unfolded.append(piece)
                self._inner_results.append(result)
                return
        is_innermost = depth == len(self._accumulators) - 1
        if piece:
            self._add(piece)
        if not is_innermost:
            self._pass_up()
        result = self._result_of(depth)
        self._accumulators[depth] = level.combiner.start()
        self._counts[depth], self._is_begun = 0, False
        if is_innermost:
            self._inner_results.append(result)
        else:
            self._add_to_level(depth - 1, [result])

    def _pass_up(self) -> None:
        if results := self._inner_results:
            self._inner_results = []
            self._add_to_level(len(self._accumulators) - 2, results)

    def _add_to_level(self, depth: int, results: list[Any]) -> None:
        start = self._counts[depth]
        self._counts[depth] += len(results)
        self._accumulators[depth].add((start, self._counts[depth], RESULTS, results))

    def _result_of(self, depth: int) -> Any:
        result = self._accumulators[depth].result()
        final = self._plan.levels[depth].final
        return result if final is None else final(result)
