"""Memory that the caller and its local workers all write to."""

from __future__ import annotations  # or `inspect.signature` would need the checker's imports

import mmap
import os
import sys
from typing import TYPE_CHECKING, Any

from parloop.core.values import is_instance
from parloop.transport.parcel import File, nameless_file

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray


class Segment(mmap.mmap):
    """Another process maps the same memory from ``handle``: a file, or on Windows a name."""

    handle: File | str

    @classmethod
    def open(cls, size: int, handle: File | str | None = None) -> Segment:
        if sys.platform == "win32":
            handle = handle or f"parloop-{os.urandom(16).hex()}"
            segment = cls(-1, size, tagname=handle)
        else:
            if not isinstance(handle, File):
                handle = nameless_file()
                os.ftruncate(handle.descriptor, size)
            segment = cls(handle.descriptor, size)
        segment.handle = handle
        return segment


def shared(
    array: ArrayLike | None = None,
    *,
    shape: int | tuple[int, ...] | None = None,
    dtype: DTypeLike | None = None,
) -> NDArray[Any]:
    """A copy of ``array``, or zeros of ``shape``, that local workers can write to in place."""
    import numpy

    if (array is None) == (shape is None):
        raise TypeError(
            "Write shared(array) for a copy, or shared(shape=..., dtype=...) for zeros."
        )
    if shape is None:
        source = numpy.asarray(array, dtype)
    else:
        source = numpy.broadcast_to(numpy.zeros((), dtype), shape)
    if source.dtype.hasobject:
        raise TypeError(
            "shared() holds numbers, dates and fixed-width text, not Python objects. "
            "Return those from the body instead."
        )
    result = numpy.ndarray(source.shape, source.dtype, Segment.open(max(source.nbytes, 1)))
    if shape is None:
        result[...] = source
    return result


def root_of(array: Any) -> Any:
    """The array that this one is a view of, or else itself."""
    while isinstance(array.base, sys.modules["numpy"].ndarray):
        array = array.base
    return array


def is_shared(value: Any) -> bool:
    """Whether what a worker writes to it reaches the caller."""
    return is_instance(value, "numpy", "ndarray") and mapping_under(value) is not None


def mapping_under(array: Any) -> tuple[Any, int] | None:
    """The `Segment` or writable memory-mapped file that an array is a view of, and its offset."""
    import numpy

    root = root_of(array)
    if isinstance(root.base, Segment):
        whole = numpy.frombuffer(root.base, "uint8")
        return root.base, array.ctypes.data - whole.ctypes.data
    if isinstance(root, numpy.memmap) and root.filename and root.mode != "c":
        return root, array.ctypes.data - root.ctypes.data
    return None
