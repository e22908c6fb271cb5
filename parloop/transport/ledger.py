"""The objects that both ends of a loop have, so that pickles can refer to them.

A class that came from the caller goes back as its address there. Sent by value, it would either
arrive as a stranger to `isinstance` or overwrite the caller's own.
"""

import builtins
import gc
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from parloop.transport.modules import Mirrors
from parloop.transport.parcel import File
from parloop.transport.recurring import Recurring

References = dict[int, int | str]  # by address: that of an input again, or the module of a NaN


class Ledger:
    def __init__(
        self, is_forked: bool, is_remote: bool = False, scope: dict[str, Any] | None = None
    ) -> None:
        self.is_forked = is_forked
        self.is_remote = is_remote  # the other end may be on another machine
        self.objects: dict[int, Any] = {}  # by their address in the caller
        self.addresses: dict[int, int] = {}  # from id() here, for those the other end is sure of
        self.inputs: dict[int, Any] = {}  # inherited too, but a body may change and return them
        self.references: References = {}  # see `transport.references`
        self.sent_globals: set[tuple[int, str]] = set()
        self.unsendable_globals: set[tuple[int, str]] = set()
        self.recurring: Recurring | None = None  # if inputs stay as they are, and files can travel
        self.mirrors = Mirrors()
        # The variables that a formula sees as it is unpickled.
        self.scope: dict[str, Any] = scope or {"__builtins__": builtins}
        self._new_classes: dict[type, bool] = {}

    def note(self, value: Any, address: int) -> None:
        self.objects[address] = value
        self.addresses[id(value)] = address

    def note_inherited(self, values: Iterable[Any]) -> None:
        for value in values:
            self.note(value, id(value))

    def existed_at_fork(self, cls: type) -> bool:
        """A forked worker froze all that it inherited, which hides it from `gc.get_objects`."""
        if cls not in self._new_classes:
            self._new_classes[cls] = id(cls) in map(id, gc.get_objects())
        return not self._new_classes[cls]


class _Loading(threading.local):
    """What the functions named in a pickle need to know about the `unpack` that calls them."""

    ledger = Ledger(is_forked=False)
    files: Sequence[File] = ()


loading = _Loading()
# In a worker. Instances in its store outlive the loop, and so the ledger, that brought their class.
callers_classes: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()


def known(address: int) -> Any:
    ledger = loading.ledger
    return ledger.objects[address] if address in ledger.objects else ledger.inputs[address]


def add_to_scope(variables: dict[str, Any]) -> None:
    loading.ledger.scope.update(variables)


def noted(value: Any, address: int) -> Any:
    loading.ledger.note(value, address)
    return value


def inherited_class(address: int, name: str) -> type:
    """Find a class that has no importable name, and that no search of the body came across."""
    objects = loading.ledger.objects
    classes: list[type] = [object]
    seen = set()
    while address not in objects:
        if not classes:
            raise LookupError(f"the class {name} no longer exists in the caller")
        cls = classes.pop()
        if id(cls) == address and cls.__qualname__ == name:
            objects[address] = cls
        elif id(cls) not in seen:
            seen.add(id(cls))
            classes += type.__subclasses__(cls)
    found: type = objects[address]
    return found
