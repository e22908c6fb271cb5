"""How far a loop may run ahead of its combiner or consumer."""

from collections.abc import Collection
from typing import Final

from parloop.core.messages import RESULTS, Piece, Report

_BYTES: Final = 48 << 20
_BYTES_PER_WORKER: Final = 8 << 20
_HELD_RESULTS: Final = 1 << 18
_FIRST_READ_AHEAD_PER_WORKER: Final = 16
_READ_AHEAD_PER_WORKER: Final = 1 << 15


class Window:
    """Results that wait for an earlier iteration are limited in number and in bytes.

    A stream's read-ahead starts small and grows with what has been consumed, so that taking a few
    results costs little more than those.
    """

    def __init__(self, workers: int, is_streamed: bool, is_indexed: bool) -> None:
        self._workers = workers
        self._is_streamed = is_streamed
        self._growth = 4 if is_indexed else 1  # an item that was taken from an iterator is gone
        self._byte_limit = max(_BYTES, _BYTES_PER_WORKER * workers)
        self._sizes: dict[int, int] = {}  # of each report, under its last piece's end
        self._held = 0
        self._held_pieces = 0
        self._held_results = 0
        self._held_bytes = 0

    def note_report(self, report: Report) -> None:
        if report.pieces:
            self._sizes[report.stop] = report.size
            self._count(report.pieces)

    def note_held(self, pieces: Collection[Piece]) -> None:
        """Behind a slow iteration they only pile up, and counting all anew would be quadratic."""
        if not pieces or len(pieces) != self._held_pieces:
            self._sizes = {piece[1]: self._sizes.get(piece[1], 0) for piece in pieces}
            self._held = self._held_pieces = self._held_results = self._held_bytes = 0
            self._count(pieces)

    def _count(self, pieces: Collection[Piece]) -> None:
        self._held_pieces += len(pieces)
        for start, stop, kind, _ in pieces:
            self._held += stop - start
            self._held_results += stop - start if kind is RESULTS else 1
            self._held_bytes += self._sizes.get(stop, 0)

    def room(self, finished: int, running: int) -> int | None:
        """How many more iterations may be handed out, or None for any number."""
        if self._held_bytes > self._byte_limit or self._held_results > _HELD_RESULTS:
            return 0
        if not self._is_streamed:
            return None
        consumed = finished - self._held
        allowed = _FIRST_READ_AHEAD_PER_WORKER * self._workers + self._growth * consumed
        allowed = min(allowed, _READ_AHEAD_PER_WORKER * self._workers)
        return max(0, min(allowed - self._held - running, allowed // (2 * self._workers)))
