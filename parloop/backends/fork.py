"""Workers forked for each loop, so that the body and its inputs arrive current and uncopied."""

import io
import os
import socket
import sys
from collections.abc import Callable
from functools import partial
from mmap import mmap
from time import thread_time
from typing import NoReturn

from parloop.backends import fork_safety, processes
from parloop.backends.contract import Backend, Session, Work
from parloop.backends.cores import detect_cores
from parloop.backends.local import LocalSession
from parloop.backends.processes import Link, child_poll, dismiss
from parloop.backends.shipment import Shipment
from parloop.backends.template import Template, serve_as_template
from parloop.core.errors import BackendError
from parloop.transport import libc
from parloop.workers import native_threads
from parloop.workers.forked import Inheritance, preload_numpy_random


class UnsafeToFork(BackendError):
    def __init__(self, reason: str) -> None:
        super().__init__(f'Workers cannot be forked: {reason}. Use backend="auto" or "cluster".')
        self.reason = reason


class Fork(Backend):
    name = "fork"
    can_kill = may_fork = True

    def start(self, work: Work, workers: int) -> Session:
        return ForkSession(work, workers, is_cautious=False)


class ForkSession(LocalSession):
    name = "fork"
    inherits_tables = True

    def __init__(self, work: Work, workers: int, is_cautious: bool) -> None:
        if reason := fork_safety.hopeless() or (is_cautious and fork_safety.doubts_before_fork()):
            raise UnsafeToFork(reason)
        preload_numpy_random(work.capture.variables)
        _, boards = processes.new_boards(workers, partial(mmap, -1))
        super().__init__(work, Shipment(work, is_forked=True), [None] * workers, boards)
        needed = workers if work.count is None else max(1, min(workers, work.count))
        cap = max(1, detect_cores() // needed)
        self._inheritance = Inheritance(
            work.job,
            work.tables,
            self.shipment.ledger,
            boards,
            native_threads.loaded_pools(),
            cap,
            native_threads.capping_variables(cap, os.environ),
        )
        self._template: Template | None = None
        self._cores = sorted(os.sched_getaffinity(0), key=libc.current_core().__eq__)
        try:
            self._fork_first(needed, is_cautious)
        except BaseException:
            self.release()
            raise

    def launch(self, worker: int) -> Link:
        if self._template:
            return self._template.collect(self._template.order(worker))
        if reason := fork_safety.hopeless():
            raise UnsafeToFork(reason)
        return self._fork_worker(worker)

    def release(self) -> None:
        parent = self._template.link if self._template else None
        dismiss([link for link in self.links if link], wait=False, parent=parent)

    def _fork_first(self, needed: int, is_cautious: bool) -> None:
        for board in self.boards:
            board.reset()
        began = thread_time()
        if self.work.is_streamed:
            first = self._fork(partial(serve_as_template, self._inheritance), 0)
            self._template = Template(first)
        else:
            first = self.links[0] = self._fork_worker(0)
        self.launch_seconds = thread_time() - began
        if is_cautious and (reason := fork_safety.doubts_after_fork()):
            first.kill()
            raise UnsafeToFork(reason)
        if self._template:
            for worker in range(0, needed, 2):  # the two fork side by side
                ordered = self._template.order(worker)
                try:
                    if worker + 1 < needed:
                        self.links[worker + 1] = self._fork_worker(worker + 1)
                finally:
                    self.links[worker] = self._template.collect(ordered)
        elif not self.work.is_indexed:
            # Reading inputs may start threads, or change what the body sees, so all fork now.
            # Otherwise the first worker is at work while the others are being forked.
            for worker in range(1, needed):
                self.links[worker] = self._fork_worker(worker)

    def _fork_worker(self, worker: int) -> Link:
        return self._fork(partial(self._inheritance.serve, worker), worker)

    def _fork(self, serve: Callable[[socket.socket], NoReturn], number: int) -> Link:
        for console in sys.stdout, sys.stderr:  # or the child would write their contents again
            if type(console) is io.TextIOWrapper and not console.closed:
                console.flush()
        libc.flush_c_streams()
        native_threads.pause_openmp(self._inheritance.pools)
        with processes.launching:
            link = Link()
            pid = processes.fork_quietly()
            # By both: whichever runs first keeps the other waiting for its core.
            _nudge(pid, self._cores[number % len(self._cores)], self._cores)
            if pid == 0:
                serve(link.far_socket)
            link.connect(pid, child_poll(pid))
        return link


def _nudge(pid: int, core: int, allowed: list[int]) -> None:
    """A child often starts on its parent's core, and is left there for many milliseconds."""
    try:
        os.sched_setaffinity(pid, [core])
        os.sched_setaffinity(pid, allowed)
    except OSError:
        pass
