"""One loop's stay with a worker that parloop does not own, which it reaches one task at a time."""

from contextlib import ExitStack
from time import perf_counter

from parloop.core.board import RECALL, Board
from parloop.core.messages import Chunk, Piece
from parloop.workers.job import Call, Job
from parloop.workers.runner import Runner, Send
from parloop.workers.setup import Setup
from parloop.workers.ticker import Ticker


class Visit:
    """Unless ``will_be_ended``, context managers from `.setup` last for one chunk."""

    def __init__(self, job: Job, will_be_ended: bool, seeds_globals: bool = True) -> None:
        self._job = job
        self._setup = Setup(job.setup, job.body)
        self._will_be_ended = will_be_ended
        self._seeds_globals = seeds_globals
        self._board = Board()
        self._ticker = Ticker()
        self._exits = ExitStack()
        self._call: Call | None = None
        self._is_cancelled = False

    def run(self, chunk: Chunk, seconds: float, send: Send) -> None:
        """No one can take work from here, so the rest is given back once time is up."""
        deadline = perf_counter() + seconds

        def send_in_time(
            start: int, stop: int, pieces: list[Piece], last: bool, body: float
        ) -> int:
            if perf_counter() > deadline:
                self._board.flags[RECALL] = 1
            return send(start, stop, pieces, last, body)

        self._board.flags[RECALL] = self._is_cancelled
        try:
            if self._call is None:
                self._call = self._job.open(
                    self._board.cells, self._exits, self._setup, self._seeds_globals
                )
            Runner(self._job, self._call, self._board, send_in_time, self._ticker).run(chunk)
        finally:
            if not self._will_be_ended or self._call is None:
                self.end()

    def cancel(self) -> None:
        """From any thread. The running iteration finishes."""
        self._is_cancelled = True
        self._board.flags[RECALL] = 1

    def end(self) -> None:
        self._call = None
        self._exits.close()
