"""The caller's hold on a local worker process."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from mmap import mmap
from typing import Final

from parloop.core import board
from parloop.core.board import Board
from parloop.core.errors import warning_filters
from parloop.core.garbage import Living
from parloop.core.threads import start_errand
from parloop.transport.channel import Channel
from parloop.transport.parcel import CAN_PASS_FILES, File
from parloop.workers.lifeline import tie

_EXIT_SECONDS: Final = 1.0
_HEAD_START_SECONDS: Final = 0.0003  # for the caller, which would have to share the GIL
_MOST_WORKERS: Final = 2048
Poll = Callable[[], int | None]  # the exit code (a signal's is negative), or None while it runs

# Held from a link's creation to its worker's start, so that no other worker inherits its far end.
launching = threading.RLock()
_links: Living[Link] = Living()


class Link:
    """A connection to a worker, and a pipe whose closing kills it: see `workers.lifeline`."""

    pid: int
    poll: Poll

    def __init__(self) -> None:
        _fill_standard_descriptors()
        near, self.far_socket = socket.socketpair()
        for end in near, self.far_socket:  # so that a sender rarely waits; the system may give less
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        self.channel = Channel(near, is_blocking=False)
        ends = list(map(File, os.pipe())) if CAN_PASS_FILES else []
        self.far_lifeline, self._lifeline = ends[:1], ends[1:]
        _links.add(self)

    def connect(self, pid: int, poll: Poll) -> None:
        self.pid, self.poll = pid, poll
        self.far_socket.close()
        for end in self.far_lifeline:
            tie(end.descriptor, pid)
        _give_way_to_caller(pid)
        self.far_lifeline = []

    def signal(self, number: int) -> None:
        if self.poll() is None:  # once it has been reaped, its number may be another's
            try:
                os.kill(self.pid, number)
            except ProcessLookupError:
                pass

    def kill(self) -> None:
        self.signal(getattr(signal, "SIGKILL", signal.SIGTERM))

    def wait(self, seconds: float) -> int | None:
        deadline, pause = time.monotonic() + seconds, 0.0002
        while (code := self.poll()) is None and time.monotonic() < deadline:
            time.sleep(pause)
            pause = min(2 * pause, 0.02)
        return code

    def close(self) -> None:
        self.channel.close()
        self._lifeline = []

    def bury(self) -> str:
        """Make sure that a worker whose connection has ended is dead, and say how it died."""
        code = self.wait(_EXIT_SECONDS / 10)
        if code is None:
            self.kill()
            code = self.wait(10 * _EXIT_SECONDS)
        self.close()
        return describe_exit(code)


def _fill_standard_descriptors() -> None:
    """If the program has closed one, a connection would get its number, and be taken for it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _give_way_to_caller(pid: int) -> None:
    """A worker that wakes would take the caller's core while it has others to serve.

    As a batch process it waits its turn, and has the same share of the processors as before.
    """
    try:
        if sys.platform == "linux" and os.sched_getscheduler(pid) == os.SCHED_OTHER:
            os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0))
    except OSError:
        pass


def new_boards[Memory: mmap](
    count: int, make_memory: Callable[[int], Memory]
) -> tuple[Memory, list[Board]]:
    if count > _MOST_WORKERS:
        raise ValueError(f"One machine can have {_MOST_WORKERS} workers at most, not {count}.")
    memory = make_memory(count * board.SIZE)
    return memory, [board.nth(memory, number) for number in range(count)]


def fork_quietly() -> int:
    """Python warns about any other thread, even those known to be harmless."""
    silence = ("ignore", None, DeprecationWarning, None, 0)
    filters = warning_filters()
    filters.insert(0, silence)  # catch_warnings would make "once" warnings show again
    try:
        return os.fork()
    finally:
        filters.remove(silence)


def child_poll(pid: int) -> Poll:
    code = None

    def poll() -> int | None:
        nonlocal code
        if code is None:
            try:
                found, status = os.waitpid(pid, os.WNOHANG)
                code = os.waitstatus_to_exitcode(status) if found else None
            except ChildProcessError:  # the program reaps all its children by itself
                code = 0
        return code

    return poll


def dismiss(links: list[Link], wait: bool, parent: Link | None = None) -> None:
    """Have workers exit, and after them the process that forked some of them.

    Taking down a large process is slow, so the caller need not wait for it.
    """
    if wait:
        _reap(links, parent)
    elif links or parent:
        start_errand(_reap, links, parent, _HEAD_START_SECONDS)


def _reap(links: list[Link], parent: Link | None, pause: float = 0) -> None:
    time.sleep(pause)
    for link in links:
        link.channel.close()
    deadline = time.monotonic() + _EXIT_SECONDS
    for link in links:
        link.wait(deadline - time.monotonic())
        link.bury()
    if parent:
        dismiss([parent], wait=True)


def describe_exit(code: int | None) -> str:
    if code is None or code >= 0:
        return f"exited with status {code} (a call to os._exit, or to exit() in compiled code)"
    name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
    if name == "SIGKILL":
        return "was killed by SIGKILL (most often for lack of memory: try fewer workers)"
    if name in ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGILL", "SIGFPE"):
        return f"was killed by {name} (a crash in compiled code)"
    return f"was killed by {name} (sent by another process or by the body)"


def _forget_in_child() -> None:
    """Any forked child that kept these open would keep workers alive after their caller."""
    global launching, _links
    launching = threading.RLock()
    for link in _links.members():
        link.close()
    _links = Living()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_in_child)
