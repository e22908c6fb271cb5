"""Keeping a session's workers busy, and taking in what they report."""

import time
from collections import deque
from math import inf
from typing import Final

from parloop.backends import Session
from parloop.core.board import DEADLINE, POSITION
from parloop.core.errors import warn
from parloop.core.messages import FAILED, Chunk, Event, Fatal, Lost, Output, Report
from parloop.engine.backlog import Backlog
from parloop.engine.balancing import Balancer
from parloop.engine.recovery import Recovery
from parloop.engine.sizing import Sizer
from parloop.engine.state import State
from parloop.engine.window import Window

_WAIT_SECONDS: Final = 0.1
# A fork takes milliseconds. Meanwhile, the first workers may run dry, or finish the whole loop.
_HAND_OUT_SECONDS: Final = 0.002
_KILL_AFTER_NANOSECONDS: Final = 150_000_000  # past a deadline, for the worker's own alarm to act
# After a failure, earlier iterations get this long, so that a quick loop fails as the plain one.
_EARLIER_FAILURE_SECONDS: Final = 0.05


class Dispatcher:
    def __init__(self, state: State, session: Session) -> None:
        self._state = state
        self._session = session
        self._queues: list[deque[Chunk]] = [deque() for _ in range(session.size)]
        self._backlog = Backlog(state.feed, state.sift if state.checkpoint else None)
        self._sizer = Sizer(session, state.job, state.feed)
        self._balancer = Balancer(session, self._queues, self._backlog, self._sizer)
        self._recovery = Recovery(state.job, session.explain_failed_start)
        self._window: Window | None = None
        if state.job.is_bounded:
            self._window = Window(session.size, state.is_streamed, state.feed.is_indexed)
        self._joined = 0  # so many workers have had a chunk
        self._give_up_at: float | None = None
        # Only through a board can the others take their share after all.
        alone = state.history.seconds_alone(session.launch_seconds) if session.board(0) else None
        self._starts_alone = alone is not None
        self._alone_until = time.monotonic() + (alone or 0)

    def step(self) -> bool:
        """Do a round of work, and say whether there is more."""
        state = self._state
        timeout = self._hand_out()
        if any(self._queues):
            if state.job.timeout:
                timeout = min(timeout, self._kill_overdue())
            self._take_in(self._session.wait(timeout))
        if state.collector.first_failure and self._has_waited_for_earlier():
            state.collector.combine()
            raise state.collector.first_failure.exception
        if self._backlog and not self._window:
            self._hand_out()
        state.collector.combine()
        if self._window:
            self._window.note_held(state.collector.held())
            self._hand_out()  # before a consumer takes its time
        if self._backlog or any(self._queues):
            return True
        state.collector.combine()  # the last read may have ended a loop, or found stored results
        if state.feed.error:
            raise state.feed.error
        if state.checks.lost_write and state.run.finished:
            raise state.checks.lost_write
        return False

    def stop(self, abort: bool) -> None:
        events = self._session.stop(abort)
        if abort:  # the loop has its error already, but finished work is still worth having
            events = [event for event in events if not isinstance(event, Fatal)]
        self._take_in(events)

    def _hand_out(self) -> float:
        """Fill the queues, and give the seconds until they should be looked at again."""
        state, queues = self._state, self._queues
        if state.plan.is_pinned:
            while self._backlog and (own := self._backlog.take(1)):
                self._submit(own.start, own)
            return _WAIT_SECONDS
        is_automatic = state.plan.chunksize is None
        # A second chunk hides the time that a report and the next chunk spend in transit.
        depths = self._session.depth if is_automatic and self._sizer.has_estimate else 1
        takers = self._takers(depths) if self._backlog else []
        listen_at = time.monotonic() + _HAND_OUT_SECONDS if state.may_spare_workers else inf
        for number, worker in enumerate(takers):
            if not self._backlog:
                break
            if number and worker >= self._joined and time.monotonic() > listen_at:
                return 0.0
            if not queues[worker]:
                self._balancer.resume(worker)
            elif worker in self._balancer.recalled:
                continue
            # Shares shrink toward the end, and allow for what the queues hold already.
            sharing = len(queues) * depths if self._sizer.has_estimate else len(takers) - number
            if not (size := self._next_size(sharing)):
                break
            if sum(map(len, queues[worker])) > 2 * size:  # it would end long after the others
                continue
            if not (chunk := self._backlog.take(size, sharing if is_automatic else None)):
                return 0.0
            self._submit(worker, chunk)
        if is_automatic and not state.collector.first_failure:
            if self._joined == 1 and (pause := self._alone_until - time.monotonic()) > 0:
                return min(pause, _WAIT_SECONDS)
            wait = self._balancer.rebalance(len(queues) - sum(map(bool, queues)))
            return _WAIT_SECONDS if wait is None else wait
        return _WAIT_SECONDS / 10 if state.collector.first_failure else _WAIT_SECONDS

    def _takers(self, depths: int) -> list[int]:
        """A worker for each free place. Those that may have to be started first come last."""
        lengths = list(enumerate(map(len, self._queues[: self._joined])))
        running = [worker for depth in range(depths) for worker, held in lengths if held <= depth]
        return [*running, *range(self._joined, len(self._queues))]

    def _next_size(self, takers: int) -> int:
        state, start = self._state, self._backlog.start
        size = state.plan.chunksize or self._sizer.size(start, self._backlog.remaining, takers)
        if self._starts_alone:
            size, self._starts_alone = state.feed.count or 1, False
        if state.is_streamed and not (state.plan.chunksize or self._sizer.has_estimate):
            size = 1
        if failure := state.collector.first_failure:
            return max(0, min(size, failure.index - start))
        if self._window:
            running = sum(len(chunk) for queue in self._queues for chunk in queue)
            room = self._window.room(state.run.finished, running)
            if room == 0:  # only the iteration that all the others wait for may still go
                is_first = all(start < chunk.start for queue in self._queues for chunk in queue)
                return size if is_first else 0
            if room and not state.plan.chunksize:
                return min(size, room)
        return size

    def _submit(self, worker: int, chunk: Chunk) -> None:
        self._queues[worker].append(chunk)
        self._joined = max(self._joined, worker + 1)
        self._balancer.note_hand_out()
        self._sizer.note_inputs(len(chunk), self._session.submit(worker, chunk))

    def _take_in(self, events: list[Event]) -> None:
        """Results first: an error in what follows must not lose any."""
        for event in events:
            if isinstance(event, Report):
                self._take_report(event)
        for event in events:
            if isinstance(event, Output):
                if event.kind == "stderr":
                    self._recovery.last_words = (self._recovery.last_words + event.content)[-2000:]
                self._state.show(event)
            elif isinstance(event, Lost):
                self._take_loss(event)
            elif isinstance(event, Fatal):
                raise event.error

    def _take_report(self, report: Report) -> None:
        queue = self._queues[report.worker]
        chunk = queue[0]
        self._state.accept(report.pieces, chunk.rows)
        self._state.run.note_spell(report.worker, report.seconds, report.overhead + report.loading)
        self._sizer.note_report(report.stop - chunk.start, report)
        self._recovery.note_progress(report.worker)
        if self._window:
            self._window.note_report(report)
        if report.stop > chunk.start:
            chunk.start, chunk.attempt = report.stop, 0
        if report.last:
            self._backlog.put(queue.popleft())

    def _take_loss(self, lost: Lost) -> None:
        queue = self._queues[lost.worker]
        again, failure, warning = self._recovery.judge(lost, list(queue))
        queue.clear()
        for chunk in again:
            self._backlog.put(chunk)
        if failure:
            chunk, error = failure
            self._state.accept([(chunk.start, chunk.stop, FAILED, error)], chunk.rows)
        if warning and not self._state.collector.first_failure:
            warn(warning)

    def _kill_overdue(self) -> float:
        now = time.monotonic_ns() - _KILL_AFTER_NANOSECONDS
        for worker, queue in enumerate(self._queues):
            if queue and (board := self._session.board(worker)):
                position = board.cells[POSITION]
                if 0 < board.cells[DEADLINE] < now and worker not in self._recovery.overdue:
                    self._recovery.overdue[worker] = position
                    self._session.kill(worker)
        return _WAIT_SECONDS / 2

    def _has_waited_for_earlier(self) -> bool:
        """An ordered stream yields every result before the failure, as a generator would."""
        failure = self._state.collector.first_failure
        assert failure
        is_waiting = bool(self._backlog) and self._backlog.start < failure.index
        for worker, queue in enumerate(self._queues):
            if any(chunk and chunk.start < failure.index for chunk in queue):
                is_waiting = True
            elif queue:
                self._balancer.recall(worker)
        if self._state.is_streamed and self._state.plan.is_ordered:
            return not is_waiting
        self._give_up_at = self._give_up_at or time.monotonic() + _EARLIER_FAILURE_SECONDS
        return not is_waiting or time.monotonic() > self._give_up_at
