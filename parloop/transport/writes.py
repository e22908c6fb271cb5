"""Finding the captured objects that a body changes, since a worker changes only its own copy."""

import sys
from collections import defaultdict
from collections.abc import MutableMapping
from functools import Placeholder, partial
from types import BuiltinMethodType, CellType, FunctionType, MethodType
from typing import Any, Final, NamedTuple

from parloop.core.errors import name_in_users_code
from parloop.core.values import ATOMS, DICTS, is_instance
from parloop.transport.capture import Capture, defaults_of
from parloop.transport.effects import HELD_ITEM, ITEM, Call, Constant, Effects, Path, effects
from parloop.transport.instances import members_of
from parloop.transport.modules import is_users_namespace
from parloop.transport.mutators import (
    CHANGES_ARGUMENT,
    CHANGES_CONTAINER,
    TAKES_FROM_CONTAINER,
    is_changed_by,
    is_container,
    is_spawning,
    is_users_object,
)
from parloop.transport.shared import mapping_under

_MOST_CALLS: Final = 300
_PARTIAL: Final = "an argument of partial()"
_INDEXERS: Final = frozenset({"loc", "iloc", "at", "iat", "flat", "T"})


class Write(NamedTuple):
    label: str
    target: Any
    kind: str  # "cache", "output" (never read back), "state" or "carried" (into later results)


class _Found(NamedTuple):
    label: str
    value: Any


class Writes:
    def __init__(self, body: Any, capture: Capture) -> None:
        self.found: list[Write] = []
        self._traced: dict[tuple[int, ...], bool] = {}
        self._private = capture.private
        self.returns_nothing = self._trace(_Found("self", body), [], {}, is_body=True)
        for label, callee in capture.input_code.callees if capture.input_code else ():
            self._trace(_Found(label, callee), [], {})
        for reach, function in capture.functions:  # also those that only a library will call
            if not reach.through and function is not body:
                self._trace(_Found(reach.label, function), [], {})

    def buffers(self) -> list[Any]:
        """The arrays and lists among what is written to."""
        return [
            target
            for _, target, _ in self.found
            if isinstance(target, list | bytearray) or is_instance(target, "numpy", "ndarray")
        ]

    def _trace(
        self,
        callee: _Found,
        arguments: list[_Found | None],
        keywords: dict[str, _Found | None],
        is_body: bool = False,
    ) -> bool:
        """Note what a call writes to, and say whether it is known to return only None."""
        label, function = callee
        if type(function) is partial:
            later = iter(arguments)
            given = [
                next(later, None) if value is Placeholder else _Found(_PARTIAL, value)
                for value in function.args
            ]
            named = {name: _Found(name, value) for name, value in function.keywords.items()}
            inner = _Found(label, function.func)
            return self._trace(inner, [*given, *later], {**named, **keywords}, is_body)
        if type(function) is BuiltinMethodType:
            if is_changed_by(function.__self__, function.__name__):
                self._note(callee._replace(value=function.__self__), "output")
                return function.__name__ in CHANGES_CONTAINER
            return function is print
        if type(function) is MethodType:
            owner = _Found(label.rpartition(".")[0] or label, function.__self__)
            inner = _Found(label, function.__func__)
            return self._trace(inner, [owner, *arguments], keywords, is_body)
        if type(function) is not FunctionType:
            method = _attribute(function, "__call__")
            is_method = type(method) is MethodType and not isinstance(function, type)
            return is_method and self._trace(_Found(label, method), arguments, keywords, is_body)
        if not is_users_namespace(function.__globals__):
            return False

        code = function.__code__
        scope: dict[str, _Found | None] = {
            name: _Found(name, cell.cell_contents)
            for name, cell in zip(code.co_freevars, function.__closure__ or ())
            if cell != CellType()
        }
        scope |= {name: _Found(name, value) for name, value in defaults_of(function).items()}
        scope = {
            k: found for k, found in scope.items() if found and id(found.value) not in self._private
        }
        scope |= dict(zip(code.co_varnames[: code.co_argcount], arguments)) | keywords
        key = (id(function), *(id(found.value) for found in scope.values() if found))
        if key not in self._traced and len(self._traced) < _MOST_CALLS:
            self._traced[key] = False
            self._traced[key] = self._trace_code(
                effects(code), _Scope(function.__globals__, scope), is_body
            )
        return self._traced.get(key, False)

    def _trace_code(self, found: Effects, scope: _Scope, is_body: bool) -> bool:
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
        if is_body:
            self._trace_returned(found, scope)
        return returns_nothing

    def _trace_store(self, path: Path, found: Effects, scope: _Scope, gives_none: bool) -> None:
        owner = path._replace(steps=path.steps[:-1])
        is_item = path.steps[-1:] == (ITEM,)
        is_looked_up = not is_item or path in found.reads or owner.then("get") in found.reads
        is_guarded = owner in found.tests or owner.then("get") in found.reads
        is_cache = path not in found.updates and is_looked_up
        is_cache = is_cache and (not gives_none or (is_guarded and path in found.reads))
        kind = "cache" if is_cache else "state" if is_looked_up else "output"
        if not path.steps:
            variable = scope.resolve(path)
            self.found.append(Write(path.name, variable and variable.value, kind))
        elif target := scope.resolve(owner):
            if is_item and is_container(target.value):
                is_mapping = isinstance(target.value, MutableMapping)
                self._note(target, kind if is_mapping or not is_cache else "state")
            elif not is_item and is_users_object(target.value):
                label = f"{target.label}.{path.steps[-1]}"
                self.found.append(Write(label, _attribute(target.value, path.steps[-1]), kind))

    def _trace_call(self, call: Call, scope: _Scope) -> bool:
        arguments = [scope.resolve(argument) for argument in call.arguments]
        keywords = {name: scope.resolve(value) for name, value in call.keywords.items()}
        for out in filter(None, _outputs(call, arguments, keywords)):
            if is_container(out.value):
                self._note(out, "state")
        first = arguments[0] if arguments else None
        if call.name in CHANGES_ARGUMENT and first and is_container(first.value):
            self._note(first, "carried" if call.name == "shuffle" else "state")
            return call.name not in ("heappop", "heappop_max", "readinto", "recv_into")
        if call.target is None:
            return False
        if owner := scope.owner(call):
            in_place = call.keywords.get("inplace") == Constant(True)
            if call.name == "setdefault" and isinstance(owner.value, dict):
                is_grouping = bool(call.arguments[1:]) and not isinstance(call.arguments[1], Call)
                self._note(owner, "state" if is_grouping else "cache")
                return False
            if call.name == "partial_fit" or is_spawning(owner.value, call.name):
                self._note(owner, "carried")
            elif is_changed_by(owner.value, call.name) or (in_place and is_container(owner.value)):
                is_output = call.name in ("append", "add", "extend", "put")
                self._note(owner, "output" if is_output else "state")
                return call.name not in TAKES_FROM_CONTAINER
        callee = scope.resolve(call.target)
        if callee is None:
            return call.name in CHANGES_CONTAINER or call.name == "print"
        return self._trace(callee, arguments, keywords)

    def _trace_returned(self, found: Effects, scope: _Scope) -> None:
        """Results that are all the same captured object would differ from worker to worker."""
        fits = [call for call in found.calls if call.name in ("fit", "set_params")]
        models = {id(call): owner for call in fits if (owner := scope.owner(call))}
        models = {key: m for key, m in models.items() if hasattr(type(m.value), "get_params")}
        changed = [model.value for model in models.values()]
        changed += [write.target for write in self.found if write.kind != "cache"]
        for returned in found.returns:
            for part in returned if type(returned) is list else [returned]:
                is_whole = type(part) is Path and not {ITEM, HELD_ITEM} & set(part.steps)
                result = scope.resolve(part) if is_whole else models.get(id(part))
                if result and any(result.value is v for v in changed if type(v) not in ATOMS):
                    self._note(result, "carried")

    def _note(self, target: _Found, kind: str) -> None:
        if target.label == "self":  # as when the body is `out.append`
            target = target._replace(label=name_in_users_code(target.value))
        if not (is_instance(target.value, "numpy", "ndarray") and mapping_under(target.value)):
            self.found.append(Write(target.label, target.value, kind))


class _Scope(NamedTuple):
    namespace: dict[str, Any]
    variables: dict[str, _Found | None]

    def owner(self, call: Call) -> _Found | None:
        if call.target is None or not call.target.steps:
            return None
        return self.resolve(call.target._replace(steps=call.target.steps[:-1]))

    def resolve(self, path: Any) -> _Found | None:
        """The captured object at the end of a path. One item stands for all in its container."""
        if type(path) is not Path:
            return None
        namespace = self.namespace
        if path.is_global:
            found = _Found(path.name, namespace[path.name]) if path.name in namespace else None
        else:
            found = self.variables.get(path.name)
        for step in path.steps:
            if found is None:
                break
            label, value = found
            if step in (ITEM, HELD_ITEM):
                value = _sample_item(value, is_held=step == HELD_ITEM)
            elif step not in _INDEXERS or not is_container(value):
                label, value = f"{label}.{step}", _attribute(value, step)
            found = None if value is None else _Found(label, value)
        return found


def _outputs(
    call: Call, arguments: list[_Found | None], keywords: dict[str, _Found | None]
) -> list[_Found | None]:
    """The arguments that a call fills, as NumPy, SciPy and OpenCV name them."""
    named = [keywords.get(name) for name in ("out", "output", "dst")]
    function = vars(sys.modules["numpy"]).get(call.name or "") if "numpy" in sys.modules else None
    is_ufunc = call.target and call.target.name in ("np", "numpy") and hasattr(function, "nin")
    return named + arguments[function.nin :] if function and is_ufunc else named


def _sample_item(container: Any, is_held: bool) -> Any:
    if isinstance(container, defaultdict) and container.default_factory in (list, set, dict):
        return container.default_factory()
    if isinstance(container, DICTS):
        return next(iter(container.values()), None)
    if isinstance(container, list | tuple):
        return container[0] if container else None
    is_row = is_instance(container, "numpy", "ndarray") and container.ndim > 1 and not is_held
    return container if is_row else None


def _attribute(owner: Any, name: str) -> Any:
    """Like getattr, but it runs no code and does not look into libraries."""
    if not is_users_object(owner):
        return None
    if name in (members := members_of(owner)) and not isinstance(owner, type):
        return members[name]
    for cls in (owner if isinstance(owner, type) else type(owner)).__mro__:
        if name in vars(cls):
            value = vars(cls)[name]
            if isinstance(value, FunctionType | classmethod | staticmethod):
                return value.__get__(*(None, owner) if isinstance(owner, type) else (owner,))
            return value
    return None
