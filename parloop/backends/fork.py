"""Workers forked for each loop, so that the body and its inputs arrive current and uncopied."""

import gc
import io
import os
import socket
import sys
from collections.abc import Callable
from functools import partial
from mmap import mmap
from time import thread_time
from typing import Final, NoReturn

from parloop.backends import fork_safety, processes
from parloop.backends.contract import Backend, Session, Work
from parloop.backends.cores import detect_cores
from parloop.backends.local import LocalSession
from parloop.backends.processes import Link, Poll, child_poll, dismiss
from parloop.backends.shipment import Shipment
from parloop.core.errors import BackendError, warning_filters
from parloop.transport import libc
from parloop.transport.channel import Channel
from parloop.transport.parcel import File, Parcel
from parloop.workers import native_threads
from parloop.workers.forked import Inheritance, preload_numpy_random

_LAUNCH: Final = 0
_POLL: Final = 1


class UnsafeToFork(BackendError):
    def __init__(self, reason: str) -> None:
        super().__init__(f'Workers cannot be forked: {reason}. Use backend="auto" or "cluster".')
        self.reason = reason


class Fork(Backend):
    name = "fork"
    can_kill = True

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
        self._template: Link | None = None
        self._cores = sorted(os.sched_getaffinity(0), key=libc.current_core().__eq__)
        try:
            # Reading inputs may start threads, or change what the body sees, so then all fork now.
            # Otherwise the first worker is at work while the others are being forked.
            for worker in range(1 if work.is_indexed and not work.is_streamed else needed):
                boards[worker].reset()
                began = thread_time()
                self.links[worker] = self._fork_worker(worker)
                self.launch_seconds = thread_time() - began
                if is_cautious and not worker and (reason := fork_safety.doubts_after_fork()):
                    self.kill(worker)
                    raise UnsafeToFork(reason)
            if work.is_streamed:
                self._template = self._fork(self._serve_as_template, workers)
                self._template.channel.socket.setblocking(True)
        except BaseException:
            self.release()
            raise

    def launch(self, worker: int) -> Link:
        if self._template is None:
            if reason := fork_safety.hopeless():
                raise UnsafeToFork(reason)
            return self._fork_worker(worker)
        with processes.launching:
            link = Link()
            files = [File(os.dup(link.far_socket.fileno())), *link.far_lifeline]
            pid = self._ask_template(_LAUNCH, worker, files)
            if pid is None:
                raise BackendError("A worker has died, and so has the process that replaces them.")
            link.connect(pid, partial(self._ask_template, _POLL, pid, []))
        return link

    def release(self) -> None:
        dismiss([link for link in self.links if link], wait=False, parent=self._template)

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
            pid = _fork_quietly()
            # By both: whichever runs first keeps the other waiting for its core.
            _nudge(pid, self._cores[number % len(self._cores)], self._cores)
            if pid == 0:
                serve(link.far_socket)
            link.connect(pid, child_poll(pid))
        return link

    def _ask_template(self, request: int, subject: int, files: list[File]) -> int | None:
        assert self._template
        channel = self._template.channel
        try:
            channel.post(request, Parcel(b"", (), files), subject)
            channel.flush()
            while not (replies := channel.receive()):
                pass
        except EOFError, OSError:
            return None if request == _LAUNCH else 1
        return replies[0].second if replies[0].first else None

    def _serve_as_template(self, connection: socket.socket) -> NoReturn:
        """Fork replacements from the state that the loop began in.

        A stream's consumer runs in the caller, and may have changed anything by then.
        """
        try:
            gc.freeze()
            channel = Channel(connection)
            polls: dict[int, Poll] = {}
            while True:
                for request, subject, _, parcel, _ in channel.receive():
                    answer: int | None
                    if request == _POLL:
                        answer = polls[subject]()
                    elif answer := _fork_quietly():
                        polls[answer] = child_poll(answer)
                        parcel.files = ()
                    else:
                        far_socket = socket.socket(fileno=parcel.files[0].descriptor)
                        self._inheritance.serve(subject, far_socket)
                    channel.post(request, first=answer is not None, second=answer or 0)
                    channel.flush()
        finally:
            os._exit(0)


def _nudge(pid: int, core: int, allowed: list[int]) -> None:
    """A child often starts on its parent's core, and is left there for many milliseconds."""
    try:
        os.sched_setaffinity(pid, [core])
        os.sched_setaffinity(pid, allowed)
    except OSError:
        pass


def _fork_quietly() -> int:
    """Python warns about any other thread, even those known to be harmless."""
    silence = ("ignore", None, DeprecationWarning, None, 0)
    filters = warning_filters()
    filters.insert(0, silence)  # catch_warnings would make "once" warnings show again
    try:
        return os.fork()
    finally:
        filters.remove(silence)
