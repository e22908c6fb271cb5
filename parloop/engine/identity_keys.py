"""Keys that are compared by identity, so that no copy can stand in for one.

In a sum of `Counter`s, each copy of a node that workers return would get its own count.
"""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, Final

from parloop.core.errors import TransferError
from parloop.core.messages import FAILED, RESULTS, Piece
from parloop.core.mutability import is_unchanging
from parloop.core.values import ATOMS, brief, is_hashed_by_address, name_range
from parloop.transport.contents import ITEMS_PER_CONTAINER

_RESULTS_TRIED: Final = 8


def identity_keys_in(value: Any) -> list[Any]:
    """Some of them, if it is a dict or a set."""
    keys = dict.keys(value) if issubclass(type(value), dict) else value
    is_keyed = keys is not value or type(value) in (set, frozenset)
    return _compared_by_identity(keys) if is_keyed else []


def _compared_by_identity(keys: Iterable[Any]) -> list[Any]:
    """Among the first few, also inside tuples."""
    found = list(islice(keys, ITEMS_PER_CONTAINER))
    if ATOMS.issuperset(map(type, found)):
        return []
    found += [part for key in found if isinstance(key, tuple | frozenset) for part in key]
    return [key for key in found if _has_only_identity(type(key))]


def _has_only_identity(cls: type) -> bool:
    """Classes, functions and sentinels do not count, as they arrive as themselves."""
    return is_hashed_by_address(cls) and not is_unchanging(cls)


class MergedKeys:
    """A check on results from other processes, for a combiner that may merge them by key."""

    def __init__(self, are_results_keys: bool, callers_classes: Callable[[], set[type]]) -> None:
        self._are_results_keys = are_results_keys
        self._callers_classes = callers_classes
        self._harmless: set[type] = set()

    def refuse_copies(self, pieces: list[Piece]) -> None:
        for start, stop, kind, value in pieces:
            for key in () if kind == FAILED else self._keys(value if kind is RESULTS else [value]):
                if type(key) not in self._harmless and self._are_copied(type(key)):
                    raise TransferError(
                        f"A result of {name_range(start, stop)} is to be combined by the key "
                        f"{brief(key)}. That is a copy, and {type(key).__name__} does not define "
                        "equality, so it would match neither your object nor other copies. Return "
                        "its name or position instead, or give the class __eq__ and __hash__."
                    )
                self._harmless.add(type(key))

    def _keys(self, results: list[Any]) -> list[Any]:
        if self._are_results_keys:
            return _compared_by_identity(results)
        first = next(filter(_may_have_keys, results[:_RESULTS_TRIED]), ())
        parts = first[:_RESULTS_TRIED] if type(first) is tuple else [first]
        return [key for part in parts for key in identity_keys_in(part)]

    def _are_copied(self, cls: Any) -> bool:
        """Not if the body makes them all, or if the class may look its instances up on arrival."""
        is_plain = cls.__reduce__ is object.__reduce__ and cls.__reduce_ex__ is object.__reduce_ex__
        return is_plain and cls in self._callers_classes()


def _may_have_keys(result: Any) -> bool:
    return isinstance(result, (dict, set, frozenset, tuple)) and len(result) > 0
