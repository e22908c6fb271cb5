"""What a value holds, by a bounded sample that runs none of its code."""

import sys
import threading
from collections import deque
from collections.abc import Container, Iterable, Iterator
from contextvars import ContextVar
from functools import lru_cache, partial
from itertools import chain, islice, repeat
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any, Final

from parloop.core.values import ATOMS, DICTS, is_instance, library_of
from parloop.transport.instances import members_of
from parloop.transport.modules import is_users_class, is_users_module

CONTAINERS: Final = (list, tuple, set, frozenset, deque)
PLAIN_CONTAINERS: Final = frozenset({*DICTS, *CONTAINERS})
THREAD_STATE: Final = (ContextVar, threading.local)
ITEMS_PER_CONTAINER: Final = 64
# Their objects hold data or shared machinery, and nothing that belongs to the body.
OPAQUE_LIBRARIES: Final = frozenset(
    "numpy pandas polars pyarrow matplotlib logging pathlib re threading _thread typing "
    "datetime decimal tqdm IPython ipykernel parloop".split()
)
_MOST_PARTS: Final = 128
_SAMPLES: Final = 32
_PARTS_OF_A_SAMPLE: Final = 8


def contents_of(
    value: Any,
    into_libraries: bool = False,
    fence: Container[int] = (),
    most: int = _MOST_PARTS,
    names: Container[str] | None = None,
) -> list[Any]:
    """The value and the objects in it, nearest first.

    ``fence`` has addresses to stay out of, and ``names`` the attributes to follow, if not all.
    """
    found, seen = [value], {id(value)}
    for holder in found:
        if len(found) > most:
            break
        for part in parts_of(holder, into_libraries, names):
            if type(part) not in ATOMS and id(part) not in seen and id(part) not in fence:
                seen.add(id(part))
                found.append(part)
    return found


def samples_of(items: Any) -> list[Any]:
    """Of a collection of any size, without those that hold nothing."""
    if is_instance(items, "numpy", "ndarray"):
        items = items.flat if items.dtype.hasobject else ()
        samples = list(items[:: len(items) // _SAMPLES + 1])
    elif type(items) in (list, tuple):
        samples = [*items[: -1 : len(items) // _SAMPLES + 1], *items[-1:]]
    else:
        samples = list(islice(items, _SAMPLES))
    return [item for item in samples if type(item) not in ATOMS]


def sampled_contents(items: Any, into_libraries: bool = False) -> Iterable[Any]:
    return chain.from_iterable(contents_of_samples(samples_of(items), into_libraries))


def contents_of_samples(
    samples: list[Any], into_libraries: bool = False, names: Container[str] | None = None
) -> Iterator[list[Any]]:
    """Items tend to be alike, so only two are searched in depth."""
    for number, item in enumerate(samples):
        most = _MOST_PARTS if number in (0, len(samples) - 1) else _PARTS_OF_A_SAMPLE
        yield contents_of(item, into_libraries, most=most, names=names)


def size_of(value: Any) -> int:
    """Roughly, in bytes."""
    if type(value) in ATOMS:
        return sys.getsizeof(value)
    holders = contents_of(value, into_libraries=True)
    atoms = [part for holder in holders for part in parts_of(holder, True) if type(part) in ATOMS]
    arrays = [part for part in holders if is_instance(part, "numpy", "ndarray")]
    views = sum(array.nbytes for array in arrays if array.base is not None)
    return views + sum(map(sys.getsizeof, holders + atoms, repeat(0)))


def in_this_thread(state: Any) -> dict[str, Any]:
    """What a context variable or thread-local data holds for the caller."""
    if type(state) is not ContextVar:
        return dict(vars(state))
    try:
        return {"value": state.get()}
    except LookupError:
        return {}


def parts_of(
    value: Any, into_libraries: bool, names: Container[str] | None = None
) -> Iterable[Any]:
    cls: type = type(value)
    if cls is MethodType or cls is BuiltinMethodType:
        return (value.__self__,)
    if cls is FunctionType:
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]
        defaults = *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()
        return (*cells, *defaults) if is_users_module(value.__module__) else ()
    if cls is partial:
        return value.func, value.args, value.keywords
    container, has_members = _ways_into(cls, into_libraries)
    items = () if container is None else islice(container(value), ITEMS_PER_CONTAINER)
    if not has_members:
        return items
    members = islice(members_of(value).items(), _MOST_PARTS)
    return [*items, *(member for name, member in members if names is None or name in names)]


@lru_cache(maxsize=256)
def _ways_into(cls: type, into_libraries: bool) -> tuple[Any, bool]:
    """What gives an instance's items, and whether its attributes count."""
    if issubclass(cls, type | ModuleType):
        return None, False
    ways = [base.values for base in DICTS if issubclass(cls, base)]
    ways += [base.__iter__ for base in CONTAINERS if issubclass(cls, base)]
    is_users = is_users_class(cls) or cls.__name__ == "SimpleNamespace"
    is_open = into_libraries and library_of(cls) not in (*OPAQUE_LIBRARIES, "builtins")
    return ways[0] if ways else None, is_users or is_open
