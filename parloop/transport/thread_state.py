"""Context variables and thread-local data. Workers get the values that the calling thread has."""

import sys
import threading
from contextvars import Context, ContextVar
from functools import lru_cache
from types import ModuleType
from typing import Any

from parloop.core.values import MISSING
from parloop.transport.contents import THREAD_STATE
from parloop.transport.ledger import loading
from parloop.transport.modules import is_users_module

_Call = tuple[Any, tuple[Any, ...]]


def reduce_variable(variable: ContextVar[Any]) -> tuple[Any, ...]:
    try:
        options = {"default": Context().run(variable.get)}
    except LookupError:
        options = {}
    making = _by_name(variable) or (_new_variable, (variable.name, options))
    value = variable.get(MISSING)
    return making if value is MISSING else (*making, [value], None, None, _set_variable)


def reduce_local(local: threading.local) -> tuple[Any, ...]:
    return _by_name(local) or (_new_local, (type(local),), [vars(local)], None, None, _fill_local)


def _by_name(value: object) -> _Call | None:
    """For a library's own, of which a copy would mean nothing to the library."""
    from pkgutil import resolve_name

    name = _names_in_libraries(len(sys.modules)).get(id(value))
    return (resolve_name, (name,)) if name and resolve_name(name) is value else None


@lru_cache(maxsize=1)
def _names_in_libraries(module_count: int) -> dict[int, str]:
    return {
        id(value): f"{home}:{name}"
        for home, module in sys.modules.copy().items()
        if type(module) is ModuleType and not is_users_module(home)
        for name, value in vars(module).copy().items()
        if issubclass(type(value), THREAD_STATE)
    }


def _new_variable(name: str, options: dict[str, Any]) -> ContextVar[Any]:
    return ContextVar(name, **options)


def _set_variable(variable: ContextVar[Any], state: list[Any]) -> None:
    loading.ledger.mirrors.set_variable(variable, state[0])


def _new_local(cls: type[threading.local]) -> threading.local:
    return threading.local.__new__(cls)


def _fill_local(local: threading.local, state: list[dict[str, Any]]) -> None:
    vars(local).update(state[0])
