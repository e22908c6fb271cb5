"""What becomes of the work that a dead worker held."""

from collections.abc import Callable
from typing import Final, NamedTuple

from parloop.core.errors import BackendError, WorkerLost
from parloop.core.messages import BETWEEN, Chunk, Lost
from parloop.core.values import name_range
from parloop.workers.job import Job, timeout_error

_FAILED_STARTS: Final = 3
_PARTS_WHEN_SEARCHING: Final = 16


class Verdict(NamedTuple):
    again: list[Chunk]
    failure: tuple[Chunk, Exception] | None = None
    warning: str | None = None


class Recovery:
    def __init__(self, job: Job, explain_failed_start: Callable[[], str]) -> None:
        self._job = job
        self._explain_failed_start = explain_failed_start
        self._never_twice = job.retries is not None and job.retries.limit == 0
        self._killers: set[int] = set()
        self._failed_starts: dict[int, int] = {}
        self.overdue: dict[int, int] = {}  # the iteration for which each worker is being killed
        self.last_words = ""

    def note_progress(self, worker: int) -> None:
        if self._failed_starts:
            self._failed_starts.pop(worker, None)

    def judge(self, lost: Lost, chunks: list[Chunk]) -> Verdict:
        overdue = self.overdue.pop(lost.worker, None)
        if not chunks:
            return Verdict([])
        chunk, *untouched = chunks
        if chunk.start <= lost.position < chunk.stop:
            culprit = lost.position
        elif lost.position == BETWEEN and chunk:
            end = lost.reached if chunk.start < lost.reached <= chunk.stop else chunk.stop
            if end - chunk.start > 1 or (self._never_twice and lost.reached != end):
                return self._search(lost, chunk, end, untouched)
            culprit = chunk.start
        else:
            self._note_failed_start(lost)
            return Verdict(chunks)

        again = [chunk.part(chunk.start, culprit), chunk.part(culprit + 1, chunk.stop), *untouched]
        alone = chunk.part(culprit, culprit + 1, lost.attempt)
        if overdue is not None:
            return self._after_timeout(chunk, alone, again, is_culprit=overdue == culprit)
        if culprit not in self._killers and not self._never_twice:
            self._killers.add(culprit)
            alone.is_suspect = True
            return Verdict([alone, *again], None, _rerun(lost.cause, chunk.start, culprit + 1))
        outcome = ".retries(0) forbids another try" if self._never_twice else "did so twice"
        error = WorkerLost(
            f"The worker running iteration {culprit} {lost.cause}, and {outcome}. "
            'To go on without such iterations, use .errors("remove") or .errors("pass").'
        )
        return Verdict(again, (alone, error), _rerun(lost.cause, chunk.start, culprit))

    def _after_timeout(
        self, chunk: Chunk, alone: Chunk, again: list[Chunk], is_culprit: bool
    ) -> Verdict:
        assert self._job.timeout
        retries = self._job.retries
        warning = _rerun("was killed to end an overdue iteration", chunk.start, alone.start)
        if is_culprit or self._never_twice:
            may_retry = retries and alone.attempt < retries.limit
            if not (retries and may_retry and issubclass(TimeoutError, retries.on)):
                return Verdict(again, (alone, timeout_error(self._job.timeout)), warning)
            alone.attempt += 1
        return Verdict([alone, *again], None, warning)

    def _search(self, lost: Lost, chunk: Chunk, end: int, untouched: list[Chunk]) -> Verdict:
        """No one iteration is to blame yet. In ever smaller parts, a repeat offender is alone."""
        if end - chunk.start == 1:
            self._note_failed_start(lost)
            return Verdict([chunk, *untouched])
        step = -(-(end - chunk.start) // _PARTS_WHEN_SEARCHING)
        parts = [chunk.part(n, min(n + step, end)) for n in range(chunk.start, end, step)]
        for part in parts:
            part.is_suspect = True
        again = [*parts, chunk.part(end, chunk.stop), *untouched]
        return Verdict(again, None, _rerun(lost.cause, chunk.start, end))

    def _note_failed_start(self, lost: Lost) -> None:
        self._failed_starts[lost.worker] = self._failed_starts.get(lost.worker, 0) + 1
        if self._failed_starts[lost.worker] >= _FAILED_STARTS:
            output = (self.last_words or self._explain_failed_start()).strip()
            raise BackendError(
                f"Workers cannot start: {_FAILED_STARTS} times in a row, one {lost.cause} before "
                "its first iteration. Check the body's imports and any .setup."
                + f" Its output was:\n{output}"
                * bool(output)
            )


def _rerun(cause: str, start: int, stop: int) -> str | None:
    if start == stop:
        return None
    return f"A worker {cause}. It is replaced, and {name_range(start, stop)} will run again."
