"""Python 3.15's `lazy import`, which leaves a stand-in among the globals until its first use.

The caller imports what a body names, or it could not see the code and data behind the stand-in.
An import that fails stays lazy, to fail where the body uses it, if it ever does.
"""

import gc
import sys
import types
from typing import Any, Final

from parloop.transport.bytecode import Chain

LAZY_IMPORT: Final[Any] = getattr(types, "LazyImportType", None)

_failed: Final[set[Any]] = set()  # in this loop: a module may take seconds to fail


def forget_failures() -> None:
    """The user may have mended or installed the module since."""
    _failed.clear()


def resolve(namespace: dict[str, Any], name: str) -> Any:
    value = namespace[name]
    if type(value) is LAZY_IMPORT and value not in _failed:
        try:
            value = namespace[name] = value.resolve()
        except Exception:
            _failed.add(value)
    return value


def resolve_all(namespace: dict[str, Any]) -> None:
    for name in list(namespace):
        resolve(namespace, name)


def resolve_chain(namespace: dict[str, Any], chain: Chain) -> None:
    """After `lazy import xml.dom`, even a loaded `xml` has no `dom` until it is asked for one."""
    value = resolve(namespace, chain[0])
    for name in chain[1:]:
        if not isinstance(value, types.ModuleType):
            break
        if name not in vars(value) and _is_pending(prefix := f"{value.__name__}.{name}."):
            try:
                getattr(value, name)
            except Exception:
                _failed.add(prefix)
        value = resolve(vars(value), name) if name in vars(value) else None


def _is_pending(prefix: str) -> bool:
    names = () if prefix in _failed else list(getattr(sys, "lazy_modules", ()))
    return any(f"{name}.".startswith(prefix) for name in names)


def reduce_lazy_import(stand_in: Any) -> tuple[Any, ...]:
    """It has no attributes, but refers to the parts of its statement."""
    parts = gc.get_referents(stand_in)
    (name,) = (part for part in parts if type(part) is str)
    source = next((part for part in parts if type(part) is LAZY_IMPORT), None)
    if source is None:
        return _run, (f"import {name}",)
    while inner := [part for part in gc.get_referents(source) if type(part) is LAZY_IMPORT]:
        (source,) = inner
    parts = gc.get_referents(source)
    (module,) = (part for part in parts if type(part) is str)
    is_from = any(type(part) is tuple for part in parts)
    return _run, (f"from {module} import {name}" if is_from else f"import {module} as {name}",)


def _run(statement: str) -> Any:
    namespace: dict[str, Any] = {}
    exec(f"lazy {statement}", namespace)
    return next(value for value in namespace.values() if type(value) is LAZY_IMPORT)
