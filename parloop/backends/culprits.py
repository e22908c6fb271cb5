"""Naming the variable that cannot be sent, or excusing it if a helper module can make its own."""

import sys
from abc import ABCMeta
from collections.abc import Callable
from itertools import islice
from types import FunctionType
from typing import Any, Final

from parloop.backends.contract import Work
from parloop.core.errors import TransferError
from parloop.core.values import ATOMS, DICTS, brief, is_instance, library_of
from parloop.transport.capture import Variable
from parloop.transport.contents import OPAQUE_LIBRARIES
from parloop.transport.definitions import is_mirrored
from parloop.transport.instances import members_of
from parloop.transport.ledger import Ledger
from parloop.transport.modules import (
    is_helper_namespace,
    is_importable,
    is_users_class,
    is_users_module,
    module_of,
)
from parloop.transport.pickling import To, loading_error, pickling_error

Problem = Callable[[Any], Exception | None]
_have_loaded: Final[set[tuple[str, str]]] = set()  # classes, by name


class Culprits:
    def __init__(self, work: Work, ledger: Ledger) -> None:
        self._work = work
        self._ledger = ledger

    def problem(self, value: Any) -> Exception | None:
        return pickling_error(value, self._ledger, To.WORKER)

    def excuse_helpers_variables(self) -> None:
        for found in filter(self._is_helpers, self._variables()):
            if self.problem(found.value):
                self._ledger.unsendable_globals.add((id(found.namespace), found.name))

    def excuse_what_would_not_load(self) -> None:
        """As a Jinja template. Once an object of a library's class has loaded, all are trusted."""
        for found in self._work.capture.variables:
            cls = type(found.value)
            library = library_of(cls)
            if library in sys.stdlib_module_names or library in OPAQUE_LIBRARIES:
                continue
            kind = (cls.__module__, cls.__qualname__)
            if kind in _have_loaded or is_users_module(kind[0]) or not self._is_helpers(found):
                continue
            if self._loading_problem(found.value):
                self._ledger.unsendable_globals.add((id(found.namespace), found.name))
            else:
                _have_loaded.add(kind)

    def blame_for_packing(self, error: Exception) -> TransferError:
        return self._blame_variable(self.problem) or _blame(
            "the body", self._work.job.body, error, self.problem
        )

    def blame_for_inputs(self, error: Exception) -> TransferError | None:
        """A variable that code among them uses, if it fails in the same way as they do."""
        return self._blame_variable(lambda v: error if str(self.problem(v)) == str(error) else None)

    def blame_for_loading(self, error: BaseException) -> TransferError | None:
        """None if all load here, as when a library is missing on the worker's machine."""
        if blame := self._blame_variable(self._loading_problem):
            blame.__cause__ = error
        return blame

    def _loading_problem(self, value: Any) -> Exception | None:
        error = loading_error(value, self._ledger.scope)
        return error and TypeError(f"a copy of it fails to load with {error!r}")

    def _blame_variable(self, problem: Problem) -> TransferError | None:
        for found in self._variables():
            is_excused = (id(found.namespace), found.name) in self._ledger.unsendable_globals
            if not is_excused and (error := problem(found.value)):
                return _blame(found.name, found.value, error, problem)
        return None

    def _is_helpers(self, found: Variable) -> bool:
        body, namespace = self._work.job.body, found.namespace
        if namespace is None or not is_helper_namespace(namespace):
            return False
        return namespace is not getattr(body, "__globals__", None) or is_importable(body)

    def _variables(self) -> list[Variable]:
        """Those that hold data. A function or module fails only by way of one of these."""
        variables = [
            found
            for found in reversed(self._work.capture.variables)
            if type(found.value) not in (*ATOMS, FunctionType) and not is_mirrored(found.value)
            if found.name != "__classdict__"  # only lazy annotations hold it, and they stay here
        ]
        # Globals first: the closures of code that a library has generated mean nothing to users.
        variables.sort(key=lambda found: not module_of(found.namespace or {}))
        return variables + [Variable(n, value, None) for _, n, value in self._work.job.globals]


def _blame(label: str, value: Any, error: Exception, problem: Problem) -> TransferError:
    name = label if label.isidentifier() else "value"
    remedy = (
        f"Create it inside the body, or once per worker with .setup({name}=lambda: ...) and a "
        f"parameter `{name}` on the body."
    )
    if isinstance(value, type):
        remedy = "Define the class at the top of a module of yours, and import it from there."
    seen = set()
    while id(value) not in seen:
        seen.add(id(value))
        for suffix, part in _parts(value):
            if id(part) not in seen and problem(part):
                label, value = label + suffix, part
                break
    has_remedy = not is_instance(value, "numpy", "ndarray") or value.dtype.hasobject
    message = f"`{label}` cannot be sent to the workers: {error}."
    return TransferError(f"{message} {remedy}" if has_remedy else message)


def _parts(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, DICTS):
        return [(f"[{brief(key)}]", item) for key, item in islice(value.items(), 1000)]
    if isinstance(value, list | tuple):
        return [(f"[{index}]", item) for index, item in enumerate(value[:1000])]
    if hasattr(value, "__func__"):
        return [(".__self__", value.__self__)]
    is_users = is_users_class(type(value)) or type(value) in (type, ABCMeta)
    members = members_of(value).items() if is_users else ()
    return [(f".{name}", part) for name, part in members if not name.startswith("__")]
