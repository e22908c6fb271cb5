"""Copying a result that is a worker's own buffer, where no pickle does so on its way back."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

from parloop.core.mutability import can_wait, is_unchanging
from parloop.core.values import is_instance
from parloop.transport.contents import contents_of
from parloop.transport.shared import root_of
from parloop.workers.identity import worker


def detaching(call: Callable[..., Any], buffers: list[Any]) -> Callable[..., Any]:
    """The next iteration could refill anything in ``buffers`` or in the worker's store."""
    store = worker().store

    def detached(*row: Any) -> Any:
        results = [call(*row)]
        if can_wait(results) or _addresses([*buffers, store]).isdisjoint(_addresses(results)):
            return results[0]
        try:
            return deepcopy(results[0])
        except TypeError:  # it holds a connection or a lock, and so is no mere buffer
            return results[0]

    return detached


def _addresses(values: list[Any]) -> set[int]:
    """Of what can be changed in place."""
    roots = (
        root_of(part) if is_instance(part, "numpy", "ndarray") else part
        for part in contents_of(values)[1:]
    )
    return {id(root) for root in roots if not _is_fixed(type(root))}


def _is_fixed(cls: type) -> bool:
    return cls is tuple or is_unchanging(cls)
