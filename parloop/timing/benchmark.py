"""`benchmark`, the replication timer of R's rbenchmark."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from time import perf_counter
from typing import Any, Final

from parloop.core.errors import require_callable, require_count
from parloop.core.threads import finish_errands
from parloop.timing import plots
from parloop.timing.table import Timings

_CPU_COLUMNS: Final = ("user_self", "sys_self", "user_child", "sys_child")
_COLUMNS: Final = ("test", "replications", "elapsed", "relative", *_CPU_COLUMNS, "median", "spread")
_TOTAL_SECONDS: Final = 3.0
_TOO_BRIEF_FOR_CHILDREN: Final = 1e-4  # and looking for them takes a hundred times as long

Test = Callable[[], object]


def benchmark(
    *tests: Test,
    replications: int | Iterable[int] | None = None,
    order: str | Sequence[str] | None = "test",
    relative: str = "elapsed",
    columns: Sequence[str] | None = None,
    **named_tests: Test,
) -> Timings:
    """Time callables in alternation, after one untimed call each.

    Times are totals in seconds, but ``median`` and ``spread`` (the interquartile range) are those
    of one call. Without ``replications``, a count from 3 to 100 is chosen to fit a few seconds.
    """
    labelled = [*((_label(test), test) for test in tests), *named_tests.items()]
    if not labelled:
        raise TypeError("benchmark needs something to time: benchmark(name=lambda: work()).")
    for label, test in labelled:
        require_callable(f"The test {label!r}", test)
    shown = _column_names("columns", _COLUMNS if columns is None else columns, _COLUMNS)
    sort_keys = _column_names("order", order or (), _COLUMNS)
    (base,) = _column_names("relative", [relative], _COLUMNS[1:3] + _COLUMNS[4:])
    given = replications if isinstance(replications, Iterable) else [replications]
    counts = [require_count("replications", n, 1) for n in given if n is not None]

    first_round = sum(_time(label, test) for label, test in labelled)
    counts = counts or [max(3, min(100, int(_TOTAL_SECONDS / (first_round + 1e-9))))]
    rows = [row for count in counts for row in _measure(labelled, count)]
    least = min(row[base] for row in rows)
    for row in rows:
        row["relative"] = round(row[base] / least, 3) if least else float("nan")
    if sort_keys:
        rows.sort(key=itemgetter(*sort_keys))
    return Timings(rows, shown, partial(plots.benchmark, rows))


def _column_names(what: str, names: str | Sequence[str], known: Sequence[str]) -> list[str]:
    """R's spelling, as in "user.self", is understood too."""
    found = [str(name).replace(".", "_") for name in ([names] if isinstance(names, str) else names)]
    for name in found:
        if name not in known:
            raise ValueError(f"{what}= cannot be {name!r}. Choose from {', '.join(known)}.")
    return found


def _time(label: str, test: Test) -> float:
    try:
        began = perf_counter()
        test()
        return perf_counter() - began
    except Exception as error:
        error.add_note(f"Raised by the benchmark's test {label!r}.")
        raise


def _measure(labelled: list[tuple[str, Test]], count: int) -> list[dict[str, Any]]:
    from statistics import quantiles

    seconds: list[list[float]] = [[] for _ in labelled]
    cpu = [[0.0] * 4 for _ in labelled]
    children = _children_cpu()
    for _ in range(count):
        for number, (label, test) in enumerate(labelled):
            before = (*os.times()[:2], *children)
            seconds[number].append(_time(label, test))
            own = os.times()[:2]
            if seconds[number][-1] > _TOO_BRIEF_FOR_CHILDREN:
                children = _children_cpu()
            spent = (max(new - old, 0.0) for old, new in zip(before, (*own, *children)))
            cpu[number] = list(map(sum, zip(cpu[number], spent)))
    rows = []
    for (label, _), times, totals in zip(labelled, seconds, cpu):
        low, median, high = quantiles(times, method="inclusive") if count > 1 else times * 3
        rows.append(
            {"test": label, "replications": count, "elapsed": sum(times), "times": times}
            | {column: round(total, 6) for column, total in zip(_CPU_COLUMNS, totals)}
            | {"median": median, "spread": high - low}
        )
    return rows


def _children_cpu() -> tuple[float, float]:
    """Of those that have ended and, which the system leaves out, of those that last."""
    import psutil

    finish_errands()  # one may be about to move forked workers from the one sum to the other
    user, system = os.times()[2:4]
    for child in psutil.Process().children(recursive=True):
        try:
            times = child.cpu_times()
        except psutil.Error:
            continue
        user += times.user + times.children_user
        system += times.system + times.children_system
    return user, system


def _label(test: Any) -> str:
    """A function's name, or a lambda's source."""
    import linecache

    name = getattr(test, "__name__", None)
    if name != "<lambda>":
        return str(name or repr(test))
    code = test.__code__
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_column
    ]
    lines = linecache.getlines(code.co_filename)
    if not spans or not lines:
        return str(name)
    (first, start), (last, end) = min(s for s, _ in spans), max(e for _, e in spans)
    source = [line.encode() for line in lines[first - 1 : last]]  # columns count bytes
    source[-1] = source[-1][:end]
    return " ".join(b"".join(source)[start:].decode(errors="replace").split())
