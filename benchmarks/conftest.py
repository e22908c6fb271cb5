"""Options for the benchmarks, and the tables that they print at the end."""

from collections import defaultdict
from statistics import geometric_mean

import pytest
from runners import PEERS

RACE = pytest.StashKey[dict]()
FIGURES = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--peers", default=",".join(PEERS), help="whom to race, separated by commas")
    parser.addoption("--rounds", type=int, default=7, help="timed turns for each runner")
    parser.addoption("--notebook", action="store_true", help="race inside Jupyter kernels")
    parser.addoption("--chart", help="a file to draw the race's scores in")


def pytest_configure(config):
    config.stash[RACE], config.stash[FIGURES] = defaultdict(dict), []


@pytest.fixture
def races(request):
    return request.config.stash[RACE]


@pytest.fixture
def report(request, benchmark):
    """Record a line for the closing table, and in pytest-benchmark's JSON."""

    def record(title, figure):
        benchmark.extra_info[title] = figure
        request.config.stash[FIGURES].append((title, figure))

    return record


def draw(titles, scores, path):
    from matplotlib.figure import Figure

    axes = Figure(figsize=(8, 4.5), layout="constrained").subplots()
    axes.bar_label(axes.barh(titles, scores, color="#3274a1"), fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("the fastest peer's time over parloop's")
    axes.figure.savefig(path, dpi=110)


def pytest_terminal_summary(terminalreporter, config):
    write = terminalreporter.write_line
    for heading, race in config.stash[RACE].items():
        terminalreporter.section(
            f"{heading}: median ms, and the fastest peer's time over parloop's"
        )
        runners = list(next(iter(race.values())))
        write(f"| Loop | {' | '.join(runners)} | Score |")
        write("|---" + "|--:" * (len(runners) + 1) + "|")
        scores = []
        for title, times in race.items():
            scores.append(min(times[name] for name in PEERS if name in times) / times["parloop"])
            cells = [f"{1000 * times[name]:,.{int(times[name] < 0.02)}f}" for name in runners]
            write(f"| {title} | {' | '.join(cells)} | {scores[-1]:.2f} |")
        write(f"Geometric mean {geometric_mean(scores):.2f}, lowest {min(scores):.2f}")
        if heading == "The race" and config.getoption("chart"):
            draw(list(race), scores, config.getoption("chart"))
        if "joblib" in runners:
            ratios = [times["joblib"] / times["cluster"] for times in race.values()]
            write(f"cluster against joblib: {geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")
    if figures := config.stash[FIGURES]:
        terminalreporter.section("Other figures")
        for title, figure in figures:
            write(f"| {title} | {figure} |")
