"""The few C library calls that Python does not offer."""

import ctypes
import mmap
import os
import sys
from typing import Final

from parloop.core.garbage import Living

_libc: Final = ctypes.CDLL(None if os.name == "posix" else "ucrtbase", use_errno=True)
if os.name == "posix":
    _libc.mmap.restype = ctypes.c_ssize_t
    _libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
    _libc.malloc.restype = ctypes.c_size_t
    _libc.free.argtypes = (ctypes.c_size_t,)
    _libc.madvise.argtypes = (ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)
_fflush: Final = _libc.fflush
_mallopt: Final = getattr(_libc, "mallopt", None)  # these two are glibc's
_malloc_trim: Final = getattr(_libc, "malloc_trim", None)
_M_TRIM_THRESHOLD: Final = -1
_M_MMAP_THRESHOLD: Final = -3
_HEAP_BLOCK: Final = 30 << 20  # about the largest that glibc will keep on its heap
_MAP_FIXED: Final = 0x10  # on Linux, macOS and the BSDs
_MADV_HUGEPAGE: Final = 14
_MADV_COLLAPSE: Final = 25
_HUGE_PAGE: Final = 2 << 20

mappings: Final[Living[mmap.mmap]] = Living()


def map_privately(descriptor: int, size: int) -> memoryview:
    """A writable copy-on-write view of a file, which holds no descriptor as ``mmap.mmap`` would."""
    memory, start = _map(descriptor, size, mmap.MAP_PRIVATE)
    mappings.add(memory)
    return memoryview(memory)[start : start + size]


def use_huge_pages(descriptor: int, size: int) -> None:
    """Prepare an empty memory file for ``size`` bytes. Filling it then takes a third as long."""
    size = (size + min(size // 8, _HUGE_PAGE - 1)) // _HUGE_PAGE * _HUGE_PAGE  # wastes an eighth
    if sys.platform == "linux" and size and mmap.PAGESIZE == 4096:
        for end in range(_HUGE_PAGE, size + 1, _HUGE_PAGE):
            os.pwrite(descriptor, b"\0", end - 1)  # the kernel passes over what is all hole
        memory, start = _map(descriptor, size, mmap.MAP_SHARED)
        try:
            memory.madvise(_MADV_COLLAPSE, start, size)
        except OSError:
            pass  # none are free, or Linux is older than 6.1


def _map(descriptor: int, size: int, sharing: int) -> tuple[mmap.mmap, int]:
    """Lay a file over anonymous memory, whose owner unmaps both. Gives where in it the file is."""
    alignment = _HUGE_PAGE if size > _HUGE_PAGE // 2 else 1
    memory = mmap.mmap(-1, size + alignment, mmap.MAP_PRIVATE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    start, protection = -address % alignment, mmap.PROT_READ | mmap.PROT_WRITE
    if _libc.mmap(address + start, size, protection, sharing | _MAP_FIXED, descriptor, 0) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return memory, start


def current_core() -> int:
    return int(_libc.sched_getcpu())


def flush_c_streams() -> None:
    _fflush(None)


def prepare_heap() -> None:
    """Page faults would take longer than most work on arrays, so have glibc cause few.

    It keeps large blocks that are freed, and takes the first ones from huge pages.
    """
    if sys.platform == "linux" and _mallopt:
        _mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        block = _libc.malloc(_HEAP_BLOCK)
        _libc.madvise(block & -mmap.PAGESIZE, _HEAP_BLOCK, _MADV_HUGEPAGE)
        _libc.free(block)


def release_freed_memory() -> None:
    if _malloc_trim:
        _malloc_trim(0)
