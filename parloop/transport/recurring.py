"""A large array that is among the inputs of many iterations is written out only once."""

import weakref
from typing import Any, Final

from parloop.transport.parcel import Parcel
from parloop.transport.shared import root_of

LARGE_ARRAY: Final = 1 << 20
_MOST_KEPT: Final = 64  # each holds a descriptor
_MOST_BYTES: Final = 1 << 30  # but a larger array is kept, if it is the only one
_MEMORY: Final = 256  # an array is forgotten after so many others


class Recurring:
    def __init__(self) -> None:
        self._owners: dict[Any, weakref.ref[Any]] = {}  # of those seen, the latest last
        self._kept: dict[Any, Parcel] = {}

    def parcel_of(self, array: Any) -> Parcel | None:
        """For a contiguous array, from the second time that it is asked about."""
        owner = root_of(array)
        key = array.ctypes.data, array.nbytes
        earlier = self._owners.pop(key, None)
        self._owners[key] = weakref.ref(owner)
        if len(self._owners) > _MEMORY:
            self._forget(next(iter(self._owners)))
        if earlier is None or earlier() is not owner:  # another array may have had this address
            self._kept.pop(key, None)
            return None
        if key not in self._kept and self._has_room_for(array.nbytes):
            self._kept[key] = Parcel.of(b"", [array.ravel("K").view("uint8").data], [])
        return self._kept.get(key)

    def _has_room_for(self, size: int) -> bool:
        for key in [key for key in self._kept if self._owners[key]() is None]:
            self._forget(key)
        held = sum(parcel.size for parcel in self._kept.values())
        return not held or (len(self._kept) < _MOST_KEPT and held + size <= _MOST_BYTES)

    def _forget(self, key: Any) -> None:
        del self._owners[key]
        self._kept.pop(key, None)
