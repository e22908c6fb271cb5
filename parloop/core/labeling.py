"""The loop's variables as the first columns of the frames that it gives."""

from collections.abc import Callable
from typing import Any

from parloop.core.frames import wrap
from parloop.core.values import Labeled, is_frame, is_instance, types_in


def labels_of(result: Labeled) -> dict[Any, Any]:
    return {name: value for name, value in result.variables.items() if not is_frame(value)}


def is_same(first: Any, second: Any) -> bool:
    """By their text, under which a missing key equals itself and NumPy's 1 equals Python's."""
    return first is second or str(first) == str(second)


def with_labels(result: Any) -> Any:
    """The variables become the first columns, unless the frame has them already."""
    if not isinstance(result, Labeled):
        return result
    frame, labels = result.result, labels_of(result)
    if is_instance(frame, "pandas", "DataFrame"):
        frame = frame.copy(deep=False)
        for name, value in reversed(labels.items()):
            if name in frame and not all(
                is_same(cell, value) for cell in frame[name].drop_duplicates()
            ):
                frame = frame.rename(columns={name: f"{name}_result"})
            if name not in frame:
                frame.insert(0, name, [value] * len(frame))
        return frame
    import narwhals

    wrapped = wrap(frame)
    for name, value in reversed(labels.items()):
        name = str(name)
        if name in wrapped.columns and not all(
            is_same(c, value) for c in wrapped[name].unique().to_list()
        ):
            wrapped = wrapped.rename({name: f"{name}_result"})
        if name not in wrapped.columns:
            cell = str(value) if is_instance(value, "pathlib", "PurePath") else value
            column = narwhals.new_series(
                name, [cell] * len(wrapped), backend=wrapped.implementation
            )
            wrapped = wrapped.with_columns(column).select(name, *wrapped.columns)
    return wrapped.to_native()


def label_at_once(results: list[Labeled], bind_frames: Callable[[], Any]) -> Any:
    """`with_labels` for pandas frames, after binding them, in a tenth of the time.

    None where that could give another result: for labels of mixed types, or clashing columns.
    """
    import pandas

    filled = [result for result in results if len(result.result)]
    labels = list(map(labels_of, filled))
    if not filled or len(set(map(tuple, labels))) > 1:
        return None
    columns = {name: [row[name] for row in labels] for name in reversed(labels[0])}
    if any(len(types_in(c)) > 1 or not pandas.api.types.is_scalar(c[0]) for c in columns.values()):
        return None
    table, lengths = bind_frames(), [len(result.result) for result in filled]
    if table.columns.nlevels > 1:
        return None
    for name, values in columns.items():
        column = pandas.Series(values).repeat(lengths).set_axis(table.index)
        if name not in table:
            table.insert(0, name, column)
        elif not (all(name in row.result for row in filled) and column.equals(table[name])):
            return None
    return table
