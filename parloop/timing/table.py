"""A few rows of measurements that look right wherever they are shown."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any


class Timings:
    """``table["elapsed"]`` is a column, ``table[0]`` a row, and iterating gives rows as dicts."""

    def __init__(
        self, rows: list[dict[str, Any]], columns: Sequence[str], plot: Callable[[Any], Any]
    ) -> None:
        self.columns = list(columns)
        self._rows = [{column: row[column] for column in columns} for row in rows]
        self._plot = plot

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self._rows)

    def __getitem__(self, key: int | str) -> Any:
        return [row[key] for row in self._rows] if isinstance(key, str) else self._rows[key]

    def to_pandas(self) -> Any:
        import pandas

        return pandas.DataFrame(self._rows, columns=self.columns)

    def plot(self, ax: Any = None) -> Any:
        """Draw with matplotlib, on new axes unless some are given, and return the axes."""
        return self._plot(ax)

    def __repr__(self) -> str:
        return self._format("plain")

    def _repr_html_(self) -> str:
        return self._format("html")

    def _format(self, style: str) -> str:
        from tabulate import tabulate

        cells = [[_cell(column, value) for column, value in row.items()] for row in self._rows]
        align = ["left" if column == "test" else "right" for column in self.columns]
        return str(tabulate(cells, self.columns, style, colalign=align, disable_numparse=True))


def _cell(column: str, value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    if column == "efficiency":
        return f"{value:.0%}"
    if column == "speedup" or column.startswith(("user_", "sys_")):
        return f"{value:.2f}"
    return (
        f"{value:.2e}"
        if 0 < value < 1e-4
        else f"{value:.{3 + (value < 0.1) + (0 < value < 1e-3)}f}"
    )
