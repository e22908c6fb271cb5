"""Whether a body that returns nothing does anything but change objects in memory."""

from collections.abc import Mapping
from types import CodeType
from typing import Any, Final

from parloop.core.values import ancestors_of
from parloop.transport.aliases import OWN, effects_through_aliases
from parloop.transport.calls import called_functions
from parloop.transport.capture import Capture
from parloop.transport.contents import contents_of
from parloop.transport.dispatch import special_methods
from parloop.transport.effects import Call, Constant, Effects, Path, effects
from parloop.transport.modules import is_a_users_class, is_users_function
from parloop.transport.mutators import CHANGES_ARRAY, CHANGES_CONTAINER, NUMPY, NUMPYS_CHANGES
from parloop.transport.purity import REPORTS, has_side_effects, reads_its_arguments
from parloop.transport.scopes import AnyInstance, Found, Scope
from parloop.transport.shared import is_shared
from parloop.transport.writes import Writes

# No file or server stands behind their objects, as one does behind those of h5py or redis.
_IN_MEMORY: Final = frozenset("scipy sklearn xarray networkx matplotlib PIL xml openpyxl".split())
_CHANGES: Final = tuple(
    "add remove set put paste fit plot scatter update append insert clear".split()
)
_SENDS: Final = frozenset(
    "write imwrite save savefig dump store put post patch send sendall upload publish submit "
    "insert update create delete execute executemany commit request run call system sql".split()
)
_HARMLESS: Final = frozenset({"sleep", "seed"})


class LostWork(Writes):
    """The writes to ``inputs`` too, and those that are only likely."""

    def __init__(self, body: Any, capture: Capture, inputs: Mapping[str, Found]) -> None:
        self.reports = False  # it prints or logs
        self.has_other_effects = False
        self._inputs = {id(value) for _, value in inputs.values()}
        self._dropped: set[int] = set()
        super().__init__(body, capture, inputs)

    def _effects_of(self, code: CodeType) -> Effects:
        found = effects_through_aliases(code)
        self._dropped |= found.discarded
        self.has_other_effects |= found.stores_elsewhere
        return found

    def _trace_callbacks(self, body: Any, capture: Capture) -> None:
        """What they write to is not known, so it only matters whether they do more."""
        traced = {scope.code for scope in self._scopes}
        for code in {function.__code__ for function in called_functions(capture)} - traced:
            found = effects(code)
            self.has_other_effects |= has_side_effects(found) or any(map(_sends, found.calls))

    def _note(self, target: Found, kind: str) -> None:
        super()._note(target, kind)
        self.has_other_effects |= is_shared(target.value)

    def _trace_store(self, path: Path, found: Effects, scope: Scope, gives_none: bool) -> None:
        known = len(self.found)
        super()._trace_store(path, found, scope, gives_none)
        if len(self.found) == known and not _is_judged_elsewhere(path, scope):
            self.has_other_effects |= not self._note_librarys(path, scope)

    def _trace_call(self, call: Call, scope: Scope) -> bool:
        known = len(self.found)
        gives_none = super()._trace_call(call, scope)
        callee = scope.resolve(call.target)
        if callee and is_a_users_class(callee.value):
            return False
        methods = self._dispatch.callees_of(call, scope)
        if (callee and is_users_function(callee.value)) or self._dispatch.are_certain(
            call, methods
        ):
            self.has_other_effects |= id(call) in self._dropped and not gives_none
            return gives_none
        if (len(self.found) > known and not methods) or _fills_own_object(call):
            return gives_none
        if call.name in REPORTS:
            self.reports |= "file" not in call.keywords
            self.has_other_effects |= "file" in call.keywords
        elif id(call) in self._dropped or gives_none:
            self.has_other_effects |= not (call.name in _HARMLESS or self._note_call(call, scope))
        else:
            self.has_other_effects |= self._may_send_data(call, scope)
        return gives_none

    def _may_send_data(self, call: Call, scope: Scope) -> bool:
        """Though its value is used, as in `status = client.post(url, json=record)`."""
        given = filter(None, map(scope.resolve, (*call.arguments, *call.keywords.values())))
        takes_input = any(id(value) in self._inputs for _, value in given)
        return _sends(call) or (takes_input and not reads_its_arguments(call))

    def _note_call(self, call: Call, scope: Scope) -> bool:
        if call.target is None:
            return False
        if call.target.name in NUMPY and call.name in NUMPYS_CHANGES:
            array = scope.resolve(call.arguments[0]) if call.arguments else None
            return array is not None and self._note_unless_shared(array)
        return str(call.name).startswith(_CHANGES) and self._note_librarys(call.target, scope)

    def _note_librarys(self, path: Path, scope: Scope) -> bool:
        """The nearest object on the way, as `graph` is to `graph.nodes[n]["weight"]`."""
        ways = (path._replace(steps=path.steps[:end]) for end in reversed(range(len(path.steps))))
        if not (holder := next(filter(None, map(scope.resolve, ways)), None)):
            return False
        libraries = {library for library, _ in ancestors_of(type(holder.value))}
        return not libraries.isdisjoint(_IN_MEMORY) and self._note_unless_shared(holder)

    def _note_unless_shared(self, target: Found) -> bool:
        if any(map(is_shared, contents_of(target.value, into_libraries=True))):
            return False
        self._note(target, "state")
        return True


def _is_judged_elsewhere(store: Path, scope: Scope) -> bool:
    """It goes to an object that the body has made, or through the user's `__setitem__`."""
    if not (owner := scope.resolve(store.owner)):
        return store.name == OWN.name
    return type(owner.value) is AnyInstance or bool(special_methods(owner, ("setitem",)))


def _sends(call: Call) -> bool:
    return not _SENDS.isdisjoint(str(call.name).lower().split("_"))


def _fills_own_object(call: Call) -> bool:
    """Not any method will do: the result of `folder / name` is the function's own too."""
    is_own = call.target is not None and call.target.name == OWN.name
    return is_own and call.name in CHANGES_CONTAINER | CHANGES_ARRAY and call.name != "write"


def may_return_nothing(body: Any) -> bool:
    """By a glance, which spares most loops the search."""
    code = getattr(body, "__code__", None)
    returned = effects(code).returns if type(code) is CodeType else ()
    return all(type(v) is Call or (type(v) is Constant and v.value is None) for v in returned)
