"""What is known about a run while it goes on, and afterwards."""

import threading
from array import array
from time import perf_counter
from typing import Any, Final, NamedTuple

_MOST_SPELLS: Final = 512


class Failure(NamedTuple):
    index: int  # type: ignore[assignment]  # 0-based, over all levels
    variables: dict[Any, Any]
    exception: BaseException


class Spell(NamedTuple):
    """A stretch of one worker's time, in seconds from the start of the loop."""

    start: float
    end: float
    body: float
    transfer: float


class Run:
    """One run of a loop, as `last_run` gives it."""

    def __init__(self, backend: str, reason: str, workers: int) -> None:
        self.backend = backend
        self.reason = reason
        self.workers = workers
        self.elapsed = 0.0
        self.finished = 0
        self.failures: list[Failure] = []
        self.partial: dict[int, Any] = {}
        # Not objects: born among the results, each would keep a block of their memory from going.
        self._spells: dict[int, array[float]] = {}
        self._began = perf_counter()

    def note_time(self) -> None:
        self.elapsed = perf_counter() - self._began

    def note_spell(self, worker: int, body: float, transfer: float) -> None:
        end = perf_counter() - self._began
        numbers = self._spells.setdefault(worker, array("d"))
        numbers.extend((max(end - body - transfer, 0.0), end, body, transfer))
        if len(numbers) == 4 * _MOST_SPELLS:  # a stream may never end
            spells = _as_spells(numbers)
            del numbers[:]
            for a, b in zip(spells[::2], spells[1::2]):
                numbers.extend((a.start, b.end, a.body + b.body, a.transfer + b.transfer))

    @property
    def timeline(self) -> dict[int, list[Spell]]:
        return {worker: _as_spells(numbers) for worker, numbers in self._spells.items()}

    @property
    def body_seconds(self) -> float:
        return sum([sum(numbers[2::4]) for numbers in self._spells.values()])

    def plot(self, ax: Any = None) -> Any:
        """Draw each worker's timeline with matplotlib, and return the axes."""
        from parloop.timing.plots import timeline

        return timeline(self, ax)

    def __repr__(self) -> str:
        spells = [spell for spells in self.timeline.values() for spell in spells]
        available = self.workers * self.elapsed or 1e-9
        spent = {"body": self.body_seconds, "transfer": sum(s.transfer for s in spells)}
        spent["idle"] = max(available - sum(spent.values()), 0.0)
        failed = f" ({len(self.failures):,} failed)" * bool(self.failures)
        lines = [
            f"{self.finished:,} iteration{'s' * (self.finished != 1)}{failed} in "
            f"{self.elapsed:.3f} s on {self.workers} worker{'s' * (self.workers != 1)}",
            f"backend   {self.backend}: {self.reason}",
            *(f"{name:9} {time / available:4.0%} {time:9.3f} s" for name, time in spent.items()),
        ]
        return "\n".join(lines)


def _as_spells(numbers: array[float]) -> list[Spell]:
    return [Spell(*numbers[start : start + 4]) for start in range(0, len(numbers), 4)]


_latest = threading.local()


def last_run() -> Run | None:
    """The calling thread's latest loop, or None before its first."""
    return getattr(_latest, "run", None)


def remember(run: Run) -> None:
    _latest.run = run
