"""Cutting data frames of any library. narwhals covers all but pandas, whose index must survive."""

import sys
from collections.abc import Callable
from functools import partial
from operator import getitem
from typing import Any

from parloop.core.values import is_frame, is_instance


def is_pandas(data: Any) -> bool:
    return is_instance(data, "pandas", "DataFrame") or is_instance(data, "pandas", "Series")


def require_current_pandas() -> None:
    """Before version 3, a change to one group's slice would show in the whole frame."""
    version = sys.modules["pandas"].__version__
    if int(version.partition(".")[0]) < 3:
        raise ImportError(
            f"A loop over groups needs pandas 3 or later, and this is {version}. "
            "Run: pip install --upgrade pandas"
        )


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
    is_taken = is_pandas(data) and not isinstance(which, slice)
    return data.take(which) if is_taken else row_cutter(data)(which)


def row_cutter(data: Any) -> Callable[[slice], Any]:
    if is_pandas(data):
        # `iloc` takes three times as long as what is behind it, which tells with many small groups.
        if not (type(data) is sys.modules["pandas"].DataFrame and _has_no_notes(data)):
            return data._slice  # type: ignore[no-any-return]
        cut, build = data._mgr.get_slice, data._constructor_from_mgr
        return lambda which: build(part := cut(which, 1), part.axes)
    if is_frame(data):
        wrapped = wrap(data)
        return lambda which: wrapped[which].to_native()
    return partial(getitem, data)


def parts_of_series(series: Any) -> tuple[Any, Any, Any] | None:
    """Its values, index and name, unless it has more. The public arrays would be read-only."""
    is_plain = _has_no_notes(series) and series._metadata == ["_name"]
    return (series._values, series.index, series.name) if is_plain else None


def _has_no_notes(data: Any) -> bool:
    return not data.attrs and data.flags.allows_duplicate_labels


def has_default_index(data: Any) -> bool:
    index = data.index
    is_range = type(index).__name__ == "RangeIndex"
    return is_range and index.name is None and index.start == 0 and index.step == 1
