"""Ending a worker when its caller is gone, however the caller died."""

import os
import signal
import sys
import time

from parloop.core.threads import start_thread

if sys.platform == "linux":
    import fcntl


def tie(lifeline: int, pid: int) -> None:
    """Have Linux kill a worker as soon as the other end of this pipe is closed.

    That works during a C call that holds the GIL. PDEATHSIG would fire as soon as the thread that
    forked had ended. Should the caller die before this call, the worker has no work yet, and exits.
    """
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, pid)
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def watch(lifeline: int | None) -> None:
    """In a worker, where `tie` can do nothing. Only the caller holds the pipe's other end."""
    if sys.platform != "linux":
        start_thread(_watch, lifeline)


def _watch(lifeline: int | None) -> None:
    if lifeline is not None:
        os.read(lifeline, 1)
    else:
        from multiprocessing import parent_process

        caller = parent_process()
        while caller is None or caller.is_alive():
            time.sleep(0.5)
    os._exit(1)
