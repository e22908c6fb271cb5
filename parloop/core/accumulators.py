"""The running state of one level's combiner."""

import operator
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

from parloop.core.arithmetic import counted
from parloop.core.messages import RESULTS, Piece
from parloop.core.regroup import Regrouper, Rule
from parloop.core.values import ATOMS, MISSING

# Results with the number of the first one's iteration. The number is None for `init`.
Runs = list[tuple[int | None, Any]]  # a list, or a `LabeledRun`


class Accumulator(ABC):
    unfolded = 0  # how many of the latest results have not yet gone into the combined value

    @abstractmethod
    def add(self, piece: Piece) -> None: ...

    @abstractmethod
    def result(self) -> Any: ...


class Collect(Accumulator):
    """Keeps every result for a single call at the end, which makes the time linear."""

    def __init__(self, finish: Callable[[Runs], Any], init: Any) -> None:
        self._finish = finish
        self._init = init
        self._runs: Runs = []

    def add(self, piece: Piece) -> None:
        self._runs.append((piece[0], piece[3]))
        self.unfolded += len(piece[3])

    def result(self) -> Any:
        if self._init is MISSING:
            return self._finish(self._runs)
        return self._finish([(None, [self._init]), *self._runs]) if self._runs else self._init


def flatten(runs: Runs) -> list[Any]:
    results: list[Any] = []
    for _, values in runs:
        results += values
    return results


class AsList(Accumulator):
    """The default. It grows as results arrive, while workers are still busy with the rest."""

    def __init__(self, init: Any) -> None:
        self._results: list[Any] = []

    def add(self, piece: Piece) -> None:
        self._results += piece[3]
        self.unfolded = len(self._results)

    def result(self) -> Any:
        return self._results


class Batches(Accumulator):
    """R's protocol: no call has more than ``limit`` arguments, the accumulator included."""

    def __init__(self, function: Callable[..., Any], init: Any, limit: int) -> None:
        self._function = function
        self._limit = limit
        self._arguments = [] if init is MISSING else [init]

    def add(self, piece: Piece) -> None:
        values, taken = piece[3], 0
        self.unfolded += len(values)
        while taken < len(values):
            room = self._limit - len(self._arguments)
            self._arguments += values[taken : taken + room]
            taken += room
            if len(self._arguments) == self._limit:
                self._arguments = [self._function(*self._arguments)]
                self.unfolded = len(values) - taken

    def result(self) -> Any:
        if len(self._arguments) > 1:
            return self._function(*self._arguments)
        return self._arguments[0] if self._arguments else None


class Fold(Accumulator):
    """A left fold, which takes whole runs at once where a rule allows it."""

    def __init__(
        self, function: Callable[[Any, Any], Any], init: Any, rule: Rule | None, empty: Any = None
    ) -> None:
        self._function = function
        self._value = init
        self._rule = rule
        self._regrouper = Regrouper(rule)
        self._empty = empty

    def add(self, piece: Piece) -> None:
        start, _, kind, values = piece
        if self._rule is None:
            self._fold_results(values)
            return
        if kind is RESULTS:
            self._regrouper.add(start, values)
        else:
            self._regrouper.add_total(piece)
        self._fold_runs(everything=False)

    def result(self) -> Any:
        if self._rule:
            self._fold_runs(everything=True)
        self._settle()
        return self._empty if self._value is MISSING else self._value

    def _fold_runs(self, everything: bool) -> None:
        assert self._rule
        for _, _, kind, value in self._regrouper.take_finished_runs(everything):
            if kind is RESULTS:
                self._fold_results(value)
            else:
                self._fold(self._rule.operands(kind, value, self._value))

    def _fold_results(self, values: list[Any]) -> None:
        remaining = iter(values)
        try:
            self._fold(remaining)
        except BaseException:
            self.unfolded = operator.length_hint(remaining) + 1
            raise

    def _fold(self, values: Iterable[Any]) -> None:
        function, total = self._function, self._value
        for value in values:
            total = value if total is MISSING else function(total, value)
        self._value = total

    def _settle(self) -> None:
        """Bring the value up to date with work that was put off."""


class SumFold(Fold):
    """``+`` in linear time, also for the types whose ``+`` copies the whole accumulator."""

    def __init__(self, init: Any, rule: Rule | None) -> None:
        super().__init__(operator.add, counted(init), rule, empty=0)
        self._tail: list[Any] = []  # text or items that belong at the value's end
        self._owns_counter = False

    def _fold(self, values: Iterable[Any]) -> None:
        for value in values:
            cls = type(value)
            if cls is type(self._value):
                if cls is str or cls is bytes:
                    self._tail.append(value)
                    continue
                if cls is list or cls is tuple:
                    self._tail += value
                    continue
                if self._owns_counter:
                    self._add_counts(value)
                    continue
            if self._tail:
                self._settle()
            if cls not in ATOMS:
                value = counted(value)
            if self._value is MISSING:
                self._value = value
            else:
                self._value = self._value + value
                self._owns_counter = type(self._value) is Counter

    def _add_counts(self, counts: Counter[Any]) -> None:
        """``+=`` for a total of positive counts, without a pass over all of it."""
        total, get = self._value, self._value.get
        for key, count in counts.items():
            if (count := get(key, 0) + count) > 0:
                total[key] = count
            else:
                total.pop(key, None)

    def _settle(self) -> None:
        if tail := self._tail:
            head, self._tail = self._value, []
            is_text = isinstance(head, str | bytes)
            self._value = head + head[:0].join(tail) if is_text else type(head)(chain(head, tail))
