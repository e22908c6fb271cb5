"""snow's apply family."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from parloop import chunks, columns, foreach, get_workers


def par_map[T](fn: Callable[..., T], xs: Iterable[Any], *more: Iterable[Any]) -> list[T]:
    """``list(map(fn, xs, *more))``, in parallel."""
    results: list[T] = foreach(xs, *more).dopar(fn)
    return results


def par_apply(fn: Callable[[Any], Any], x: Any, axis: int) -> Any:
    """``np.apply_along_axis(fn, axis, x)``, in parallel. A data frame keeps its labels."""
    import numpy

    is_frame = hasattr(x, "columns")
    if axis not in range(-(rank := 2 if is_frame else numpy.ndim(x)), rank):
        raise ValueError(f"axis={axis!r} does not exist in {rank} dimensions. Use 0 to {rank - 1}.")
    axis %= rank
    if is_frame:
        return _apply_to_pandas(fn, x, axis) if hasattr(x, "iloc") else _apply_to_frame(fn, x, axis)
    lanes = numpy.moveaxis(numpy.asanyarray(x), axis, -1)
    outer = lanes.shape[:-1]
    if 0 in outer:
        raise ValueError(
            f"An array of shape {numpy.shape(x)} has nothing along axis {axis} to apply to."
        )
    results = foreach(lanes.reshape(numpy.prod(outer, dtype=int), lanes.shape[-1])).dopar(fn)
    shape = numpy.shape(results[0])
    for number, result in enumerate(results):
        if numpy.shape(result) != shape:
            raise ValueError(
                f"Results must have one shape, but iteration {number} gave {numpy.shape(result)} "
                f"and the first {shape}. To get a list of them, use par_map."
            )
    stacked = numpy.array(results).reshape(outer + shape)
    return numpy.moveaxis(stacked, range(len(outer), stacked.ndim), range(axis, axis + len(shape)))


def _apply_to_pandas(fn: Callable[[Any], Any], frame: Any, axis: int) -> Any:
    import pandas

    results = (
        foreach(columns(frame)).dopar(fn)
        if axis == 0
        else foreach(range(len(frame))).dopar(partial(_on_row, fn, frame))
    )
    if not results or not all(pandas.api.types.is_list_like(result) for result in results):
        return pandas.Series(results, index=frame.index if axis else frame.columns)
    along = frame.columns if axis else frame.index
    series = [
        result
        if isinstance(result, pandas.Series | Mapping)
        else pandas.Series(result, along if len(result) == len(along) else None)
        for result in results
    ]
    if axis:
        return pandas.DataFrame(list(map(pandas.Series, series))).set_axis(frame.index)
    return pandas.concat(map(pandas.Series, series), axis=1).set_axis(frame.columns, axis=1)


def _on_row(fn: Callable[[Any], Any], frame: Any, position: int) -> Any:
    return fn(frame.iloc[position])


def _apply_to_frame(fn: Callable[[Any], Any], frame: Any, axis: int) -> Any:
    """For libraries without an index, where only the columns have labels."""
    import narwhals
    import numpy

    table = narwhals.from_native(frame, eager_only=True)
    backend = table.implementation
    if axis == 0:
        results = foreach(columns(frame)).dopar(fn)
        cells = [
            result if hasattr(result, "__len__") and not isinstance(result, str) else [result]
            for result in results
        ]
        return narwhals.from_dict(dict(zip(table.columns, cells)), backend=backend).to_native()
    values: Any = par_apply(fn, table.to_numpy(), 1) if len(table) else numpy.empty(0)
    if values.ndim == 1:
        return narwhals.new_series("result", values, backend=backend).to_native()
    names = table.columns if values.shape[1] == len(table.columns) else None
    return narwhals.from_numpy(values, names, backend=backend).to_native()


def par_matmul(a: Any, b: Any) -> Any:
    """``a @ b`` for matrices and vectors, with a band of the rows of ``a`` for each worker."""
    import numpy

    a, b = (x if hasattr(x, "shape") else numpy.asarray(x) for x in (a, b))
    if not (1 <= a.ndim <= 2 and 1 <= b.ndim <= 2) or a.shape[-1] != b.shape[0]:
        raise ValueError(
            f"Shapes {a.shape} and {b.shape} do not fit: par_matmul takes matrices or vectors, and "
            "the first must have as many columns as the second has rows."
        )
    if a.ndim == 1 or a.shape[0] == 0:
        return a @ b  # there are no rows to share out
    bands = foreach(chunks(a, count=get_workers())).dopar(lambda band: band @ b)
    if hasattr(bands[0], "tocsr"):
        return __import__("scipy.sparse").sparse.vstack(bands)
    return (
        __import__("pandas").concat(bands)
        if hasattr(bands[0], "iloc")
        else numpy.concatenate(bands)
    )
