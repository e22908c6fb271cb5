"""Dicts, tuples, dataclasses and other records as the rows of a pandas frame."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any, Final

from parloop.core.labeling import Renames, labels_of
from parloop.core.mutability import is_unchanging
from parloop.core.values import (
    Labeled,
    LabeledRun,
    brief,
    is_frame,
    is_frame_class,
    is_instance,
    library_of,
)

Numbered = list[tuple[Any, Any]]  # results, each with the name that an error should give it
_Columns = dict[Any, list[Any]]
_NO_CELLS: Final = (range, type(None))  # one is spread over a row, and the other gives none


def value_of(result: Any) -> Any:
    return result.result if isinstance(result, Labeled) else result


def _as_record(result: Any) -> Any:
    """A dict, or a list for a record without names."""
    value = value_of(result)
    if isinstance(value, Mapping):
        return value if isinstance(value, dict) else dict(value)
    if is_instance(value, "pandas", "Series"):
        return value.to_dict()
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if is_instance(value, "numpy", "void") and value.dtype.names:
        return dict(zip(value.dtype.names, value.item()))
    if isinstance(value, list | tuple | range) or getattr(value, "ndim", None):
        return list(value)
    if library_of(type(value)) == "polars":
        return value.to_list()
    return [value] if value is result else {"result": value}


def own_columns(result: Labeled) -> Labeled:
    """With a frame or a dict for its result."""
    variables, value = result
    if type(value) is dict or is_instance(value, "pandas", "DataFrame"):
        return result
    if is_frame(value):  # its columns can only be named by strings
        return Labeled({str(name): label for name, label in variables.items()}, value)
    record = _as_record(result)
    return Labeled(variables, dict(enumerate(record)) if type(record) is list else record)


def records_of(results: Numbered, name: str, renames: Renames) -> list[dict[Any, Any]]:
    records, width = [], None
    for source, result in results:
        value = value_of(result)
        is_labeled = value is not result
        if isinstance(value, BaseException) and not is_labeled:
            raise TypeError(
                f'"{name}" has no place for the {value!r} of {source}. Add .labeled() to keep '
                'failures as rows, or use .errors("remove").'
            )
        record = _as_record(result)
        if isinstance(record, list) and record:
            width = len(record) if width is None else width
            if len(record) != width:
                raise ValueError(
                    f'"{name}" needs {width} values from each iteration, like the first, but '
                    f"{source} gave {brief(value)}."
                )
            record = dict(enumerate(record))
        if is_labeled:
            record = labels_of(result) | {renames.get(k, k): v for k, v in dict(record).items()}
        if record:
            records.append(record)
    return records


def frame_of_records(results: Numbered, name: str, renames: Renames) -> Any:
    import pandas

    values = [result for _, result in results]
    if all(is_instance(value, "pandas", "Series") and value.name is not None for value in values):
        return pandas.DataFrame(values)  # their names become the index
    return pandas.DataFrame(records_of(results, name, renames))


def frame_of_alike(results: list[Any]) -> Any:
    """`frame_of_records` in a fifth of the time, if all have one type and the same fields."""
    if set(map(type, results)) != {Labeled}:
        return _frame(_columns(results))
    variables, values = (list(map(itemgetter(n), results)) for n in (0, 1))
    return _frame(_labeled_columns(_columns(variables), values))


def frame_of_runs(runs: list[LabeledRun]) -> Any:
    """As `frame_of_alike`, without taking the columns apart and together again."""
    labels: _Columns = {name: [] for name in runs[0].variables}
    values = []
    for run in runs:
        values += run.results
        for name, column in run.variables.items():
            labels[name] += column
    return _frame(_labeled_columns(labels, values))


def _frame(columns: _Columns) -> Any:
    if not columns:
        return None
    import pandas

    arrays = dict(enumerate(map(_as_array, columns.values())))
    return pandas.DataFrame(arrays).set_axis(list(columns), axis=1)


def _as_array(column: list[Any]) -> Any:
    """pandas takes four times as long to find out that a list holds only one kind of number."""
    import numpy

    if type(column[0]) in (int, float) and len(set(map(type, column))) == 1:
        with suppress(OverflowError):
            return numpy.fromiter(column, "i8" if type(column[0]) is int else "f8", len(column))
    return column


def _labeled_columns(labels: _Columns, values: list[Any]) -> _Columns:
    own = _columns(values)
    if not own and all(
        is_unchanging(cls) and cls not in _NO_CELLS for cls in set(map(type, values))
    ):
        own = {"result": values}
    has_frames = any(map(is_frame_class, set(map(type, chain.from_iterable(labels.values())))))
    return labels | own if labels and own and not has_frames and not labels.keys() & own else {}


def _columns(values: list[Any]) -> _Columns:
    """Empty unless the values are records that are alike."""
    cls, *others = set(map(type, values))
    if others:
        return {}
    if cls is dict and len(set(map(tuple, values))) == 1:
        return {name: list(map(itemgetter(name), values)) for name in values[0]}
    if issubclass(cls, tuple) and hasattr(cls, "_fields") and cls is not Labeled:
        return {name: list(map(attrgetter(name), values)) for name in cls._fields}
    if dataclasses.is_dataclass(cls) and not issubclass(cls, Mapping):
        return {f.name: list(map(attrgetter(f.name), values)) for f in dataclasses.fields(cls)}
    is_even = cls in (tuple, list) and len(set(map(len, values))) == 1
    if is_even and all(map(is_unchanging, set(map(type, chain.from_iterable(values))))):
        return {n: list(map(itemgetter(n), values)) for n in range(len(values[0]))}
    return {}
