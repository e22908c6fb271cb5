"""What every worker of a loop needs to know, and the per-iteration options around the body."""

import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any, Final, NamedTuple

from parloop.core.binding import Binding
from parloop.core.board import ATTEMPT, DEADLINE, POSITION
from parloop.core.interrupts import interruptible, may_interrupt, protect_imports
from parloop.core.regroup import Associative, Rule
from parloop.core.values import MISSING
from parloop.workers.buffers import Detacher
from parloop.workers.random_streams import RandomStreams
from parloop.workers.setup import Setup

Call = Callable[..., Any]
_CLEAN_UP_NANOSECONDS: Final = 1_000_000_000
_CHUNK_SECONDS: Final = 0.05
_CHUNK_SECONDS_FOR_CONSUMER: Final = 0.02


class Retries(NamedTuple):
    limit: int
    wait: float
    on: type[BaseException] | tuple[type[BaseException], ...]


class Job(NamedTuple):
    body: Call
    binding: Binding
    setup: dict[str, Callable[[], Any]]
    globals: list[tuple[Any, str, Any]]  # a function, and a name and value for its module
    streams: RandomStreams | None
    retries: Retries | None
    timeout: float | None
    rule: Rule | None
    stops_at_failure: bool
    is_awaited: bool  # results are streamed or stored, so they should not linger in a worker
    is_bounded: bool  # the caller means to hold few results at a time
    keeps_state: bool  # the body has somewhere to keep a buffer between iterations
    detacher: Detacher | None
    displays: bool  # the body may show rich output in the caller's notebook
    may_keep_files: bool  # open for writing, in a cache
    is_sealed: bool  # see `transport.sealing`
    is_quick: bool  # it was over in no time when last run

    @property
    def needs_position(self) -> bool:
        """Whether the function that `open` gives relies on the board's POSITION being current."""
        return bool(self.streams or self.timeout or self.retries or self.setup)

    @property
    def chunk_seconds(self) -> float:
        """How long a chunk should last. Each takes a message both ways, and wakes the caller."""
        has_consumer = self.is_awaited and self.is_bounded
        return _CHUNK_SECONDS_FOR_CONSUMER if has_consumer else _CHUNK_SECONDS

    @property
    def sends_results_to_use_up(self) -> bool:
        """Whether a fold or a stream in the caller gets each result, and not workers' totals."""
        return self.is_bounded and self.rule is None

    @property
    def may_refill(self) -> bool:
        """Whether the body may overwrite a result that the plain loop would be done with."""
        return self.is_bounded and self.keeps_state

    @property
    def is_constant(self) -> bool:
        """Whether it holds none of the user's objects, so that loading it has no effects."""
        has_objects = self.setup or self.globals or self.streams or self.retries
        return self.is_sealed and not has_objects and type(self.rule) is not Associative

    def as_tuple(self) -> tuple[Any, ...]:
        """Each class that a pickle names takes as long as a dozen of these fields."""
        return (self.body, tuple(self.binding), *self[2:])

    @classmethod
    def from_tuple(cls, fields: tuple[Any, ...]) -> Job:
        return cls(fields[0], Binding(*fields[1]), *fields[2:])

    def export_globals(self, exits: ExitStack) -> None:
        for function, name, value in self.globals:
            namespace = function.__globals__
            exits.callback(_assign, namespace, name, namespace.get(name, MISSING))
            namespace[name] = value

    @interruptible
    def open(
        self, cells: Any, exits: ExitStack, setup: Setup | None = None, seeds_globals: bool = True
    ) -> Call:
        """Run `.setup`, and give a function of a row. Options that are not in use add nothing."""
        self.export_globals(exits)
        setup = setup or Setup(self.setup, self.body)
        extras = setup.enter(exits)
        call = self.binding.adapt(self.body, extras)
        if self.detacher:
            call = self.detacher.wrap(call, extras)
        if self.streams:
            call = _seeded(call, self.streams.starter(seeds_globals), cells)
        if extras and (streams := setup.streams(extras, self.streams, seeds_globals)):
            call = _seeded(call, streams.starter(), cells)
        if self.timeout:
            call = _Timed(call, self.timeout, cells, exits).call
        if self.retries and self.retries.limit:
            call = _retried(call, self.retries, cells)
        return call


def timeout_error(seconds: float) -> TimeoutError:
    return TimeoutError(f"The iteration ran for longer than .timeout({seconds:g}) allows.")


def _assign(namespace: dict[str, Any], name: str, value: Any) -> None:
    if value is MISSING:
        namespace.pop(name, None)
    else:
        namespace[name] = value


def _seeded(call: Call, start_streams: Callable[[int], None], cells: Any) -> Call:
    def seeded(*row: Any) -> Any:
        start_streams(cells[POSITION])
        return call(*row)

    return seeded


def _retried(call: Call, retries: Retries, cells: Any) -> Call:
    def retried(*row: Any) -> Any:
        try:
            while True:
                if attempt := cells[ATTEMPT]:  # also those used up in a worker that was killed
                    time.sleep(retries.wait * 2 ** (attempt - 1))
                try:
                    return call(*row)
                except retries.on:
                    if attempt >= retries.limit:
                        raise
                cells[ATTEMPT] = attempt + 1
        finally:
            cells[ATTEMPT] = 0

    return retried


class _Expired(BaseException):
    """Not an Exception, so that the body's own handlers let it through."""


class _Timed:
    """An alarm ends Python code and system calls. For the rest, the caller watches DEADLINE."""

    def __init__(self, call: Call, seconds: float, cells: Any, exits: ExitStack) -> None:
        self._call = call
        self._seconds = seconds
        self._cells = cells
        self._expired = False
        protect_imports()
        if hasattr(signal, "setitimer"):
            exits.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, self._ring))

    def call(self, *row: Any) -> Any:
        self._expired = False
        traceback = None
        try:
            try:
                self._set_alarm(self._seconds)
                result = self._call(*row)
            finally:
                self._set_alarm(0)
            if not self._expired:
                return result
        except _Expired as expired:
            self._set_alarm(0)
            traceback = tail = expired.__traceback__
            while tail and tail.tb_next and tail.tb_next.tb_next:
                tail = tail.tb_next
            if tail:
                tail.tb_next = None  # the signal handler's frame
        try:
            raise timeout_error(self._seconds).with_traceback(traceback)
        finally:
            traceback = tail = None  # they lead back to this frame, and to the body's variables

    def _set_alarm(self, seconds: float) -> None:
        self._cells[DEADLINE] = time.monotonic_ns() + int(seconds * 1e9) if seconds else 0
        if hasattr(signal, "setitimer"):
            signal.setitimer(signal.ITIMER_REAL, seconds, 0.02)

    def _ring(self, number: int, frame: FrameType | None) -> None:
        if self._cells[DEADLINE] and not self._expired and may_interrupt(frame):
            self._expired = True
            self._cells[DEADLINE] = time.monotonic_ns() + _CLEAN_UP_NANOSECONDS
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise _Expired
