"""Threads, for bodies that wait for I/O and for free-threaded Python."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

from parloop.backends.contract import Backend, Session, Work
from parloop.backends.engines.futures import FutureSession
from parloop.core.errors import BackendError
from parloop.core.messages import RESULTS, Chunk, Event, Fatal, Piece, Report
from parloop.transport.contents import size_of
from parloop.transport.generators import GLOBAL_GENERATOR_MODULES, global_generator
from parloop.workers import identity
from parloop.workers.random_streams import forget_iteration, states_of
from parloop.workers.visit import Visit

Submit = Callable[..., "Future[Any]"]


class Threads(Backend):
    name = "threads"
    shares_memory = True

    def start(self, work: Work, workers: int) -> Session:
        return ThreadSession(self.name, work, workers)


class ThreadSession(FutureSession):
    """With ``submit``, the threads are someone else's. Otherwise each worker gets its own."""

    def __init__(self, name: str, work: Work, workers: int, submit: Submit | None = None) -> None:
        super().__init__(name, work, workers, latency=0.0001)
        streams = work.job.streams
        if streams and (streams.captured or work.capture.draws_globally):
            raise _shared_generator()
        self._global_states = _global_states() if streams else None
        self._submit = submit
        self._own: dict[int, ThreadPoolExecutor] = {}
        self._visits: dict[int, tuple[Visit, dict[str, Any]]] = {}  # by thread
        self._context = contextvars.copy_context()  # np.errstate and the decimal context
        self._exports = ExitStack()
        work.job.export_globals(self._exports)
        self._job = work.job._replace(globals=[])

    def submit(self, worker: int, chunk: Chunk) -> int:
        if self._submit is None and worker not in self._own:
            self._own[worker] = ThreadPoolExecutor(1, f"parloop-{worker}")
        own_copy = chunk.part(chunk.start, chunk.stop, chunk.attempt)
        submit = self._submit or self._own[worker].submit
        self.watch(worker, submit(self._context.copy().run, self._run, worker, own_copy))
        return 0

    def events_of(self, worker: int, future: Any) -> list[Event]:
        if future.cancelled():
            return []
        if self._global_states and self._global_states != _global_states():
            return [Fatal(_shared_generator())]
        return [Fatal(error)] if (error := future.exception()) else list(future.result())

    def cancel(self) -> None:
        super().cancel()
        for visit, _ in list(self._visits.values()):
            visit.cancel()

    def finish(self, abort: bool) -> list[Event]:
        endings = {worker: own.submit(self._end) for worker, own in self._own.items()}
        for worker, own in self._own.items():
            own.shutdown(wait=worker not in self.running)  # a running iteration cannot be ended
        self._exports.close()
        ended, _ = wait(endings.values(), timeout=0)
        return [Fatal(error) for ending in ended if (error := ending.exception())]

    def _run(self, worker: int, chunk: Chunk) -> list[Report]:
        reports = []

        def send(start: int, stop: int, pieces: list[Piece], last: bool, seconds: float) -> int:
            size = sum(map(_size_of, pieces))
            reports.append(Report(worker, stop, pieces, last, seconds, size=size))
            return size

        if (thread := threading.get_ident()) not in self._visits:
            visit = Visit(self._job, will_be_ended=self._submit is None, seeds_globals=False)
            self._visits[thread] = (visit, {})
        visit, store = self._visits[thread]
        try:
            with identity.in_this_thread(identity.Worker(worker, self.size, store)):
                visit.run(chunk, self.chunk_seconds, send)
        finally:
            forget_iteration()
        return reports

    def _end(self) -> None:
        if found := self._visits.get(threading.get_ident()):
            found[0].end()


def _size_of(piece: Piece) -> int:
    """A guess from one result, which is enough to keep large ones from piling up."""
    _, _, kind, value = piece
    return len(value) * size_of(value[-1]) if kind is RESULTS and value else size_of(value)


def _global_states() -> dict[Any, bytes]:
    return states_of(map(global_generator, GLOBAL_GENERATOR_MODULES))


def _shared_generator() -> BackendError:
    return BackendError(
        "Threads share a generator that the body draws from, so the draws could not be repeated. "
        'Draw from parloop.rng() in a loop with .seed(n), or use backend="auto".'
    )
