"""Recognising files, connections and iterators."""

import io
import sys
from itertools import repeat
from typing import Any

from parloop.core.values import is_instance
from parloop.transport.modules import is_users_class


def handle_kind(value: Any, library_depth: int) -> str | None:
    """What to call an object that has a position or a peer, which workers cannot share.

    Inside a library's object, only what is beyond repair counts: connection pools reconnect, and
    a forked worker reopens the files that are only read, and can add lines to a log.
    """
    cls = type(value)
    if issubclass(cls, io.IOBase):
        if issubclass(cls, io.StringIO | io.BytesIO) or _is_console(value) or value.closed:
            return None
        is_unsafe = not library_depth or (value.writable() and not _appends_whole_lines(value))
        return "an open file" if is_unsafe else None
    if is_instance(value, "loguru._file_sink", "FileSink") and value._rotation_function:
        return "a rotating log file"  # one worker would move it while another writes
    if is_instance(value, "socket", "socket"):
        return "an open connection" if library_depth <= 2 and value.fileno() >= 0 else None
    if library_depth:
        return None
    if hasattr(cls, "rollback") or (hasattr(cls, "fetchone") and hasattr(cls, "execute")):
        return None if is_users_class(cls) else "a database connection"
    is_iterator = hasattr(cls, "__next__") and cls is not repeat
    return "an iterator" if is_iterator else None


def _appends_whole_lines(file: Any) -> bool:
    return getattr(file, "line_buffering", False) and "a" in getattr(file, "mode", "")


def _is_console(stream: Any) -> bool:
    return any(
        stream is found for found in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    )
