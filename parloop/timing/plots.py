"""matplotlib pictures of benchmarks, scaling and a run's timeline."""

from typing import Any, Final

from parloop.engine.record import Run

_BLUE: Final = "#3274a1"
_ORANGE: Final = "#e1812c"
_GREY: Final = "#e6e6e6"


def _axes(ax: Any, height: float) -> Any:
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(7, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def benchmark(rows: list[dict[str, Any]], ax: Any) -> Any:
    ax = _axes(ax, 1.1 + 0.45 * len(rows))
    longest = max(row["median"] for row in rows)
    unit, factor = ("s", 1) if longest >= 1 else ("ms", 1e3) if longest >= 1e-3 else ("µs", 1e6)
    has_several_counts = len({row["replications"] for row in rows}) > 1
    labels = [row["test"] + f" ({row['replications']})" * has_several_counts for row in rows]
    ax.barh(range(len(rows)), [row["median"] * factor for row in rows], 0.6, color=_BLUE)
    for position, row in enumerate(rows):
        times = [seconds * factor for seconds in row["times"]]
        ax.plot(times, [position] * len(times), "|", color="black", alpha=0.4, markersize=8)
    ax.set_yticks(range(len(rows)), labels, parse_math=False)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.set_xlabel(f"{unit} per call (bar: median; marks: each call)")
    return ax


def scaling(rows: list[dict[str, Any]], ax: Any) -> Any:
    ax = _axes(ax, 3.5)
    counts = [row["workers"] for row in rows]
    ax.plot(counts, counts, "--", color="grey", label="ideal")
    ax.plot(counts, [row["speedup"] for row in rows], "o-", color=_BLUE, label="measured")
    ax.set(xlabel="workers", ylabel="speed-up over .do", xticks=counts, ylim=(0, None))
    ax.legend(frameon=False)
    return ax


def timeline(run: Run, ax: Any) -> Any:
    from matplotlib.patches import Patch

    ax = _axes(ax, min(1.4 + 0.35 * run.workers, 8))
    by_worker = run.timeline
    for worker in range(run.workers):
        lane, spells = (worker - 0.35, 0.7), by_worker.get(worker, [])
        ax.broken_barh([(0, run.elapsed)], lane, color=_GREY, linewidth=0)
        ax.broken_barh([(s.start, s.body) for s in spells], lane, color=_BLUE, linewidth=0)
        transfers = [(s.start + s.body, s.transfer) for s in spells]
        ax.broken_barh(transfers, lane, color=_ORANGE, linewidth=0)
    ax.set_yticks(range(0, run.workers, 1 + run.workers // 24))
    ax.set(xlabel="seconds", ylabel="worker", xlim=(0, run.elapsed), ylim=(run.workers - 0.5, -0.5))
    colours = {"body": _BLUE, "transfer": _ORANGE, "idle": _GREY}
    patches = [Patch(color=colour, label=label) for label, colour in colours.items()]
    ax.legend(handles=patches, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False)
    return ax
