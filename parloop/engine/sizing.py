"""How many iterations go into the next chunk.

A chunk should last long enough to dwarf the cost of a message. Guessing too high is cheap, since
workers report as they go and give back what an idle worker could take.
"""

from math import inf
from typing import Final

from parloop.backends import Session
from parloop.core.messages import RESULTS, Report
from parloop.engine.feed import Feed
from parloop.workers.job import Job

_SHORTEST_CHUNK_SECONDS: Final = 0.001
_CALLER_SECONDS_PER_WORKER: Final = 0.001  # the caller's share grows with the workers it serves
_LONGEST_CHUNK_SECONDS: Final = 0.4
_WORK_PER_OVERHEAD: Final = 30
_LEAST_WORK_PER_OVERHEAD: Final = 4
_CHUNK_BYTES: Final = 4 << 20
_BYTES_PER_SECOND: Final = 300e6  # a slow round trip may as well carry what takes as long to send
_MOST_EXTRA_BYTES: Final = 32 << 20
_MOST_EXTRA_BYTES_IN_ALL: Final = 256 << 20
_MOST_ROWS_HELD: Final = 1 << 15
_ROWS_IN_CACHE: Final = 1 << 13  # inputs that are read, sent and freed before they have cooled
_FIRST_CHUNK: Final = 4
_GROWTH: Final = 64


class Sizer:
    def __init__(self, session: Session, job: Job, feed: Feed) -> None:
        self._workers = session.size
        self._latency = session.latency
        extra = min(_MOST_EXTRA_BYTES, _MOST_EXTRA_BYTES_IN_ALL / session.size)
        self._most_bytes = _CHUNK_BYTES + min(extra, _BYTES_PER_SECOND * session.latency)
        self._room_for_two = 0.0  # large inputs may be one object, and then chunks go on doubling
        self._reduces = job.rule is not None
        self._shortest = job.chunk_seconds
        must_keep_close = job.is_awaited or (job.is_bounded and not self._reduces)
        self._most_rows = _MOST_ROWS_HELD if must_keep_close or not feed.is_indexed else inf
        if not feed.is_indexed and not session.latency:
            self._most_rows = _ROWS_IN_CACHE
        self._may_start_large = session.inherits_tables and self._most_rows == inf
        self._most_rows = min(self._most_rows, _ROWS_IN_CACHE * feed.inner_length)
        self._seconds: float | None = None  # for each iteration, as last seen
        self._largest = 0
        self._loading = 0.0  # which is paid again for what is taken back
        self._result_bytes = 0.0
        self._input_bytes = 0.0
        self._overhead = 0.0  # of a chunk, however short

    @property
    def has_estimate(self) -> bool:
        return self._seconds is not None

    @property
    def patience(self) -> float:
        """How long a worker should idle before it is worth taking work from another."""
        return 0.001 + 3 * self._overhead + self._loading

    def note_inputs(self, count: int, size: int) -> None:
        self._input_bytes = size / count
        if count == 1:
            self._room_for_two = 2.1 * size

    def note_slow_iteration(self, seconds: float) -> None:
        self._seconds, self._largest = max(self._seconds or 0, seconds), self._largest or 1

    def note_report(self, count: int, report: Report) -> None:
        if not count:
            return
        self._seconds = report.seconds / count + 1e-8
        self._largest = max(self._largest, count)
        self._loading = report.loading
        as_they_are = sum(stop - start for start, stop, kind, _ in report.pieces if kind is RESULTS)
        if self._reduces and 2 * as_they_are < count:
            # The caller pays about as much again to unpickle a total, and then to add it.
            self._result_bytes, self._overhead = 0.0, 3 * report.overhead
        else:
            self._result_bytes = report.size / count

    def size(self, start: int, remaining: int | None, takers: int) -> int:
        """``takers`` is the number of workers that the remaining iterations are shared among."""
        share = _MOST_ROWS_HELD if remaining is None else -(-remaining // takers)
        if self._seconds is None:
            # Every further chunk of a sum is another total to send, which may be large.
            first = share // (1 if self._reduces else 4) if self._may_start_large else 0
            if self._may_start_large and not start:  # it must last while the next worker is forked
                first = max(first, min(share, _ROWS_IN_CACHE))
            first = int(min(max(min(share, _FIRST_CHUNK), first), self._most_rows))
            return self._rounded(start, first, remaining) if remaining else 1
        duration = min(_WORK_PER_OVERHEAD * self._overhead, _LONGEST_CHUNK_SECONDS)
        duration = max(
            duration,
            self._shortest,
            _CALLER_SECONDS_PER_WORKER * self._workers,
            _WORK_PER_OVERHEAD * self._latency,
        )
        shortest = _SHORTEST_CHUNK_SECONDS + _LEAST_WORK_PER_OVERHEAD * self._overhead
        worthwhile = (shortest + 5 * self._latency) / self._seconds
        most_bytes = max(self._most_bytes, self._room_for_two)
        size = int(
            min(
                duration / self._seconds,
                max(share, worthwhile),
                _GROWTH * self._largest,
                self._most_rows,
                most_bytes / (self._input_bytes + self._result_bytes + 1),
            )
        )
        return self._rounded(start, max(1, size), remaining)

    def _rounded(self, start: int, size: int, remaining: int | None) -> int:
        """A chunk that ends on a round number leaves few loose ends in the tree of sums."""
        if self._reduces and (remaining is None or size < remaining):
            digits = 1 if self.has_estimate else 3  # the first chunks should stay even shares
            size -= (start + size) % (1 << max(size.bit_length() - digits, 0))
        return size
