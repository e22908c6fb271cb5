"""Dicts, tuples, dataclasses and other records as the rows of a pandas frame."""

import dataclasses
from collections.abc import Iterable, Mapping
from itertools import chain
from operator import add, attrgetter, itemgetter
from typing import Any

from parloop.core.labeling import is_same, labels_of
from parloop.core.mutability import is_unchanging
from parloop.core.values import Labeled, brief, is_frame_class, is_instance, library_of, types_in

Numbered = list[tuple[Any, Any]]  # results, each with the name that an error should give it
_Rows = tuple[list[Any], Iterable[tuple[Any, ...]]]  # with the names of their columns


def value_of(result: Any) -> Any:
    return result.result if isinstance(result, Labeled) else result


def _as_record(value: Any) -> Any:
    """A mapping, or a list for a record without names."""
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
    return value.to_list() if library_of(type(value)) == "polars" else [value]


def records_of(results: Numbered, name: str) -> list[dict[Any, Any]]:
    records, width = [], None
    for source, result in results:
        value = value_of(result)
        is_labeled = value is not result
        if isinstance(value, BaseException) and not is_labeled:
            raise TypeError(
                f'"{name}" has no place for the {value!r} of {source}. Add .labeled() to keep '
                'failures as rows, or use .errors("remove").'
            )
        record = _as_record(value)
        if isinstance(record, list):
            if is_labeled and len(record) == 1 and record[0] is value:
                record = {"result": value}
            elif record:
                width = len(record) if width is None else width
                if len(record) != width:
                    raise ValueError(
                        f'"{name}" needs {width} values from each iteration, like the first, but '
                        f"{source} gave {brief(value)}."
                    )
                record = dict(enumerate(record))
        if is_labeled:
            labels = labels_of(result)
            clashes = {
                key for key in labels if key in record and not is_same(record[key], labels[key])
            }
            record = labels | {
                f"{k}_result" if k in clashes else k: v for k, v in dict(record).items()
            }
        if record:
            records.append(record)
    return records


def frame_of_records(results: Numbered, name: str) -> Any:
    import pandas

    values = [result for _, result in results]
    if all(is_instance(value, "pandas", "Series") and value.name is not None for value in values):
        return pandas.DataFrame(values)  # their names become the index
    return pandas.DataFrame(records_of(results, name))


def frame_of_alike(results: list[Any]) -> Any:
    """`frame_of_records` in a fifth of the time, if all have one type and the same fields."""
    found = _labeled_rows(results) if types_in(results) == {Labeled} else _rows(results)
    if found is None:
        return None
    import pandas

    return pandas.DataFrame(list(found[1]), columns=found[0])


def _labeled_rows(results: list[Labeled]) -> _Rows | None:
    variables, values = (list(map(itemgetter(n), results)) for n in (0, 1))
    labels, own = _rows(variables), _rows(values)
    if own is None and all(
        cls not in (range, type(None)) and is_unchanging(cls) for cls in types_in(values)
    ):
        own = ["result"], zip(values)
    if labels is None or own is None or not set(labels[0]).isdisjoint(own[0]):
        return None
    if any(map(is_frame_class, types_in(chain.from_iterable(map(dict.values, variables))))):
        return None
    return labels[0] + own[0], map(add, labels[1], own[1])


def _rows(values: list[Any]) -> _Rows | None:
    cls, *others = types_in(values)
    if others:
        return None
    rows: Iterable[tuple[Any, ...]] = map(tuple, values)
    if cls is dict and len(set(rows)) == 1:
        names, rows = list(values[0]), map(tuple, map(dict.values, values))
    elif issubclass(cls, tuple) and hasattr(cls, "_fields") and cls is not Labeled:
        names = list(cls._fields)
    elif dataclasses.is_dataclass(cls) and not issubclass(cls, Mapping):
        names = [field.name for field in dataclasses.fields(cls)]
        rows = zip(*[map(attrgetter(name), values) for name in names])
    elif cls in (tuple, list) and len(set(map(len, values))) == 1:
        is_flat = all(map(is_unchanging, types_in(chain.from_iterable(values))))
        names = list(range(len(values[0]))) if is_flat else []
    else:
        return None
    return (names, rows) if names else None
