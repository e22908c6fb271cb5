"""Copying a result that could change, or be changed, where no pickle comes between."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from parloop.core.mutability import can_wait, is_only_in, is_unchanging
from parloop.core.values import is_instance
from parloop.transport.contents import contents_of
from parloop.transport.mutators import changes_first
from parloop.transport.shared import root_of
from parloop.transport.writes import Writes
from parloop.workers.identity import worker


class Detacher(NamedTuple):
    """The next iteration may refill ``buffers``, `.setup`'s values or the worker's store."""

    buffers: list[Any]
    combines_in_place: bool = False  # so that no result may belong to anything else

    @classmethod
    def for_tree(cls, function: Any, writes: Writes, keeps_state: bool) -> Detacher | None:
        """An associative function's tree holds results, and any may be its left operand."""
        detacher = cls(writes.buffers(), changes_first(function))
        return detacher if keeps_state or detacher.buffers or detacher.combines_in_place else None

    def wrap(self, call: Callable[..., Any], setup_values: list[Any]) -> Callable[..., Any]:
        from copy import deepcopy

        state, store = [*setup_values, *self.buffers], worker().store

        def is_attached(results: list[Any]) -> bool:
            if can_wait(results):
                return False
            if self.combines_in_place and not _is_own(results):
                return True
            kept = _addresses([*state, store], into_libraries=True) if state or store else None
            return bool(kept and kept & _addresses(results))

        def detached(*row: Any) -> Any:
            results = [call(*row)]
            if is_attached(results):
                with suppress(Exception):  # it holds a connection or a lock: it is no mere buffer
                    return deepcopy(results[0])
            return results[0]

        return detached


def _is_own(results: list[Any]) -> bool:
    is_view = is_instance(results[0], "numpy", "ndarray") and results[0].base is not None
    return not is_view and is_only_in(results, 0)


def _addresses(values: list[Any], into_libraries: bool = False) -> set[int]:
    """Of what can be changed in place."""
    roots = (
        root_of(part) if is_instance(part, "numpy", "ndarray") else part
        for part in contents_of(values, into_libraries)[1:]
    )
    return {id(root) for root in roots if not _is_fixed(type(root))}


def _is_fixed(cls: type) -> bool:
    return cls is tuple or is_unchanging(cls)
