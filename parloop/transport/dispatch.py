"""Which of the user's methods code may call, where no path leads to them."""

from collections.abc import Iterator
from functools import cached_property
from types import SimpleNamespace
from typing import Any, Final

from parloop.transport.capture import Capture
from parloop.transport.effects import ITEM, SUPER, Call, Effects, Path, effects
from parloop.transport.modules import is_a_users_class, is_users_class, is_users_function
from parloop.transport.mutators import is_changed_by, is_users_object
from parloop.transport.purity import REPORTS
from parloop.transport.scopes import AnyInstance, Found, Scope, attribute, is_whole

AS_TEXT: Final = ("format", "str", "repr")
_TAKES_ARGS: Final = 4  # CO_VARARGS
_AS_ITEMS: Final = ("iter", "next", "getitem", "array")
_ARITHMETIC: Final = "add sub mul matmul truediv floordiv mod pow and or xor".split()
# For each instruction or built-in function, the special methods that it may call.
_METHODS: Final = {
    "BINARY_OP": (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC)),
    "INPLACE_OP": tuple(f"i{name}" for name in _ARITHMETIC),
    "COMPARE_OP": ("eq", "lt", "le", "gt", "ge"),
    "CONTAINS_OP": ("contains", "iter"),
    "BINARY_SUBSCR": ("getitem", "missing"),
    "STORE_SUBSCR": ("setitem",),
    "LOAD_SPECIAL": ("enter", "exit"),
    **dict.fromkeys(("FORMAT_SIMPLE", "FORMAT_WITH_SPEC", "CONVERT_VALUE", *AS_TEXT), AS_TEXT),
    **dict.fromkeys(("isinstance", "id", "type", "hasattr", "getattr", "setattr", *REPORTS), ()),
    **{name: (name,) for name in ("len", "int", "float", "abs", "hash", "bool")},
}


class Dispatch:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._instances: dict[type, AnyInstance] = {}
        self._named: dict[str, list[Found]] = {}
        self._made: set[type] = set()

    def constructors_of(self, cls: type) -> list[Found]:
        if not is_users_class(cls):
            return []
        self._made.update(cls.__mro__)
        return special_methods(self._instance_of(cls), ("init",))

    def callees_of(self, call: Call, scope: Scope) -> list[Found]:
        """Those of `super().run()`, and by their name those of `Model(x).run()` or `each.run()`."""
        name, path = call.name, call.target
        if is_inherited(call):
            return [own for own in [scope.resolve(path)] if own and is_users_function(own.value)]
        if name is None or (path and (not path.steps or scope.resolve(path._replace(steps=())))):
            return []
        if name not in self._named:
            owners = map(self._instance_of, self._classes)
            self._named[name] = [own for owner in owners for own in _methods_of(owner, [name])]
        return self._named[name]

    def are_certain(self, call: Call, callees: list[Found]) -> bool:
        """For objects that the code has made, no unseen subclass stands behind the call."""
        owners = (getattr(method, "__self__", None) for _, method in callees)
        are_made = all(type(own) is AnyInstance and own.cls in self._made for own in owners)
        return bool(callees) and (are_made or is_inherited(call))

    def operations(self, found: Effects, scope: Scope) -> Iterator[tuple[Found, tuple[str, ...]]]:
        """The user's objects that meet an operator or a library, with the methods that may run."""
        if not self._has_users_objects:
            return
        uses = found.operands.copy()
        uses += ((path, "INPLACE_OP") for path in found.updates)
        for paths, use in (found.reads, "BINARY_SUBSCR"), (found.stores, "STORE_SUBSCR"):
            uses += ((path.owner, use) for path in paths if path.steps[-1:] == (ITEM,))
        for call in found.calls:
            if call.target and not _leads_to_users_code(call, scope):
                uses += ((argument, str(call.name)) for argument in call.arguments)
        for operand, use in uses:
            if own := self._users_object(operand, scope):
                yield own, _METHODS.get(use, _AS_ITEMS)

    def _users_object(self, operand: Any, scope: Scope) -> Found | None:
        if type(operand) is Call:
            callee = scope.resolve(operand.target)
            cls: Any = callee and callee.value
            return self._instance_of(cls) if is_a_users_class(cls) else None
        found = scope.resolve(operand)
        if found and (type(found.value) is AnyInstance or is_users_class(type(found.value))):
            return found
        return found if found and type(found.value) is SimpleNamespace else None

    def _instance_of(self, cls: type) -> Found:
        if cls not in self._instances:
            self._instances[cls] = AnyInstance(cls, self._assigned)
        return Found(cls.__name__, self._instances[cls])

    @cached_property
    def _has_users_objects(self) -> bool:
        return bool(self._classes) or SimpleNamespace in map(type, self._capture.met.values())

    @cached_property
    def _assigned(self) -> set[str]:
        return self._capture.stored_names()

    @cached_property
    def _classes(self) -> list[type]:
        return list(filter(is_a_users_class, self._capture.identities))


def is_inherited(call: Call) -> bool:
    return str(call.name).startswith(SUPER)


def callbacks_of(call: Call, scope: Scope) -> list[Found]:
    """Methods that are handed on, as in `minimize(loss, start, callback=steps.append)`."""
    callbacks = []
    for path in *call.arguments, *call.keywords.values():
        if type(path) is Path and path.steps and (owner := scope.resolve(path.owner)):
            name = path.steps[-1]
            if is_changed_by(owner.value, name) and hasattr(type(owner.value), name):
                callbacks.append(Found(owner.label, getattr(owner.value, name)))
            else:
                callbacks += _methods_of(owner, [name])
    return callbacks


def wrapped_by(wrapper: Found) -> list[Found]:
    """What a decorator's function hands its `*args` on to."""
    label, function = wrapper
    if not (function.__code__.co_flags & _TAKES_ARGS and function.__closure__):
        return []
    starred = (call.target for call in effects(function.__code__).calls if not call.arguments)
    callees = filter(None, map(Scope.of(function).resolve, starred))
    return [Found(label, callee) for _, callee in callees if is_users_function(callee)]


def note_attributes(found: Effects, scope: Scope) -> None:
    """After `self.out = out`, a new object's methods can write to what it was given."""
    for path, value in found.assignments:
        if (owner := scope.resolve(path.owner)) and type(owner.value) is AnyInstance:
            owner.value.assign(path.steps[-1], scope.resolve(value) if is_whole(value) else None)


def special_methods(owner: Found, names: tuple[str, ...]) -> list[Found]:
    return _methods_of(owner, [f"__{name}__" for name in names])


def _methods_of(owner: Found, names: list[str]) -> list[Found]:
    methods = (Found(f"{owner.label}.{name}", attribute(owner.value, name)) for name in names)
    return [method for method in methods if is_users_function(method.value)]


def _leads_to_users_code(call: Call, scope: Scope) -> bool:
    callee = scope.resolve(call.target)
    return callee is not None and (is_users_function(callee.value) or is_users_object(callee.value))
