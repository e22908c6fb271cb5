"""Sending a flood of lines or log records in batches, and anything less at once."""

import threading
from collections.abc import Callable
from itertools import groupby
from operator import itemgetter
from time import monotonic
from typing import Any, Final

from parloop.core.interrupts import uninterruptible
from parloop.core.values import ATOMS
from parloop.workers.ticker import Ticker

_AT_ONCE: Final = 200
_PER_SECOND: Final = 1000
_MOST_HELD: Final = 512
_LONGEST_HELD: Final = 4096


class OutputQueue:
    def __init__(self, send: Callable[[str, Any], None]) -> None:
        self.may_hold = False
        self._send = send
        self._held: list[tuple[str, Any]] = []
        self._lock = threading.RLock()
        self._ticker = Ticker()
        self._paid_until = 0.0

    @uninterruptible
    def put(self, kind: str, content: Any) -> None:
        with self._lock:
            if self.may_hold and self._is_flooded() and _can_be_held(kind, content):
                if not self._held:
                    self._ticker.start(self.flush)
                self._held.append((kind, content))
                if len(self._held) >= _MOST_HELD:
                    self.flush()
            else:
                self.flush()
                self._send(kind, content)

    @uninterruptible
    def flush(self) -> None:
        with self._lock:
            if held := self._held:
                self._held, self._ticker.action = [], None
                runs = groupby(held, itemgetter(0))
                self._send("batch", [(kind, [item for _, item in run]) for kind, run in runs])

    def _is_flooded(self) -> bool:
        if self._held or self._paid_until > (now := monotonic()) + _AT_ONCE / _PER_SECOND:
            return True
        self._paid_until = max(self._paid_until, now) + 1 / _PER_SECOND
        return False


def _can_be_held(kind: str, content: Any) -> bool:
    """It must be small, and certain to pickle later as it would now."""
    if kind == "log":
        fields = content[0]
        return len(fields["msg"]) < _LONGEST_HELD and ATOMS.issuperset(map(type, fields.values()))
    return kind in ("stdout", "stderr") and len(content) < _LONGEST_HELD
