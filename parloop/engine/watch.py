"""Noticing that an iterator or filter changes what the body reads, where bytecode does not show it.

`for agent in world.agents: agent.move()` names no captured object, but changes many.
"""

from collections.abc import Container, Iterable, Iterator, Set
from itertools import chain, islice
from time import perf_counter
from types import FunctionType, ModuleType
from typing import Any, Final, NamedTuple

from parloop.core.errors import CaptureError
from parloop.core.values import ATOMS, is_instance
from parloop.engine.suppliers import Suppliers, stale_variable
from parloop.transport.bytecode import CONSTRUCTORS, mentions
from parloop.transport.calls import called_functions
from parloop.transport.capture import Capture, defaults_of
from parloop.transport.contents import ITEMS_PER_CONTAINER, contents_of
from parloop.transport.effects import effects
from parloop.transport.instances import members_of
from parloop.transport.modules import is_users_class
from parloop.transport.mutators import is_users_object
from parloop.transport.purity import assigns_or_fills
from parloop.transport.shared import mapping_under
from parloop.transport.writes import Writes

_MOST_OBJECTS: Final = 256
_WORK_PER_LOOK: Final = 50
_READS_EVERY_ATTRIBUTE: Final = frozenset({"asdict", "astuple", "vars", "__dict__", "model_dump"})


class _Watched(NamedTuple):
    label: str
    value: Any
    parts: dict[Any, Any]  # as they were when the loop began


def watched(
    rows: Iterator[Any], capture: Capture, suppliers: Suppliers, residents: Container[int]
) -> Iterator[Any]:
    """What a helper of both sides changes, such as its cache, is its own affair."""
    if suppliers.only_reads:
        return rows
    functions = called_functions(capture)
    helpers = (own.__code__ for own in functions if own in suppliers.functions)
    if any(map(assigns_or_fills, helpers)):
        return rows
    return _Watch(capture, functions, residents).over(rows)


class _Watch:
    """It goes by a sample of the objects. New keys and attributes are taken for caches."""

    def __init__(
        self, capture: Capture, functions: list[FunctionType], residents: Container[int]
    ) -> None:
        self._capture, self._residents = capture, residents
        codes = [function.__code__ for function in functions]
        names = {name for c in codes for name in (*mentions(c).globals, *c.co_freevars)}
        names.update(*map(defaults_of, functions))
        self._variables = capture.roots + [v[:2] for v in capture.variables if v.name in names]
        self._attributes = _attributes_read_by(functions)
        if any(mentions(code).names & _READS_EVERY_ATTRIBUTE for code in codes):
            self._attributes.update(*(_fields_of(value) for _, value in self._variables))
        self._watched = self._find(self._attributes)

    def over(self, rows: Iterator[Any]) -> Iterator[Any]:
        return chain.from_iterable(self._stretches(rows)) if self._watched else rows

    def _stretches(self, rows: Iterator[Any]) -> Iterator[Iterable[Any]]:
        """It looks after one row of each stretch, as often as that takes little of the time."""
        length = 1
        for row in rows:
            began = perf_counter()
            if any(_has_changed(each, self._attributes) for each in self._watched.values()):
                self._refuse_or_excuse(row)
            cost = perf_counter() - began
            yield chain([row], islice(rows, length - 1))
            is_affordable = perf_counter() - began > _WORK_PER_LOOK * cost
            length = max(length // 2, 1) if is_affordable else 2 * length

    def _find(self, attributes: Set[str]) -> dict[int, _Watched]:
        found = (
            (id(part), _Watched(name, part, parts))
            for name, value in self._variables
            for part in contents_of(value, names=attributes)
            if (parts := _parts_of(part, attributes))
        )
        return dict(islice(found, _MOST_OBJECTS))

    def _refuse_or_excuse(self, row: Any) -> None:
        inputs, residents = contents_of(row), self._residents
        classes = set(map(type, inputs))
        alike = [each.value for each in self._watched.values() if type(each.value) in classes]
        # Objects that come as inputs too are copied then, so the body sees the change there.
        excused = _all_in(alike) - _all_in(own for own in alike if id(own) in residents)
        _, body = self._capture.roots[0]
        excused |= {id(write.target) for write in Writes(body, self._capture).found}
        # The body's `record.size` is no reason to watch a reader's `self.size`.
        classes -= set(map(type, alike))
        self._attributes.difference_update(*(dir(part) for part in inputs if type(part) in classes))
        kept = self._find(self._attributes).keys() - excused
        self._watched = {address: own for address, own in self._watched.items() if address in kept}
        for each in self._watched.values():
            if _has_changed(each, self._attributes):
                raise CaptureError(stale_variable(each.label))


def _all_in(values: Iterable[Any]) -> set[int]:
    return {id(part) for value in values for part in contents_of(value)}


def _attributes_read_by(functions: list[FunctionType]) -> set[str]:
    """Without those of modules, and those that the code assigns too, as it would a cache."""
    read, assigned = set[str](), set[str]()
    for function in functions:
        code = function.__code__
        for owner, name in effects(code).attributes:
            root = function.__globals__.get(owner.name) if owner and owner.is_global else None
            if type(root) is not ModuleType or is_users_object(root):
                read.add(name)
        assigned.update(() if code.co_name in CONSTRUCTORS else mentions(code).stored)
    return read - assigned


def _has_changed(watched: _Watched, attributes: Set[str]) -> bool:
    now = _parts_of(watched.value, attributes)
    pairs = ((part, now.get(key, part)) for key, part in watched.parts.items())
    return not all(a is b or (type(a) is type(b) in ATOMS and a == b) for a, b in pairs)


def _parts_of(value: Any, attributes: Set[str]) -> dict[Any, Any]:
    if is_instance(value, "numpy", "ndarray"):
        samples = value.flat[:: value.size // ITEMS_PER_CONTAINER + 1]
        return {} if mapping_under(value) else {"bytes": samples.tobytes()}
    if type(value) is list:
        return {"length": len(value), **dict(enumerate(value[:ITEMS_PER_CONTAINER]))}
    if type(value) is set:
        return {"length": len(value)}
    if issubclass(type(value), dict):
        return dict(islice(dict.items(value), ITEMS_PER_CONTAINER))
    return {name: part for name, part in _fields_of(value).items() if name in attributes}


def _fields_of(value: Any) -> dict[str, Any]:
    """Of an object of the user's, with the defaults that its class gives."""
    cls: type = type(value)
    defaults = vars(cls).items() if is_users_class(cls) else ()
    own = members_of(value) if is_users_object(value) else {}
    return {name: part for name, part in defaults if type(part) in ATOMS} | dict(own)
