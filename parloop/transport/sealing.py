"""Recognising a body that holds nothing that can change: only code, libraries and plain values.

It cannot write to anything of the caller's, and its pickle can serve again in the next loop.
"""

import sys
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, Final

from parloop.core.values import ATOMS, is_instance
from parloop.transport.bytecode import mentions
from parloop.transport.capture import Capture
from parloop.transport.definitions import annotations_of, is_mirrored
from parloop.transport.modules import is_importable, is_users_module

Seal = list[Any]  # two are equal only if the bodies' pickles would be
_LONGEST_TEXT: Final = 1000  # a seal is kept, and must not keep data alive


def seal_of(body: Any, capture: Capture) -> Seal | None:
    own = {id(function): function for _, function in capture.functions}
    if id(body) not in own or capture.quoted or capture.generators or capture.handles:
        return None
    if capture.input_code and capture.input_code.common:  # which is pickled with the body
        return None
    seal: Seal = [id(body), len(sys.modules)]  # an import may add a submodule that the code names
    values = [variable.value for variable in capture.variables]
    for address, function in own.items():
        code, home = function.__code__, function.__globals__
        found = mentions(code)
        if found.assigns_outside or found.imports or function.__dict__:
            return None
        # Code from different files can be equal, so its address counts too.
        seal += address, code, id(code), id(home), home.get("__name__"), home.get("__file__")
        seal += function.__name__, function.__qualname__, function.__module__, function.__doc__
        if annotations := annotations_of(function):
            seal += annotations
            values += annotations.values()
        if function.__closure__:
            seal += map(id, function.__closure__)  # two functions may share one
    seal += [(variable.name, id(variable.namespace)) for variable in capture.variables]
    for value in values:
        cls = type(value)
        if cls in ATOMS and not (cls in (str, bytes) and len(value) > _LONGEST_TEXT):
            seal += cls, value if cls is int else repr(value)  # 0.0 equals -0.0
        elif id(value) in own:
            seal.append(id(value))
        elif _goes_by_name(value):
            seal.append(value)
        else:
            return None
    return seal


def _goes_by_name(value: Any) -> bool:
    cls = type(value)
    if cls is ModuleType:
        return not is_mirrored(value)
    if cls is BuiltinFunctionType:
        return type(value.__self__) is ModuleType
    if cls is type or (cls is FunctionType and not value.__closure__):
        return not is_users_module(value.__module__) and is_importable(value)
    return is_instance(value, "numpy", "ufunc")
