"""What the user has assigned to libraries, as in `Image.MAX_IMAGE_PIXELS = None`.

A lasting worker imports its libraries afresh, and comparing them with the caller's would take too
long. So the user's source says where to look, and the caller's memory says what is there.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any, Final, NamedTuple

from parloop.core.values import MISSING
from parloop.transport.bytecode import Chain
from parloop.transport.instances import members_of
from parloop.transport.modules import is_users_module

_ASSIGNMENT: Final = r"(?m)(?:^|[;:])[ \t]*((?:\w+\.)+\w+)[ \t]*[-+*/|]?=(?!=)"
_BY_NAME: Final = r"""(?:setattr|patch|patch\.object)\(\s*(?:([\w.]+),\s*)?["']([\w.]+)["']"""
_ACCESSOR: Final = r"""register_(dataframe|series|index)_accessor\(\s*["'](\w+)["']"""
_PANDAS_CLASSES: Final = {"dataframe": "DataFrame", "series": "Series", "index": "Index"}
# They hold what ties a process to its console or its caller, of which a worker has its own.
_NEVER_PATCHED: Final = ("sys", "warnings", "parloop")


class Place(NamedTuple):
    module: str
    path: Chain  # the attributes that lead from it to the value

    def __str__(self) -> str:
        return ".".join((self.module, *self.path))


def attribute_of(owner: Any, name: str) -> Any:
    """Its very own, or MISSING. No code runs: a library may import more when it is asked."""
    members = vars(owner) if isinstance(owner, type) else members_of(owner)
    return members.get(name, MISSING)


class _Scan(NamedTuple):
    path: object  # a module that runs again gets a new one, even if it is equal
    targets: list[Chain]


class Sources:
    """Each is read once, so that a loop pays only for the assignments that were found."""

    def __init__(self) -> None:
        self._imported: tuple[int, str] | None = None
        self._libraries: set[str] = set()
        self._scans = {"__main__": _Scan(None, [])}
        self._cells_read = 0
        self._typed = set(_targets_in("\n".join(sys.orig_argv)))  # as by `python -c`

    def patches(self) -> dict[Place, Any]:
        found: dict[Place, Any] = {}
        for namespace, targets in self._targets():
            for root, *path in targets:
                owner = namespace.get(root, sys.modules.get(root))  # it may be imported locally
                if issubclass(type(owner), (ModuleType, type)) and (patch := _follow(owner, path)):
                    found[patch[0]] = patch[1]
        return found

    def _targets(self) -> Iterator[tuple[dict[str, Any], Iterable[Chain]]]:
        self._note_imports()
        for name, scan in list(self._scans.items()):
            namespace = getattr(sys.modules.get(name), "__dict__", {})
            if namespace.get("__file__") is not scan.path:
                # What an earlier run of it has assigned is still there.
                scan = self._scans[name] = _scan(namespace, scan.targets)
            if scan.targets:
                yield namespace, scan.targets
        main = getattr(sys.modules.get("__main__"), "__dict__", {})
        if type(cells := main.get("In")) is list and len(cells) != self._cells_read:  # IPython's
            is_reset = len(cells) < self._cells_read
            new, self._cells_read = cells[0 if is_reset else self._cells_read :], len(cells)
            self._typed = self._typed.union(_targets_in("\n".join(map(str, new))))
        yield main, self._typed

    def _note_imports(self) -> None:
        imported = len(sys.modules), next(reversed(sys.modules))
        if imported != self._imported:
            self._imported = imported
            for name, module in sys.modules.copy().items():
                if name in self._libraries or name in self._scans:
                    continue
                if type(module) is ModuleType and is_users_module(name):
                    self._scans[name] = _scan(vars(module))
                else:
                    self._libraries.add(name)


def _scan(namespace: dict[str, Any], earlier: Iterable[Chain] = ()) -> _Scan:
    path = namespace.get("__file__")
    targets = []
    if type(path) is str and os.path.isfile(path):  # a script may have come through a pipe
        with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
            targets = _targets_in(file.read())
    if namespace.get("__name__") != "__main__":  # which is still running, and may import more
        # Most are of `self` and other local variables.
        targets = [chain for chain in targets if chain[0] in namespace or chain[0] in sys.modules]
    return _Scan(path, list(dict.fromkeys((*earlier, *targets))))


def _targets_in(source: str) -> list[Chain]:
    """Parsing would be much slower, and a false match only sends what is there anyway."""
    found: list[str] = re.findall(_ASSIGNMENT, source)
    found += [".".join(filter(None, parts)) for parts in re.findall(_BY_NAME, source)]
    accessors = re.findall(_ACCESSOR, source)
    found += [f"pandas.{_PANDAS_CLASSES[kind]}.{name}" for kind, name in accessors]
    return [tuple(target.split(".")) for target in dict.fromkeys(found) if "." in target]


def _follow(value: Any, path: list[str]) -> tuple[Place, Any] | None:
    """The place is counted from the last module or class on the way."""
    place = Place("", ())
    for name in path:
        if isinstance(value, ModuleType):
            place = Place(attribute_of(value, "__name__"), ())
        elif isinstance(value, type) and not place.module:
            place = Place(value.__module__, tuple(value.__qualname__.split(".")))
        place = Place(place.module, (*place.path, name))
        if (value := attribute_of(value, name)) is MISSING:
            return None
    is_left_out = is_users_module(place.module) or place.module.partition(".")[0] in _NEVER_PATCHED
    return None if is_left_out else (place, value)
