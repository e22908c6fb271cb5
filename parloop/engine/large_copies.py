"""A large array may come from an iterator again and again, as in ((data, x) for x in xs)."""

import weakref
from typing import Any, Final

from parloop.transport import libc

_MOST_KEPT: Final = 8
_MOST_BYTES: Final = 128 << 20


class LargeCopies:
    """For as long as an array is unchanged it has one copy, which is then sent only once."""

    def __init__(self) -> None:
        self._latest: list[tuple[weakref.ref[Any], Any]] = []  # each array, and its copy

    def copy_of(self, array: Any) -> Any:
        """The array must be contiguous."""
        copies = [pair for pair in self._latest if pair[0]() is not None]
        copy = next((copy for source, copy in copies if source() is array), None)
        copies = [pair for pair in copies if pair[1] is not copy][1 - _MOST_KEPT :]
        if copy is None or not _are_identical(array, copy):
            copy = array.copy(order="K")
        while copies and sum(kept.nbytes for _, kept in copies) > _MOST_BYTES:
            del copies[0]
        self._latest = [*copies, (weakref.ref(array), copy)]
        return copy


def _are_identical(array: Any, copy: Any) -> bool:
    is_alike = (array.dtype, array.shape, array.strides) == (copy.dtype, copy.shape, copy.strides)
    return is_alike and libc.has_same_bytes(array.ctypes.data, copy.ctypes.data, array.nbytes)
