"""Small questions about users' values, answered without importing their libraries."""

import builtins
import enum
import reprlib
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import repeat
from typing import Any, Final, NamedTuple

# Values of these types cannot change and hold no other object.
ATOMS: Final = frozenset({int, float, complex, bool, str, bytes, range, type(None)})
# `frozendict` and `sentinel` are new in Python 3.15.
DICTS: Final[tuple[Any, ...]] = (dict, getattr(builtins, "frozendict", dict))
DICT_VIEWS: Final[tuple[type, ...]] = (type({}.keys()), type({}.values()), type({}.items()))
SENTINELS: Final = frozenset[Any]({object, getattr(builtins, "sentinel", object)})


class _Missing(enum.Enum):
    MISSING = enum.auto()

    def __repr__(self) -> str:
        return "<none>"


MISSING: Final = _Missing.MISSING


class Labeled(NamedTuple):
    variables: dict[Any, Any]
    result: Any


class LabeledRun:
    """Many labeled results by column, as a table wants them. The pairs are made on demand."""

    def __init__(self, variables: dict[Any, list[Any]], results: list[Any]) -> None:
        self.variables = variables
        self.results = results

    def __len__(self) -> int:
        return len(self.results)

    def __iter__(self) -> Iterator[Labeled]:
        rows = map(dict, map(zip, repeat(list(self.variables)), zip(*self.variables.values())))
        return map(tuple.__new__, repeat(Labeled), zip(rows, self.results))


_LONGEST: Final = 120
_brief: Final = reprlib.Repr(maxstring=_LONGEST, maxother=_LONGEST)


def is_instance(value: object, module: str, name: str) -> bool:
    """``isinstance`` for a library's class. No instance exists before the library is loaded."""
    cls = getattr(sys.modules.get(module), name, None)
    return cls is not None and issubclass(type(value), cls)


def is_hashed_by_address(cls: Any) -> bool:
    return cls.__hash__ is object.__hash__


def by_address(values: list[Any]) -> dict[int, Any]:
    return dict(zip(map(id, values), values))


def length_of(values: Any) -> int | None:
    try:
        return len(values)
    except Exception:  # unsized, too vast or not yet known: the plain loop would not have asked
        return None


def library_of(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def ancestors_of(cls: type) -> set[tuple[str, str]]:
    """The library and name of each, the class itself included."""
    return {(library_of(base), base.__name__) for base in cls.__mro__}


def is_frame(value: object) -> bool:
    """Whether this is a data frame of pandas, polars, Arrow or a library that follows them."""
    cls: type = type(value)
    return is_frame_class(cls)


@lru_cache(maxsize=256)
def is_frame_class(cls: type) -> bool:
    names = ("DataFrame", "LazyFrame", "Table", "RecordBatch")
    return hasattr(cls, "columns") and any(base.__name__ in names for base in cls.__mro__)


def brief(value: object) -> str:
    if type(value) is float or (type(value) is int and abs(value) < 1e30):
        return repr(value)
    if type(value) is str and len(value) < _LONGEST and len(text := repr(value)) <= _LONGEST:
        return text  # with its spaces, which may be just what is wrong with it
    return " ".join(_brief.repr(value).split())


def name_iteration(index: int, variables: Mapping[Any, object]) -> str:
    shown = [
        f"{name}={brief(value)}" if isinstance(name, str) else brief(value)
        for name, value in variables.items()
    ]
    return f"iteration {index} ({', '.join(shown)})" if shown else f"iteration {index}"


def name_range(start: int, stop: int) -> str:
    return f"iteration {start}" if stop - start == 1 else f"iterations {start} to {stop - 1}"
