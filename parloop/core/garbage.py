"""Dealings with Python's memory management.

An exception cannot leave a finaliser, so a Ctrl-C that meets one written in Python is lost. What a
loop leaves behind is therefore cleaned up by compiled code alone.
"""

import gc
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

_POOL_BYTES: Final = 1 << 14


class Living[T]:
    """A WeakSet whose members leave it without running Python code."""

    def __init__(self) -> None:
        self._references: set[weakref.ref[T]] = set()

    def add(self, member: T) -> None:
        self._references.add(weakref.ref(member, self._references.discard))

    def members(self) -> list[T]:
        return [member for ref in self._references.copy() if (member := ref()) is not None]

    def __len__(self) -> int:
        return len(self._references)


def plug_small_holes() -> list[int]:
    """For as long as the result is kept, Python's allocator has room for a few small objects.

    It always takes from the pool that last stopped being full. If that has a single hole, every
    temporary integer fills and frees it, and relinking the pool slows arithmetic by up to 15 %.
    """
    plugs = list(range(1000, 1064))
    for start in range(56):
        if id(plugs[start]) // _POOL_BYTES == id(plugs[start + 7]) // _POOL_BYTES:
            del plugs[start : start + 8]
            break
    return plugs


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
