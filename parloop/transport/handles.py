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
    a forked worker reopens the files that are only read.
    """
    cls = type(value)
    if issubclass(cls, io.IOBase):
        if issubclass(cls, io.StringIO | io.BytesIO) or _is_console(value) or value.closed:
            return None
        return "an open file" if not library_depth or value.writable() else None
    if is_instance(value, "socket", "socket"):
        return "an open connection" if library_depth <= 2 and value.fileno() >= 0 else None
    if library_depth:
        return None
    if hasattr(cls, "rollback") or (hasattr(cls, "fetchone") and hasattr(cls, "execute")):
        return None if is_users_class(cls) else "a database connection"
    is_iterator = hasattr(cls, "__next__") and cls is not repeat
    return "an iterator" if is_iterator else None


def _is_console(stream: Any) -> bool:
    return any(
        stream is found for found in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    )
