"""Running a loop in the calling thread. Like the plain loop, it never reads ahead."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from time import perf_counter
from typing import Any, Final

from parloop.core.board import SIZE
from parloop.core.interrupts import interruptible
from parloop.core.messages import FAILED, RESULTS, Chunk
from parloop.core.mutability import can_wait, while_results_can_wait
from parloop.core.values import ATOMS
from parloop.engine.state import State
from parloop.transport.tracebacks import release_variables
from parloop.workers.innermost import run_unwatched, run_watched, until_slow
from parloop.workers.job import Call
from parloop.workers.random_streams import SavedStates

_SLICE_SECONDS: Final = 0.001
_LONGEST_SLICE: Final = 4096
_ROWS_PER_LOOK: Final = 64


class Serial:
    def __init__(self, state: State) -> None:
        self._state = state
        self._cells = [0] * (SIZE // 8)
        self._exits = ExitStack()
        self._call: Call | None = None
        self._position = 0
        self._size = 1
        self._pace = 0.0
        self._folds_objects = state.job.may_refill
        # A list holds on to its results in the plain loop too.
        self._lists = state.plan.levels[-1].combiner.keeps_results and not self._folds_objects
        streams = state.job.streams
        self._generators = [generator for generator, _ in streams.generators()] if streams else None
        # Inputs that draw from a generator must not find it in the middle of an iteration's stream.
        draws_between = streams is not None and not state.feed.is_in_memory
        self._one_by_one = state.is_streamed or state.checkpoint is not None or draws_between

    @interruptible
    def step(self) -> bool:
        state, start, size = self._state, self._position, self._size
        rows: Iterable[Any] = islice(state.feed.rows, size)
        seen: list[Any] = []
        if self._one_by_one:
            try:
                rows = list(rows)
            except Exception:
                state.collector.combine()  # a stream still yields the inner loops that have ended
                raise
            if state.checkpoint and state.feed.marks and not state.feed.is_in_memory:
                state.checkpoint.forget_outer_values()
            if rows and state.checkpoint and not state.sift(self._as_chunk(rows[0])):
                self._position += 1
                state.collector.combine()
                return True
        if state.plan.is_labeled:
            rows = _recording(rows, seen)
        results: list[Any] = []
        stops: list[None] = []
        if self._folds_objects and size > 1:
            rows = while_results_can_wait(rows, results, lambda: stops.append(None))
        elif state.job.is_bounded:
            rows = until_slow(rows, size, _ROWS_PER_LOOK, self._pace, lambda: stops.append(None))
        began = perf_counter()
        try:
            failure = self._run(rows, results)
        finally:
            seconds = perf_counter() - began
            self._pace = seconds / (len(results) or 1)
            stop = self._position = start + len(results)
            may_batch = self._lists or (bool(results) and can_wait(results))
            if results:
                self._folds_objects |= not (self._lists or type(results[-1]) in ATOMS)
                state.accept([(start, stop, RESULTS, results)], lambda *_: seen[: stop - start])
                state.run.note_spell(0, seconds, 0.0)
        if failure:
            error, row = failure
            if isinstance(error, KeyboardInterrupt):
                raise error
            if state.plan.errors == "remove" and state.run.failures:  # the first is for debugging
                release_variables(error)
            self._position += 1
            state.accept([(stop, stop + 1, FAILED, error)], lambda *_: [row])
        state.collector.combine()
        if state.collector.first_failure:
            raise state.collector.first_failure.exception
        if may_batch and not self._one_by_one:
            fits = _SLICE_SECONDS / (self._pace + 1e-9)
            self._size = int(min(fits, 4 * size, _LONGEST_SLICE)) or 1
        else:
            self._size = 1
        return bool(failure or stops) or len(results) == size

    def stop(self, abort: bool) -> None:
        self._exits.close()

    def _run(self, rows: Iterable[Any], results: list[Any]) -> tuple[BaseException, Any] | None:
        job = self._state.job
        if self._call is None:
            rows = list(rows)
            if not rows:
                return None  # as in workers, `.setup` does not run for an empty loop
            self._call = job.open(self._cells, self._exits)
        width = job.binding.width
        if not job.needs_position:
            return run_unwatched(self._call, width, rows, results)
        saved = None if self._generators is None else SavedStates(self._generators)
        try:
            return run_watched(self._call, width, rows, results, self._position, self._cells)
        finally:
            if saved:
                saved.restore()

    def _as_chunk(self, row: Any) -> Chunk:
        columns = [[row]] if self._state.job.binding.width == 1 else [[value] for value in row]
        return Chunk(self._position, self._position + 1, columns, self._position)


def _recording(rows: Iterable[Any], seen: list[Any]) -> Iterator[Any]:
    for row in rows:
        seen.append(row)
        yield row
