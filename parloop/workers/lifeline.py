"""Ending a worker when its caller is gone, however the caller died."""

import os
import signal
import sys
import time

from parloop.core.threads import OwnThread

if sys.platform == "linux":
    import fcntl


def die_with_caller(lifeline: int | None) -> None:
    """``lifeline`` is a pipe whose other end only the caller holds."""
    if sys.platform == "linux" and lifeline is not None:
        # The kernel itself sends the signal when the pipe closes, so this works during a C call
        # that holds the GIL. PDEATHSIG would fire as soon as the thread that forked had ended.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
        try:
            os.read(lifeline, 1)
        except BlockingIOError:
            return
        os._exit(1)
    OwnThread(_watch, lifeline).start()


def _watch(lifeline: int | None) -> None:
    if lifeline is not None:
        os.read(lifeline, 1)
    else:
        from multiprocessing import parent_process

        caller = parent_process()
        while caller is None or caller.is_alive():
            time.sleep(0.5)
    os._exit(1)
