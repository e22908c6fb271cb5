"""The loops that call the body. Each is written out twice, as `call(*row)` is slow for one value.

They end with the rows, or early with an error and the row that caused it.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from time import perf_counter
from typing import Any, Final

from parloop.core.interrupts import interruptible
from parloop.workers.job import Call

Failure = tuple[BaseException, Any]
SLOWDOWN: Final = 10
LARGE_RESULT_SECONDS: Final = 50e-6  # nothing large is made in less


def until_slow(
    rows: Iterable[Any], count: int, stride: int, pace: float, on_stop: Call
) -> Iterable[Any]:
    """Results cannot suddenly become large without taking time, so time bounds their bytes."""
    allowance = max(SLOWDOWN * stride * pace, 5 * LARGE_RESULT_SECONDS)

    def strides(rows: Iterator[Any]) -> Iterator[Iterator[Any]]:
        now = perf_counter()
        for _ in range(0, count, stride):
            earlier, now = now, perf_counter()
            if now - earlier > allowance:
                on_stop()
                return
            yield islice(rows, stride)

    return rows if count <= stride else chain.from_iterable(strides(iter(rows)))


@interruptible
def run_watched(
    call: Call, width: int, rows: Iterable[Any], results: list[Any], start: int, cells: Any
) -> Failure | None:
    """Publishes POSITION and obeys FLAGS before each iteration: see `core.board`."""
    if width == 1:
        for cells[0], row in enumerate(rows, start):
            if cells[1]:
                break
            try:
                results.append(call(row))
            except BaseException as error:
                return error, row
    else:
        for cells[0], row in enumerate(rows, start):
            if cells[1]:
                break
            try:
                results.append(call(*row))
            except BaseException as error:
                return error, row
    return None


@interruptible
def run_unwatched(
    call: Call, width: int, rows: Iterable[Any], results: list[Any]
) -> Failure | None:
    """As fast as the plain loop, for iterations that take no longer than watching them would."""
    if width == 1:
        for row in rows:
            try:
                results.append(call(row))
            except BaseException as error:
                return error, row
    else:
        for row in rows:
            try:
                results.append(call(*row))
            except BaseException as error:
                return error, row
    return None
