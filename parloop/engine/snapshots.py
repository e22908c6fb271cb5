"""Copying each item as it comes: an iterator may reuse one buffer, or end a group it gave out."""

import copyreg
import sys
import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, count, groupby, islice, starmap
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any, Final

from parloop.core.errors import ParloopError, TransferError
from parloop.core.mutability import is_unchanging
from parloop.core.values import ATOMS, brief, is_instance
from parloop.engine.closures import as_it_is_now
from parloop.engine.input_generators import Guard
from parloop.engine.large_copies import LargeCopies
from parloop.engine.unwrapping import pools_behind, table_behind
from parloop.transport.arrays import copy_of_view
from parloop.transport.generators import (
    GLOBAL_GENERATOR_MODULES,
    generators_in,
    global_generator,
    global_generator_module,
    is_generator,
)
from parloop.transport.instances import (
    base_of,
    is_plain_class,
    members_of,
    reduce_count,
    reduce_instance,
    reducer_of,
    set_members,
    set_usual_state,
    slots_of,
)
from parloop.transport.pickling import GROUP_OF_GROUPBY
from parloop.transport.recurring import LARGE_ARRAY
from parloop.transport.shared import mapping_under

if TYPE_CHECKING:
    from parloop.engine.originals import Originals

_SHORT: Final = 8  # so few parts are quicker to visit than to check all at once
_UNCHECKED_INSTANCES: Final = 8

_Method = Callable[["Copier", Any], Any]


def snapshots(label: str, values: Iterable[Any]) -> Iterator[Any]:
    return Copier(Guard(label)).snapshots(values)


def _is_constant(cls: type) -> bool:
    return cls is not FunctionType and is_unchanging(cls)


def _is_only_tuple(cls: type) -> bool:
    """As a named tuple is: it has no other attributes."""
    return cls is tuple or (issubclass(cls, tuple) and not (cls.__dictoffset__ or slots_of(cls)))


class Copier:
    """Not `deepcopy`, which is slow, and shares pickle's faults: see `transport.instances`."""

    def __init__(self, guard: Guard, originals: Originals | None = None) -> None:
        self._guard = guard
        self._originals = originals
        is_new = originals.is_new if originals else lambda _: True
        self._constants = set(ATOMS)  # and the other types met so far whose values cannot change
        self._are_constant = self._constants.issuperset
        self._items = 0
        self._current: Any = None
        self._memo: dict[int, Any] = {}  # for one item, in the form that `deepcopy` uses
        self._objects_entered = 0
        self._is_in_foreign_object = False
        self._large_copies = LargeCopies()
        # Not bound: a cycle would keep the large copies alive after the loop.
        self._methods: dict[type, _Method] = {
            dict: Copier._container,
            list: Copier._container,
            tuple: Copier._tuple,
            **dict.fromkeys((OrderedDict, defaultdict, Counter), Copier._special_dict),
            **dict.fromkeys((set, frozenset, deque), Copier._collection),
            SimpleNamespace: Copier._instance,
            FunctionType: lambda _, function: as_it_is_now(function, is_new),
            bytearray: lambda _, buffer: buffer.copy(),
            **dict.fromkeys((ModuleType, CodeType, property, weakref.ref), lambda _, same: same),
            MethodType: lambda copier, m: MethodType(m.__func__, copier._copy(m.__self__)),
            MappingProxyType: lambda copier, view: MappingProxyType(copier._temporary(dict(view))),
            count: lambda copier, counter: copier._rebuilt(counter, *reduce_count(counter)),
            memoryview: lambda _, view: copy_of_view(view),
            GROUP_OF_GROUPBY: lambda _, group: iter(list(snapshots(guard.label, group))),
        }

    def snapshots(self, values: Iterable[Any]) -> Iterator[Any]:
        if pools_behind(values) is not None or table_behind(values) is not None:
            return iter(values)
        return self.copies(values)

    def copies(self, values: Iterable[Any]) -> Iterator[Any]:
        rest = iter(values)
        first = map(self._searched, islice(rest, self._guard.to_search))
        return chain(first, chain.from_iterable(starmap(self._alike, groupby(rest, type))))

    def _searched(self, value: Any) -> Any:
        copy = self._item(value)
        for generator in self._guard.behind_code_of(value):
            self._guard.note(generator, value, self._items)
        return copy

    def _alike(self, cls: type, values: Iterator[Any]) -> Iterator[Any]:
        """Of values of one type."""
        if _is_constant(cls):
            return values
        if not (self._originals and self._originals.may_include(cls)):
            return self._copies_of(cls, values)
        runs = groupby(values, self._originals.claim)
        return chain.from_iterable(
            run if spared else self._copies_of(cls, run) for spared, run in runs
        )

    def _copies_of(self, cls: type, values: Iterator[Any]) -> Iterator[Any]:
        """Flat records need no method call."""
        are_constant, item = self._are_constant, self._item
        if _is_only_tuple(cls):
            return (row if are_constant(map(type, row)) else item(row) for row in values)
        if cls is list:
            return (row[:] if are_constant(map(type, row)) else item(row) for row in values)
        if cls is dict:
            return (x.copy() if are_constant(map(type, x.values())) else item(x) for x in values)
        return self._instances(cls, values) if is_plain_class(cls) else map(item, values)

    def _instances(self, cls: Any, values: Iterator[Any]) -> Iterator[Any]:
        """After one that holds more than constants, it is not worth checking the next few."""
        has_only_dict = cls.__dictoffset__ and not slots_of(cls)
        for value in values:
            members = value.__dict__ if has_only_dict else members_of(value)
            if not self._are_constant(map(type, members.values())):
                yield from map(self._item, chain([value], islice(values, _UNCHECKED_INSTANCES)))
                continue
            twin = cls.__new__(cls)
            if has_only_dict:
                twin.__dict__.update(members)
            else:
                set_members(twin, members)
            yield twin

    def _item(self, value: Any) -> Any:
        self._items += 1
        self._current = value
        try:
            return self._copy(value)
        except RecursionError:  # a list that holds itself
            self._objects_entered = 1
            self._memo.clear()
            return self._refusing(self._copy, value)
        finally:
            self._current, self._objects_entered = None, 0
            self._memo.clear()

    def _refusing(self, copy: Callable[[Any], Any], value: Any) -> Any:
        try:
            return copy(value)
        except ParloopError:
            raise
        except Exception as error:
            raise TransferError(
                f"{self._guard.label} gave {brief(value)}, which cannot be sent to a worker: "
                f"{error}. Loop over plain data, such as lists for generators and paths for open "
                "files."
            ) from error

    def _copy(self, value: Any) -> Any:
        cls: type = type(value)
        if cls in self._constants:
            return value
        if (method := self._methods.get(cls)) is None:
            if _is_constant(cls):
                self._constants.add(cls)
                return value
            method = self._methods[cls] = self._method_for(value)
            if self._originals and self._originals.may_include(cls):
                method = self._methods[cls] = partial(Copier._unless_spared, method=method)
        if (copy := self._memo.get(id(value))) is None:
            copy = self._memo.setdefault(id(value), method(self, value))
        return copy

    def _temporary(self, value: Any) -> Any:
        self._memo[-id(value)] = value  # or a later object could get its address, and so its copy
        return self._copy(value)

    def _method_for(self, value: Any) -> _Method:
        if is_generator(value):
            return Copier._generator
        if is_instance(value, "numpy", "ndarray"):
            return Copier._array
        cls: type = type(value)
        if (base := base_of(cls)) is object:
            return Copier._instance
        copy = Copier._extension if base else Copier._foreign
        if _is_only_tuple(cls):
            return lambda copier, row: row if copier._hold_nothing_else(row) else copy(copier, row)
        return copy

    def _unless_spared(self, value: Any, method: _Method) -> Any:
        return value if self._originals and self._originals.claim(value) else method(self, value)

    def _container(self, value: Any) -> Any:
        """A dict or a list. Those inside it are copied as a tree, for the sake of parsed JSON."""
        twin = self._memo[id(value)] = value.copy()
        is_dict, constants = type(value) is not list, self._constants
        if len(value) > _SHORT and self._are_constant(
            map(type, value.values() if is_dict else value)
        ):
            return twin
        for key, part in value.items() if is_dict else enumerate(value):
            if (cls := type(part)) not in constants:
                is_branch = (cls is dict or cls is list) and not self._objects_entered
                twin[key] = self._container(part) if is_branch else self._copy(part)
        return twin

    def _special_dict(self, value: Any) -> Any:
        has_attributes = getattr(value, "__dict__", None)
        return self._foreign(value) if has_attributes else self._container(value)

    def _collection(self, value: Any) -> Any:
        return value.copy() if self._hold_nothing_else(value) else self._foreign(value)

    def _tuple(self, value: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(map(self._copy, value))

    def _instance(self, value: Any) -> Any:
        cls: Any = type(value)
        twin = self._memo[id(value)] = cls.__new__(cls)
        self._objects_entered += 1
        members = members_of(value).copy()
        for name, part in members.items():
            if type(part) not in self._constants:
                members[name] = self._copy(part)
        set_members(twin, members)
        self._objects_entered -= 1
        return twin

    def _extension(self, value: Any) -> Any:
        """Of a built-in type, such as a named tuple or a subclass of `dict`."""
        return self._rebuilt(value, *reduce_instance(value))

    def _rebuilt(
        self,
        value: Any,
        create: Any,
        arguments: tuple[Any, ...],
        state: Any = None,
        items: Iterable[Any] | None = None,
        pairs: Iterable[Any] | None = None,
        set_state: Any = None,
    ) -> Any:
        """From the parts that `__reduce__` gives."""
        self._objects_entered += 1
        twin = self._memo[id(value)] = create(*self._temporary(arguments))
        for item in self._temporary(list(items)) if items else ():
            twin.append(item)
        for key, item in self._temporary(list(pairs)) if pairs else ():
            twin[key] = item
        if state is not None:
            (set_state or set_usual_state)(twin, self._temporary(state))
        self._objects_entered -= 1
        return twin

    def _hold_nothing_else(self, parts: Iterable[Any]) -> bool:
        """Whether all are constants, which may be of types that have not been met yet."""
        if self._are_constant(map(type, parts)):
            return True
        self._constants.update(cls for cls in map(type, parts) if _is_constant(cls))
        return self._are_constant(map(type, parts))

    def _array(self, array: Any) -> Any:
        if mapping_under(array):
            return array
        is_plain = type(array).__module__ == "numpy" and not array.dtype.hasobject
        if not is_plain:
            return self._foreign(array)
        # An object's own array, such as a model's weights, is likely to be changed by the body.
        if array.nbytes < LARGE_ARRAY or not array.flags.forc or self._objects_entered:
            return array.copy(order="K")
        return self._large_copies.copy_of(array)

    def _generator(self, generator: Any) -> Any:
        if not self._is_in_foreign_object:
            self._guard.note(generator, self._current, self._items)
            return generator
        # A worker has a global generator of its own, which a copy would not be taken for.
        is_known = id(generator) in self._guard.captured or global_generator_module(generator)
        return generator if is_known else self._by_its_own_way(generator)

    def _foreign(self, value: Any) -> Any:
        """An object with its own way to be copied. A library's private generators do not count."""
        if self._is_in_foreign_object:
            return self._by_its_own_way(value)
        self._is_in_foreign_object = True
        try:
            copy = self._refusing(self._by_its_own_way, value)
        finally:
            self._is_in_foreign_object = False
        for generator in generators_in(value, into_libraries=False):
            self._generator(generator)
        return copy

    def _by_its_own_way(self, value: Any) -> Any:
        if id(value) in self._memo:
            return self._memo[id(value)]
        cls: type = type(value)
        reduce = reducer_of(cls) or copyreg.dispatch_table.get(cls)
        holds_objects = cls is getattr(sys.modules.get("numpy"), "ndarray", None)
        if hasattr(cls, "__deepcopy__") and not (reduce or holds_objects):
            from copy import deepcopy

            own = map(global_generator, sys.modules.keys() & GLOBAL_GENERATOR_MODULES)
            self._memo |= {id(generator): generator for generator in own} | self._guard.captured
            return deepcopy(value, self._memo)
        reduction = reduce(value) if reduce else value.__reduce_ex__(4)
        return value if isinstance(reduction, str) else self._rebuilt(value, *reduction)
