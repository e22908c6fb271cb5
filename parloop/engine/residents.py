"""Inputs that the body captures too, such as a graph's nodes. They must arrive as themselves.

A copy would not be found among a dict's keys, and would pass `other is not node`.
"""

import gc
from collections.abc import Callable, Iterable
from itertools import compress, islice
from operator import not_
from types import CodeType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any, Final

from parloop.core.mutability import is_unchanging
from parloop.core.values import ATOMS, DICTS, by_address, library_of
from parloop.engine.identity_keys import identity_keys_in
from parloop.engine.plan import Plan
from parloop.engine.suppliers import Suppliers
from parloop.transport.capture import Capture
from parloop.transport.contents import (
    ITEMS_PER_CONTAINER,
    OPAQUE_LIBRARIES,
    PLAIN_CONTAINERS,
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
    if not (classes or collections) or (suppliers and suppliers.may_change_instances(classes)):
        return {}
    roots = [capture.roots[0][1], *plan.exports.values(), *(v.value for v in capture.variables)]
    held = _all_behind(roots, classes | set(map(_class_of_first, collections)))
    residents = _of_classes(list(held.values()), classes.__contains__)
    for items in collections:
        residents += compress(items, map(held.__contains__, map(id, items)))
    return by_address(residents)


def classes_in_reach(capture: Capture, suppliers: Suppliers | None) -> set[type]:
    """Those of the objects that the body captures or may be given, by a sample."""
    samples = [item for items in capture.inputs.samples for item in items] if capture.inputs else []
    samples += suppliers.sample if suppliers else ()
    held = [*capture.met.values(), *(part for item in samples for part in contents_of(item))]
    supplied = suppliers.capture.met.values() if suppliers else ()
    return {*map(type, held), *(cls for cls in supplied if isinstance(cls, type))}


def _shared_classes(capture: Capture, suppliers: Suppliers | None) -> set[type]:
    """The user's that are on both sides, and any that the body looks things up by."""
    if not (suppliers or capture.input_code):
        return set()
    classes = set(filter(is_users_class, _classes_of(capture.met.values())))
    offered = set(capture.input_code.classes if capture.input_code else ())
    if classes and suppliers:
        offered |= _classes_of(suppliers.sample)
    keys = (key for value in capture.met.values() for key in identity_keys_in(value))
    return classes & offered | set(map(type, keys))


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


def _all_behind(level: list[Any], wanted: set[type]) -> dict[int, Any]:
    """The objects that they lead to, but for what is in large containers of other things."""
    found: dict[int, Any] = {}
    while level := _of_classes(level, lambda cls: cls not in ATOMS and not issubclass(cls, _CODE)):
        level = list(compress(level, map(not_, map(found.__contains__, map(id, level)))))
        new = by_address(level)
        found |= new
        containers = _of_classes(list(new.values()), PLAIN_CONTAINERS.__contains__)
        for large in compress(containers, map(ITEMS_PER_CONTAINER.__lt__, map(len, containers))):
            if not _leads_to(large, wanted):
                del new[id(large)]
        holders = _of_classes(list(new.values()), lambda c: library_of(c) not in OPAQUE_LIBRARIES)
        level = gc.get_referents(*holders)
    return found


def _of_classes(values: list[Any], test: Callable[[type], bool]) -> list[Any]:
    """There may be millions, so no Python code runs for each."""
    classes = list(map(type, values))
    return list(compress(values, map(set(filter(test, set(classes))).__contains__, classes)))


def _leads_to(container: Any, wanted: set[type]) -> bool:
    first = list(islice(container.items() if type(container) in DICTS else container, _LOOKED_AT))
    return not wanted.isdisjoint(map(type, contents_of(first, into_libraries=True)[1:]))
