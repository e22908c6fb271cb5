"""Which worker a body is running in."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from parloop.transport.generators import generators_in
from parloop.transport.ledger import Ledger
from parloop.transport.parcel import Parcel
from parloop.transport.unpacking import unpack
from parloop.workers.generator_kinds import source_of


class Worker(NamedTuple):
    id: int
    count: int  # type: ignore[assignment]  # hides tuple.count, which nobody wants here
    store: dict[str, Any]


CALLER = Worker(0, 1, {})
_process = CALLER
_thread = threading.local()


def worker() -> Worker:
    """The running worker's ``id``, the ``count`` of workers, and a ``store`` that lasts with it.

    Under `.do`, and outside any loop, the caller is worker 0 of 1.
    """
    return getattr(_thread, "worker", None) or _process


def update_store(store: dict[str, Any], export: Parcel) -> None:
    """An export is a name and a value, or a name alone for an entry to remove."""
    ledger = Ledger(is_forked=False)
    try:
        name, *value = unpack(export, ledger)
    finally:
        ledger.mirrors.remove(keeps_variables=True)
    store.pop(name, None)
    store.update(zip([name], value))


def stored_generator(name: str, number: int) -> Any:
    """This worker's copy of one in an export, or a stand-in if a body has since removed it."""
    from random import Random

    found = generators_in(worker().store.get(name), into_libraries=True)
    return source_of(found[number]) if number < len(found) else Random()


def is_in_worker() -> bool:
    return worker() is not CALLER


@contextmanager
def in_this_thread(identity: Worker) -> Iterator[None]:
    outer, _thread.worker = getattr(_thread, "worker", None), identity
    try:
        yield
    finally:
        _thread.worker = outer


def become(identity: Worker) -> None:
    """Make this whole process a worker, with any threads that the body starts."""
    global _process
    _process, _thread.worker = identity, None
