"""Ways to loop over arrays, frames, parameter grids and files."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from math import prod
from typing import Any

from parloop.core.errors import require_count
from parloop.core.frames import height, is_pandas, select_rows, wrap
from parloop.core.values import brief, is_frame, is_instance
from parloop.engine.sources import Table, require_iterable, snapshots


class _Rows(Table):
    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self._height = height(frame)

    def __len__(self) -> int:
        return self._height

    def part(self, start: int, stop: int) -> "_Rows":
        return _Rows(select_rows(self._frame, slice(start, stop)))

    def __iter__(self) -> Iterator[dict[Any, Any]]:
        for start in range(0, self._height, 4096):  # a dict for every row at once would be large
            block = select_rows(self._frame, slice(start, start + 4096))
            if not is_pandas(block):
                yield from wrap(block).iter_rows(named=True)
            else:
                yield from block.to_dict("records") or ({} for _ in range(len(block)))


class _Chunks(Table):
    """Rows between bounds, counted along ``order`` if there is one, and paired with ``keys``."""

    def __init__(
        self, data: Any, bounds: Sequence[int], keys: list[Any] | None = None, order: Any = None
    ) -> None:
        self._data = data
        self._bounds = bounds
        self._keys = keys
        self._order = order

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def part(self, start: int, stop: int) -> "_Chunks":
        keys = None if self._keys is None else self._keys[start:stop]
        part = _Chunks(self._data, self._bounds[start : stop + 1], keys, self._order)
        return part if self._order is None else _Chunks(*part._own_rows())

    def __reduce__(self) -> Any:
        return _Chunks, self._own_rows()

    def _own_rows(self) -> tuple[Any, list[int], list[Any] | None]:
        first, end = self._bounds[0], self._bounds[-1]
        which = slice(first, end) if self._order is None else self._order[first:end]
        return select_rows(self._data, which), [b - first for b in self._bounds], self._keys

    def __iter__(self) -> Iterator[Any]:
        if self._order is not None:
            for start in range(0, len(self), 256):
                yield from self.part(start, min(start + 256, len(self)))
            return
        parts = (select_rows(self._data, slice(*ends)) for ends in pairwise(self._bounds))
        yield from parts if self._keys is None else zip(self._keys, parts)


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
        return _Chunks(x, [*range(0, height(x), size), height(x)])
    count = require_count("count", count, 1)
    x = x if can_be_cut else list(snapshots("The input of chunks()", x))
    each, larger = divmod(height(x), count)
    return _Chunks(x, [n * each + min(n, larger) for n in range(min(count, height(x)) + 1)])


def groups(frame: Any, by: Any) -> Any:
    """Pairs of a key and its rows, sorted by key. Rows without a key are the last group.

    ``by`` is a column's name, or a list of them, which makes each key a tuple.
    """
    import numpy

    if not is_frame(frame):
        raise TypeError(f"groups() takes a data frame, not {brief(frame)}.")
    names = by if isinstance(by, list) else [by]
    known = (
        [*frame.columns, *filter(None, frame.index.names)]
        if is_pandas(frame)
        else wrap(frame).columns
    )
    for name in names or [by]:
        if not isinstance(name, str | int | tuple) or name not in known:
            raise ValueError(f"The frame has no column {brief(name)}. It has {brief(known)}.")
    if is_pandas(frame):
        grouped = frame.groupby(names, dropna=False, observed=True)
        sizes = grouped.size()
        keys = list(sizes.index) if len(names) > 1 else [(key,) for key in sizes.index]
        # One number for each row's group and position sorts several times as fast as argsort.
        count = max(len(frame), 1)
        order = numpy.sort(grouped.ngroup().to_numpy("int64") * count + numpy.arange(len(frame)))
        order %= count
    else:
        import narwhals

        extra = narwhals.generate_temporary_column_name(8, names)
        table = wrap(frame).select(names).with_row_index(extra)
        order = table.sort([*names, extra], nulls_last=True)[extra].to_numpy()
        counted = (
            table.group_by(names).agg(narwhals.len().alias(extra)).sort(names, nulls_last=True)
        )
        keys, sizes = counted.select(names).rows(), counted[extra]
    bounds = [0, *numpy.cumsum(sizes.to_numpy()).tolist()]
    return _Chunks(frame, bounds, keys if by is names else [key for (key,) in keys], order)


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
    return sorted(map(Path, sorted(found)))  # paths compare slowly, and now only once each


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
