"""What the user has changed in libraries, as by `Image.MAX_IMAGE_PIXELS = None`.

A lasting worker imports its libraries afresh, and comparing them with the caller's would take too
long. So the user's source says where to look, and the caller's memory says what is there.
"""

import os
import sys
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple

from parloop.transport.changes import Change, changes_in
from parloop.transport.extensions import extensions
from parloop.transport.modules import is_users_module, namespace_of
from parloop.transport.places import Place, places_of


class Patch(NamedTuple):
    value: Any
    cause: str  # the name that the user's code assigns, adds to or calls


class _Scan(NamedTuple):
    path: object  # a module that runs again gets a new one, even if it is equal
    changes: list[Change]


class Sources:
    """Each is read once, so that a loop pays only for the changes that were found."""

    def __init__(self) -> None:
        self._imported: tuple[int, str] | None = None
        self._libraries: set[str] = set()
        self._scans = {"__main__": _Scan(None, [])}
        self._cells_read = 0
        self._typed = set(_changes_beyond_variables("\n".join(sys.orig_argv)))  # as by `python -c`

    def patches(self, names: Container[str]) -> dict[Place, Patch]:
        """``names`` are those that the loop's code mentions."""
        found = {place: Patch(value, place.path[-1]) for place, value in extensions(names)}
        for namespace, changes in self._changes():
            for change in changes:
                name, cause = change.chain[0], change.chain[-1]
                root = namespace.get(name, sys.modules.get(name))  # it may be imported locally
                # A library may refuse to register twice what the worker is about to register.
                if root is not None and not (cause.startswith("register") and cause in names):
                    for place, value in places_of(change, root):
                        found[place] = Patch(value, cause)
        return found

    def causes(self, names: Container[str], stored: Container[str]) -> set[str]:
        """Of the changes that code may make, if it mentions and assigns these attributes."""
        return {
            chain[-1]
            for _, changes in self._changes()
            for kind, chain in changes
            if chain[-1] in (stored if kind == "assigns" else names)
        }

    def _changes(self) -> Iterator[tuple[dict[str, Any], Iterable[Change]]]:
        self._note_imports()
        for name, scan in list(self._scans.items()):
            namespace = namespace_of(name)
            if namespace.get("__file__") is not scan.path:
                # What an earlier run of it has changed is still there.
                scan = self._scans[name] = _scan(namespace, scan.changes)
            if scan.changes:
                yield namespace, scan.changes
        main = namespace_of("__main__")
        if type(cells := main.get("In")) is list and len(cells) != self._cells_read:  # IPython's
            is_reset = len(cells) < self._cells_read
            new, self._cells_read = cells[0 if is_reset else self._cells_read :], len(cells)
            self._typed = self._typed.union(_changes_beyond_variables("\n".join(map(str, new))))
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


def _scan(namespace: dict[str, Any], earlier: Iterable[Change] = ()) -> _Scan:
    path = namespace.get("__file__")
    changes = []
    if type(path) is str and os.path.isfile(path):  # a script may have come through a pipe
        with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
            changes = _changes_beyond_variables(file.read())
    if namespace.get("__name__") != "__main__":  # which is still running, and may import more
        # Most are of `self` and other local variables.
        changes = [c for c in changes if c.chain[0] in namespace or c.chain[0] in sys.modules]
    return _Scan(path, list(dict.fromkeys((*earlier, *changes))))


def _changes_beyond_variables(source: str) -> list[Change]:
    return [found for found in changes_in(source) if found.kind == "calls" or len(found.chain) > 1]
