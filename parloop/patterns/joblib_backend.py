"""A joblib backend that runs the tasks of a ``Parallel`` call as a parloop loop."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, Final

from joblib import ParallelBackendBase

from parloop import foreach, get_workers

# Tasks are gathered before the workers fork, so that their data need not be copied. A time limit
# bounds the memory that a lazy source of large tasks can take; the rest goes into further rounds.
_GATHERING_SECONDS: Final = 0.15
_TASKS_PER_BATCH_STEP: Final = 128
_LARGEST_BATCH: Final = 2048

_Task = tuple[Callable[[], Any], Callable[[Any], None]]  # joblib's batch, and its callback


class ParloopBackend(ParallelBackendBase):  # type: ignore[misc]
    default_n_jobs = -1
    supports_retrieve_callback = True

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs cannot be 0. Write -1 for all of parloop's workers.")
        n_jobs = n_jobs or -1
        return n_jobs if n_jobs > 0 else max(get_workers() + 1 + n_jobs, 1)

    def configure(self, n_jobs: int = 1, parallel: Any = None, **_: Any) -> int:
        # One backend object serves every Parallel of a `parallel_config`, and those may overlap.
        self._local = getattr(self, "_local", None) or threading.local()
        self._local.call = _Call(parallel, self.effective_n_jobs(n_jobs))
        return int(self._local.call.workers)

    def compute_batch_size(self) -> int:
        """joblib spends microseconds on each batch, so a long run of tasks gets larger ones."""
        return int(min(1 + self._local.call.submitted // _TASKS_PER_BATCH_STEP, _LARGEST_BATCH))

    def submit(self, func: Any, callback: Any = None) -> None:
        self._local.call.submitted += len(func)
        self._local.call.waiting.append((func, callback))

    def retrieve_result_callback(self, out: Any) -> Any:
        if isinstance(out, BaseException):  # a batch's results are a list
            raise out
        return out

    @contextmanager
    def retrieval_context(self) -> Iterator[None]:
        call = self._local.call
        if not call.parallel.return_generator:
            self._drive(call)
            yield
            return
        # joblib's generator only polls for results, so someone else must fetch them.
        call.is_abandoned = False
        threading.Thread(target=self._drive_apart, args=(call,), daemon=True).start()
        try:
            yield
        finally:
            call.is_abandoned = True

    def _drive_apart(self, call: "_Call") -> None:
        try:
            self._drive(call)
        except BaseException as error:
            for callback in list(call.running.values())[:1]:
                callback(error)

    def _drive(self, call: "_Call") -> None:
        try:
            while call.waiting and not call.is_abandoned:
                self._local.call = call
                call.gather()
                for number, results in call.run_round():
                    self._local.call = call
                    call.running.pop(number)(results)
        finally:
            call.waiting, call.submitted = [], 0


class _Call:
    def __init__(self, parallel: Any, workers: int) -> None:
        self.parallel = parallel
        self.workers = workers
        self.waiting: list[_Task] = []
        self.running: dict[int, Callable[[Any], None]] = {}
        self.submitted = 0
        self.is_abandoned = False

    def gather(self) -> None:
        deadline = time.monotonic() + _GATHERING_SECONDS
        # joblib has no public way to ask whether more tasks can be dispatched.
        while self.parallel._original_iterator is not None and (
            time.monotonic() < deadline or len(self.waiting) < 8 * self.workers
        ):
            self.parallel.dispatch_next()

    def run_round(self) -> Iterator[tuple[int, Any]]:
        tasks, self.waiting = self.waiting, []
        self.running = {number: callback for number, (_, callback) in enumerate(tasks)}
        loop = foreach(range(len(tasks)), [batch for batch, _ in tasks]).progress(False)
        if self.parallel.timeout:
            loop = loop.timeout(self.parallel.timeout)
        if not (self.parallel.verbose or self.parallel.return_generator):
            yield from loop.dopar(_run_batch, workers=self.workers)
            return
        with closing(loop.unordered().stream(_run_batch, workers=self.workers)) as stream:
            for result in stream:
                if self.is_abandoned:
                    break
                yield result


def _run_batch(number: int, batch: Callable[[], Any]) -> tuple[int, Any]:
    return number, batch()
