"""The code that makes a loop's inputs: iterators, filters and inner levels' functions.

It runs in the caller, while workers hold the body's variables as they were when the loop began.
To spare a copy, it must be certain to change nothing. To keep an input's identity, which a copy
would lose, it need only show no sign of a change.
"""

import gc
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import filterfalse, islice
from operator import attrgetter, itemgetter
from types import CellType, FunctionType, GeneratorType
from typing import Any, Final

from parloop.core.errors import CaptureError
from parloop.core.values import ATOMS, library_of
from parloop.engine.plan import Level
from parloop.transport.accesses import Accesses, methods_in, read_by_methods
from parloop.transport.bytecode import CONSTRUCTORS, mentions
from parloop.transport.calls import called_as, called_functions
from parloop.transport.capture import Capture
from parloop.transport.contents import OPAQUE_LIBRARIES, contents_of, sampled_contents
from parloop.transport.effects import effects
from parloop.transport.instances import members_of
from parloop.transport.modules import (
    is_a_users_class,
    is_users_class,
    is_users_function,
    is_users_namespace,
)
from parloop.transport.purity import may_change_arguments, may_change_attributes, only_reads
from parloop.transport.scopes import Spot, attribute

_ITERATION: Final = ("__iter__", "__next__", "__getitem__")
_LOOK_UPS: Final = ("__getattr__", "__missing__", "__len__", "__bool__", "__contains__")
_MOST_PARTS: Final = 64
_KNOWN_TO_PURITY: Final = OPAQUE_LIBRARIES | {"builtins", "collections"}
_ONLY_HAND_ITEMS_ON: Final = ("builtins", "itertools", "operator", "tqdm")


class Suppliers:
    def __init__(self, levels: tuple[Level, ...], body_capture: Capture) -> None:
        self._code: list[Any] = [test for level in levels for test in level.filters]
        self._held: dict[int, Any] = {}  # the iterables, and what they take their items from
        self._body_capture = body_capture
        sources = [source for level in levels for source in level.sources]
        self._is_given_items = bool(self._code) or any(source.compute for source in sources)
        self._makes_items = not all(source.is_stable for source in sources)
        for source in sources:
            if source.compute:
                self._code.append(source.compute)
            elif not source.is_stable:
                self._look_into(source.values)

    @cached_property
    def capture(self) -> Capture:
        roots = [("self", code) for code in self._code]
        return Capture(roots, self._held.values(), self._body_capture.inputs)

    @cached_property
    def may_change_inputs(self) -> bool:
        """Those that it is given, as a filter is. `engine.watch` refuses what this overlooks."""
        return any(may_change_arguments(function.__code__) for function in self.functions)

    def may_change_instances(self, classes: Iterable[type]) -> bool:
        """As `world.time += 1` does before `yield world`, or any method of a library's class."""
        if not self._makes_items:
            return self.may_change_inputs
        known = set(map(called_as, self.functions))
        return (
            self._has_unread_code()
            or any(may_change_attributes(own.__code__, known) for own in self.functions)
            or self._calls_librarys_method_of(filterfalse(is_users_class, classes))
        )

    @cached_property
    def only_reads(self) -> bool:
        known = set(map(called_as, self.functions))
        return (
            all(only_reads(function.__code__, known) for function in self.functions)
            and all(capture.functions for capture in self._captures)  # `list.pop` has no code
            and not self._has_unread_code()
            and all(map(_is_understood, self._held.values()))
        )

    def leaves_alone(self, items: Any) -> bool:
        """Beyond doubt, so that these need no copies."""
        if self.only_reads:
            return not self._may_change_themselves(items)
        is_in_reach = any(id(value) in self.capture.met for value in (items, items[0]))
        return not (self._is_given_items or is_in_reach or self._has_unread_code())

    @cached_property
    def sample(self) -> list[Any]:
        """Some of the objects that it could give, by way of the attributes that its code names."""
        roots = [*self._code, *self._held.values(), *(v.value for v in self.capture.variables)]
        return [found for root in roots for found in contents_of(root, names=self._names)]

    @property
    def all_names(self) -> set[str]:
        """Those in methods that it never calls too."""
        return set().union(*(capture.names for capture in self._captures))

    def has_met(self, value: Any) -> bool:
        return id(value) in self._body_capture.met or id(value) in self.capture.met

    def refuse_changes_read_by(self, body: Any) -> None:
        if self._changed:
            own = Accesses(body, self._body_capture)
            others = filterfalse(own.spots.__contains__, read_by_methods(self._body_capture))
            self._refuse_changes_at([*own.only_read(), *others])

    def refuse_changes_read_by_inputs(self, capture: Capture) -> None:
        """By the code that an iterator brings. A closure keeps the values that it came with."""
        if self._changed:
            kept = {name for _, own in capture.functions for name in own.__code__.co_freevars}
            self._refuse_changes_at(s for s in read_by_methods(capture) if s[1] not in kept)

    def _refuse_changes_at(self, spots: Iterable[Spot]) -> None:
        if label := next(filter(None, map(self._changed.get, spots)), None):
            raise CaptureError(stale_variable(label))

    @cached_property
    def _changed(self) -> dict[Spot | None, str]:
        return {spot: label for own in self._accesses for spot, label in own.spots.items()}

    @cached_property
    def _accesses(self) -> list[Accesses]:
        """They are kept, or another object could get the address of one that they have found."""
        pairs = zip(self._code, self._captures)
        return [Accesses(code, capture, methods_in(capture)) for code, capture in pairs]

    def _may_change_themselves(self, items: Any) -> bool:
        """As a defaultdict or an iterator does when it is read, or a model when it is called."""
        classes = set(map(type, sampled_contents(items)))
        foreign = (cls for cls in classes if library_of(cls) not in _KNOWN_TO_PURITY)
        is_restless = any(issubclass(cls, defaultdict | Iterator) for cls in classes)
        return bool(self._code) and (is_restless or self._calls_librarys_method_of(foreign))

    def _calls_librarys_method_of(self, classes: Iterable[type]) -> bool:
        """One that a library has written, and that may do anything, as a model's `fit`."""
        bases = {base for cls in classes for base in cls.__mro__[:-1] if not is_users_class(base)}
        methods = {name for base in bases for name in vars(base)}
        calls = (call for own in self.functions for call in effects(own.__code__).calls)
        return bool(methods) and any(call.name in methods for call in calls)

    def _has_unread_code(self) -> bool:
        """A cached property counts, since it assigns where no code of the user's does."""
        is_unread = any(
            (type(value) is GeneratorType and id(value) not in self._held)
            or (type(value) is cached_property and value.attrname in self._names)
            for value in self.capture.met.values()
        )
        return is_unread or any(map(_is_unknown_callback, self._held.values()))

    def _look_into(self, values: Any) -> None:
        """Through `map`, `zip`, `tqdm` and the like, to the user's generators and functions."""
        if type(values) in ATOMS or id(values) in self._held or len(self._held) > _MOST_PARTS:
            return
        self._held[id(values)] = values
        if is_users_function(values):
            self._code.append(values)
        elif is_a_users_class(values):
            constructors = (getattr(values, name, None) for name in CONSTRUCTORS)
            self._code += filter(is_users_function, constructors)
        elif is_users_class(type(values)):
            self._code += filter(None, (attribute(values, name) for name in _ITERATION))
        elif type(values) is GeneratorType and (function := _as_function(values)):
            self._code.append(function)
        for part in _iterables_in(values):
            self._look_into(part)

    @cached_property
    def _names(self) -> set[str]:
        return {name for own in self.functions for name in mentions(own.__code__).names}

    @cached_property
    def functions(self) -> list[FunctionType]:
        return called_functions(self.capture, (*_ITERATION, *_LOOK_UPS))

    @cached_property
    def _captures(self) -> list[Capture]:
        return [Capture([("self", code)]) for code in self._code]


def stale_variable(name: str) -> str:
    return (
        f"The body reads `{name}`, which is changed by the code that makes or filters the inputs. "
        "Workers would see it as it was before the loop. Make the value that the body needs a "
        "part of each input, or if the change is to come first, put the inputs into a list."
    )


def _is_unknown_callback(value: Any) -> bool:
    """As in `map(methodcaller("fit"), models)` or `iter(queue.get, None)`."""
    is_read = is_users_function(value) or is_a_users_class(value)
    is_plain = type(value) in (attrgetter, itemgetter) or isinstance(value, Iterable)
    return callable(value) and not (is_read or is_plain)


def _is_understood(value: Any) -> bool:
    """Whether it is data, the user's code, or an iterator that just hands items on."""
    cls: type = type(value)
    if cls is GeneratorType:
        return _as_function(value) is not None
    return library_of(cls) in _ONLY_HAND_ITEMS_ON or is_users_class(cls)


def _iterables_in(values: Any) -> list[Any]:
    """What an iterator draws on, or the iterators that something else wraps."""
    if type(values) is GeneratorType:
        variables = values.gi_frame.f_locals.values() if values.gi_frame else ()
        return [part for part in variables if isinstance(part, Iterator) or is_users_function(part)]
    if isinstance(values, Iterator) and not members_of(values):
        return [
            inner
            for part in gc.get_referents(values)
            for inner in (part[:_MOST_PARTS] if type(part) is tuple else [part])
            if not isinstance(inner, type) or is_users_class(inner)
        ]
    if library_of(type(values)) == "tqdm":
        return [values.iterable]
    members = islice(members_of(values).values(), _MOST_PARTS)
    return [part for part in members if type(part) is GeneratorType]


def _as_function(generator: GeneratorType[Any, Any, Any]) -> FunctionType | None:
    """Its code, if that is the user's, with what its variables hold as closure and defaults."""
    code, frame = generator.gi_code, generator.gi_frame
    if frame is None or not is_users_namespace(frame.f_globals):
        return None
    held = frame.f_locals
    closure = tuple(CellType(held.get(name)) for name in code.co_freevars)
    function = FunctionType(code, frame.f_globals, closure=closure)
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    function.__kwdefaults__ = {name: held.get(name) for name in parameters}
    return function
