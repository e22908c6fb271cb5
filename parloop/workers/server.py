"""A local worker process: it takes chunks from its caller until the connection closes."""

import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from time import perf_counter
from types import FrameType
from typing import Any, Final

from parloop.core.board import ABORT, POSITION, REACHED, Board
from parloop.core.interrupts import may_interrupt, set_handler, uninterruptible
from parloop.core.messages import BETWEEN, IDLE, STARTING, Chunk, Piece
from parloop.transport import libc
from parloop.transport.channel import EMPTY, Channel, Message
from parloop.transport.ledger import Ledger
from parloop.transport.parcel import Parcel
from parloop.transport.pickling import To, pack
from parloop.transport.unpacking import unpack
from parloop.workers.job import Job
from parloop.workers.output_queue import OutputQueue
from parloop.workers.relay import Relay
from parloop.workers.reports import pack_report
from parloop.workers.runner import Cancelled, Runner
from parloop.workers.ticker import Ticker

# Messages to a worker. A chunk's numbers are its start and stop; an empty parcel means the tables.
WELCOME: Final = 0
SETTINGS: Final = 1
JOB: Final = 2
CHUNK: Final = 3
END: Final = 4
STORE: Final = 9
PATCHES: Final = 10
# Messages from a worker. A report's numbers are the iterations that it covers.
REPORT: Final = 5
OUTPUT: Final = 6
FATAL: Final = 7
ENDED: Final = 8


class Server:
    job: Job
    tables: Sequence[Any] = ()

    def __init__(self, channel: Channel, board: Board, ledger: Ledger) -> None:
        self.channel = channel
        self.board = board
        self.ledger = ledger
        self._pid = os.getpid()
        self._sending = threading.RLock()
        self._exits = ExitStack()
        self._ticker = Ticker()
        self._runner: Runner | None = None
        self._has_failed = False
        self._was_cancelled = False
        self._loading = 0.0
        self._output = OutputQueue(self._send_output)
        self.relay = Relay(self._queue_output)
        set_handler(signal.SIGINT, self._cancel)
        libc.keep_freed_memory()

    @uninterruptible
    def serve(self) -> None:
        try:
            while True:
                for message in self.receive():
                    self._handle_safely(message)
        except EOFError, ConnectionError:
            self._exits.close()
            self._stop_children()

    def receive(self) -> list[Message]:
        return self.channel.receive()

    def handle(self, message: Message) -> None:
        if message.type == END:
            self.end_loop()
        elif not self._has_failed:
            self._run(message)

    def open_job(self) -> Runner:
        call = self.job.open(self.board.cells, self._exits)
        return Runner(self.job, call, self.board, self._send_report, self._ticker)

    def end_loop(self) -> None:
        self._runner = None
        try:
            self._exits.close()
        finally:
            self.relay.flush()

    def _handle_safely(self, message: Message) -> None:
        try:
            self.handle(message)
        except Cancelled:
            self._has_failed = True
        except BaseException as error:
            self._has_failed = True
            self.relay.flush()
            self.send(FATAL, pack(error, self.ledger, To.CALLER))
        if message.type == END:
            self._has_failed = self._was_cancelled = False
            self.send(ENDED)
        self.board.cells[POSITION] = IDLE

    def _run(self, message: Message) -> None:
        _, start, stop, parcel, _ = message
        cells = self.board.cells
        if self._runner is None:
            cells[POSITION] = STARTING
            self._runner = self.open_job()
        cells[REACHED], cells[POSITION] = start, BETWEEN
        began = perf_counter()
        contents = unpack(parcel, self.ledger) if parcel.size else None
        self._loading = perf_counter() - began
        chunk = Chunk.received(start, stop, contents, self.tables)
        # What is held dies with the worker, and these iterations might not run again.
        self._output.may_hold = not (chunk.is_suspect or self.job.retries or self.job.timeout)
        self._runner.run(chunk)

    @uninterruptible
    def send(
        self,
        type: int,
        parcel: Parcel = EMPTY,
        first: int = 0,
        second: int = 0,
        seconds: float = 0.0,
    ) -> None:
        if os.getpid() != self._pid:  # a process that the body has forked
            os._exit(0)
        if type != OUTPUT:
            self._output.flush()
        with self._sending:
            self.channel.post(type, parcel, first, second, seconds)
            self.channel.flush()

    def _queue_output(self, kind: str, content: Any) -> None:
        if os.getpid() == self._pid:
            self._output.put(kind, content)

    def _send_output(self, kind: str, content: Any) -> None:
        self.send(OUTPUT, pack((kind, content), self.ledger, To.CALLER))

    def _send_report(
        self, start: int, stop: int, pieces: list[Piece], last: bool, seconds: float
    ) -> int:
        if last:
            self.relay.flush()
            libc.flush_c_streams()
        began = perf_counter()
        parcel = pack_report(pieces, (last, seconds, self._loading), self.ledger)
        self._loading = 0.0
        self.send(REPORT, parcel, start, stop, perf_counter() - began)
        return parcel.size

    def _cancel(self, number: int, frame: FrameType | None) -> None:
        """A terminal's Ctrl-C reaches workers too, but it is for the caller to act on."""
        if self.board.flags[ABORT] and not self._was_cancelled and may_interrupt(frame):
            self._was_cancelled = True  # once only: `finally` blocks are left in peace
            raise Cancelled

    def _stop_children(self) -> None:
        """Pools that a body left running would outlive this process."""
        if multiprocessing := sys.modules.get("multiprocessing"):
            for child in multiprocessing.active_children():
                try:
                    if child.is_alive():
                        child.terminate()
                except AssertionError:
                    pass  # inherited from the caller, whose child it is
