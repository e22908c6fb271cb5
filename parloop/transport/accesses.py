"""What code reads and writes, also through methods that it does not name, as `len(log)` does."""

from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from types import FunctionType
from typing import Any, Final

from parloop.transport.calls import called_functions
from parloop.transport.capture import Capture
from parloop.transport.effects import ITEM, Call, Constant, Path, effects
from parloop.transport.instances import members_of
from parloop.transport.modules import is_users_function
from parloop.transport.mutators import is_users_object
from parloop.transport.purity import REPORTS
from parloop.transport.scopes import Found, Scope, Spot, attribute, spot_of_contents
from parloop.transport.writes import Writes

_ARITHMETIC: Final = "add sub mul matmul truediv floordiv mod pow and or xor".split()
_AS_TEXT: Final = ("format", "str", "repr")
_AS_ITEMS: Final = ("iter", "next", "getitem", "array")
# For each instruction or built-in function, the special methods that it may call.
_METHODS: Final = {
    "BINARY_OP": (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC)),
    "COMPARE_OP": ("eq", "lt", "le", "gt", "ge"),
    "CONTAINS_OP": ("contains", "iter"),
    "BINARY_SUBSCR": ("getitem", "missing"),
    "STORE_SUBSCR": ("setitem",),
    **dict.fromkeys(("FORMAT_SIMPLE", "FORMAT_WITH_SPEC", "CONVERT_VALUE", *_AS_TEXT), _AS_TEXT),
    **dict.fromkeys(("isinstance", "id", "type", "hasattr", "getattr", "setattr", *REPORTS), ()),
    **{name: (name,) for name in ("len", "int", "float", "abs", "hash", "bool")},
}


class Accesses(Writes):
    def __init__(self, body: Any, capture: Capture, methods: Iterable[FunctionType] = ()) -> None:
        """``methods`` are called on objects that are not known, so only their variables count."""
        super().__init__(body, capture)
        self._read: list[Spot | None] = [spot_of_contents(body)]
        for method in methods:
            self._trace(Found(method.__qualname__, method), [], {})
        for scope in self._scopes:  # which grows
            self._read += scope.spots_read()
            self._follow_special_methods(scope)

    def only_read(self) -> Iterator[Spot]:
        """What the code also writes to, such as a helper's cache, is its own affair."""
        return (spot for spot in self._read if spot and spot not in self.spots)

    def _follow_special_methods(self, scope: Scope) -> None:
        found = effects(scope.code)
        uses = found.operands.copy()
        for paths, use in (found.reads, "BINARY_SUBSCR"), (found.stores, "STORE_SUBSCR"):
            uses += ((path.owner, use) for path in paths if path.steps[-1:] == (ITEM,))
        for call in found.calls:
            callee = scope.resolve(call.target)
            if not (callee and is_users_object(callee.value)):
                uses += ((argument, str(call.name)) for argument in call.arguments)
                self._note_built_in(call, scope)
        for path, use in uses:
            if (operand := scope.resolve(path)) and is_users_object(operand.value):
                self._use(operand, _METHODS.get(use, _AS_ITEMS))

    def _note_built_in(self, call: Call, scope: Scope) -> None:
        if call.name == "set" and (own := scope.owner(call)) and type(own.value) is ContextVar:
            self._note(own, "state")
        elif call.name == "getattr" and call.arguments[1:]:
            owner, name = call.arguments[:2]
            if type(owner) is Path and type(name) is Constant:
                self._read.append(scope.spot_of(owner.then(name.value)))
            elif found := scope.resolve(owner):
                self._read_every_attribute(found.value)

    def _use(self, operand: Found, names: tuple[str, ...]) -> None:
        methods = [attribute(operand.value, f"__{name}__") for name in names]
        for method in (own := list(filter(is_users_function, methods))):
            self._trace(Found(operand.label, method), [], {})
        # That of a dataclass or a namespace shows them all.
        has_repr = any("__repr__" in vars(cls) for cls in type(operand.value).__mro__[:-1])
        if names is _AS_TEXT and has_repr and not own:
            self._read_every_attribute(operand.value)

    def _read_every_attribute(self, owner: Any) -> None:
        members = members_of(owner)
        for name in {*members, *vars(type(owner))} if is_users_object(owner) else ():
            self._read += (id(owner), name), spot_of_contents(members.get(name))


def methods_in(capture: Capture) -> list[FunctionType]:
    """By their names, those that its code may call. Constructors and properties count."""
    return called_functions(capture, ("__enter__", "__exit__"))


def read_by_methods(capture: Capture) -> Iterator[Spot]:
    return Accesses(None, Capture([]), methods_in(capture)).only_read()
