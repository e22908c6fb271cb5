"""Finding a variable that a loaded library does not export, in its ELF symbol table."""

import mmap
import os
import struct
from functools import cache
from typing import Final

_ELF_64_LITTLE_ENDIAN: Final = b"\x7fELF\x02\x01"
_HEADER: Final = struct.Struct("<40xQ12xH")  # where the sections are listed, and their number
_SECTION: Final = struct.Struct("<4xI16xQQI20x")  # type, offset, size, linked section
_SYMBOL: Final = struct.Struct("<I4xQ8x")  # offset of the name, address
_SYMBOL_TABLE: Final = 2


def address_of(name: bytes, path: str, memory_map: bytes) -> int | None:
    """``memory_map`` is /proc/self/maps, where a file that has since been replaced is marked."""
    end = memory_map.find(b" " + os.fsencode(path) + b"\n")
    if end < 0:
        return None
    base = int(memory_map[memory_map.rfind(b"\n", 0, end) + 1 : end].partition(b"-")[0], 16)
    return _address_in(name, path, base)


@cache
def _address_in(name: bytes, path: str, base: int) -> int | None:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as library:
        offset = _look_up(name, library) if library[:6] == _ELF_64_LITTLE_ENDIAN else None
    return None if offset is None else base + offset


def _look_up(name: bytes, library: mmap.mmap) -> int | None:
    first, count = _HEADER.unpack_from(library)
    sections = list(_SECTION.iter_unpack(library[first : first + count * _SECTION.size]))
    for kind, start, size, link in sections:
        if kind == _SYMBOL_TABLE:
            _, names, length, _ = sections[link]
            wanted = library.find(b"\0" + name + b"\0", names, names + length) + 1 - names
            symbols = _SYMBOL.iter_unpack(library[start : start + size])
            return next((address for found, address in symbols if found == wanted), None)
    return None
