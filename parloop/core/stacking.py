"""The combiners that join results into one larger value: "c", "rbind" and "cbind"."""

from collections import deque
from collections.abc import Collection, Mapping
from itertools import chain
from types import NoneType
from typing import Any, Final

from parloop.core.accumulators import Runs, flatten
from parloop.core.frames import has_default_index
from parloop.core.garbage import collector_paused
from parloop.core.values import ATOMS, Labeled, LabeledRun, is_frame, is_instance, library_of

_STAY_WHOLE: Final = (str, bytes, bytearray, Mapping, Labeled)
_NUMERIC_KINDS: Final = "biufc"


@collector_paused()
def concatenate(runs: Runs) -> Any:
    results, types = _without_none(runs)
    if types <= ATOMS - {range}:
        return results
    flat: list[Any] = []
    if types <= {list, tuple}:
        deque(map(flat.extend, results), 0)  # twice as fast as `chain`, if they are short
        return flat
    # An inner loop without results gives [], which must not turn arrays into a list.
    parts = [part for part in results if type(part) is not list or part]
    if parts and all(is_instance(part, "numpy", "ndarray") for part in parts):
        return _concatenate_arrays([pair for pair in _numbered(runs) if type(pair[1]) is not list])
    if parts and all(is_instance(part, "pandas", "Series") for part in parts):
        import pandas

        parts = [part for part in parts if len(part)] or parts[:1]
        return pandas.concat(parts, ignore_index=all(map(has_default_index, parts)))
    if parts and len(types - {list}) == 1 and not is_frame(parts[0]):
        if library_of(type(parts[0])) == "polars" and hasattr(parts[0], "to_frame"):
            return __import__("polars").concat(parts)
        if is_instance(parts[0], "pyarrow", "Array"):
            return __import__("pyarrow").concat_arrays(parts)
        if is_instance(parts[0], "pyarrow", "ChunkedArray"):
            return __import__("pyarrow").chunked_array([c for part in parts for c in part.chunks])
    spread = {c for c in types if issubclass(c, Collection) and not issubclass(c, _STAY_WHOLE)}
    for part in parts:
        if type(part) in spread and getattr(part, "ndim", None) != 0 and not is_frame(part):
            flat.extend(part)
        else:
            flat.append(part)
    return flat


def _without_none(runs: Runs) -> tuple[list[Any], set[type]]:
    """The results, and their types."""
    results = flatten(runs)
    types: set[type] = set(map(type, results))
    if NoneType in types:
        results = [result for result in results if result is not None]
    return results, types - {NoneType}


def _concatenate_arrays(results: list[tuple[str, Any]]) -> Any:
    import numpy

    shape = results[0][1].shape[1:]
    for source, array in results:
        if array.shape[1:] != shape:
            raise ValueError(
                f'"c" needs arrays whose items have the shape {shape}, like the first, but '
                f"{source} gave items of shape {array.shape[1:]}."
            )
    return _join([numpy.atleast_1d(array) for _, array in results], axis=0)


@collector_paused()
def bind(runs: Runs, name: str) -> Any:
    """A vector is a row under "rbind" and a column under "cbind"; a matrix stays as it is."""
    import numpy

    axis = 0 if name == "rbind" else 1
    if runs and all(type(run) is LabeledRun for _, run in runs):
        from parloop.core.records import frame_of_runs

        if (table := frame_of_runs([run for _, run in runs])) is not None:
            return table
    results, types = _without_none(runs)
    rows = results
    if types == {list} and type(next(chain.from_iterable(results), None)) in (dict, Labeled):
        rows = list(chain.from_iterable(results))  # of inner loops, or several from each iteration
    if name == "rbind" and rows and type(rows[0]) is dict and set(map(type, rows)) == {dict}:
        import pandas

        return pandas.DataFrame(list(filter(None, rows)))
    first = _as_numbers(rows[0]) if rows else None
    if first is not None and first.ndim < 2 and all(map(_may_be_numbers, types)):
        table = _as_numbers(results)
        if table is not None and table.size:
            table = table.reshape(len(results), -1)
            return table.T if axis else table
    elif first is None and results and name == "rbind":
        from parloop.core.records import frame_of_alike

        if (table := frame_of_alike(rows)) is not None:
            return table

    numbered = _numbered(runs)
    blocks: list[Any] = []
    for source, result in numbered:
        block = _as_numbers(result)
        if block is None:
            from parloop.core.tables import bind_table

            parts = _table_parts(numbered)
            return bind_table(parts, name) if parts else numpy.empty((0, 0))
        if block.ndim > 2:
            raise ValueError(
                f'"{name}" takes at most two dimensions, but {source} gave {block.ndim}. '
                "Use .combine(np.stack) or .combine(np.concatenate)."
            )
        if block.ndim < 2:
            block = block.reshape((block.size, 1) if axis else (1, block.size))
        if not block.shape[1 - axis]:
            continue
        if blocks and block.shape[1 - axis] != blocks[0].shape[1 - axis]:
            raise ValueError(
                f'"{name}" needs results with {blocks[0].shape[1 - axis]} '
                f"{'rows' if axis else 'columns'}, like the first, but {source} gave "
                f"{block.shape[1 - axis]}."
            )
        blocks.append(block)
    return _join(blocks, axis) if blocks else numpy.empty((0, 0))


def _may_be_numbers(cls: type) -> bool:
    import numpy

    return cls in (int, float, bool, list, tuple, numpy.ndarray) or issubclass(cls, numpy.number)


def _as_numbers(value: Any) -> Any:
    """None for anything with labels, and for what NumPy would turn into text or objects."""
    import numpy

    if isinstance(value, numpy.ndarray):
        return value
    if type(value) not in (list, tuple, range) and not isinstance(
        value, int | float | complex | numpy.generic
    ):
        return None
    try:
        array = numpy.asarray(value)
    except ValueError:  # uneven
        return None
    return array if array.dtype.kind in _NUMERIC_KINDS else None


def _table_parts(numbered: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """A list of records or frames, as an inner loop gives, is so many parts. Empty is nothing."""
    parts = []
    for source, result in numbered:
        if is_frame(result):
            parts.append((source, result))
        elif type(result) is list and all(
            isinstance(r, Mapping | Labeled) or is_frame(r) for r in result
        ):
            parts += [(source, item) for item in result]
        elif not (is_instance(result, "numpy", "ndarray") and result.size == 0):
            parts.append((source, result))
    return [pair for pair in parts if not (isinstance(pair[1], Labeled) and pair[1].result is None)]


def _join(arrays: list[Any], axis: int) -> Any:
    import numpy

    if any(type(array).__name__ == "MaskedArray" for array in arrays):
        return numpy.ma.concatenate(arrays, axis)  # the plain function drops the masks
    return numpy.concatenate(arrays, axis)


def _numbered(runs: Runs) -> list[tuple[str, Any]]:
    """Each result but None, with the name that an error should give it."""
    return [
        ("init" if start is None else f"iteration {start + offset}", value)
        for start, values in runs
        for offset, value in enumerate(values)
        if value is not None
    ]
