"""Running chunks, and reporting on them as they go.

A chunk is run in slices of a millisecond or two. Between slices, results are reduced while
they are still in the processor's cache, and sent once enough time or bytes have gathered.

Iterations of a microsecond or so run unwatched. Should one of them turn out slow, the ticker's
thread uses up the slice's iterator, so that the slice ends there, and publishes the position.
"""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from time import perf_counter
from typing import Any, Final

from parloop.core.board import ATTEMPT, PAUSE, POSITION, REACHED, RECALL, Board
from parloop.core.errors import ParloopError
from parloop.core.garbage import plug_small_holes
from parloop.core.messages import BETWEEN, FAILED, REPORT_BYTES, RESULTS, Chunk, Piece
from parloop.core.mutability import can_wait, while_results_can_wait
from parloop.core.regroup import Regrouper
from parloop.core.values import ATOMS
from parloop.transport.tracebacks import release_variables
from parloop.workers.innermost import (
    LARGE_RESULT_SECONDS,
    SLOWDOWN,
    run_unwatched,
    run_watched,
    until_slow,
)
from parloop.workers.job import Call, Job
from parloop.workers.ticker import Ticker

_SLICE_SECONDS: Final = 0.002
_SLICE_ROWS: Final = 1 << 13
_UNWATCHED_SECONDS: Final = 1.5e-6
_HAS_GIL: Final = sys._is_gil_enabled()
_LEEWAY: Final = 1.5  # a chunk that runs a little late still takes one report
_REPORT_SECONDS_FOR_TOTALS: Final = 0.4
_FIRST_REPORT_SECONDS: Final = 0.002  # it tells both sides how large the results are
_ROWS_PER_LOOK: Final = 8
_FEW_ROWS: Final = 8  # not worth starting the ticker's thread for
_REPORT_RESULTS: Final = 1 << 14  # so many are still in the processor's cache
_BOUNDED_CHUNK_BYTES: Final = 16 << 20
_FEW_NUMBERS: Final = 16  # cheaper to send than to total

# Sends (start, stop, pieces, whether the chunk is over, seconds in the body); gives the bytes sent.
Send = Callable[[int, int, list[Piece], bool, float], int]


class Cancelled(BaseException):
    """Raised in a running iteration when its loop is stopped."""


class Runner:
    def __init__(self, job: Job, call: Call, board: Board, send: Send, ticker: Ticker) -> None:
        self._job = job
        self._call = call
        self._board = board
        self._send = send
        self._ticker = ticker
        self._regrouper = Regrouper(job.rule)
        self._results: list[Any] = []
        self._failures: list[tuple[int, BaseException]] = []  # each after so many of the results
        self._bookkeeping = threading.Lock()  # free only while the body runs
        self._never_twice = job.retries is not None and job.retries.limit == 0
        self._minds_size = job.sends_results_to_use_up
        # The plain loop is done with a result before the body can refill it, so it is sent first.
        self._may_refill = job.may_refill
        self._is_refilling = False
        self._folds_objects = self._may_refill
        self._has_slowed = False
        self._pace = float("inf")  # seconds for each iteration of the last slice
        self._interval = _REPORT_SECONDS_FOR_TOTALS if job.rule else _LEEWAY * job.chunk_seconds
        is_in_one_go = job.is_quick and not (job.is_bounded or job.rule or self._never_twice)
        self._step = _FEW_ROWS if is_in_one_go else 1
        self._is_brisk = False
        self._unwatched: Iterator[Any] | None = None
        self._bytes_per_result = 0.0
        self._bytes_per_piece: float = REPORT_BYTES
        self._is_unreduced = False  # in spite of the rule, the results are kept as they are
        self._failed_at: int | None = None

    def run(self, chunk: Chunk) -> None:
        job, flags = self._job, self._board.flags
        self._chunk = chunk
        self._reported = self._position = chunk.start
        self._reported_at = perf_counter()
        self._seconds, self._sent = 0.0, 0
        self._board.cells[ATTEMPT] = chunk.attempt
        with self._bookkeeping:
            try:
                while self._position < chunk.stop and not flags[RECALL]:
                    if self._failed_at is not None and self._failed_at < self._position:
                        break
                    if job.is_bounded and self._sent > _BOUNDED_CHUNK_BYTES:
                        break
                    seconds = self._run_slice()
                    if self._position < chunk.stop and self._is_report_due(seconds):
                        self._report(last=False)
            finally:
                self._ticker.action = None
            self._report(last=True)

    def _run_slice(self) -> float:
        job, cells, step, start = self._job, self._board.cells, self._step, self._position
        stop = min(self._chunk.stop, start + step - start % step)  # aligned with the tree of sums
        if stop - start > _FEW_ROWS or (job.is_awaited and len(self._chunk) > 1):
            self._ticker.start(self._tick)
        is_watched = not self._is_brisk or stop - start <= _FEW_ROWS or self._chunk.is_suspect
        # The ticker must be able to use up the rows in one step, so no Python code may make them.
        own_rows = iter(self._chunk.rows(start, stop, at_once=not is_watched))
        rows: Iterable[Any] = own_rows
        results = self._results
        self._board.flags[PAUSE] = 0
        if not is_watched:
            self._unwatched, cells[REACHED] = own_rows, stop
        if self._minds_size:
            rows = until_slow(rows, stop - start, _ROWS_PER_LOOK, self._pace, self._note_slowdown)
        if self._folds_objects and stop - start > 1:
            rows = while_results_can_wait(rows, results, self._pause)
        is_long = self._pace * step > _SLICE_SECONDS / 4 and not job.is_quick
        plugs = plug_small_holes() if is_long else None
        began = perf_counter()
        error = self._run_rows(rows, is_watched)
        seconds = perf_counter() - began
        del plugs
        self._unwatched = None
        self._seconds += seconds
        cells[REACHED] = self._running + isinstance(error, Cancelled)
        cells[POSITION] = BETWEEN
        is_object = bool(job.rule and results) and _is_mutable(results[-1])
        is_number = bool(results) and type(results[-1]) in (int, float)
        is_urgent = bool(is_object or (self._may_refill and results)) and not can_wait(results)
        self._results = []
        self._gather_outcomes(results)
        self._is_unreduced = not is_number and self._regrouper.ends_with_results
        # Lists under "+" are not folded here, so there is no hurry unless they are refilled.
        self._folds_objects |= is_object and not self._is_unreduced
        one_by_one = is_urgent and (self._may_refill or not self._is_unreduced)
        self._is_refilling = self._may_refill and one_by_one and self._is_unreduced
        if error is not None:
            self._failed_at = -1 if isinstance(error, Cancelled) else self._position - 1
        elif self._position < stop and not cells[1]:
            raise ParloopError("An input became shorter while the loop was running.")
        self._plan_next_slice(self._position - start, seconds, one_by_one)
        return seconds

    def _run_rows(self, rows: Iterable[Any], is_watched: bool) -> BaseException | None:
        """Goes on past the failures that the loop tolerates, and gives the first that it cannot."""
        call, width, results = self._call, self._job.binding.width, self._results
        while True:
            start = self._running
            self._bookkeeping.release()
            try:
                if is_watched:
                    failure = run_watched(call, width, rows, results, start, self._board.cells)
                else:
                    failure = run_unwatched(call, width, rows, results)
            except Cancelled as cancelled:
                return cancelled
            finally:
                self._bookkeeping.acquire()
            if failure is None:
                return None
            error = failure[0]
            if not isinstance(error, Cancelled):
                self._failures.append((len(results), error))
            if self._job.stops_at_failure or not isinstance(error, Exception):
                return error
            release_variables(error)

    @property
    def _running(self) -> int:
        """The first iteration that has no outcome yet."""
        return self._position + len(self._results) + len(self._failures)

    def _plan_next_slice(self, count: int, seconds: float, one_by_one: bool) -> None:
        pace = (seconds + 1e-7) / (count or 1)
        is_guarded = self._job.needs_position or self._folds_objects
        self._is_brisk = pace < _UNWATCHED_SECONDS and _HAS_GIL and not is_guarded
        if self._minds_size and pace > max(SLOWDOWN * self._pace, LARGE_RESULT_SECONDS):
            self._has_slowed = True
        self._pace = pace
        fits = min(
            _SLICE_SECONDS / pace,
            _SLICE_ROWS,
            8 * self._step,
            REPORT_BYTES / (self._bytes_per_result + 1),
        )
        self._step = 1 if one_by_one or self._never_twice else 1 << int(fits).bit_length() >> 1 or 1

    def _pause(self) -> None:
        self._board.flags[PAUSE] = 1

    def _note_slowdown(self) -> None:
        self._board.flags[PAUSE] = self._has_slowed = True

    def _gather_outcomes(self, values: list[Any]) -> None:
        failures, self._failures, taken = self._failures, [], 0
        for count, error in failures:
            self._gather(values[taken:count])
            self._regrouper.keep((self._position, self._position + 1, FAILED, error))
            self._position += 1
            taken = count
        self._gather(values[taken:] if taken else values)

    def _gather(self, values: list[Any]) -> None:
        start, stop = self._position, self._position + len(values)
        self._position = stop
        if not values:
            return
        cuts = self._chunk.cuts_of(start, stop) if self._chunk.cuts else ()
        is_cheap = type(values[0]) in (int, float) and len(values) < _FEW_NUMBERS * (len(cuts) + 1)
        if self._job.rule is None or is_cheap:
            self._regrouper.keep((start, stop, RESULTS, values))
            return
        if not cuts:
            self._regrouper.add(start, values)
            return
        for first, end in zip((start, *cuts), (*cuts, stop)):
            if first < end:
                self._regrouper.add(first, values[first - start : end - start])
            if end < stop:
                self._regrouper.seal()

    def _is_report_due(self, slice_seconds: float) -> bool:
        """Looks one slice ahead, so that no result waits behind a slow iteration."""
        held = self._position - self._reported
        # One run of a tree has few loose ends. Inner loops, failures and other shapes start more.
        totals = max(len(self._regrouper) - 2 * held.bit_length(), 0) if self._job.rule else 0
        size = held * self._bytes_per_result + totals * self._bytes_per_piece
        if not held or self._never_twice or self._has_slowed or self._is_refilling:
            return held > 0
        if size > REPORT_BYTES:
            return True
        waited = perf_counter() + slice_seconds - self._reported_at
        holds_results = self._job.rule is None or self._is_unreduced
        if holds_results and held >= _REPORT_RESULTS:
            return True
        is_first = holds_results and not self._bytes_per_result
        return waited > (_FIRST_REPORT_SECONDS if is_first else self._interval)

    def _report(self, last: bool) -> None:
        pieces = self._regrouper.take()
        size = self._send(self._reported, self._position, pieces, last, self._seconds)
        count = self._position - self._reported
        as_they_are = sum(stop - start for start, stop, kind, _ in pieces if kind is RESULTS)
        if count:
            self._bytes_per_result = size / count if 2 * as_they_are >= count else 0.0
            self._bytes_per_piece = size / (len(pieces) or 1)
        if self._has_slowed:  # then the last few results may be all of the size
            self._bytes_per_result, self._has_slowed, self._step = size / _ROWS_PER_LOOK, False, 1
        self._sent += size
        self._reported, self._reported_at, self._seconds = self._position, perf_counter(), 0.0

    def _tick(self) -> None:
        """End the running slice. If the last tick could not, send what is stuck behind it."""
        if self._bookkeeping.acquire(blocking=False):
            try:
                if self._board.flags[PAUSE] and self._job.rule is None and self._ticker.action:
                    values = self._results[:]
                    del self._results[: len(values)]  # the body may be adding more
                    self._gather_outcomes(values)
                    if self._position > self._reported:
                        self._report(last=False)
                self._board.flags[PAUSE] = 1
                if self._unwatched:
                    deque(self._unwatched, 0)
                    self._board.cells[POSITION] = self._running
            finally:
                self._bookkeeping.release()


def _is_mutable(value: object) -> bool:
    return type(value) not in ATOMS and type(value).__hash__ is None
