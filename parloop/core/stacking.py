"""The combiners that join results into one larger value: "c", "rbind" and "cbind"."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from parloop.core.accumulators import Runs, flatten
from parloop.core.values import ATOMS, brief, is_frame, is_instance


def concatenate(runs: Runs) -> Any:
    results = [result for result in flatten(runs) if result is not None]
    types = set(map(type, results))
    if types <= ATOMS - {range}:
        return results
    # An inner loop without results gives [], which must not turn arrays into a list.
    parts = [part for part in results if type(part) is not list or part]
    if parts and all(is_instance(part, "numpy", "ndarray") for part in parts):
        import numpy

        arrays = [numpy.atleast_1d(part) for part in parts]
        require_same(runs, "c", lambda result: numpy.shape(result)[1:])
        return join_arrays(arrays, axis=0)
    if parts and all(is_instance(part, "pandas", "Series") for part in parts):
        import pandas

        renumber = all(has_default_index(part) for part in parts)
        return pandas.concat(parts, ignore_index=renumber)
    spread = {cls for cls in types if issubclass(cls, Collection)}
    spread = {cls for cls in spread if not issubclass(cls, str | bytes | bytearray | Mapping)}
    flat: list[Any] = []
    for part in parts:
        if type(part) in spread and getattr(part, "ndim", 1) and not is_frame(part):
            flat.extend(part)
        else:
            flat.append(part)
    return flat


def has_default_index(data: Any) -> bool:
    import pandas

    index = data.index
    return isinstance(index, pandas.RangeIndex) and index.name is None and index.start == 0


def bind_arrays(runs: Runs, name: str) -> Any:
    """A vector is a row under "rbind" and a column under "cbind"; a matrix stays as it is."""
    import numpy

    axis = 0 if name == "rbind" else 1
    results = [result for result in flatten(runs) if result is not None]
    if set(map(type, results)) <= {int, float, bool, list, tuple}:
        try:
            table = numpy.array(results)
        except ValueError:
            pass  # uneven shapes, which may still fit
        else:
            if table.size and table.ndim <= 2 and table.dtype.kind in "biufc":
                table = table.reshape(len(results), -1)
                return table.T if axis else table

    blocks: list[Any] = []
    for source, result in numbered(runs):
        try:
            block = numpy.asanyarray(result)
        except ValueError as error:
            raise ValueError(f'"{name}" cannot use the result of {source}: {error}') from None
        is_numeric = block.dtype.kind in "biufc" or isinstance(result, numpy.ndarray)
        if not is_numeric or block.ndim > 2 or is_frame(result):
            raise TypeError(
                f'"{name}" takes numbers, vectors and matrices, but {source} gave '
                f"{brief(result)}. Collect a list, or pass a function: .combine(pd.concat)."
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
    return join_arrays(blocks, axis) if blocks else numpy.empty((0, 0))


def join_arrays(arrays: list[Any], axis: int) -> Any:
    import numpy

    if any(type(array).__name__ == "MaskedArray" for array in arrays):
        return numpy.ma.concatenate(arrays, axis)  # the plain function drops the masks
    return numpy.concatenate(arrays, axis)


def numbered(runs: Runs) -> Iterator[tuple[str, Any]]:
    """Each result but None, with the name that an error should give it."""
    for start, values in runs:
        for offset, value in enumerate(values):
            if value is not None:
                yield "init" if start is None else f"iteration {start + offset}", value


def require_same(runs: Runs, name: str, shape_of: Any) -> None:
    first = None
    for source, result in numbered(runs):
        if type(result) is not list:
            first = shape_of(result) if first is None else first
            if shape_of(result) != first:
                raise ValueError(
                    f'"{name}" needs arrays whose rows have the shape {first}, like the first, '
                    f"but {source} gave rows of shape {shape_of(result)}."
                )
