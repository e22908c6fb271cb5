"""Undoing what a forked worker must not share with its caller."""

import _socket
import os
import signal
import stat
import sys
import threading
from collections.abc import Collection

from parloop.core.interrupts import DEFAULT_HANDLER, get_handler, set_handler

if sys.platform == "linux":
    import fcntl


def disown_descriptors(keep: Collection[int]) -> None:
    """Cut inherited connections, and take a private position in each file that is only read.

    A connection is replaced by one whose peer has hung up, rather than closed: a pool then sees
    that it was dropped and makes a new one, and no other file can take over its number.
    """
    dead, peer = _socket.socketpair()
    peer.close()
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor <= 2 or descriptor in keep or descriptor == dead.fileno():
            continue
        try:
            mode = os.fstat(descriptor).st_mode
            if stat.S_ISSOCK(mode):
                os.dup2(dead.fileno(), descriptor, inheritable=False)
            elif stat.S_ISREG(mode) and _is_only_read(descriptor):
                _reopen(descriptor, f"/proc/self/fd/{descriptor}")
        except OSError:
            pass  # the listing's own descriptor, or a file that may no longer be opened
    dead.close()
    nothing = os.open(os.devnull, os.O_RDONLY)
    if nothing:
        os.dup2(nothing, 0)
        os.close(nothing)


def _is_only_read(descriptor: int) -> bool:
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY


def _reopen(descriptor: int, path: str) -> None:
    private = os.open(path, os.O_RDONLY)
    os.lseek(private, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
    os.dup2(private, descriptor, inheritable=False)
    os.close(private)


def disown_signals() -> None:
    """The caller's handlers would run the caller's clean-up."""
    signal.set_wakeup_fd(-1)
    for number in signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD:
        if callable(get_handler(number)):
            set_handler(number, DEFAULT_HANDLER)


def disown_tqdm_lock() -> None:
    """It spans processes, so a worker that is killed inside a bar would hang the caller's bars."""
    if tqdm := getattr(sys.modules.get("tqdm"), "tqdm", None):
        lock, classes = threading.RLock(), [tqdm]
        for cls in classes:  # which grows
            cls.set_lock(lock)
            classes += cls.__subclasses__()
