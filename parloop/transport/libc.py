"""The few C library calls that Python does not offer."""

import ctypes
import mmap
import os
from typing import Final

from parloop.core.garbage import Living

_libc: Final = ctypes.CDLL(None if os.name == "posix" else "ucrtbase", use_errno=True)
if os.name == "posix":
    _libc.mmap.restype = ctypes.c_ssize_t
    _libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_fflush: Final = _libc.fflush
_mallopt: Final = getattr(_libc, "mallopt", None)  # these two are glibc's
_malloc_trim: Final = getattr(_libc, "malloc_trim", None)
_M_TRIM_THRESHOLD: Final = -1
_M_MMAP_THRESHOLD: Final = -3
_MAP_FIXED: Final = 0x10  # on Linux, macOS and the BSDs

mappings: Final[Living[mmap.mmap]] = Living()


def map_privately(descriptor: int, size: int) -> memoryview:
    """A writable copy-on-write view of a file, which holds no descriptor as ``mmap.mmap`` would.

    The file takes the place of anonymous memory, whose owner unmaps it without any Python code.
    """
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    protection = mmap.PROT_READ | mmap.PROT_WRITE
    if _libc.mmap(address, size, protection, mmap.MAP_PRIVATE | _MAP_FIXED, descriptor, 0) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    mappings.add(memory)
    return memoryview(memory)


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
