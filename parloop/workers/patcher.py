"""Making the caller's changes to libraries in a lasting worker, for the length of a loop."""

import sys
from collections.abc import Collection
from functools import reduce
from typing import Any, NamedTuple

from parloop.core.errors import warn
from parloop.core.values import MISSING
from parloop.transport.ledger import Ledger
from parloop.transport.parcel import Parcel
from parloop.transport.places import Place, attribute_of
from parloop.transport.unpacking import unpack
from parloop.workers.import_hook import ImportHook


class _Applied(NamedTuple):
    place: Place
    pickled: bytes
    owner: Any
    before: Any
    after: Any

    def undo(self) -> bool:
        """Unless something in this worker has changed it since."""
        name, container = self.place.path[-1], self.owner
        if self.place.is_filled:
            if is_unchanged := _contents(container) == _contents(self.after):
                container.clear()
                _fill(container, self.before)
            return is_unchanged
        if attribute_of(self.owner, name) is not self.after:
            return False
        if self.before is MISSING:
            delattr(self.owner, name)
        elif self.before is not self.after:
            setattr(self.owner, name, self.before)
        return True


class Patcher:
    """It imports nothing for a patch's sake: most loops use few of the caller's libraries."""

    def __init__(self) -> None:
        self._waiting: dict[str, dict[Place, bytes]] = {}  # by module
        self._applied: list[_Applied] = []
        # What `cluster.call` or a body has assigned here stays until the caller's value changes.
        self._overridden: dict[Place, bytes] = {}
        self._ledger: Ledger | None = None
        self._only_adds = False
        ImportHook(self._waiting.__contains__, self._apply)

    def begin(self, patches: dict[Place, bytes], ledger: Ledger) -> None:
        """Before the job loads, only additions are made: its libraries may need `np.int = int`.

        The rest wait, as the job may name what they replace, or define what they refer to.
        """
        self._ledger, self._only_adds = ledger, True
        for place, pickled in patches.items():
            if self._overridden.get(place) != pickled:
                self._overridden.pop(place, None)
                self._waiting.setdefault(place.module, {})[place] = pickled
        self._apply_to_imported()

    def complete(self) -> None:
        self._only_adds = False
        self._apply_to_imported()

    def undo(self) -> None:
        self._waiting.clear()
        self._ledger = None
        while self._applied:
            if not (applied := self._applied.pop()).undo():
                self._overridden[applied.place] = applied.pickled

    def _apply_to_imported(self) -> None:
        for module in [module for module in self._waiting if module in sys.modules]:
            self._apply(module)

    def _apply(self, module: str) -> None:
        for place, pickled in self._waiting.pop(module, {}).items():
            try:
                is_done = self._assign(place, pickled)
            except Exception as error:
                if is_done := not self._only_adds:
                    warn(f"A worker cannot assign `{place}`: {error!r}. Do that in .setup.")
            if not is_done:
                self._waiting.setdefault(module, {})[place] = pickled

    def _assign(self, place: Place, pickled: bytes) -> bool:
        assert self._ledger
        *way, name = place.path
        owner = reduce(getattr, way, sys.modules[place.module])
        before = attribute_of(owner, name)
        if self._only_adds and before is not MISSING:
            return False
        value = unpack(Parcel(pickled), self._ledger)
        if place.is_filled and type(before) is type(value):
            earlier = before.copy()
            _fill(before, value)
            self._applied.append(_Applied(place, pickled, before, earlier, before.copy()))
            return True
        if value is not before:
            setattr(owner, name, value)
        place = place._replace(is_filled=False)
        self._applied.append(_Applied(place, pickled, owner, before, attribute_of(owner, name)))
        return True


def _fill(container: Any, contents: Any) -> None:
    """A dict or a set keeps what this worker has put there."""
    if type(container) is list:
        container[:] = contents
    else:
        container.update(contents)


def _contents(container: Any) -> Collection[int]:
    """A set's copy may be in another order."""
    addresses = map(id, container.values() if type(container) is dict else container)
    return set(addresses) if type(container) is set else list(addresses)
