"""The iterations that no worker holds: those given back, and those not yet read."""

from collections.abc import Callable
from heapq import heappop, heappush

from parloop.core.messages import Chunk
from parloop.engine.feed import Feed


class Backlog:
    """It hands out the earliest first. ``sift`` leaves out what a checkpoint has."""

    def __init__(self, feed: Feed, sift: Callable[[Chunk], list[Chunk]] | None) -> None:
        self._feed = feed
        self._sift = sift
        self._returned: list[tuple[int, Chunk]] = []
        self._skipped = 0

    def __bool__(self) -> bool:
        return bool(self._returned) or not self._feed.is_finished

    @property
    def start(self) -> int:
        return self._returned[0][0] if self._returned else self._feed.position

    @property
    def remaining(self) -> int | None:
        """In the stretch that the next chunk comes from."""
        if self._returned:
            return len(self._returned[0][1])
        return None if self._feed.count is None else max(self._feed.count - self._feed.position, 1)

    def put(self, chunk: Chunk) -> None:
        if chunk:
            heappush(self._returned, (chunk.start, chunk))

    def take(self, size: int, sharing: int | None = None) -> Chunk | None:
        """None if all that was read was empty or already done.

        Only if it is known how many workers are ``sharing`` the rest, the chunk may be smaller.
        """
        if not self._returned:
            feed = self._feed
            chunk = feed.read(max(size, self._skipped), is_exact=sharing is None)
            if sharing and feed.count is None and feed.is_finished:  # only now is its end known
                size = -(-len(chunk) // sharing)
            elif self._sift is None:
                return chunk or None
            for part in self._sift(chunk) if self._sift else [chunk]:
                self.put(part)
            # Finished work is passed over in ever larger steps.
            self._skipped = 0 if self._returned else min(2 * len(chunk), 4096)
            if not self._returned:
                return None
        _, chunk = heappop(self._returned)
        middle = min(chunk.start + size, chunk.stop)
        self.put(chunk.part(middle, chunk.stop))
        return chunk.part(chunk.start, middle, chunk.attempt)
