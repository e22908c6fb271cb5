"""parloop's own errors and warnings."""

import os
import sys
import warnings
from types import FrameType, TracebackType
from typing import Any, Final

LOADING_NOTE: Final = "Raised while a worker was loading the body and what it captures."
_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


class ParloopError(Exception):
    """The base of the errors that come from parloop rather than from a body."""


class CaptureError(ParloopError):
    """The body uses a variable in a way that workers cannot reproduce."""


class TransferError(ParloopError):
    """A value cannot be carried between the caller and a worker."""


class BackendError(ParloopError):
    """A backend cannot run this loop."""


class WorkerLost(ParloopError):
    """An iteration killed its worker, and may not run again."""


class CheckpointError(ParloopError):
    """A checkpoint file cannot be used for this loop."""


class ParloopWarning(UserWarning):
    """The loop goes on, but something happened that its author should know."""


def _is_own_frame(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    return path.startswith(_PACKAGE_FOLDER) and not path.startswith(f"{_PACKAGE_FOLDER}conformance")


def from_users_frame(traceback: TracebackType | None) -> TracebackType | None:
    """Leave out the frames by which parloop got to the user's code."""
    while traceback and _is_own_frame(traceback.tb_frame):
        traceback = traceback.tb_next
    return traceback


def name_in_users_code(owner: object) -> str:
    """The variable that holds an object, where the loop was started."""
    frame = sys._getframe()
    while frame.f_back and _is_own_frame(frame):
        frame = frame.f_back
    names = (*frame.f_code.co_names, *frame.f_code.co_varnames, *frame.f_code.co_cellvars)
    scopes = frame.f_locals, frame.f_globals
    return next((n for n in names for scope in scopes if scope.get(n, names) is owner), "self")


def warning_filters() -> list[Any]:
    """The list in force. On free-threaded Python, `catch_warnings` keeps it in the context."""
    filters: list[Any] = warnings._get_filters()  # type: ignore[attr-defined]
    return filters


def warn(message: str) -> None:
    """Warn at the user's line, however deep in parloop this is called."""
    level, frame = 1, sys._getframe()
    while frame.f_back and _is_own_frame(frame):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, ParloopWarning, stacklevel=level)


def require_count(what: str, value: object, minimum: int) -> int:
    """Check an argument that counts something. NumPy's integers pass; booleans do not."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{what} must be a whole number, not {value!r}.")
    count: int = value.__index__()
    if count < minimum:
        raise ValueError(f"{what} must be at least {minimum}, not {count}.")
    return count


def require_callable(what: str, value: object) -> None:
    if not callable(value):
        raise TypeError(
            f"{what} must be a function, but it is of type {type(value).__name__}. "
            "Pass the function itself, without calling it: f, or lambda x: f(x, 2)."
        )
