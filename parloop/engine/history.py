"""Remembering which short loops were over in no time, as when an optimiser calls one repeatedly.

Waking or forking a second worker costs more than such a loop. It starts on one; if it has become
slow after all, the others take their share a millisecond later, as in any uneven loop.
"""

from typing import Any, Final

from parloop.engine.feed import Feed
from parloop.engine.plan import Plan
from parloop.transport.capture import Capture

_MOST_ITERATIONS: Final = 32
_QUICK_SECONDS: Final = 0.0002
_MOST_REMEMBERED: Final = 1000
Key = tuple[Any, int]
_quick: set[Key] = set()


def needs_every_worker(plan: Plan, capture: Capture) -> bool:
    """Whether the loop could tell that it was not shared out among all of them."""
    return bool(plan.chunksize or plan.is_pinned or capture.names & {"worker", "getpid"})


def key_of(body: Any, feed: Feed, workers: int) -> Key | None:
    """None for a loop that is too long to be remembered."""
    code = getattr(body, "__code__", None)
    is_short = feed.is_indexed and feed.count and feed.count <= _MOST_ITERATIONS
    return (code, workers) if is_short and code else None


def was_quick(key: Key | None) -> bool:
    return key in _quick


def note_finished(key: Key | None, seconds: float) -> None:
    if key:
        if len(_quick) > _MOST_REMEMBERED:
            _quick.clear()
        (_quick.add if seconds < _QUICK_SECONDS else _quick.discard)(key)
