"""How much faster a loop gets with more workers."""

from collections.abc import Callable, Iterable
from functools import partial
from time import perf_counter
from typing import Any

from parloop.backends.registry import get_workers
from parloop.core.errors import require_count
from parloop.loop.loop import Loop, times
from parloop.timing import plots
from parloop.timing.table import Timings

_SECONDS_FOR_REPEATS = 0.5
_MOST_REPEATS = 5


def scaling(
    loop: Loop[Any], body: Callable[..., Any], workers: Iterable[int] | None, backend: object
) -> Timings:
    if workers is None:
        most = get_workers()
        workers = sorted({most, *(1 << power for power in range(most.bit_length()))})
    if not isinstance(workers, Iterable):
        raise TypeError(f"workers= takes the counts to compare: write workers=[1, {workers}].")
    counts = [require_count("workers", count, 1) for count in workers]
    plain = _best_time(partial(loop.do, body))
    rows = []
    for count in counts:
        times(count).chunksize(1).dopar(int, backend=backend, workers=count)  # starts a cluster
        elapsed = _best_time(partial(loop.dopar, body, backend=backend, workers=count))
        speedup = plain / elapsed
        rows.append(
            {
                "workers": count,
                "elapsed": elapsed,
                "speedup": speedup,
                "efficiency": speedup / count,
            }
        )
    return Timings(
        rows, ("workers", "elapsed", "speedup", "efficiency"), partial(plots.scaling, rows)
    )


def _best_time(run: Callable[[], object]) -> float:
    """A short loop runs a few times, since its first run pays for imports and cold caches."""
    seconds: list[float] = []
    while len(seconds) < _MOST_REPEATS and sum(seconds) < _SECONDS_FOR_REPEATS:
        began = perf_counter()
        run()
        seconds.append(perf_counter() - began)
    return min(seconds)
