"""The variables that code reads, beside those that it writes to."""

from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from types import FunctionType
from typing import Any

from parloop.transport.calls import called_functions
from parloop.transport.capture import Capture
from parloop.transport.dispatch import AS_TEXT, special_methods
from parloop.transport.effects import Call, Constant, Path, effects
from parloop.transport.instances import members_of
from parloop.transport.mutators import is_users_object
from parloop.transport.scopes import Found, Scope, Spot, spot_of_contents
from parloop.transport.writes import Writes


class Accesses(Writes):
    def __init__(self, body: Any, capture: Capture, methods: Iterable[FunctionType] = ()) -> None:
        """``methods`` are called on objects that are not known, so only their variables count."""
        super().__init__(body, capture)
        for method in methods:
            self._trace(Found(method.__qualname__, method), [], {})
        self._read: list[Spot | None] = [spot_of_contents(body)]
        for scope in self._scopes:
            self._read += scope.spots_read()
            found = effects(scope.code)
            for call in found.calls:
                self._note_built_in(call, scope)
            for operand, names in self._dispatch.operations(found, scope):
                if names is AS_TEXT and _shows_every_attribute(operand):
                    self._read_every_attribute(operand.value)

    def only_read(self) -> Iterator[Spot]:
        """What the code also writes to, such as a helper's cache, is its own affair."""
        return (spot for spot in self._read if spot and spot not in self.spots)

    def _note_built_in(self, call: Call, scope: Scope) -> None:
        if call.name == "set" and (own := scope.owner(call)) and type(own.value) is ContextVar:
            self._note(own, "state")
        elif call.name == "getattr" and call.arguments[1:]:
            owner, name = call.arguments[:2]
            if type(owner) is Path and type(name) is Constant:
                self._read.append(scope.spot_of(owner.then(name.value)))
            elif found := scope.resolve(owner):
                self._read_every_attribute(found.value)

    def _read_every_attribute(self, owner: Any) -> None:
        members = members_of(owner)
        for name in {*members, *vars(type(owner))} if is_users_object(owner) else ():
            self._read += (id(owner), name), spot_of_contents(members.get(name))


def methods_in(capture: Capture) -> list[FunctionType]:
    """By their names, those that its code may call. Constructors and properties count."""
    return called_functions(capture, ("__enter__", "__exit__"))


def read_by_methods(capture: Capture) -> Iterator[Spot]:
    return Accesses(None, Capture([]), methods_in(capture)).only_read()


def _shows_every_attribute(operand: Found) -> bool:
    """As the text of a dataclass or a namespace does."""
    has_repr = any("__repr__" in vars(cls) for cls in type(operand.value).__mro__[:-1])
    return has_repr and not special_methods(operand, AS_TEXT)
