"""The loops that call the body. Each is written out twice, as `call(*row)` is slow for one value.

They end with the rows, or early with an error and the row that caused it.
"""

from collections.abc import Iterable
from typing import Any

from parloop.core.interrupts import interruptible
from parloop.workers.job import Call

Failure = tuple[BaseException, Any]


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
