"""Making the caller's assignments to libraries in a lasting worker, for the length of a loop."""

import sys
from functools import reduce
from typing import Any, NamedTuple

from parloop.core.errors import warn
from parloop.core.values import MISSING
from parloop.transport.ledger import Ledger
from parloop.transport.parcel import Parcel
from parloop.transport.patches import Place, attribute_of
from parloop.transport.pickling import unpack
from parloop.workers.import_hook import ImportHook


class _Applied(NamedTuple):
    place: Place
    pickled: bytes
    owner: Any
    before: Any
    after: Any


class Patcher:
    """It imports nothing for a patch's sake: most loops use few of the caller's libraries."""

    def __init__(self) -> None:
        self._waiting: dict[str, dict[Place, bytes]] = {}  # by module
        self._applied: list[_Applied] = []
        # What `cluster.call` or a body has assigned here stays until the caller's value changes.
        self._overridden: dict[Place, bytes] = {}
        self._ledger: Ledger | None = None
        ImportHook(self._waiting.__contains__, self._apply)

    def begin(self, patches: dict[Place, bytes], ledger: Ledger) -> None:
        self._ledger = ledger
        for place, pickled in patches.items():
            if self._overridden.get(place) != pickled:
                self._overridden.pop(place, None)
                self._waiting.setdefault(place.module, {})[place] = pickled
        for module in [module for module in self._waiting if module in sys.modules]:
            self._apply(module)

    def undo(self) -> None:
        self._waiting.clear()
        self._ledger = None
        while self._applied:
            place, pickled, owner, before, after = self._applied.pop()
            if attribute_of(owner, place.path[-1]) is not after:
                self._overridden[place] = pickled
            elif before is MISSING:
                delattr(owner, place.path[-1])
            else:
                setattr(owner, place.path[-1], before)

    def _apply(self, module: str) -> None:
        for place, pickled in self._waiting.pop(module, {}).items():
            *way, name = place.path
            try:
                assert self._ledger
                value = unpack(Parcel(pickled), self._ledger)
                owner = reduce(getattr, way, sys.modules[module])
                if (before := attribute_of(owner, name)) is not value:
                    setattr(owner, name, value)
            except Exception as error:
                warn(f"A worker cannot assign `{place}` as you have: {error!r}. Do it in .setup.")
            else:
                after = attribute_of(owner, name)
                self._applied.append(_Applied(place, pickled, owner, before, after))
