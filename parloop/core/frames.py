"""Cutting data frames of any library. narwhals covers all but pandas, whose index must survive."""

from typing import Any

from parloop.core.values import is_frame, is_instance


def is_pandas(data: Any) -> bool:
    return is_instance(data, "pandas", "DataFrame") or is_instance(data, "pandas", "Series")


def wrap(frame: Any) -> Any:
    import narwhals

    wrapped = narwhals.from_native(frame)
    if isinstance(wrapped, narwhals.LazyFrame):
        raise TypeError("A lazy frame has no rows yet. Call .collect() on it first.")
    return wrapped


def height(data: Any) -> int:
    if is_frame(data) and not is_pandas(data):
        return len(wrap(data))
    return int(data.shape[0]) if hasattr(data, "shape") else len(data)


def select_rows(data: Any, which: Any) -> Any:
    """``which`` is a slice or an array of positions."""
    if is_pandas(data):
        # `iloc` takes twice as long as the method behind it, which tells with many small groups.
        return data._slice(which) if isinstance(which, slice) else data.take(which)
    return wrap(data)[which].to_native() if is_frame(data) else data[which]


def has_default_index(data: Any) -> bool:
    index = data.index
    is_range = type(index).__name__ == "RangeIndex"
    return is_range and index.name is None and index.start == 0 and index.step == 1
