"""Dealings with Python's memory management.

An exception cannot leave a finaliser, so a Ctrl-C that meets one written in Python is lost. What a
loop leaves behind is therefore cleaned up by compiled code alone.
"""

import gc
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ClassVar, Final

_POOL_BYTES: Final = 1 << 14
_MANY_CONTAINERS: Final = 5000
_GROWTH_PER_COLLECTION: Final = 1.25  # as in Python's own rule for the oldest generation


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
    if was_enabled := gc.isenabled():  # or another thread's pause could end in between, for good
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Tenure:
    """Puts a loop's results straight into the collector's oldest generation, if they are many.

    They are all kept, yet on their way there each would be examined twice or more, which takes
    longer than unpickling it.
    """

    _blocks: ClassVar[int | None] = None  # in use when there was last no garbage among such results

    def __init__(self) -> None:
        self._containers = 0
        self._is_possible: bool | None = None

    def load[T](self, load: Callable[[], T]) -> T:
        if self._containers > _MANY_CONTAINERS and self._is_possible is None:
            self._is_possible = gc.isenabled() and _can_promote()
            if self._is_possible:
                self._collect_earlier_results()
        if self._is_possible:
            gc.collect(1)  # so that nothing else is young
        with collector_paused():
            before = gc.get_count()[0]
            loaded = load()
            new = gc.get_count()[0] - before
            if self._is_possible and new > gc.get_threshold()[0] and _can_promote():
                gc.freeze()
                gc.unfreeze()
        self._containers += new
        return loaded

    @classmethod
    def _collect_earlier_results(cls) -> None:
        """Python does not count them toward a full collection, so their cycles would pile up."""
        blocks = sys.getallocatedblocks()
        if cls._blocks is not None and blocks >= _GROWTH_PER_COLLECTION * cls._blocks:
            gc.collect()
            blocks = cls._blocks = sys.getallocatedblocks()
        cls._blocks = min(blocks, cls._blocks or blocks)


def _can_promote() -> bool:
    """Not if that would thaw what was frozen, or where the collector has no three generations."""
    has_generations = all(gc.get_threshold()) and "free-threading" not in sys.version
    return has_generations and not gc.get_freeze_count()
