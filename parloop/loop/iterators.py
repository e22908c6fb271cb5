"""Ways to loop over arrays, frames, parameter grids and files."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from math import prod
from typing import Any

from parloop.core.errors import require_count
from parloop.core.frames import height, is_pandas, select_rows, wrap
from parloop.core.values import brief, is_frame, is_instance
from parloop.engine.snapshots import snapshots
from parloop.engine.sources import require_iterable
from parloop.engine.tables import Stretches, Table


class _Rows(Table):
    def __init__(self, frame: Any) -> None:
        self.data = frame
        self._height = height(frame)

    def __len__(self) -> int:
        return self._height

    def part(self, start: int, stop: int) -> _Rows:
        return _Rows(select_rows(self.data, slice(start, stop)))

    def __iter__(self) -> Iterator[dict[Any, Any]]:
        for start in range(0, self._height, 4096):  # a dict for every row at once would be large
            block = select_rows(self.data, slice(start, start + 4096))
            if not is_pandas(block):
                yield from wrap(block).iter_rows(named=True)
            else:
                yield from block.to_dict("records") or ({} for _ in range(len(block)))


class _Batches:
    def __init__(self, values: Iterable[Any], size: int) -> None:
        self._values = values
        self._size = size

    def __iter__(self) -> Iterator[list[Any]]:
        values = snapshots("The input of chunks()", self._values)
        while batch := list(islice(values, self._size)):
            yield batch


def rows(x: Any) -> Any:
    """The rows of an array, or those of a data frame as dicts."""
    if not is_frame(x):
        require_iterable("The input of rows()", x)
        return x
    if is_pandas(x) and not x.columns.is_unique:
        name = x.columns[x.columns.duplicated()][0]
        raise ValueError(f"A row is a dict, but the frame has two columns {name!r}. Rename one.")
    return _Rows(x)


def columns(x: Any) -> Any:
    """The columns of an array, or those of a data frame as its library's series."""
    if is_instance(x, "pandas", "DataFrame"):
        return [column for _, column in x.items()]
    if is_frame(x):
        return [column.to_native() for column in wrap(x).iter_columns()]
    import numpy

    array = numpy.asanyarray(x)
    if array.ndim < 2:
        raise ValueError(f"columns() takes a frame or an array of two dimensions, not {brief(x)}.")
    return array.swapaxes(0, 1)


def chunks(x: Any, *, size: int | None = None, count: int | None = None) -> Any:
    """Consecutive parts of an array, a frame or any iterable, none of them empty.

    With ``size``, the last part has the remainder. With ``count``, the larger parts come first.
    """
    if (size is None) == (count is None):
        raise TypeError("Write chunks(x, size=rows_in_each) or chunks(x, count=number_of_parts).")
    if not is_frame(x):
        require_iterable("The input of chunks()", x)
    can_be_cut = is_frame(x) or hasattr(x, "shape") or type(x) in (list, tuple, range, str, bytes)
    can_be_cut = can_be_cut or isinstance(x, Table)
    if size is not None:
        size = require_count("size", size, 1)
        if not can_be_cut:
            return iter(_Batches(x, size)) if isinstance(x, Iterator) else _Batches(x, size)
        return Stretches(x, [*range(0, height(x), size), height(x)])
    count = require_count("count", count, 1)
    x = x if can_be_cut else list(snapshots("The input of chunks()", x))
    each, larger = divmod(height(x), count)
    return Stretches(x, [n * each + min(n, larger) for n in range(min(count, height(x)) + 1)])


def grid(**values: Iterable[Any]) -> dict[str, list[Any]]:
    """Every combination, the last name varying fastest: ``foreach(**grid(a=..., b=...))``."""
    choices = {}
    for name, given in values.items():
        if isinstance(given, str | bytes) or not isinstance(given, Iterable):
            raise TypeError(f"grid takes a list for each name. Write {name}=[{brief(given)}].")
        choices[name] = list(given)
    total = inner = prod(map(len, choices.values()))
    table = {}
    for name, options in choices.items():
        inner //= len(options) or 1
        block = [option for option in options for _ in range(inner)]
        table[name] = block * (total // len(block)) if total else []
    return table


def files(pattern: str | os.PathLike[str], **storage_options: Any) -> list[Any]:
    """The files that match a glob, as sorted paths. ``**`` reaches into folders.

    A URL such as ``s3://bucket/*.csv`` is read through fsspec, which gets ``storage_options``.
    """
    text = str(pattern) if hasattr(pattern, "storage_options") else os.fspath(pattern)
    options = {**getattr(pattern, "storage_options", {}), **storage_options}
    found = _remote_files(text, options) if "://" in text else _local_files(text)
    if not found:
        place = "" if "://" in text or os.path.isabs(text) else f" in {os.getcwd()}"
        raise FileNotFoundError(
            f"No file matches {text!r}{place}. For the files of a folder write 'folder/*', and "
            "to include its subfolders 'folder/**/*'."
        )
    return found


def _local_files(pattern: str) -> list[Any]:
    from glob import glob
    from pathlib import Path

    pattern = os.path.expanduser(pattern)
    # Brackets are more often part of a name, as in "data [2024]", than a set of characters.
    for reading in pattern.replace("[", "[[]"), pattern:
        if found := set(filter(os.path.isfile, glob(reading, recursive=True))):
            break
    # The order that paths have, without the time that they take to compare.
    return list(
        map(Path, sorted(found, key=lambda name: os.path.normcase(name).replace(os.sep, "\0")))
    )


def _remote_files(url: str, options: dict[str, Any]) -> list[Any]:
    from fsspec.core import url_to_fs
    from upath import UPath

    system, pattern = url_to_fs(url, **options)
    system.invalidate_cache()
    found = system.glob(pattern, detail=True)
    # The part of the URL that the file system took for itself, such as "webhdfs://host:9870".
    prefix = url.removesuffix(pattern) if url.endswith(pattern) else None
    names = sorted(name for name, details in found.items() if details["type"] == "file")
    return [
        UPath(prefix + name if prefix else system.unstrip_protocol(name), **options)
        for name in names
    ]
