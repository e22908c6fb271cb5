"""pandas's indexes, which take most of the time that a small frame needs to be pickled and read."""

from typing import Any, Final

from parloop.core.frames import parts_of_series

_MOST_LABELS: Final = 64


def reduce_labels(index: Any, earlier: dict[Any, Any]) -> Any:
    """Results usually have the same column names. All but the first are copied from that."""
    if len(index) > _MOST_LABELS or index.name is not None or index.dtype.kind != "O":
        return NotImplemented
    labels = index.tolist()
    if set(map(type, labels)) != {str}:
        return NotImplemented
    first = earlier.setdefault(tuple(labels), index)
    return (
        (_copy, (first,)) if first is not index and first.dtype == index.dtype else NotImplemented
    )


def _copy(index: Any) -> Any:
    return index.copy(deep=True)


def reduce_series(series: Any) -> Any:
    """pandas would make and send a second index, which only its earliest versions read."""
    parts = parts_of_series(series)
    return (_series, (type(series), *parts)) if parts else NotImplemented


def _series(cls: Any, values: Any, index: Any, name: Any) -> Any:
    return cls(values, index, dtype=values.dtype, name=name, copy=False)


def reduce_range(index: Any) -> Any:
    return _from_range, (type(index), index.start, index.stop, index.step, index.name)


def _from_range(cls: Any, start: int, stop: int, step: int, name: Any) -> Any:
    return cls.from_range(range(start, stop, step), name)
