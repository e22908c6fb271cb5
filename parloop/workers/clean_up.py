"""What Python does at exit, for a forked worker: only for that which the worker itself has made.

A true exit would run the caller's handlers and finalisers too, and remove its temporary files.
"""

import atexit
import gc
import io
import sys
import weakref
from collections.abc import Callable, Container
from contextlib import suppress
from functools import partial
from typing import Any, Final

_FILES: Final = frozenset({io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom})


def flush_files() -> None:
    """Those that a body has left open. The garbage collector may close one without flushing it."""
    for file in _instances_of(_FILES):
        with suppress(OSError, ValueError):
            file.flush()


def _instances_of(classes: Container[Any]) -> list[Any]:
    return [found for found in gc.get_objects() if type(found) in classes]


class CleanUp:
    def __init__(self) -> None:
        self._handlers: list[tuple[Callable[..., Any], Callable[[], Any]]] = []
        # They are still told, for the sake of any process that the body forks.
        self._register_too, self._unregister_too = atexit.register, atexit.unregister
        vars(atexit).update(register=self._register, unregister=self._unregister)

    def run(self) -> None:
        """The inherited objects are frozen, which hides them from `gc.get_objects`."""
        steps = [handler for _, handler in reversed(self._handlers)]
        # It removes semaphores, such as that of tqdm's lock.
        finalize = getattr(sys.modules.get("multiprocessing.util"), "Finalize", None)
        if CleanUp not in _instances_of({type}):  # it is, if a body has called `gc.unfreeze`
            finalisers = _instances_of({weakref.finalize, finalize})
            steps += [flush_files, *(f for f in finalisers if getattr(f, "atexit", True))]
        for step in steps:
            with suppress(Exception):  # the caller is no longer listening
                step()

    def _register[F: Callable[..., Any]](self, function: F, /, *arguments: Any, **named: Any) -> F:
        self._handlers.append((function, partial(function, *arguments, **named)))
        self._register_too(function, *arguments, **named)
        return function

    def _unregister(self, function: Callable[..., Any], /) -> None:
        self._handlers = [pair for pair in self._handlers if pair[0] != function]
        self._unregister_too(function)
