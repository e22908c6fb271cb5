"""Letting a signal interrupt users' code at once, but parloop's bookkeeping never.

An exception between two steps of bookkeeping would leave half a message in a socket, or a process
that nobody knows of. Functions are marked rather than wrapped, so that no instruction lies between
"safe" and "unsafe": a handler looks up the stack, and the nearest marked function decides.
"""

import _signal  # type: ignore[import-not-found]
import importlib
import signal
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, Final

_marks: dict[CodeType, bool] = {}

# The wrappers in `signal` convert to and from enums, which takes 5 % of a small loop.
set_handler: Callable[[int, Any], Any] = _signal.signal
get_handler: Callable[[int], Any] = _signal.getsignal
DEFAULT_HANDLER: Final = _signal.SIG_DFL


def interruptible[Function: Callable[..., Any]](function: Function) -> Function:
    _marks[function.__code__] = True
    return function


def uninterruptible[Function: Callable[..., Any]](function: Function) -> Function:
    _marks[function.__code__] = False
    return function


def protect_imports() -> None:
    """For a worker that goes on after an interrupt. Half of NumPy can never be completed."""
    uninterruptible(importlib._bootstrap._find_and_load)  # type: ignore[attr-defined]


def may_interrupt(frame: FrameType | None) -> bool:
    while frame:
        if frame.f_code in _marks:
            return _marks[frame.f_code]
        frame = frame.f_back
    return True


class DeferredCtrlC:
    """Holds back a Ctrl-C that meets an uninterruptible function until `deliver` is called.

    One that meets a finaliser, which no exception can leave, is delivered again in the same way.
    """

    def __init__(self) -> None:
        self._previous: Any = None
        self._pending = False

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._report_unraisable, sys.unraisablehook = sys.unraisablehook, self._catch_lost
            self._previous = set_handler(signal.SIGINT, self._handle)
            if not callable(self._previous):
                self._restore()

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        handler = self._previous
        if handler is not None:
            self._restore()
            if self._pending and error_type is not KeyboardInterrupt:
                self._pending = False
                handler(signal.SIGINT, None)

    def deliver(self) -> None:
        if self._pending:
            self._pending = False
            self._previous(signal.SIGINT, None)

    def _restore(self) -> None:
        set_handler(signal.SIGINT, DEFAULT_HANDLER if self._previous is None else self._previous)
        self._previous = None
        if sys.unraisablehook == self._catch_lost:
            sys.unraisablehook = self._report_unraisable

    @uninterruptible
    def _catch_lost(self, unraisable: Any) -> None:
        if unraisable.exc_type is KeyboardInterrupt:
            self._pending = True
        else:
            self._report_unraisable(unraisable)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self._pending = True
        if self._previous and may_interrupt(frame):
            self.deliver()
