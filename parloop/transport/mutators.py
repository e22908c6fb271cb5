"""Which calls change which objects, and whether a function changes what it is given."""

import io
import sys
from collections import deque
from collections.abc import MutableSequence, MutableSet
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, Final

from parloop.core.values import is_frame, is_instance
from parloop.transport.definitions import is_mirrored
from parloop.transport.effects import Call, Constant, Path, effects
from parloop.transport.modules import is_users_module

CHANGES_CONTAINER: Final = frozenset(
    "append appendleft extend extendleft insert add update subtract clear remove discard sort "
    "reverse rotate resize __setitem__ __delitem__ put put_nowait write writelines".split()
)
TAKES_FROM_CONTAINER: Final = frozenset("pop popleft popitem read readline take_bytes".split())
CHANGES_ARRAY: Final = frozenset({"fill", "sort", "partition", "put", "resize", "__setitem__"})
_CHANGES_FRAME: Final = frozenset({"insert", "update", "pop", "__setitem__"})
CHANGES_ARGUMENT: Final = frozenset(
    "shuffle heappush heappush_max heappop heappop_max insort copyto fill_diagonal putmask "
    "setattr setitem readinto recv_into".split()
)
NUMPYS_CHANGES: Final = CHANGES_ARGUMENT | {"at", "put", "place", "put_along_axis"}
REFITS: Final = ("fit", "set_params")  # they change a model, and return it
CHANGES_MODEL: Final = (*REFITS, "fit_predict", "fit_transform", "partial_fit")
NUMPY: Final = ("np", "numpy")


def changes_first(function: Any) -> bool:
    """Whether a combiner may work in place, as `operator.iadd` does."""
    if type(function) is BuiltinMethodType:
        return function.__module__ == "_operator" and function.__name__.startswith("i")
    is_bound = type(function) is MethodType
    if (code := getattr(function, "__code__", None)) is None:
        return False
    found, first = effects(code), Path(False, "".join(code.co_varnames[is_bound:][:1]))
    paths: list[Any] = [*found.stores, *found.updates]
    for call in found.calls:
        paths += outputs_of(call)
        paths += [call.target, *call.arguments[:1]] if id(call) in found.discarded else []
    return any(type(path) is Path and path[:2] == first[:2] for path in paths)


def outputs_of(call: Call) -> list[Any]:
    """The arguments that a call fills, as NumPy, SciPy and OpenCV name them."""
    named = [call.keywords[name] for name in ("out", "output", "dst") if name in call.keywords]
    function = vars(sys.modules["numpy"]).get(call.name or "") if "numpy" in sys.modules else None
    is_ufunc = call.target and call.target.name in NUMPY and hasattr(function, "nin")
    return [*named, *call.arguments[function.nin :]] if function and is_ufunc else named


def is_in_place(call: Call) -> bool:
    return call.keywords.get("inplace") == Constant(True)


def is_users_object(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return is_mirrored(value)
    cls = value if isinstance(value, type | FunctionType) else type(value)
    return is_users_module(cls.__module__) or cls.__name__ == "SimpleNamespace"


def _is_plain_container(value: Any) -> bool:
    if isinstance(value, MutableSequence | MutableSet | deque | io.StringIO | io.BytesIO):
        return type(value).__module__ != "multiprocessing.managers"
    if isinstance(value, dict):  # matplotlib's rcParams is one, and is meant for this process
        return type(value).__name__ != "RcParams"
    return is_instance(value, "queue", "Queue") or is_instance(value, "queue", "SimpleQueue")


def is_container(value: Any) -> bool:
    is_array = is_instance(value, "numpy", "ndarray") or is_instance(value, "pandas", "Series")
    return is_array or _is_plain_container(value) or is_frame(value)


def is_changed_by(value: Any, method: str | None) -> bool:
    if _is_plain_container(value):
        return method in CHANGES_CONTAINER or method in TAKES_FROM_CONTAINER
    if is_instance(value, "numpy", "ndarray"):
        return method in CHANGES_ARRAY
    return is_instance(value, "pandas", "DataFrame") and method in _CHANGES_FRAME


def moves_on(value: Any, method: str | None) -> bool:
    """Whether a call takes the next of a sequence, which every worker would start anew."""
    if method in ("random", "random_base2", "integers"):
        return any(is_instance(value, "scipy.stats.qmc", name) for name in ("Sobol", "Halton"))
    return method == "spawn" and is_instance(value, "numpy.random", "SeedSequence")
