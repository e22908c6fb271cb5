"""Finding the captured objects that a body changes, since a worker changes only its own copy."""

from collections.abc import Mapping, MutableMapping
from functools import Placeholder, partial
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Final, NamedTuple

from parloop.core.errors import name_in_users_code
from parloop.core.values import ATOMS, is_instance
from parloop.transport.capture import Capture
from parloop.transport.dispatch import (
    Dispatch,
    callbacks_of,
    is_inherited,
    note_attributes,
    special_methods,
    wrapped_by,
)
from parloop.transport.effects import ITEM, Call, Constant, Effects, Path, effects
from parloop.transport.modules import is_users_namespace
from parloop.transport.mutators import (
    CHANGES_ARGUMENT,
    CHANGES_CONTAINER,
    REFITS,
    TAKES_FROM_CONTAINER,
    is_changed_by,
    is_container,
    is_in_place,
    is_users_object,
    moves_on,
    outputs_of,
)
from parloop.transport.scopes import AnyInstance, Found, Scope, Spot, attribute, is_whole
from parloop.transport.shared import is_shared

_MOST_CALLS: Final = 300
_MOST_INDIRECTIONS: Final = 8  # by its name, each class's `run` leads to that of every other
_PARTIAL: Final = "an argument of partial()"


class Write(NamedTuple):
    label: str
    target: Any
    kind: str  # "cache", "output" (never read back), "state" or "carried" (into later results)
    is_direct: bool  # not by way of a constructor, an operator, or a method of an unknown object


class Writes:
    sees_through = True

    def __init__(self, body: Any, capture: Capture, given: Mapping[str, Found] = {}) -> None:
        """``given`` has what some of the body's parameters will be."""
        self.found: list[Write] = []
        self.spots: dict[Spot | None, str] = {}  # where they go, each with its label
        self._scopes: list[Scope] = []
        self._traced: dict[bool, dict[tuple[int, ...], bool]] = {True: {}, False: {}}
        self._indirections = 0
        self._dispatch = Dispatch(capture)
        self._private = capture.private
        self.returns_nothing = self._trace(Found("self", body), [], {**given}, is_body=True)
        self._trace_callbacks(body, capture)

    def buffers(self) -> list[Any]:
        """The arrays and lists among what is written to."""
        return [
            target
            for _, target, _, _ in self.found
            if isinstance(target, list | bytearray) or is_instance(target, "numpy", "ndarray")
        ]

    def _effects_of(self, code: CodeType) -> Effects:
        return effects(code)

    def _trace_callbacks(self, body: Any, capture: Capture) -> None:
        for label, callee in capture.input_code.callees if capture.input_code else ():
            self._trace(Found(label, callee), [], {})
        for reach, function in capture.functions:  # also those that only a library will call
            if not reach.through and function is not body:
                self._trace(Found(reach.label, function), [], {})

    def _trace(
        self,
        callee: Found,
        arguments: list[Found | None],
        keywords: dict[str, Found | None],
        is_body: bool = False,
    ) -> bool:
        """Note what a call writes to, and say whether it is known to return only None."""
        label, function = callee
        if type(function) is partial:
            later = iter(arguments)
            given = [
                next(later, None) if value is Placeholder else Found(_PARTIAL, value)
                for value in function.args
            ]
            named = {name: Found(name, value) for name, value in function.keywords.items()}
            inner = Found(label, function.func)
            return self._trace(inner, [*given, *later], {**named, **keywords}, is_body)
        if type(function) is BuiltinMethodType:
            if is_changed_by(function.__self__, function.__name__):
                self._note(callee._replace(value=function.__self__), "output")
                return function.__name__ in CHANGES_CONTAINER
            return function is print
        if type(function) is MethodType:
            owner = Found(label.rpartition(".")[0] or label, function.__self__)
            inner = Found(label, function.__func__)
            return self._trace(inner, [owner, *arguments], keywords, is_body)
        if isinstance(function, type):
            self._trace_indirectly(self._dispatch.constructors_of(function), arguments, keywords)
            return False
        if type(function) is not FunctionType:
            method = attribute(function, "__call__")
            is_method = type(method) is MethodType
            return is_method and self._trace(Found(label, method), arguments, keywords, is_body)
        if not is_users_namespace(function.__globals__):
            self._trace_indirectly(wrapped_by(callee), arguments, keywords)
            return False

        code = function.__code__
        scope = Scope.of(function, self._private, self.sees_through)
        scope.variables.update(zip(code.co_varnames[: code.co_argcount], arguments), **keywords)
        key = (id(function), *(id(found.value) for found in scope.variables.values() if found))
        traced = self._traced[self._is_direct]
        if key not in traced and len(traced) < _MOST_CALLS:
            traced[key] = False
            self._scopes.append(scope)
            traced[key] = self._trace_code(self._effects_of(code), scope, is_body)
            self._trace_indirectly(wrapped_by(callee), arguments, keywords)
        return traced.get(key, False)

    def _trace_indirectly(
        self, methods: list[Found], arguments: list[Found | None], keywords: dict[str, Found | None]
    ) -> bool:
        if not methods or self._indirections == _MOST_INDIRECTIONS:
            return False
        self._indirections += 1
        give_none = [self._trace(method, arguments, keywords) for method in methods]
        self._indirections -= 1
        return all(give_none)

    @property
    def _is_direct(self) -> bool:
        return not self._indirections

    def _trace_code(self, found: Effects, scope: Scope, is_body: bool) -> bool:
        note_attributes(found, scope)
        gives_none = {id(call) for call in found.calls if self._trace_call(call, scope)}
        returns_nothing = all(
            id(value) in gives_none or (type(value) is Constant and value.value is None)
            for value in found.returns
        )
        for path in found.stores:
            self._trace_store(path, found, scope, returns_nothing)
        for path in found.updates:
            if (target := scope.resolve(path)) and is_container(target.value):
                self._note(target, "state")
        for operand, names in self._dispatch.operations(found, scope):
            self._trace_indirectly(special_methods(operand, names), [], {})
        if is_body:
            self._trace_returned(found, scope)
        return returns_nothing

    def _trace_store(self, path: Path, found: Effects, scope: Scope, gives_none: bool) -> None:
        owner = path.owner
        is_item = path.steps[-1:] == (ITEM,)
        is_looked_up = not is_item or path in found.reads or owner.then("get") in found.reads
        is_guarded = owner in found.tests or owner.then("get") in found.reads
        is_cache = path not in found.updates and is_looked_up
        is_cache = is_cache and (not gives_none or (is_guarded and path in found.reads))
        kind = "cache" if is_cache else "state" if is_looked_up else "output"
        if not path.steps:
            variable = scope.resolve(path)
            self.found.append(Write(path.name, variable and variable.value, kind, self._is_direct))
            self.spots[scope.spot_of(path)] = path.name
        elif target := scope.resolve(owner):
            if is_item and is_container(target.value):
                is_mapping = isinstance(target.value, MutableMapping)
                self._note(target, kind if is_mapping or not is_cache else "state")
            elif not is_item and is_users_object(target.value):
                label = f"{target.label}.{path.steps[-1]}"
                value = attribute(target.value, path.steps[-1])
                self.found.append(Write(label, value, kind, self._is_direct))
                self.spots[scope.spot_of(path)] = label
            elif not is_item and type(target.value) not in (ModuleType, AnyInstance):
                self.spots[scope.contents_at(owner)] = target.label  # a library may read any part

    def _trace_call(self, call: Call, scope: Scope) -> bool:
        arguments = [scope.resolve(argument) for argument in call.arguments]
        keywords = {name: scope.resolve(value) for name, value in call.keywords.items()}
        for out in filter(None, map(scope.resolve, outputs_of(call))):
            if is_container(out.value):
                self._note(out, "state")
        first = arguments[0] if arguments else None
        if call.name in CHANGES_ARGUMENT and first and is_container(first.value):
            self._note(first, "carried" if call.name == "shuffle" else "state")
            return call.name not in ("heappop", "heappop_max", "readinto", "recv_into")
        self._trace_indirectly(callbacks_of(call, scope), [], {})
        if methods := self._dispatch.callees_of(call, scope):
            give_none = self._trace_indirectly(methods, arguments, keywords)
            if give_none and self._dispatch.are_certain(call, methods):
                return True
        if call.target is None or is_inherited(call):
            return False
        if owner := scope.owner(call):
            if call.name in REFITS and hasattr(type(owner.value), "get_params"):
                self.spots[id(owner.value), ""] = owner.label
            in_place = is_in_place(call)
            if call.name == "setdefault" and isinstance(owner.value, dict):
                is_grouping = bool(call.arguments[1:]) and not isinstance(call.arguments[1], Call)
                self._note(owner, "state" if is_grouping else "cache")
                return False
            if call.name == "partial_fit" or moves_on(owner.value, call.name):
                self._note(owner, "carried")
            elif is_changed_by(owner.value, call.name) or (in_place and is_container(owner.value)):
                is_output = call.name in ("append", "add", "extend", "put")
                self._note(owner, "output" if is_output else "state")
                if call.target.owner.steps[-1:] == (ITEM,):  # which a defaultdict may not have yet
                    self.spots[scope.contents_at(call.target.owner.owner)] = owner.label
                return call.name not in TAKES_FROM_CONTAINER
        callee = scope.resolve(call.target)
        if callee is None:
            return call.name in CHANGES_CONTAINER or call.name == "print"
        return self._trace(callee, arguments, keywords)

    def _trace_returned(self, found: Effects, scope: Scope) -> None:
        """Results that are all the same captured object would differ from worker to worker."""
        fits = [call for call in found.calls if call.name in REFITS]
        models = {id(call): owner for call in fits if (owner := scope.owner(call))}
        models = {key: m for key, m in models.items() if hasattr(type(m.value), "get_params")}
        changed = [model.value for model in models.values()]
        changed += [write.target for write in self.found if write.kind != "cache"]
        for returned in found.returns:
            for part in returned if type(returned) is list else [returned]:
                result = scope.resolve(part) if is_whole(part) else models.get(id(part))
                if result and any(result.value is v for v in changed if type(v) not in ATOMS):
                    self._note(result, "carried")

    def _note(self, target: Found, kind: str) -> None:
        if target.label == "self":  # as when the body is `out.append`
            target = target._replace(label=name_in_users_code(target.value))
        if not is_shared(target.value):
            self.found.append(Write(target.label, target.value, kind, self._is_direct))
            self.spots[id(target.value), ""] = target.label
