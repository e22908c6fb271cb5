"""A pickle with its large buffers beside it, in a nameless file that the receiver maps.

Such a file is written once however many workers read it, goes away with its last user, and does
not depend on the size of /dev/shm.
"""

import os
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Final

from parloop.core.messages import REPORT_BYTES
from parloop.transport import libc

CAN_PASS_FILES: Final = os.name == "posix"
MOST_FILES: Final = 250  # Linux passes 253 descriptors at a time
LARGE_BUFFER: Final = 128 << 10
_LARGE_PICKLE: Final = 4 << 20
_ALIGNMENT: Final = 64
_MOST_MAPPINGS: Final = 15_000  # Linux allows a process 65,530 regions, and each may take three


class File:
    """A descriptor that is closed when the last reference to it goes."""

    __slots__ = ("_close", "descriptor")
    __del__ = property(attrgetter("_close"))  # no Python code: see `core.garbage`

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._close = partial(os.close, descriptor)


def nameless_file() -> File:
    if (descriptor := libc.memory_file()) is not None:
        return File(descriptor)
    import tempfile

    with tempfile.TemporaryFile() as file:
        return File(os.dup(file.fileno()))


class Parcel:
    """``sizes`` describes the last of ``files``. If ``data`` is empty, the pickle is there too."""

    __slots__ = ("borrowed", "data", "files", "sizes")

    def __init__(self, data: bytes, sizes: Sequence[int] = (), files: Sequence[File] = ()) -> None:
        self.data = data
        self.sizes = sizes
        self.files = files
        self.borrowed = 0  # what the files that other parcels use too count for in `size`

    @classmethod
    def of(cls, data: bytes, buffers: list[memoryview], files: list[File]) -> Parcel:
        if len(data) > _LARGE_PICKLE and CAN_PASS_FILES:
            data, buffers = b"", [*buffers, memoryview(data)]
        if not buffers:
            return cls(data, (), files)
        file = nameless_file()
        sizes = [buffer.nbytes for buffer in buffers]
        offsets = _offsets(sizes)
        libc.huge_pages.prepare(file.descriptor, offsets[-1] + sizes[-1])
        for buffer, offset in zip(buffers, offsets):
            written = 0
            while written < buffer.nbytes:  # one call writes 2 GB at most
                part = buffer[written : written + (1 << 28)]
                written += os.pwrite(file.descriptor, part, offset + written)
        return cls(data, sizes, [*files, file])

    @property
    def size(self) -> int:
        return len(self.data) + sum(self.sizes) + self.borrowed

    def open(self, apart: bool = False) -> tuple[bytes | memoryview, list[memoryview]]:
        """The pickle and its buffers. Unless they are ``apart``, any one keeps all in memory."""
        if not self.sizes:
            return self.data, []
        offsets = _offsets(self.sizes)
        memory = libc.map_privately(self.files[-1].descriptor, offsets[-1] + self.sizes[-1])
        if len(libc.mappings) > _MOST_MAPPINGS:
            memory = memoryview(bytearray(memory))
        buffers = [memory[offset : offset + size] for offset, size in zip(offsets, self.sizes)]
        if apart and len(buffers) > 1:
            buffers = [memoryview(bytearray(b)) if len(b) < REPORT_BYTES else b for b in buffers]
        return self.data or buffers.pop(), buffers


def _offsets(sizes: Sequence[int]) -> list[int]:
    offsets = [0]
    for size in sizes[:-1]:
        offsets.append(offsets[-1] + size + -size % _ALIGNMENT)
    return offsets
