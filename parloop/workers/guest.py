"""Running chunks inside another engine's worker process, and leaving it as it was found.

Requests and replies hold only bytes and plain values, so any engine's own pickling will do.
"""

import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, Final, NamedTuple

from parloop.core.errors import LOADING_NOTE, BackendError
from parloop.core.messages import Chunk, Piece
from parloop.core.threads import start_thread
from parloop.transport.ledger import Ledger
from parloop.transport.parcel import Parcel
from parloop.transport.pickling import To, pack
from parloop.transport.unpacking import unpack
from parloop.workers import identity
from parloop.workers.job import Job
from parloop.workers.random_streams import reseed_globals
from parloop.workers.relay import Relay
from parloop.workers.reports import pack_report
from parloop.workers.settings import Settings, Snapshot
from parloop.workers.visit import Visit

_IDLE_SECONDS_BEFORE_FORGETTING: Final = 30.0

Reply = list[tuple[Any, ...]]  # each is ("report", start, stop, data), ("output", data) or the like
NEEDS_JOB: Final[Reply] = [("needs job",)]


class Request(NamedTuple):
    loop: str
    job: bytes | Callable[[], bytes] | None  # None if the worker is thought to have it
    python: tuple[int, int]
    settings: Snapshot
    will_be_ended: bool
    displays: bool
    worker: tuple[int, int]  # id and count
    chunk: tuple[int, int, bytes]  # start, stop, and inputs that did not come with the job
    seconds: float
    exports: tuple[bytes, ...] = ()


class _Stay(NamedTuple):
    visit: Visit
    ledger: Ledger
    tables: Any
    request: Request


def process_identity() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


def run_chunk(request: Request) -> Reply:
    return _host(os.getpid()).call(lambda host: host.run(request))


def end_loop(loop: str) -> Reply:
    return _host(os.getpid()).call(lambda host: host.end(loop))


def cancel_loop(loop: str) -> None:
    if stay := _host(os.getpid()).stays.get(loop):
        stay.visit.cancel()


def discard(name: str) -> None:
    _host(os.getpid()).store.pop(name, None)


class _Host:
    def __init__(self) -> None:
        self.stays: dict[str, _Stay] = {}
        self.store: dict[str, Any] = {}
        self._last_seen: dict[str, float] = {}
        self._settings = Settings()
        self._thread = ThreadPoolExecutor(1, "parloop")
        self._is_watched = False

    def call(self, action: Callable[[_Host], Reply]) -> Reply:
        """One chunk at a time and in one thread: they share streams, generators and connections."""
        if threading.current_thread() is threading.main_thread():
            return action(self)
        return self._thread.submit(action, self).result()

    def run(self, request: Request) -> Reply:
        if request.loop not in self.stays and request.job is None:
            return NEEDS_JOB
        reply: Reply = []
        ledger = stay.ledger if (stay := self.stays.get(request.loop)) else Ledger(is_forked=False)
        start, stop, inputs = request.chunk

        def send(start: int, stop: int, pieces: list[Piece], last: bool, seconds: float) -> int:
            data = pack_report(pieces, (last, seconds, 0.0), ledger, in_one_piece=True).data
            reply.append(("report", start, stop, data))
            return len(data)

        self._last_seen.pop(request.loop, None)
        with self._lent(request, ledger, reply):
            for export in request.exports:
                identity.update_store(self.store, Parcel(export))
            stay = stay or self._admit(request, ledger)
            self._settings.apply_after_loading()
            contents = unpack(Parcel(inputs), ledger) if inputs else None
            stay.visit.run(
                Chunk.received(start, stop, contents, stay.tables), request.seconds, send
            )
        if not request.will_be_ended:
            self._forget_later(request.loop)
        return reply

    def end(self, loop: str) -> Reply:
        reply: Reply = []
        if stay := self.stays.pop(loop, None):
            with self._lent(stay.request, stay.ledger, reply):
                stay.visit.end()
        return reply

    def _admit(self, request: Request, ledger: Ledger) -> _Stay:
        if request.python != sys.version_info[:2]:
            raise BackendError(
                f"The worker on {socket.gethostname()} runs Python {sys.version.split()[0]}, and "
                f"the caller {'.'.join(map(str, request.python))}. Use the same minor version."
            )
        data = request.job() if callable(request.job) else request.job
        try:
            fields, tables, ledger.inputs = unpack(Parcel(data or b""), ledger)
        except Exception as error:
            error.add_note(LOADING_NOTE)
            error.add_note(f"That worker is on {socket.gethostname()}.")
            raise
        reseed_globals()
        for earlier in list(self._last_seen)[:-1]:  # one other loop may be taking turns with this
            self._forget(earlier)
        visit = Visit(Job.from_tuple(fields), request.will_be_ended)
        brief = request._replace(job=None, chunk=(0, 0, b""), exports=())
        stay = self.stays[request.loop] = _Stay(visit, ledger, tables, brief)
        return stay

    @contextmanager
    def _lent(self, request: Request, ledger: Ledger, reply: Reply) -> Iterator[None]:
        """The process looks like the caller's, and whatever it says goes into the reply."""

        def emit(kind: str, content: Any) -> None:
            reply.append(("output", pack((kind, content), ledger, To.CALLER, True).data))

        relay = Relay(emit, only_this_thread=True)
        identity.become(identity.Worker(*request.worker, self.store))
        ledger.mirrors.install()
        try:
            with self._settings.borrowed(request.settings):
                if request.displays:
                    relay.take_over_display(start_shell=True)
                yield
        except Exception as error:
            reply.append(("fatal", pack(error, ledger, To.CALLER, True).data))
        finally:
            ledger.mirrors.remove()
            identity.become(identity.CALLER)
            relay.detach()

    def _forget_later(self, loop: str) -> None:
        self._last_seen[loop] = time.monotonic()
        if not self._is_watched:
            self._is_watched = True
            start_thread(self._watch)

    def _watch(self) -> None:
        while True:
            time.sleep(_IDLE_SECONDS_BEFORE_FORGETTING / 3)
            for loop, moment in list(self._last_seen.items()):
                if time.monotonic() - moment > _IDLE_SECONDS_BEFORE_FORGETTING:
                    self._forget(loop)

    def _forget(self, loop: str) -> None:
        self._last_seen.pop(loop, None)
        self.stays.pop(loop, None)


@cache
def _host(pid: int) -> _Host:
    """By process id, since some engines fork their workers."""
    return _Host()
