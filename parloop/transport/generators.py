"""Recognising random number generators."""

import sys
from importlib import import_module
from typing import Any, Final

from parloop.core.values import is_instance

GLOBAL_GENERATOR_MODULES: Final = ("random", "numpy.random")


def is_generator(value: Any) -> bool:
    if is_instance(value, "random", "Random"):
        return not is_instance(value, "random", "SystemRandom")
    return any(
        is_instance(value, "numpy.random", name)
        for name in ("Generator", "RandomState", "BitGenerator")
    )


def global_generator(module: str) -> Any:
    """The generator that the module's functions are methods of."""
    return import_module(module).shuffle.__self__


def global_generator_module(value: Any) -> str | None:
    for module in GLOBAL_GENERATOR_MODULES:
        if module in sys.modules and global_generator(module) is value:
            return module
    return None
