"""Which of an iterator's items can be sent as they are, without being copied first."""

from functools import cached_property
from itertools import chain
from types import FunctionType
from typing import Any, Final

from parloop.core.mutability import is_unchanging
from parloop.core.values import ATOMS, by_address, is_hashed_by_address
from parloop.engine.suppliers import Suppliers
from parloop.engine.unwrapping import needs_care
from parloop.transport.contents import parts_of
from parloop.transport.ledger import Ledger
from parloop.transport.modules import is_users_class
from parloop.transport.pickling import To, pickling_error

_FEWEST: Final = 32
_MOST: Final = 1 << 22  # for an iterator that may take only a few of them


class Originals:
    """Residents, and the items of lists that are only read, as by `tqdm(jobs)` or a filter."""

    def __init__(self, suppliers: Suppliers, residents: dict[int, Any]) -> None:
        self._suppliers = suppliers
        self._residents = residents
        self._claimed: set[int] = set()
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
        is_spared = id(value) in self._items and id(value) not in self._claimed
        if is_spared:
            self._claimed.add(id(value))
        return is_spared

    def inherited(self, tables: list[Any]) -> dict[int, Any]:
        """By address, all that a forked worker can take from its own memory."""
        lists = [t for t in tables if type(t) in (list, tuple) and t and type(t[0]) not in ATOMS]
        intact = list(filter(self._can_be_inherited, lists))
        return (self._items if self._claimed else {}) | _items_of(intact) | self._residents

    def is_new(self, function: FunctionType) -> bool:
        """Whether a closure was made since the loop began, as far as the searches can tell."""
        return not self._suppliers.has_met(function)

    @cached_property
    def lists(self) -> list[Any]:
        found = {id(value): value for value in self._suppliers.sample if _is_slow_to_copy(value)}
        is_read = found and self._suppliers.only_reads
        lists = filter(self._suppliers.leaves_alone, found.values()) if is_read else ()
        return [items[:] for items in lists if not needs_care(items, into_libraries=True)]

    def _can_be_inherited(self, items: Any) -> bool:
        """What cannot be sent has the benefit of the doubt."""
        if self._suppliers.leaves_alone(items):
            return True
        is_unsendable = pickling_error(items[0], Ledger(is_forked=True), To.ITSELF) is not None
        return is_unsendable and not self._suppliers.may_change_inputs

    @cached_property
    def _items(self) -> dict[int, Any]:
        return _items_of(self.lists)


def _items_of(lists: list[Any]) -> dict[int, Any]:
    return by_address(list(chain.from_iterable(lists)))


def _is_slow_to_copy(items: Any) -> bool:
    """A record of numbers and strings is copied sooner than it is looked up."""
    if type(items) not in (list, tuple) or not _FEWEST <= len(items) <= _MOST:
        return False
    cls: type = type(items[0])
    if cls in (dict, list, tuple) or is_users_class(cls):
        return not ATOMS.issuperset(map(type, parts_of(items[0], into_libraries=False)))
    return not is_unchanging(cls)
