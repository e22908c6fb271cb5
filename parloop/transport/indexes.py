"""pandas's indexes, which take most of the time that a small frame needs to be pickled and read."""

from typing import Any, Final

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


def reduce_range(index: Any) -> Any:
    return _from_range, (type(index), index.start, index.stop, index.step, index.name)


def _from_range(cls: Any, start: int, stop: int, step: int, name: Any) -> Any:
    return cls.from_range(range(start, stop, step), name)
