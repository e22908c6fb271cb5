"""Clusters of lasting local workers: the pool behind `make_cluster(n)`, and the implicit one."""

import os
import sys
import threading
import time
from contextlib import suppress
from typing import Final

from parloop.backends.contract import Backend, Pool, Session, Work
from parloop.backends.crew import Crew, CrewSession, Lease
from parloop.core.errors import BackendError
from parloop.core.interrupts import interruptible
from parloop.core.threads import start_thread
from parloop.transport.parcel import Parcel

IDLE_SECONDS = 300.0


class LocalPool(Pool):
    name = "cluster"
    can_kill = True

    def __init__(self, size: int) -> None:
        self._size = size
        self._crew = Crew(size)
        self._lock = threading.Lock()  # held by the loop that has the crew
        self._holder: int | None = None
        self._discarded: list[str] = []
        self._is_closed = False
        self._crew.fill(size)

    @property
    def workers(self) -> int:
        return self._size

    def start(self, work: Work, workers: int) -> Session:
        return CrewSession(work, workers, lambda: self._lease(work.is_pinned))

    def store(self, name: str, export: Parcel | None) -> None:
        if export is not None:
            self._crew.exports[name] = export
        else:
            self._crew.exports.pop(name, None)
            self._discarded.append(name)
            self._catch_up()

    def close(self) -> None:
        self._is_closed = True
        self._catch_up()

    def _catch_up(self) -> None:
        """If a loop has the crew, this is called again when it ends."""
        if self._crew.pid == os.getpid() and self._lock.acquire(blocking=False):
            self._give_back(self._crew)

    def _lease(self, is_pinned: bool) -> Lease:
        """While the workers are taken, a loop gets stand-ins: it may be what they wait for."""
        is_ours = self._crew.pid == os.getpid()
        can_wait = is_pinned and self._holder != threading.get_ident()
        if is_ours and (_wait_for(self._lock) if can_wait else self._lock.acquire(blocking=False)):
            self._holder = threading.get_ident()
            return self._crew, self._give_back
        if is_pinned:
            raise BackendError(
                "The cluster's workers are busy with a loop or an open stream of this thread. "
                "Finish or close that first."
            )
        stand_ins = Crew(self._size)
        stand_ins.exports = self._crew.exports
        return stand_ins, Crew.stop

    def _give_back(self, crew: Crew) -> None:
        try:
            while self._discarded:
                crew.discard(self._discarded.pop())
            if self._is_closed:
                crew.stop()
        finally:
            self._holder = None
            self._lock.release()


@interruptible
def _wait_for(lock: threading.Lock) -> bool:
    return lock.acquire()


class ImplicitCluster(Backend):
    """Started by the first loop that needs it, and ended after some idle minutes."""

    name = "cluster"
    can_kill = True

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[tuple[Crew, float]] = []
        self._is_watched = False

    def start(self, work: Work, workers: int) -> Session:
        return CrewSession(work, workers, lambda: self._lease(workers))

    def stop(self, idle_for: float = 0.0) -> None:
        with self._lock:
            limit = time.monotonic() - idle_for
            expired = [crew for crew, since in self._idle if since <= limit]
            self._idle = [(crew, since) for crew, since in self._idle if since > limit]
        for crew in expired:
            crew.stop()

    def _lease(self, size: int) -> Lease:
        with self._lock:
            if self._idle and len(self._idle[-1][0].links) == size:
                return self._idle.pop()[0], self._give_back
        self.stop()  # native threads are divided by the size, and only before libraries load
        return Crew(size), self._give_back

    def _give_back(self, crew: Crew) -> None:
        with self._lock:
            self._idle.append((crew, time.monotonic()))
            if not self._is_watched:
                self._is_watched = True
                with suppress(RuntimeError):  # the interpreter is shutting down
                    start_thread(self._watch)

    def _watch(self) -> None:
        while self._is_watched:
            time.sleep(IDLE_SECONDS / 10)
            self.stop(idle_for=IDLE_SECONDS)
            with self._lock:
                if not self._idle:
                    self._is_watched = False
                    return


IMPLICIT: Final = ImplicitCluster()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=IMPLICIT._reset)
