"""Remembering how long short loops took, as when an optimiser calls one repeatedly.

Waking or forking a second worker costs more than such a loop. It starts on one; if it has become
slow after all, the others take their share, as in any uneven loop.
"""

from math import inf
from typing import Any, Final

from parloop.engine.feed import Feed
from parloop.engine.plan import Plan
from parloop.transport.capture import Capture

_MOST_QUICK_ITERATIONS: Final = 32
_QUICK_SECONDS: Final = 0.0002
_WORK_PER_LAUNCH: Final = 2  # a fork also costs both sides page faults, and so pays only for more
_MOST_REMEMBERED: Final = 1000
_paces: dict[tuple[Any, int], float] = {}  # seconds for each iteration, by code and workers


def needs_every_worker(plan: Plan, capture: Capture) -> bool:
    """Whether the loop could tell that it was not shared out among all of them."""
    return bool(plan.chunksize or plan.is_pinned or capture.names & {"worker", "getpid"})


class History:
    def __init__(self, body: Any, feed: Feed, workers: int, is_usable: bool) -> None:
        code = getattr(body, "__code__", None)
        self._count = (feed.count or 0) if is_usable and code and feed.is_indexed else 0
        self._key = code, workers
        self._expected_seconds = _paces.get(self._key, inf) * self._count if self._count else inf

    @property
    def was_quick(self) -> bool:
        """So quick that even a worker that is already running is not worth waking."""
        return self._count <= _MOST_QUICK_ITERATIONS and self._expected_seconds < _QUICK_SECONDS

    def seconds_alone(self, launch_seconds: float) -> float | None:
        """How long the first worker should have the loop to itself. None to share it at once."""
        too_little = _WORK_PER_LAUNCH * launch_seconds
        if self.was_quick or self._expected_seconds < too_little:
            return 2 * too_little  # after which the loop has evidently become slower
        return None

    def note_finished(self, seconds: float) -> None:
        if self._count:
            if len(_paces) > _MOST_REMEMBERED:
                _paces.clear()
            _paces[self._key] = seconds / self._count
