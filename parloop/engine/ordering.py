"""When the pieces that workers deliver are handed on to the combiners."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import deque
from collections.abc import Collection, Iterator
from operator import attrgetter

from parloop.core.messages import Piece
from parloop.engine.rows import Marks

# A piece for the innermost level, or the depth of a level whose current loop has ended.
Step = Piece | int


class Ordering(ABC):
    def __init__(self, marks: Marks) -> None:
        self._marks = marks

    @abstractmethod
    def add(self, piece: Piece) -> None: ...

    @abstractmethod
    def release(self) -> Iterator[Step]: ...

    @abstractmethod
    def held(self) -> Collection[Piece]: ...


class InOrder(Ordering):
    def __init__(self, marks: Marks) -> None:
        super().__init__(marks)
        self._pieces: dict[int, Piece] = {}
        self._next = 0

    def add(self, piece: Piece) -> None:
        self._pieces[piece[0]] = piece

    def release(self) -> Iterator[Step]:
        while piece := self._pieces.get(self._next):
            yield from _split_at_marks(piece, self._marks) if self._marks else (piece,)
            del self._pieces[self._next]
            self._next = piece[1]
        while self._marks and self._marks[0][0] <= self._next:
            yield self._marks.popleft()[1]

    def held(self) -> Collection[Piece]:
        return self._pieces.values()


class AsFinished(Ordering):
    """For a loop of one level."""

    def __init__(self, marks: Marks) -> None:
        super().__init__(marks)
        self._pieces: deque[Piece] = deque()

    def add(self, piece: Piece) -> None:
        self._pieces.append(piece)

    def release(self) -> Iterator[Step]:
        while self._pieces:
            yield self._pieces[0]
            self._pieces.popleft()

    def held(self) -> Collection[Piece]:
        return self._pieces


class _Item(InOrder):
    def __init__(self, start: int) -> None:
        super().__init__(deque())
        self.start = self._next = start
        self.stop: int | None = None
        self.received = 0


class ItemsAsFinished(Ordering):
    """For nested loops: each item of the outermost level goes on, in order, once it is whole."""

    def __init__(self, marks: Marks) -> None:
        super().__init__(marks)
        self._items = [_Item(0)]

    def add(self, piece: Piece) -> None:
        self._take_marks()
        start, stop, _, _ = piece
        while start < stop:
            item = self._items[bisect_right(self._items, start, key=attrgetter("start")) - 1]
            end = stop if item.stop is None else min(stop, item.stop)
            item.add(_part(piece, start, end))
            item.received += end - start
            start = end

    def release(self) -> Iterator[Step]:
        self._take_marks()
        waiting = []
        for item in self._items:
            if item.start + item.received == item.stop:
                yield from item.release()
            else:
                waiting.append(item)
        self._items = waiting

    def held(self) -> Collection[Piece]:
        return [piece for item in self._items for piece in item.held()]

    def _take_marks(self) -> None:
        while self._marks:
            position, depth = mark = self._marks.popleft()
            self._items[-1]._marks.append(mark)
            if depth == 1:
                self._items[-1].stop = position
                self._items.append(_Item(position))


def _split_at_marks(piece: Piece, marks: Marks) -> Iterator[Step]:
    first, stop, kind, values = piece
    start = first
    while marks and marks[0][0] < stop:
        position, depth = marks.popleft()
        if position > start:
            yield start, position, kind, values[start - first : position - first]
            start = position
        yield depth
    yield _part(piece, start, stop)


def _part(piece: Piece, start: int, stop: int) -> Piece:
    """Only lists of results are ever cut: workers end their totals where inner loops end."""
    first, end, kind, values = piece
    return (
        piece
        if stop - start == end - first
        else (start, stop, kind, values[start - first : stop - first])
    )
