"""parloop's few background threads. None holds a lock that a forked worker could need."""

import _thread
import atexit
import os
import sys
from collections.abc import Callable
from typing import Any, Final

native_ids: Final[set[int]] = set()
_errands: Final[set[_thread.LockType]] = set()


def start_thread(target: Callable[..., None], *arguments: Any) -> None:
    """A daemon. `threading` would wait for it to start, which is a twentieth of a small loop."""
    _thread.start_new_thread(_run, (target, arguments, None))


def start_errand(target: Callable[..., None], *arguments: Any) -> None:
    """Work that the caller need not wait for, but that is finished before the program ends."""
    running = _thread.allocate_lock()
    running.acquire()
    _errands.add(running)
    try:
        _thread.start_new_thread(_run, (target, arguments, running))
    except RuntimeError:  # the interpreter is shutting down
        _run(target, arguments, running)


def finish_errands() -> None:
    for running in _errands.copy():
        with running:
            pass


def _run(target: Callable[..., None], arguments: Any, running: _thread.LockType | None) -> None:
    native_ids.add(_thread.get_native_id())
    try:
        target(*arguments)
    finally:
        native_ids.discard(_thread.get_native_id())
        if running:
            _errands.discard(running)
            running.release()


atexit.register(finish_errands)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_errands.clear)
