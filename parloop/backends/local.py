"""A session over worker processes on this machine. The calling thread does all the waiting."""

import os
import signal
import sys
import time
from abc import abstractmethod
from typing import Final

from parloop.backends.contract import Session, Work
from parloop.backends.processes import Link
from parloop.backends.shipment import Shipment
from parloop.core.board import ABORT, ATTEMPT, OVER, POSITION, REACHED, RECALL, Board
from parloop.core.interrupts import interruptible
from parloop.core.messages import STARTING, Chunk, Event, Fatal, Lost, Output, Report
from parloop.transport.channel import Message
from parloop.transport.sockets import wait_for
from parloop.transport.unpacking import unpack
from parloop.workers import server

_GRACE_SECONDS: Final = 0.6  # for `finally` blocks, within the second that Ctrl-C may take
_SIGNAL_SECONDS: Final = 0.02
_AWAKE_SECONDS: Final = 0.005 * hasattr(os, "sched_yield")
# A process that the body started may hold a dead worker's socket open, which hides its end.
_ROLL_CALL_SECONDS: Final = 0.2


class LocalSession(Session):
    def __init__(
        self, work: Work, shipment: Shipment, links: list[Link | None], boards: list[Board]
    ) -> None:
        self.size = len(boards)
        self.work = work
        self.shipment = shipment
        self.links = links
        self.boards = boards
        self._pid = os.getpid()
        self._reading: dict[int, int] = {}  # each worker under its socket's descriptor
        self._writing: set[int] = set()  # the descriptors that have output waiting
        self._chunks_held: dict[int, int] = {}  # by each worker that has joined the loop
        self._ending: set[int] = set()
        self._roll_call_at = time.monotonic() + _ROLL_CALL_SECONDS
        self._awake_until = time.monotonic() + _AWAKE_SECONDS * work.job.is_quick

    @abstractmethod
    def launch(self, worker: int) -> Link: ...

    def brief(self, worker: int, link: Link) -> None:
        """Post what a worker needs before its first chunk."""

    @abstractmethod
    def release(self) -> None:
        """The loop is over, and no remaining worker is running any part of it."""

    def board(self, worker: int) -> Board:
        return self.boards[worker]

    def submit(self, worker: int, chunk: Chunk) -> int:
        parcel = self.shipment.pack_chunk(chunk)
        link = self._link(worker) if worker in self._chunks_held else self.enlist(worker)
        self._chunks_held[worker] += 1
        link.channel.post(server.CHUNK, parcel, chunk.start, chunk.stop)
        self.flush(worker)
        return parcel.size

    def enlist(self, worker: int) -> Link:
        """Have a worker join the loop."""
        link, board = self.links[worker], self.boards[worker]
        if link is None:
            board.reset()
            link = self.links[worker] = self.launch(worker)
        self._chunks_held[worker] = 0
        self._reading[link.channel.socket.fileno()] = worker
        board.flags[RECALL] = board.flags[ABORT] = board.flags[OVER] = 0
        board.cells[POSITION] = STARTING  # it may have died since its last loop
        self.brief(worker, link)
        return link

    def wait(self, timeout: float) -> list[Event]:
        events: list[Event] = []
        readable, writable = self._select(min(timeout, _ROLL_CALL_SECONDS))
        for descriptor in writable:
            self.flush(self._reading[descriptor])
        for descriptor in readable:
            self._read(self._reading[descriptor], events)
        if time.monotonic() > self._roll_call_at:
            self._roll_call_at = time.monotonic() + _ROLL_CALL_SECONDS
            for worker in list(self._chunks_held):
                if self._link(worker).poll() is not None:
                    self._drain(worker, events)
        return events

    def kill(self, worker: int) -> None:
        self._link(worker).kill()

    def stop(self, abort: bool) -> list[Event]:
        events: list[Event] = []
        if os.getpid() != self._pid:
            return events  # a forked copy of an unfinished stream is being collected
        try:
            self._end_workers(abort, events)
        finally:
            for worker in list(self._ending):
                self.kill(worker)
            for worker in list(self._ending):
                self._link(worker).wait(10)
                self._drain(worker, events)
            self.release()
        return [event for event in events if not (abort and isinstance(event, Lost))]

    def _end_workers(self, abort: bool, events: list[Event]) -> None:
        for worker, held in self._chunks_held.items():
            if abort:
                self.boards[worker].flags[RECALL : ABORT + 1] = b"\1\1"
            if held or abort or self.work.job.setup:
                self._ending.add(worker)
                self._link(worker).channel.post(server.END)
                self.flush(worker)
            else:
                self.boards[worker].flags[OVER] = 1  # waking it for this would slow the next loop
        deadline = time.monotonic() + _GRACE_SECONDS
        signal_at = 0.0
        while self._ending and not (abort and time.monotonic() > deadline):
            if abort and time.monotonic() > signal_at and sys.platform != "win32":
                # Again and again, since a worker ignores a signal that meets its bookkeeping.
                signal_at = time.monotonic() + _SIGNAL_SECONDS
                for worker in self._ending:
                    self._link(worker).signal(signal.SIGINT)
            events += self.wait(_SIGNAL_SECONDS)

    @interruptible
    def _select(self, timeout: float) -> tuple[list[int], list[int]]:
        """Falling asleep and being woken would take much of a very short loop's time."""
        now = time.monotonic()
        deadline = now + timeout
        while now < min(self._awake_until, deadline):
            if any(ready := wait_for(self._reading, self._writing, 0)):
                return ready
            os.sched_yield()
            now = time.monotonic()
        return wait_for(self._reading, self._writing, max(deadline - now, 0))

    def _link(self, worker: int) -> Link:
        link = self.links[worker]
        assert link
        return link

    def flush(self, worker: int) -> None:
        link = self._link(worker)
        try:
            link.channel.flush()
        except ConnectionError:
            link.channel.unsent.clear()  # reading finds the end of its messages, then its death
        note = self._writing.add if link.channel.unsent else self._writing.discard
        note(link.channel.socket.fileno())

    def _read(self, worker: int, events: list[Event]) -> bool:
        """Whether there may be more."""
        try:
            messages = self._link(worker).channel.receive()
        except BlockingIOError:
            return False
        except EOFError:
            events.append(self._lose(worker))
            return False
        for message in messages:
            if message.type == server.ENDED:
                self._ending.discard(worker)
            else:
                events.append(self._decode(worker, message))
        return True

    def _drain(self, worker: int, events: list[Event]) -> None:
        while self._read(worker, events):
            pass
        if worker in self._chunks_held:
            events.append(self._lose(worker))

    def _decode(self, worker: int, message: Message) -> Event:
        kind, start, stop, parcel, seconds = message
        if kind == server.REPORT:
            event = self.shipment.unpack_report(worker, start, stop, parcel, seconds)
            self._chunks_held[worker] -= isinstance(event, Report) and event.last
            return event
        try:
            content = unpack(parcel, self.shipment.ledger)
        except Exception as error:
            error.add_note("Raised while reading a worker's output or error.")
            return Fatal(error)
        return Output(*content) if kind == server.OUTPUT else self.shipment.fatal(content)

    def _lose(self, worker: int) -> Lost:
        link = self._link(worker)
        del self._reading[link.channel.socket.fileno()]
        self._writing.discard(link.channel.socket.fileno())
        self.links[worker] = None
        del self._chunks_held[worker]
        self._ending.discard(worker)
        cause = link.bury()
        cells = self.boards[worker].cells
        return Lost(worker, cause, cells[POSITION], cells[REACHED], cells[ATTEMPT])
