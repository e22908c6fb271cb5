"""Which global random generators a seeded loop could draw from.

Seeding both takes longer than many iterations do. One is left out only if every piece of code
that the loop can run is known not to touch it, so the draws are the same either way.
"""

import sys
from collections.abc import Iterator
from types import BuiltinFunctionType, MethodType, ModuleType
from typing import Any, Final

from parloop.core.values import ATOMS, is_instance
from parloop.engine.plan import Plan
from parloop.transport.bytecode import Chain, mentions
from parloop.transport.capture import Capture
from parloop.transport.definitions import is_mirrored
from parloop.transport.generators import GLOBAL_GENERATOR_MODULES, global_generator_module
from parloop.workers.random_streams import rng

_ANY: Final = "any"
_NEVER_DRAW: Final = frozenset({"math", "cmath", "itertools", "bisect", "heapq", "time"})
_NUMPY_MAY_DRAW: Final = frozenset({"matlib", "test", "testing", "f2py", "lib", "load"})
_REFLECTION: Final = frozenset("eval exec getattr globals vars modules breakpoint".split())


def global_generators_in_reach(plan: Plan, body: Any, capture: Capture) -> tuple[str, ...]:
    found = set()
    for module in _findings(plan, body, capture):
        if module == _ANY:
            return GLOBAL_GENERATOR_MODULES
        found.add(module)
    return tuple(module for module in GLOBAL_GENERATOR_MODULES if module in found)


def _findings(plan: Plan, body: Any, capture: Capture) -> Iterator[str | None]:
    own = {id(function): function for _, function in capture.functions}
    if id(body) not in own or plan.setup or plan.exports:
        yield _ANY
    for function in own.values():
        found = mentions(function.__code__)
        is_reflective = any(name in _REFLECTION or name[0] == "_" for name in found.names)
        if is_reflective or found.imports or function.__dict__:
            yield _ANY
    for _, value, _, attributes in capture.variables:
        if isinstance(value, ModuleType):
            yield _through_module(value, attributes)
        elif id(value) not in own and value is not rng and not _is_plain(value):
            yield _through_function(value)
    for level in plan.levels:
        yield from (_ANY for source in level.sources if not _is_plain(source.values))


def _is_plain(value: Any) -> bool:
    cls = type(value)
    if cls is list or cls is tuple:
        return set(map(type, value)) <= ATOMS
    is_array = is_instance(value, "numpy", "ndarray") and cls.__module__ == "numpy"
    return cls in ATOMS or (is_array and not value.dtype.hasobject)


def _through_module(module: ModuleType, attributes: Chain) -> str | None:
    if is_mirrored(module):  # what is taken from it is a variable in its own right
        return None if attributes and attributes[0] in vars(module) else _ANY
    package, *path = *module.__name__.split("."), *attributes
    if package in _NEVER_DRAW or (package, path) == ("parloop", ["rng"]):
        return None
    if package == "random":
        return "random"
    if package == "numpy" and path and path[0] not in _NUMPY_MAY_DRAW:
        return "numpy.random" if "random" in path else None
    return _ANY


def _through_function(value: Any) -> str | None:
    """As after `from math import sqrt`."""
    if not (
        type(value) in (BuiltinFunctionType, MethodType) or is_instance(value, "numpy", "ufunc")
    ):
        return _ANY
    if module := global_generator_module(getattr(value, "__self__", None)):
        return module
    name = getattr(value, "__name__", "")
    home = sys.modules.get(getattr(value, "__module__", None) or "numpy")
    is_at_home = home and not is_mirrored(home) and vars(home).get(name) is value
    return _through_module(home, (name,)) if home and is_at_home else _ANY
