"""Taking unstarted iterations from busy workers when others have nothing to do."""

from collections import deque
from time import perf_counter

from parloop.backends import Session
from parloop.core.board import POSITION, REACHED, RECALL, SETTLE_SECONDS
from parloop.core.messages import BETWEEN, Chunk
from parloop.engine.backlog import Backlog
from parloop.engine.sizing import Sizer


class Balancer:
    """A recalled worker gives work back after its current iteration. If that is long, it is taken.

    `core.board` says why no iteration can then run twice.
    """

    def __init__(
        self, session: Session, queues: list[deque[Chunk]], backlog: Backlog, sizer: Sizer
    ) -> None:
        self._sizer = sizer
        self._session = session
        self._queues = queues
        self._backlog = backlog
        self.recalled: set[int] = set()
        self._unanswered: dict[int, float] = {}
        self._idle_since: float | None = None

    def recall(self, worker: int) -> None:
        if worker not in self.recalled and (board := self._session.board(worker)):
            board.flags[RECALL] = 1
            self.recalled.add(worker)
            self._unanswered[worker] = perf_counter()

    def resume(self, worker: int) -> None:
        """For a worker that holds nothing any more."""
        if worker in self.recalled and (board := self._session.board(worker)):
            board.flags[RECALL] = 0
            self.recalled.discard(worker)
            self._unanswered.pop(worker, None)

    def note_hand_out(self) -> None:
        """Work that was just handed out must not be recalled before it has had time to start."""
        self._idle_since = None

    def rebalance(self, idle: int) -> float | None:
        """Gives the seconds after which to call again, if there is a reason to."""
        if not idle:
            return None
        now, patience = perf_counter(), self._sizer.patience
        if self._idle_since is None:
            self._idle_since = now
        waited = now - self._idle_since
        if waited < patience:
            return patience - waited
        for worker, since in list(self._unanswered.items()):
            if not self._queues[worker]:  # it has answered, and others have got what it gave back
                del self._unanswered[worker]
            elif now - since > SETTLE_SECONDS and self._take_from(worker):
                del self._unanswered[worker]
                self._sizer.note_slow_iteration(now - since)
                return 0.0
        spare = {worker: self._unstarted(worker) for worker in range(len(self._queues))}
        busiest = sorted(filter(spare.get, spare), key=spare.__getitem__, reverse=True)
        for worker in busiest[: max(idle - len(self._unanswered), 0)]:
            self.recall(worker)
        # Look again, ever less often: a worker that is still starting up may come to have spare.
        return min(SETTLE_SECONDS + waited / 8, 0.1)

    def _unstarted(self, worker: int) -> int:
        queue = self._queues[worker]
        board = self._session.board(worker) if queue and worker not in self.recalled else None
        if board is None:
            return 0
        position, count = board.cells[POSITION], 0
        # Before its first iteration, or a chunk that is slow to load would go to and fro for ever.
        has_begun = position == BETWEEN and board.cells[REACHED] > queue[0].start
        if position < 0 and not has_begun:
            return 0
        for chunk in reversed(queue):
            if chunk.start <= position < chunk.stop:
                return count + chunk.stop - position - 1
            count += len(chunk)
        return max(count - 1, 0)

    def _take_from(self, worker: int) -> bool:
        board = self._session.board(worker)
        assert board
        position = board.cells[POSITION]
        chunks = list(self._queues[worker])
        while chunks and not chunks[0].start <= position < chunks[0].stop:
            del chunks[0]
        for number, chunk in enumerate(chunks):
            keep = chunk.start if number else position + 1
            self._backlog.put(chunk.part(keep, chunk.stop, chunk.attempt if number else 0))
            chunk.stop = keep
        return bool(chunks)
