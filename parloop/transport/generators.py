"""Recognising random number generators."""

import sys
from collections.abc import Container, Iterable
from functools import lru_cache
from importlib import import_module
from typing import Any, Final

from parloop.core.values import ancestors_of
from parloop.transport.contents import contents_of
from parloop.transport.modules import namespace_of

GLOBAL_GENERATOR_MODULES: Final = ("random", "numpy.random")
_CLASSES: Final = frozenset(
    tuple(name.split("."))
    for name in "random.Random numpy.Generator numpy.RandomState numpy.BitGenerator "
    "torch.Generator".split()
)
# Each library's module, and the name there of the generator that its functions draw from.
_HIDDEN: Final = {"torch": "default_generator", "sympy.core.random": "rng"}


def is_generator(value: Any) -> bool:
    cls: type = type(value)
    return _is_generator_class(cls)


@lru_cache(maxsize=256)
def _is_generator_class(cls: type) -> bool:
    ancestors = ancestors_of(cls)
    return not ancestors.isdisjoint(_CLASSES) and ("random", "SystemRandom") not in ancestors


def generators_in(value: Any, into_libraries: bool, fence: Container[int] = ()) -> list[Any]:
    """Without the global ones, of which each worker has its own."""
    found = filter(is_generator, contents_of(value, into_libraries, fence))
    return [generator for generator in found if not global_generator_module(generator)]


def global_generator(module: str) -> Any:
    """The generator that the module's functions are methods of."""
    return (sys.modules.get(module) or import_module(module)).shuffle.__self__


def process_wide_generators(modules: Iterable[str] = GLOBAL_GENERATOR_MODULES) -> list[Any]:
    """The global ones of these modules and the hidden ones of others, as far as they are loaded."""
    hidden = (namespace_of(module).get(name) for module, name in _HIDDEN.items())
    return [*(global_generator(m) for m in modules if m in sys.modules), *filter(None, hidden)]


def global_generator_module(value: Any) -> str | None:
    for module in GLOBAL_GENERATOR_MODULES:
        if module in sys.modules and global_generator(module) is value:
            return module
    return None
