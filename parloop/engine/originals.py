"""Which of an iterator's items can be sent as they are, without being copied first."""

from collections.abc import Mapping
from functools import cached_property
from itertools import chain
from types import FunctionType
from typing import Any, Final

from parloop.core.values import ATOMS, is_hashed_by_address
from parloop.engine.suppliers import Suppliers
from parloop.engine.unwrapping import needs_care
from parloop.transport.modules import is_users_class

_FEWEST: Final = 32
_MOST: Final = 1 << 22  # for an iterator that may take only a few of them


class Originals:
    """Residents, and the items of lists that are only read, as by `tqdm(jobs)` or a filter."""

    def __init__(self, suppliers: Suppliers, residents: Mapping[int, Any]) -> None:
        self._suppliers = suppliers
        self._residents = residents
        self.has_spared = False  # an item of a list
        self._classes = {
            cls
            for cls in set(map(type, residents.values()))
            if is_users_class(cls) or is_hashed_by_address(cls)
        }

    def may_include(self, cls: type) -> bool:
        return cls in self._classes or any(type(items[0]) is cls for items in self.lists)

    def claim(self, value: Any) -> bool:
        """A list's item is spared once only, as the body may change what it gets."""
        if type(value) in self._classes and id(value) in self._residents:
            return True
        is_spared = self._unclaimed.pop(id(value), None) is not None
        self.has_spared |= is_spared
        return is_spared

    def is_new(self, function: FunctionType) -> bool:
        """Whether a closure was made since the loop began, as far as the searches can tell."""
        return not self._suppliers.has_met(function)

    @cached_property
    def lists(self) -> list[Any]:
        found = {id(value): value for value in self._suppliers.sample() if _is_long_list(value)}
        lists = found.values() if found and self._suppliers.only_reads() else ()
        return [items[:] for items in lists if not needs_care(items, into_libraries=True)]

    @cached_property
    def _unclaimed(self) -> dict[int, Any]:
        return by_address(self.lists)


def by_address(lists: list[Any]) -> dict[int, Any]:
    items = list(chain.from_iterable(lists))
    return dict(zip(map(id, items), items))


def _is_long_list(value: Any) -> bool:
    is_long = type(value) in (list, tuple) and _FEWEST <= len(value) <= _MOST
    return is_long and type(value[0]) not in ATOMS
