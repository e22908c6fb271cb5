"""The few C library calls that Python does not offer."""

import ctypes
import mmap
import os
import sys
from time import thread_time
from typing import Final

from parloop.core.garbage import Living

_libc: Final = ctypes.CDLL(None if os.name == "posix" else "ucrtbase", use_errno=True)
if os.name == "posix":
    _libc.mmap.restype = ctypes.c_ssize_t
    _libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_fflush: Final = _libc.fflush
_mallopt: Final = getattr(_libc, "mallopt", None)  # these two are glibc's
_malloc_trim: Final = getattr(_libc, "malloc_trim", None)
_memfd_create: Final = getattr(_libc, "memfd_create", None)
_MFD_CLOEXEC: Final = 1
_M_TRIM_THRESHOLD: Final = -1
_M_MMAP_THRESHOLD: Final = -3
_MAP_FIXED: Final = 0x10  # on Linux, macOS and the BSDs
_MADV_COLLAPSE: Final = 25
_HUGE_PAGE: Final = 2 << 20
_SLOW_PAGE_SECONDS: Final = 0.001  # ten times the usual
_SKIPPED_PAGES: Final = 128
_FIRST_SKIPPED_PAGES: Final = 6  # so few could not make up for meeting a slow one

mappings: Final[Living[mmap.mmap]] = Living()


def memory_file() -> int | None:
    """None where the system has no such thing. conda's Python lacks `os.memfd_create` on all."""
    return _checked(_memfd_create(b"parloop", _MFD_CLOEXEC)) if _memfd_create else None


def _checked(result: int) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def map_privately(descriptor: int, size: int) -> memoryview:
    """A writable copy-on-write view of a file, which holds no descriptor as ``mmap.mmap`` would."""
    memory, start = _map(descriptor, size, mmap.MAP_PRIVATE)
    mappings.add(memory)
    return memoryview(memory)[start : start + size]


class HugePages:
    """Filling a memory file takes a third as long in huge pages, as long as they are at hand.

    They are not if the kernel must first compact memory, or a virtual machine has given its free
    ones back to the host. Each is therefore timed, and after a slow one many are done without.
    """

    def __init__(self) -> None:
        self._to_skip = _FIRST_SKIPPED_PAGES

    def prepare(self, descriptor: int, size: int) -> None:
        """Make room for ``size`` bytes in an empty memory file."""
        count = (size + min(size // 8, _HUGE_PAGE - 1)) // _HUGE_PAGE  # wastes an eighth at most
        if self._to_skip >= count:
            self._to_skip -= count
        elif sys.platform == "linux" and mmap.PAGESIZE == 4096:
            memory, start = _map(descriptor, count * _HUGE_PAGE, mmap.MAP_SHARED)
            for offset in range(0, count * _HUGE_PAGE, _HUGE_PAGE):
                os.pwrite(descriptor, b"\0", offset + _HUGE_PAGE - 1)  # a mere hole is passed over
                if not _collapses_quickly(memory, start + offset):
                    self._to_skip = _SKIPPED_PAGES
                    break


huge_pages: Final = HugePages()


def _collapses_quickly(memory: mmap.mmap, start: int) -> bool:
    began = thread_time()
    try:
        memory.madvise(_MADV_COLLAPSE, start, _HUGE_PAGE)
    except OSError:  # no huge page is free, or Linux is older than 6.1
        return False
    return thread_time() - began <= _SLOW_PAGE_SECONDS


def _map(descriptor: int, size: int, sharing: int) -> tuple[mmap.mmap, int]:
    """Lay a file over anonymous memory, whose owner unmaps both. Gives where in it the file is."""
    alignment = _HUGE_PAGE if size > _HUGE_PAGE // 2 else 1
    memory = mmap.mmap(-1, size + alignment, mmap.MAP_PRIVATE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    start, protection = -address % alignment, mmap.PROT_READ | mmap.PROT_WRITE
    _checked(_libc.mmap(address + start, size, protection, sharing | _MAP_FIXED, descriptor, 0))
    return memory, start


def has_same_bytes(address: int, other: int, size: int) -> bool:
    return not _libc.memcmp(ctypes.c_void_p(address), ctypes.c_void_p(other), ctypes.c_size_t(size))


def current_core() -> int:
    return int(_libc.sched_getcpu())


def flush_c_streams() -> None:
    _fflush(None)


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks: fresh pages would take longer than most work on arrays."""
    if sys.platform == "linux" and _mallopt:
        _mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        _mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def release_freed_memory() -> None:
    if _malloc_trim:
        _malloc_trim(0)
