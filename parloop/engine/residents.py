"""Inputs that the body captures too, such as a graph's nodes. They must arrive as themselves.

A copy would not be found among a dict's keys, and would pass `other is not node`.
"""

import gc
from collections.abc import Iterable, Iterator
from itertools import islice
from types import CodeType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any, Final

from parloop.core.mutability import is_unchanging
from parloop.core.values import ATOMS, DICTS, is_hashed_by_address, library_of
from parloop.engine.plan import Plan
from parloop.engine.suppliers import Suppliers
from parloop.transport.capture import Capture
from parloop.transport.contents import (
    CONTAINERS,
    ITEMS_PER_CONTAINER,
    OPAQUE_LIBRARIES,
    contents_of,
)
from parloop.transport.modules import is_users_class

_CODE: Final = (type, ModuleType, FunctionType, CodeType, FrameType, GeneratorType)
_LOOKED_AT: Final = 4


def residents_of(plan: Plan, capture: Capture, suppliers: Suppliers | None) -> dict[int, Any]:
    """By address. Empty if they may change on their way to the body: a worker's would be stale."""
    classes = _shared_classes(capture, suppliers)
    collections = _captured_collections(plan, capture)
    if collections and suppliers and suppliers.may_change_inputs:
        collections = []
    if not (classes or collections) or (suppliers and suppliers.may_change_objects):
        return {}
    roots = [value for _, value in capture.roots[:1]] + list(plan.exports.values())
    roots += (variable.value for variable in capture.variables)
    held = _all_behind(roots, classes | set(map(_class_of_first, collections)))
    residents = {address: value for address, value in held.items() if type(value) in classes}
    for items in collections:
        residents.update((id(item), item) for item in items if id(item) in held)
    return residents


def _shared_classes(capture: Capture, suppliers: Suppliers | None) -> set[type]:
    """The user's that are on both sides, and any that the body looks things up by."""
    if not (suppliers or capture.input_code):
        return set()
    classes = set(filter(is_users_class, _classes_of(capture.met.values())))
    offered = set(capture.input_code.classes if capture.input_code else ())
    if classes and suppliers:
        offered |= _classes_of(suppliers.capture.met.values())
    keys = [key for value in capture.met.values() for key in _first_keys(value)]
    keys += [part for key in keys if type(key) is tuple for part in key]
    return classes & offered | set(filter(is_hashed_by_address, _classes_of(keys)))


def _first_keys(value: Any) -> Iterable[Any]:
    keys = dict.keys(value) if issubclass(type(value), dict) else value
    is_keyed = keys is not value or type(value) in (set, frozenset)
    is_of_objects = is_keyed and type(next(iter(keys), None)) not in ATOMS
    return islice(keys, ITEMS_PER_CONTAINER) if is_of_objects else ()


def _classes_of(values: Iterable[Any]) -> set[type]:
    classes: set[type] = set(map(type, values))
    return {cls for cls in classes if not is_unchanging(cls)}


def _captured_collections(plan: Plan, capture: Capture) -> list[Any]:
    """Those among the inputs of which the body holds items, whatever their type."""
    met = capture.met.keys() - {id(value) for _, value in capture.roots}
    return [
        items
        for level in plan.levels
        for source in level.sources
        for items in source.collections()
        if any(id(item) in met for item in islice(items, 1))
        if not is_unchanging(_class_of_first(items))
    ]


def _class_of_first(items: Iterable[Any]) -> type:
    return type(next(iter(items)))


def _all_behind(roots: list[Any], wanted: set[type]) -> dict[int, Any]:
    """The objects that they lead to, but for what is in large containers of other things."""
    found: dict[int, Any] = {}
    while roots:
        new = {id(v): v for v in roots if type(v) not in ATOMS and id(v) not in found}
        found |= new
        roots = gc.get_referents(*_worth_entering(new.values(), wanted))
    return found


def _worth_entering(values: Iterable[Any], wanted: set[type]) -> Iterator[Any]:
    is_open: dict[type, bool] = {}
    for value in values:
        if (cls := type(value)) in CONTAINERS or cls in DICTS:
            if len(value) <= ITEMS_PER_CONTAINER or _leads_to(value, wanted):
                yield value
            continue
        if cls not in is_open:
            is_open[cls] = not issubclass(cls, _CODE) and library_of(cls) not in OPAQUE_LIBRARIES
        if is_open[cls]:
            yield value


def _leads_to(container: Any, wanted: set[type]) -> bool:
    first = list(islice(container.items() if type(container) in DICTS else container, _LOOKED_AT))
    return not wanted.isdisjoint(map(type, contents_of(first, into_libraries=True)[1:]))
