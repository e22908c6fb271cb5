"""Totals of neighbouring results that come out the same however a loop is cut into chunks.

Results form runs of one kind: Python numbers, say, or arrays of one type and shape. Within a run,
a kind whose arithmetic is exact is totalled in any grouping. Any other follows a binary tree over
the iteration numbers: 4 and 5 are joined, then that with the join of 6 and 7, and so on. Workers
and the caller build the same tree with the same code, each from the parts that it has.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from parloop.core.messages import RESULTS, Piece


class Rule(ABC):
    """How one combiner may be regrouped."""

    @abstractmethod
    def runs(self, values: list[Any]) -> Iterable[tuple[Hashable, list[Any]]]:
        """Split results by kind. The kind RESULTS must be folded in order."""

    @abstractmethod
    def is_exact(self, kind: Any) -> bool: ...

    @abstractmethod
    def total(self, kind: Any, values: list[Any]) -> Any:
        """A new total. Unless the kind is exact, the number of values is a power of two."""

    @abstractmethod
    def merge(self, kind: Any, left: Any, right: Any) -> Any:
        """Join two totals. Either may be changed."""

    def absorb(self, kind: Any, total: Any, values: list[Any]) -> Any:
        return self.merge(kind, total, self.total(kind, values))

    def operands(self, kind: Any, total: Any, accumulator: Any) -> list[Any]:
        """What to fold into the accumulator in place of a whole run."""
        return [total]


class Associative(Rule):
    """A user's function. It takes the tree, so that rounding cannot depend on the chunks."""

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self.function = function

    def runs(self, values: list[Any]) -> Iterable[tuple[Hashable, list[Any]]]:
        return [("any", values)]

    def is_exact(self, kind: Any) -> bool:
        return False

    def total(self, kind: Any, values: list[Any]) -> Any:
        function = self.function
        while len(values) > 1:
            pairs = iter(values)
            values = [function(left, right) for left, right in zip(pairs, pairs)]
        return values[0]

    def merge(self, kind: Any, left: Any, right: Any) -> Any:
        return self.function(left, right)


class Regrouper:
    """Takes outcomes in iteration order and keeps them as few pieces as the rule allows."""

    def __init__(self, rule: Rule | None) -> None:
        self._rule = rule
        self._pieces: list[Piece] = []
        self._sealed = 0  # so many leading pieces take no part in further merges

    def __len__(self) -> int:
        return len(self._pieces)

    def add(self, start: int, values: list[Any]) -> None:
        for kind, run in self._rule.runs(values) if self._rule else [(RESULTS, values)]:
            if kind is RESULTS:
                self.keep((start, start + len(run), RESULTS, run))
            else:
                self._add_run(start, kind, run)
            start += len(run)

    def keep(self, piece: Piece) -> None:
        """Add results or a failure as they are."""
        pieces = self._pieces
        start, stop, kind, values = piece
        if kind is RESULTS and pieces and pieces[-1][1:3] == (start, RESULTS):
            start, _, _, earlier = pieces.pop()
            earlier += values
            values = earlier
        pieces.append((start, stop, kind, values))
        self.seal()

    def add_total(self, piece: Piece) -> None:
        assert self._rule
        start, stop, kind, total = piece
        while self._joins(start, stop, kind):
            start, _, _, left = self._pieces.pop()
            total = self._rule.merge(kind, left, total)
        self._pieces.append((start, stop, kind, total))

    @property
    def ends_with_results(self) -> bool:
        return bool(self._pieces) and self._pieces[-1][2] is RESULTS

    def seal(self) -> None:
        self._sealed = len(self._pieces)

    def take(self) -> list[Piece]:
        pieces, self._pieces, self._sealed = self._pieces, [], 0
        return pieces

    def take_finished_runs(self, everything: bool = False) -> list[Piece]:
        """One piece for each run that no later result can extend."""
        assert self._rule
        pieces = self._pieces
        if not pieces:
            return []
        edges = [n for n in range(1, len(pieces)) if pieces[n - 1][1:3] != pieces[n][0:3:2]]
        if everything or pieces[-1][2] is RESULTS:
            edges.append(len(pieces))
        elif not edges:
            return []
        self._pieces, self._sealed = pieces[edges[-1] :], 0
        runs = []
        for first, end in zip([0, *edges], edges):
            start, stop, kind, total = pieces[first]
            for _, stop, _, right in pieces[first + 1 : end]:  # noqa: B007
                total = self._rule.merge(kind, total, right)
            runs.append((start, stop, kind, total))
        return runs

    def _add_run(self, start: int, kind: Hashable, values: list[Any]) -> None:
        assert self._rule
        end, position = start + len(values), start
        while position < end:
            size = end - position
            if not self._rule.is_exact(kind):
                size = 1 << size.bit_length() - 1
                size = min(size, position & -position or size)
            block = (
                values
                if size == len(values)
                else values[position - start : position - start + size]
            )
            if self._joins(position, position + size, kind):
                first, _, _, total = self._pieces.pop()
                total = self._rule.absorb(kind, total, block)
            else:
                first, total = position, self._rule.total(kind, block)
            position += size
            self.add_total((first, position, kind, total))

    def _joins(self, start: int, stop: int, kind: Hashable) -> bool:
        """Whether these iterations are merged with the last piece."""
        assert self._rule
        if len(self._pieces) <= self._sealed:
            return False
        left_start, left_stop, left_kind, _ = self._pieces[-1]
        if left_stop != start or left_kind != kind:
            return False
        size = stop - start
        is_sibling = start - left_start == size and left_start % (2 * size) == 0
        return is_sibling or self._rule.is_exact(kind)
