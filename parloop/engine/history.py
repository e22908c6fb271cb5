"""Remembering which short loops were over in no time, as when an optimiser calls one repeatedly.

Waking or forking a second worker costs more than such a loop. It starts on one; if it has become
slow after all, the others take their share a millisecond later, as in any uneven loop.
"""

from typing import Any, Final

from parloop.engine.state import State

_MOST_ITERATIONS: Final = 32
_QUICK_SECONDS: Final = 0.0002
_MOST_REMEMBERED: Final = 1000
_quick: set[tuple[Any, ...]] = set()


def _key(state: State) -> tuple[Any, ...] | None:
    feed, code = state.feed, getattr(state.job.body, "__code__", None)
    is_short = feed.is_indexed and feed.count and feed.count <= _MOST_ITERATIONS
    minds_its_worker = (
        "worker" in state.capture.names or state.plan.chunksize or state.plan.is_pinned
    )
    return (code, state.run.workers) if is_short and code and not minds_its_worker else None


def was_quick(state: State) -> bool:
    return _key(state) in _quick and not state.job.is_awaited


def note_finished(state: State) -> None:
    if key := _key(state):
        if len(_quick) > _MOST_REMEMBERED:
            _quick.clear()
        (_quick.add if state.run.body_seconds < _QUICK_SECONDS else _quick.discard)(key)
