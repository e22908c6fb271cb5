"""Dask: a client of the user's, a scheduler's address, or a local cluster."""

import time
import warnings
from contextlib import ExitStack
from typing import Any, Final

from parloop.backends.contract import Session, Work
from parloop.backends.engines.engine import Engine, require
from parloop.backends.engines.futures import RemoteSession
from parloop.backends.engines.threads import ThreadSession
from parloop.core.errors import BackendError
from parloop.core.interrupts import interruptible
from parloop.core.messages import BETWEEN, IDLE, Event, Lost
from parloop.transport.parcel import Parcel
from parloop.workers import guest

_ROLL_CALL_SECONDS: Final = 0.3
_RESTART_SECONDS: Final = 30.0


class Dask(Engine):
    name = "dask"

    def __init__(
        self, client: Any = None, address: str | None = None, **client_options: Any
    ) -> None:
        require("dask", "distributed")
        super().__init__(is_local=client is None and address is None)
        if self._is_local:
            require("dask", "distributed", "cryptography")
        if client_options and address is None:
            raise TypeError("options other than address= are for the Client at that address")
        self._client, self._address, self._options = client, address, client_options
        self.shares_memory = client is not None and client.scheduler.address.startswith("inproc")

    def connect(self, workers: int, exits: ExitStack) -> Any:
        from distributed import Client

        client = self._client
        if client is None:
            address, options = self._address, self._options
            if address is None:
                from parloop.backends.engines.dask_local import local_cluster

                address, security = exits.enter_context(local_cluster(workers))
                options = {"security": security}
            client = Client(address, set_as_default=False, **options)
            exits.callback(client.close)
        return Roster(client)

    def capacity(self, handle: Any) -> int:
        """Processes, since the threads of one take turns with a loop's chunks."""
        threads = handle.client.nthreads()
        return int(sum(threads.values()) if self.shares_memory else len(threads))

    def open_session(self, handle: Any, work: Work, workers: int) -> Session:
        if self.shares_memory:
            return ThreadSession(self.name, work, workers)
        return DaskSession(self.name, handle, work, workers)


class Roster:
    """Which of Dask's workers stands for each of parloop's.

    Tasks are tied to one worker. That way Dask cannot run a crashing chunk again by itself, and
    the end of a loop reaches everyone who took part.
    """

    def __init__(self, client: Any) -> None:
        self.client = client
        self.addresses: dict[int, str] = {}
        self.exports: dict[str, Parcel] = {}
        self._exported: dict[str, dict[str, Parcel]] = {}

    def call_roll(self) -> list[str]:
        alive = sorted(self.client.nthreads())
        self.addresses = {slot: found for slot, found in self.addresses.items() if found in alive}
        return alive

    @interruptible
    def address(self, worker: int, needs_own: bool) -> str:
        deadline = time.monotonic() + _RESTART_SECONDS
        while worker not in self.addresses:
            alive = self.call_roll()
            if free := [address for address in alive if address not in self.addresses.values()]:
                self.addresses[worker] = free[0]
            elif alive and not needs_own:
                return alive[worker % len(alive)]  # until a replacement turns up
            elif time.monotonic() > deadline:
                raise BackendError(
                    f"Dask has had no worker to offer for {_RESTART_SECONDS:.0f} seconds. If they "
                    "are still being started, call client.wait_for_workers(n) before the loop."
                )
            else:
                time.sleep(0.1)
        return self.addresses[worker]

    def missing_exports(self, address: str) -> tuple[bytes, ...]:
        sent = self._exported.get(address, {})
        self._exported[address] = now = dict(self.exports)
        return tuple(export.data for name, export in now.items() if sent.get(name) is not export)

    def submit(self, address: str, function: Any, argument: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # once to each is the least
            return self.client.submit(function, _Opaque(argument), workers=[address], pure=False)


class _Opaque:
    """Keeps Dask from searching an argument for tasks and keys."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _run_chunk(request: _Opaque) -> guest.Reply:
    return guest.run_chunk(request.value)


def _end_loop(loop: _Opaque) -> guest.Reply:
    return guest.end_loop(loop.value)


def discard(name: _Opaque) -> None:
    guest.discard(name.value)


class DaskSession(RemoteSession):
    will_be_ended = True

    def __init__(self, name: str, roster: Roster, work: Work, workers: int) -> None:
        super().__init__(name, work, workers, latency=0.012)
        self._roster = roster
        self._placed: dict[int, str] = {}
        self._visited: set[str] = set()
        roster.call_roll()
        self._roll_call_at = time.monotonic() + _ROLL_CALL_SECONDS

    def send(self, worker: int, request: guest.Request) -> Any:
        address = self._placed[worker] = self._roster.address(worker, self.work.is_pinned)
        request = request._replace(exports=self._roster.missing_exports(address))
        if address not in self._visited:
            self._visited.add(address)
            request = request._replace(job=self.job_bytes)
        return self._roster.submit(address, _run_chunk, request)

    def is_death(self, error: BaseException) -> bool:
        return type(error).__name__ in ("KilledWorker", "FutureCancelledError")

    def wait(self, timeout: float) -> list[Event]:
        events = super().wait(timeout)
        if time.monotonic() > self._roll_call_at:
            self._roll_call_at = time.monotonic() + _ROLL_CALL_SECONDS
            alive = self._roster.call_roll()
            for address in {self._placed[worker] for worker in self.running}.difference(alive):
                events += self._lose(address)
        return events

    def events_of(self, worker: int, future: Any) -> list[Event]:
        events = super().events_of(worker, _Fetched(future))
        if any(isinstance(event, Lost) for event in events):
            self._roster.call_roll()
            self.running = {worker: future, **self.running}
            return self._lose(self._placed[worker])
        return events

    def _lose(self, address: str) -> list[Event]:
        """Of chunks that shared a worker, only the first can have been running."""
        events: list[Event] = []
        for worker in [slot for slot in self.running if self._placed[slot] == address]:
            self.running.pop(worker).cancel()
            events.append(Lost(worker, f"at {address} died", IDLE if events else BETWEEN))
        return events

    def cancel(self) -> None:
        """Dask's own cancel would forget the task, and leave it running."""
        busy = [self._placed[worker] for worker in self.running]
        self._roster.client.run(guest.cancel_loop, self.loop, workers=busy, on_error="ignore")

    def finish(self, abort: bool) -> list[Event]:
        from distributed import fire_and_forget

        roster, events = self._roster, []
        endings = {found: roster.submit(found, _end_loop, self.loop) for found in self._visited}
        for address, ending in endings.items():
            is_awaited = self.work.job.setup and not any(
                self._placed[w] == address for w in self.running
            )
            while is_awaited and not ending.done() and address in roster.call_roll():
                time.sleep(0.01)
            if ending.status == "finished":
                events += self.decode(0, ending.result())
            elif address in roster.addresses.values():
                fire_and_forget(ending)
        return events


class _Fetched:
    """A result stays on its worker until asked for. If lost, Dask would wait for ever for it."""

    def __init__(self, future: Any) -> None:
        self._future = future

    def result(self) -> Any:
        from distributed import KilledWorker

        while True:
            try:
                return self._future.result(timeout=_ROLL_CALL_SECONDS)
            except TimeoutError:
                if not self._future.done():
                    self._future.cancel()
                    raise KilledWorker(self._future.key, None, 0) from None
