"""Dealings with Python's garbage collection.

An exception cannot leave a finaliser, so a Ctrl-C that meets one written in Python is lost. What a
loop leaves behind is therefore cleaned up by compiled code alone.
"""

import gc
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

T = TypeVar("T")


class Living(Generic[T]):
    """A WeakSet whose members leave it without running Python code."""

    def __init__(self) -> None:
        self._references: set[weakref.ref[T]] = set()

    def add(self, member: T) -> None:
        self._references.add(weakref.ref(member, self._references.discard))

    def members(self) -> list[T]:
        return [member for ref in self._references.copy() if (member := ref()) is not None]

    def __len__(self) -> int:
        return len(self._references)


@contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes many objects and no garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
