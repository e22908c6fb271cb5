"""A data frame's groups as the inputs of a loop."""

from typing import Any

from parloop.core.frames import is_pandas, require_current_pandas, wrap
from parloop.core.values import brief, is_frame
from parloop.engine.tables import FEW_GROUPS, Stretches


def groups(frame: Any, by: Any) -> Any:
    """Pairs of a key and its rows, sorted by key. Rows without a key are the last group.

    ``by`` is a column's name, or a list of them, which makes each key a tuple.
    """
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
    if not is_pandas(frame):
        keys, order, sizes = _sorted_groups(frame, names)
        bounds = [0, *sizes.cumsum().tolist()]
        return Stretches(frame, bounds, keys if by is names else [key for (key,) in keys], order)
    require_current_pandas()
    keys, sizes, ranks = _small_integers(frame, names) or _numbered_groups(frame, names)
    return Stretches.of_groups(frame, list(zip(keys)) if by == names[:1] else keys, sizes, ranks)


def _numbered_groups(frame: Any, names: list[Any]) -> tuple[list[Any], Any, Any]:
    """The keys in order, the size of each group, and the rank of each row's."""
    grouped = frame.groupby(names, dropna=False, observed=True)
    sizes = grouped.size()
    return list(sizes.index), sizes.to_numpy(), grouped.ngroup().to_numpy("int64")


def _small_integers(frame: Any, names: list[Any]) -> tuple[list[Any], Any, Any] | None:
    """The same for the usual ids, which are far quicker to count than to hash."""
    import numpy

    if len(names) > 1 or not len(frame) or names[0] in frame.index.names:
        return None
    column = frame[names[0]]
    dtype = column.dtype if column.ndim == 1 else None
    if not isinstance(dtype, numpy.dtype) or dtype.kind != "i":
        return None
    values = column.to_numpy()
    least = int(values.min())
    span = int(values.max()) - least
    if span >= max(len(values), FEW_GROUPS):
        return None
    ranks = numpy.empty(len(values), "uint16" if span < FEW_GROUPS else "int64")
    numpy.subtract(values, least, out=ranks, dtype="int64", casting="unsafe")
    sizes = numpy.bincount(ranks if least else values)  # it would copy narrow numbers to widen them
    (present,) = sizes.nonzero()
    return (present + least).tolist(), sizes[present], ranks


def _sorted_groups(frame: Any, names: list[Any]) -> tuple[list[Any], Any, Any]:
    """The keys in order, the rows' positions in that order, and the size of each group."""
    import narwhals

    extra = narwhals.generate_temporary_column_name(8, names)
    table = wrap(frame).select(names).with_row_index(extra)
    order = table.sort([*names, extra], nulls_last=True)[extra].to_numpy()
    counted = table.group_by(names).agg(narwhals.len().alias(extra)).sort(names, nulls_last=True)
    return counted.select(names).rows(), order, counted[extra].to_numpy()
