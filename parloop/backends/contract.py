"""What a backend does: it starts workers, carries chunks and outcomes, and stops work.

Order, combining, errors, retries, seeds, progress and checkpoints are the engine's business.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from parloop.backends.cores import detect_cores
from parloop.core.board import Board
from parloop.core.messages import Chunk, Event
from parloop.transport.capture import Capture
from parloop.transport.parcel import Parcel
from parloop.transport.sealing import Seal
from parloop.workers.job import Job


class Work(NamedTuple):
    """One loop, as a backend sees it."""

    job: Job
    capture: Capture
    seal: Seal | None
    names: Sequence[str]  # of the variables, for messages
    tables: Sequence[Any]  # the inputs that are in memory; `Chunk.columns` may be this very list
    is_indexed: bool  # every chunk's columns are the tables
    count: int | None  # type: ignore[assignment]  # of iterations, where it is known
    has_steady_inputs: bool  # no function of the user's can refill an input between two chunks
    # By address, the inputs that need not travel with a chunk, as any worker or a fork has them.
    captured_inputs: Callable[[], dict[int, Any]]
    inherited_inputs: Callable[[], dict[int, Any]]
    has_fixed_chunks: bool
    is_streamed: bool
    is_pinned: bool  # iteration n must run on worker n


class Session(ABC):
    """The workers of one loop, numbered from 0. Each runs its chunks in the order given."""

    name: str
    size: int
    reason = ""  # why the backend that was asked for handed over to this one
    inherits_tables = False  # so that a chunk of them costs nothing to hand out or take back
    depth = 2  # how many chunks a worker may hold
    latency = 0.0  # seconds that a chunk's round trip costs beyond pickling
    launch_seconds = 0.0  # that the caller spends on each further worker, at its first chunk

    @abstractmethod
    def submit(self, worker: int, chunk: Chunk) -> int:
        """Queue a chunk without waiting, and give its size in bytes. A lost worker is replaced."""

    @abstractmethod
    def wait(self, timeout: float) -> list[Event]:
        """What has happened, as soon as anything has. Ctrl-C is noticed between calls."""

    @abstractmethod
    def stop(self, abort: bool) -> list[Event]:
        """End the loop, interrupting what still runs if ``abort``, and give the last events."""

    def board(self, worker: int) -> Board | None:
        """With a board, the engine can take work back, enforce timeouts and place a crash."""
        return None

    def kill(self, worker: int) -> None:
        """Needed if the backend `can_kill`. The worker is then reported as lost."""
        raise NotImplementedError

    def explain_failed_start(self) -> str:
        """The output of workers that die before they can relay any."""
        return ""


class Backend(ABC):
    name: str
    can_kill = False  # its sessions have boards, and so it can honour `.timeout` and `.retries(0)`
    shares_memory = False  # bodies see and change the caller's own objects
    may_fork = False  # so that inputs in memory when workers start need not be sent

    @property
    def workers(self) -> int:
        """How many workers a loop gets unless it says otherwise."""
        return detect_cores()

    @abstractmethod
    def start(self, work: Work, workers: int) -> Session | None:
        """Get workers ready for a loop. None has the caller run it."""

    def close(self) -> None:  # noqa: B027
        """Called when a backend that parloop made from a name is no longer registered."""

    @property
    def is_stopped(self) -> bool:
        return False

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, str) and other == self.name)

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<parloop backend {self.name!r}>"


class Pool(Backend):
    """The workers behind a `Cluster`."""

    @abstractmethod
    def store(self, name: str, export: Parcel | None) -> None:
        """Have every worker, now and later, hold an export or drop it. It must not block."""


class Sequential(Backend):
    name = "sequential"
    shares_memory = True

    @property
    def workers(self) -> int:
        return 1

    def start(self, work: Work, workers: int) -> None:
        return None
