"""The loop's variables as the first columns of the frames that it gives."""

from collections.abc import Callable, Collection, Iterable
from numbers import Number
from typing import Any, Final

from parloop.core.frames import wrap
from parloop.core.values import Labeled, is_frame, is_instance

Renames = dict[Any, str]
_MISSING_TEXTS: Final = frozenset({"None", "nan", "NaN", "<NA>", "NaT"})


def labels_of(result: Labeled) -> dict[Any, Any]:
    return {name: value for name, value in result.variables.items() if not is_frame(value)}


def _is_same(first: Any, second: Any) -> bool:
    """One label has several spellings: NumPy's 1 and Python's, -0.0 and 0, None and NaN."""
    if first is second or str(first) == str(second):
        return True
    if _is_missing(first) and _is_missing(second):
        return True
    return isinstance(first, Number) and isinstance(second, Number) and bool(first == second)


def _is_missing(value: Any) -> bool:
    return not isinstance(value, str) and str(value) in _MISSING_TEXTS


def names_for_clashes(results: Iterable[Labeled]) -> Renames:
    """New names for the columns of these frames or dicts that ever contradict a variable.

    It is decided for the whole table, as a result may equal its label by chance.
    """
    clashes, taken = {}, set[Any]()
    for variables, own in results:
        columns, cells_of = _columns(own)
        taken.update(columns, variables)
        for name, label in variables.items():
            if name not in columns or name in clashes or is_frame(label):
                continue
            if not all(_is_same(cell, label) for cell in cells_of(name)):
                clashes[name] = f"{name}_result"
    for name in clashes:
        while clashes[name] in taken:
            clashes[name] += "_result"
        taken.add(clashes[name])
    return clashes


def _columns(own: Any) -> tuple[Collection[Any], Callable[[Any], Iterable[Any]]]:
    """The names of a result's columns, and a way to the distinct cells of one."""
    if isinstance(own, dict):
        return own, lambda name: (own[name],)
    if is_instance(own, "pandas", "DataFrame"):
        return own.columns, lambda name: own[name].drop_duplicates()
    wrapped = wrap(own)
    return wrapped.columns, lambda name: wrapped[name].unique().to_list()


def with_labels(result: Any, renames: Renames) -> Any:
    """The variables become the first columns, unless the frame has them already."""
    if not isinstance(result, Labeled):
        return result
    frame, labels = result.result, labels_of(result)
    if is_instance(frame, "pandas", "DataFrame"):
        frame = frame.rename(columns=renames) if renames else frame.copy(deep=False)
        for name, value in reversed(labels.items()):
            if name not in frame:
                frame.insert(0, name, [value] * len(frame))
        return frame
    import narwhals

    wrapped = wrap(frame)
    if own_renames := {old: new for old, new in renames.items() if old in wrapped.columns}:
        wrapped = wrapped.rename(own_renames)
    for name, value in reversed(labels.items()):
        name = str(name)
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
    if any(
        len(set(map(type, c))) > 1 or not pandas.api.types.is_scalar(c[0]) for c in columns.values()
    ):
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
