"""The few C library calls that Python does not offer."""

import ctypes
import mmap
import os
import weakref
from typing import Final

_libc: Final = ctypes.CDLL(None if os.name == "posix" else "ucrtbase", use_errno=True)
if os.name == "posix":
    _libc.mmap.restype = ctypes.c_ssize_t
    _libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
    _libc.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_fflush: Final = _libc.fflush
_mallopt: Final = getattr(_libc, "mallopt", None)  # these two are glibc's
_malloc_trim: Final = getattr(_libc, "malloc_trim", None)
_M_TRIM_THRESHOLD: Final = -1
_M_MMAP_THRESHOLD: Final = -3

# One array type for every size: ctypes would otherwise build and keep a class for each.
_Memory: Final = ctypes.c_char * (1 << (8 * ctypes.sizeof(ctypes.c_void_p) - 2))
mapped_addresses: Final[set[int]] = set()


def map_privately(descriptor: int, size: int) -> memoryview:
    """A writable copy-on-write view of a file. Unlike ``mmap.mmap``, it holds no descriptor."""
    protection = mmap.PROT_READ | mmap.PROT_WRITE
    address = _libc.mmap(None, size, protection, mmap.MAP_PRIVATE, descriptor, 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    memory = _Memory.from_address(address)
    mapped_addresses.add(address)
    weakref.finalize(memory, _unmap, address, size).atexit = False
    return memoryview(memory).cast("B")[:size]


def _unmap(address: int, size: int) -> None:
    mapped_addresses.discard(address)
    _libc.munmap(address, size)


def current_core() -> int:
    return int(_libc.sched_getcpu())


def flush_c_streams() -> None:
    _fflush(None)


def reuse_freed_memory() -> None:
    """Stop glibc from returning each large block to the kernel, only to fault in the next."""
    if _mallopt:
        _mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def release_freed_memory() -> None:
    if _malloc_trim:
        _malloc_trim(0)
