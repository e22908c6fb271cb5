"""Clusters of lasting local workers: those that users make, and the implicit one."""

import os
import sys
import threading
import time
from typing import Final, Self

from parloop.backends.contract import Backend, Session, Work
from parloop.backends.crew import Crew, CrewSession, Lease
from parloop.core.errors import BackendError
from parloop.core.threads import OwnThread

IDLE_SECONDS = 300.0


class Cluster(Backend):
    """Lasting worker processes. Use it in a ``with``, or end it with `stop_cluster`."""

    name = "cluster"
    can_kill = True

    def __init__(self, size: int) -> None:
        self._size = size
        self._crew = Crew(size)
        self._is_free = threading.Lock()
        self._is_stopped = False
        self._crew.fill(size)

    @property
    def workers(self) -> int:
        return self._size

    @property
    def is_stopped(self) -> bool:
        return self._is_stopped

    def start(self, work: Work, workers: int) -> Session:
        if self._is_stopped:
            raise BackendError("This cluster has been stopped. Make a new one with make_cluster().")
        if workers > self._size:
            raise ValueError(
                f"workers={workers} is more than the {self._size} that this cluster has. "
                f"Leave it out, or use make_cluster({workers})."
            )
        return CrewSession(work, workers, self._lease)

    def stop(self) -> None:
        self._is_stopped = True
        if self._is_free.acquire(blocking=False):  # or else the running loop does it at its end
            self._give_back(self._crew)

    def _lease(self) -> Lease:
        """While the workers are taken, a loop gets stand-ins: it may be what they wait for."""
        if self._crew.pid == os.getpid() and self._is_free.acquire(blocking=False):
            return self._crew, self._give_back
        return Crew(self._size), Crew.stop

    def _give_back(self, crew: Crew) -> None:
        self._is_free.release()
        if self._is_stopped:
            crew.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<parloop cluster of {self._size} workers{', stopped' * self._is_stopped}>"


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
                OwnThread(self._watch).start()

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
