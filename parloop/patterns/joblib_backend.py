"""A joblib backend that runs the tasks of a ``Parallel`` call as a parloop loop.

It uses three private attributes of Parallel (_backend, _original_iterator and _aborting), and the
`items` of a batch.
"""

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

_Callback = Callable[[Any], None]


class ParloopBackend(ParallelBackendBase):  # type: ignore[misc]
    default_n_jobs = -1
    supports_retrieve_callback = True

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs cannot be 0. Write -1 for all of parloop's workers.")
        n_jobs = n_jobs or -1
        return n_jobs if n_jobs > 0 else max(get_workers() + 1 + n_jobs, 1)

    def configure(self, n_jobs: int = 1, parallel: Any = None, **_: Any) -> int:
        # Every Parallel inside a `parallel_config` is handed this one object, and they may overlap.
        own = parallel._backend = ParloopBackend(nesting_level=self.nesting_level)
        own.parallel, own.workers = parallel, self.effective_n_jobs(n_jobs)
        own.start_call()
        return int(own.workers)

    def start_call(self) -> None:
        self._waiting: list[tuple[Callable[[], Any], _Callback]] = []
        self._submitted = 0

    def compute_batch_size(self) -> int:
        """joblib spends microseconds on each batch, so a long run of tasks gets larger ones."""
        return min(1 + self._submitted // _TASKS_PER_BATCH_STEP, _LARGEST_BATCH)

    def submit(self, func: Any, callback: Any = None) -> None:
        self._submitted += len(func)
        self._waiting.append((func, callback))

    def retrieve_result_callback(self, out: Any) -> Any:
        if isinstance(out, BaseException):  # a batch's results are a list
            raise out
        return out

    @contextmanager
    def retrieval_context(self) -> Iterator[None]:
        abandoned = threading.Event()
        if self.parallel.return_generator:  # which only polls: someone else must fetch results
            threading.Thread(target=self._run_apart, args=(abandoned,), daemon=True).start()
        else:
            self._run({}, abandoned)
        try:
            yield
        finally:
            abandoned.set()

    def _run_apart(self, abandoned: threading.Event) -> None:
        unfinished: dict[int, _Callback] = {}
        try:
            self._run(unfinished, abandoned)
        except BaseException as error:
            callbacks = [*unfinished.values(), *(callback for _, callback in self._waiting)]
            callbacks[0](error)

    def _run(self, unfinished: dict[int, _Callback], abandoned: threading.Event) -> None:
        while self._waiting and not abandoned.is_set():
            self._gather()
            (batches, callbacks), self._waiting = zip(*self._waiting), []
            unfinished.update(enumerate(callbacks))
            with closing(self._results(batches)) as results:
                for number, result in results:
                    if abandoned.is_set():
                        return
                    unfinished[number](result)
                    del unfinished[number]

    def _gather(self) -> None:
        deadline = time.monotonic() + _GATHERING_SECONDS
        while self.parallel._original_iterator is not None and not self.parallel._aborting:
            if time.monotonic() > deadline and len(self._waiting) >= 8 * self.workers:
                break
            self.parallel.dispatch_next()

    def _results(self, batches: tuple[Any, ...]) -> Any:
        # No loop looks inside a library's object for generators and lost writes, so tasks go apart.
        tasks = [batch.items for batch in batches]
        loop = foreach(number=range(len(batches)), batch=batches, tasks=tasks).progress(False)
        if self.parallel.timeout:
            loop = loop.timeout(self.parallel.timeout)
        if self.parallel.verbose or self.parallel.return_generator:
            yield from loop.unordered().stream(_run_batch, workers=self.workers)
        else:
            yield from loop.dopar(_run_batch, workers=self.workers)


def _run_batch(number: int, batch: Callable[[], Any]) -> tuple[int, Any]:
    return number, batch()
