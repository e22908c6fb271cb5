"""Sessions on anything that turns a call into a future."""

import os
import sys
import time
from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any, Final

from parloop.backends.contract import Session, Work
from parloop.backends.shipment import Shipment
from parloop.core.errors import BackendError
from parloop.core.interrupts import interruptible
from parloop.core.messages import Chunk, Event, Fatal, Lost, Output
from parloop.transport.parcel import Parcel
from parloop.transport.unpacking import unpack
from parloop.workers import guest
from parloop.workers.settings import portable_snapshot

_GRACE_SECONDS: Final = 0.5
_SMALL_JOB_BYTES: Final = 32 << 10


class FutureSession(Session):
    """Each worker is a slot for one task. A second in the queue could not be taken back."""

    depth = 1

    def __init__(self, name: str, work: Work, workers: int, latency: float) -> None:
        self.name, self.size, self.latency = name, workers, latency
        self.work = work
        self.running: dict[int, Any] = {}
        self._done: SimpleQueue[tuple[int, Any]] = SimpleQueue()
        self._pid = os.getpid()
        # Several times what a chunk is meant to take, so that it is seldom cut short.
        self.chunk_seconds = float("inf") if work.has_fixed_chunks else max(0.1, 60 * latency)

    @abstractmethod
    def events_of(self, worker: int, future: Any) -> list[Event]: ...

    def cancel(self) -> None:
        """Ask the running tasks to end."""
        for future in self.running.values():
            future.cancel()

    def finish(self, abort: bool) -> list[Event]:
        """Release what the loop holds on the engine."""
        return []

    def watch(self, worker: int, future: Any) -> None:
        self.running[worker] = future
        # A callback that held its own future would keep the results until a collection.
        future.add_done_callback(lambda done: self._done.put((worker, done)))

    def wait(self, timeout: float) -> list[Event]:
        events: list[Event] = []
        while done := self._next_done(0 if events else timeout):
            worker, future = done
            if self.running.get(worker) is future:
                del self.running[worker]
                events += self.events_of(worker, future)
        return events

    def stop(self, abort: bool) -> list[Event]:
        events: list[Event] = []
        if os.getpid() != self._pid:
            return events
        try:
            if self.running:
                self.cancel()
            deadline = time.monotonic() + _GRACE_SECONDS
            while self.running and time.monotonic() < deadline:
                events += self.wait(0.02)
        finally:
            events += self.finish(abort)
        return [event for event in events if not isinstance(event, Lost)]

    @interruptible
    def _next_done(self, timeout: float) -> tuple[int, Any] | None:
        try:
            return self._done.get(timeout=timeout)
        except Empty:
            return None


class RemoteSession(FutureSession):
    """For tasks in other processes. Unless `job` is replaced, it goes to each worker that asks."""

    will_be_ended = False  # the engine can reach every worker when the loop is over

    def __init__(self, name: str, work: Work, workers: int, latency: float) -> None:
        super().__init__(name, work, workers, latency)
        self.loop = os.urandom(16).hex()
        self._shipment = Shipment(work, is_remote=True)
        self.job_bytes = self._shipment.pack_job().data
        self.job: Callable[[], bytes] | None = None
        self._settings = portable_snapshot()
        self._requests: dict[int, guest.Request] = {}

    @abstractmethod
    def send(self, worker: int, request: guest.Request) -> Future[guest.Reply]:
        """Have the engine call `guest.run_chunk(request)`."""

    def is_death(self, error: BaseException) -> bool:
        """Whether the error means that a worker died, and that the engine can go on without it."""
        return False

    def submit(self, worker: int, chunk: Chunk) -> int:
        inputs = self._shipment.pack_chunk(chunk).data
        is_small = len(self.job_bytes) < _SMALL_JOB_BYTES
        request = self._requests[worker] = guest.Request(
            self.loop,
            self.job or (self.job_bytes if is_small else None),
            sys.version_info[:2],
            self._settings,
            self.will_be_ended,
            self.work.job.displays,
            (worker, self.size),
            (chunk.start, chunk.stop, inputs),
            self.chunk_seconds,
        )
        self.watch(worker, self.send(worker, request))
        return len(inputs)

    def events_of(self, worker: int, future: Any) -> list[Event]:
        request = self._requests.pop(worker)
        try:
            reply = future.result()
        except BaseException as error:
            if self.is_death(error):
                return [Lost(worker, f"died ({self.name} reports {type(error).__name__})")]
            failure = BackendError(
                f"{self.name} could not run a part of the loop: {error!r}. Its workers must be "
                "alive and have parloop installed."
            )
            failure.__cause__ = error
            return [Fatal(failure)]
        if reply != guest.NEEDS_JOB:
            return self.decode(worker, reply)
        self._requests[worker] = request
        self.watch(worker, self.send(worker, request._replace(job=self.job_bytes)))
        return []

    def decode(self, worker: int, reply: guest.Reply) -> list[Event]:
        events: list[Event] = []
        for kind, *details, data in reply:
            if kind == "report":
                start, stop = details
                events.append(self._shipment.unpack_report(worker, start, stop, Parcel(data)))
            else:
                content = unpack(Parcel(data), self._shipment.ledger)
                events.append(
                    Output(*content) if kind == "output" else self._shipment.fatal(content)
                )
        return events
