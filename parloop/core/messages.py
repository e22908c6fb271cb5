"""What passes between the engine and the workers of any backend."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import Any, Final, NamedTuple

# The outcome of iterations start to stop: (start, stop, kind, value). A plain tuple, because
# those pickle fastest. Any kind but the two below marks a partial total: see `regroup`.
Piece = tuple[int, int, Any, Any]
RESULTS: Final = None  # the value is the list of results
FAILED: Final = "failed"  # the value is one iteration's exception

REPORT_BYTES: Final = 2 << 20  # a worker reports as soon as it holds this much


class Chunk:
    """Consecutive iterations. A row is one variable's value, or a tuple of several."""

    __slots__ = ("attempt", "base", "columns", "cuts", "is_suspect", "start", "stop")

    def __init__(
        self,
        start: int,
        stop: int,
        columns: Sequence[Any],
        base: int,
        cuts: Sequence[int] = (),
        attempt: int = 0,
        is_suspect: bool = False,
    ) -> None:
        self.start = start
        self.stop = stop
        self.columns = columns  # one sliceable per variable
        self.base = base  # the iteration that the columns begin with
        self.cuts = cuts  # where inner loops end: no total may reach across
        self.attempt = attempt  # tries that the first iteration has used up
        self.is_suspect = is_suspect  # a worker has died somewhere in here

    @classmethod
    def received(cls, start: int, stop: int, contents: Any, tables: Sequence[Any]) -> Chunk:
        """From what `Shipment.pack_chunk` sent. Without columns, it is of the tables."""
        columns, *details = contents or ((),)
        return cls(start, stop, columns or [t[start:stop] for t in tables], start, *details)

    def __len__(self) -> int:
        return self.stop - self.start

    def part(self, start: int, stop: int, attempt: int = 0) -> Chunk:
        return Chunk(start, stop, self.columns, self.base, self.cuts, attempt, self.is_suspect)

    def columns_of(self, start: int, stop: int) -> list[Any]:
        first, end = start - self.base, stop - self.base
        is_whole = not first and type(self.columns[0]) is list and end == len(self.columns[0])
        return list(self.columns) if is_whole else [column[first:end] for column in self.columns]

    def cuts_of(self, start: int, stop: int) -> Sequence[int]:
        return self.cuts[bisect_right(self.cuts, start - 1) : bisect_right(self.cuts, stop - 1)]

    def rows(self, start: int, stop: int, at_once: bool = False) -> Iterable[Any]:
        columns = self.columns_of(start, stop)
        if at_once:
            columns = [c if type(c) in (list, tuple, range) else list(c) for c in columns]
        rows: Iterable[Any] = columns[0] if len(columns) == 1 else zip(*columns)
        return rows


class Report(NamedTuple):
    """A worker has got as far as ``stop`` in the oldest chunk that it holds."""

    worker: int
    stop: int
    pieces: list[Piece]
    last: bool  # the worker is done with the chunk, and leaves any rest to others
    seconds: float  # spent in the body
    overhead: float = 0.0  # seconds spent pickling the report
    size: int = 0  # bytes sent
    loading: float = 0.0  # seconds spent unpickling inputs


class Output(NamedTuple):
    """Something that a body printed, displayed, logged or warned about."""

    kind: str
    content: Any


class Fatal(NamedTuple):
    """An error that belongs to no iteration, so that no error policy can skip it."""

    error: BaseException


# Where a worker is when it is not in an iteration.
IDLE: Final = -1
STARTING: Final = -2  # starting up, loading the body or running `.setup`
BETWEEN: Final = -3  # loading inputs, or combining and sending results


class Lost(NamedTuple):
    """A worker has died, and will report nothing more about the chunks that it held."""

    worker: int
    cause: str  # completes "The worker ..."
    position: int = BETWEEN  # the iteration that it was in, if that is known
    reached: int = 0  # the end of the iterations that it had finished, if that is known
    attempt: int = 0


Event = Report | Output | Fatal | Lost
