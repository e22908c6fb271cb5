"""Turning parcels back into objects."""

from types import FunctionType
from typing import Any

from parloop.core.garbage import collector_paused
from parloop.transport.ledger import Ledger, loading
from parloop.transport.parcel import Parcel
from parloop.transport.references import loader_of


def unpack(parcel: Parcel, ledger: Ledger, apart: bool = False) -> Any:
    data, buffers = parcel.open(apart)
    outer = loading.ledger, loading.files  # unpickling runs users' code, which may run a loop
    loading.ledger, loading.files = ledger, parcel.files
    load = FunctionType(_load.__code__, ledger.scope)
    try:
        if len(data) < 4096:
            return load(loader_of(data, buffers))
        with collector_paused():
            return load(loader_of(data, buffers))
    finally:
        loading.ledger, loading.files = outer


def _load(*_: Any) -> Any:
    """A statsmodels model evaluates its formula among the variables of the code that loads it."""
    return _[0]()
