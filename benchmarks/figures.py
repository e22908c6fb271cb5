"""Single measurements of features. Each runs in a fresh process, and yields (title, figure)."""

import gc
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np
import workloads
from interfaces import scratch
from runners import WORKERS

import parloop
from parloop import foreach, times

FIGURES = {}


def figure(measure):
    FIGURES[measure.__name__] = measure
    return measure


def alternate(*calls, rounds=7, repeats=1):
    """Each call's median seconds, after one untimed call."""
    seconds = [[] for _ in calls]
    for number in range(rounds + 1):
        for call, found in zip(calls, seconds):
            gc.collect()  # or one call would pay for the garbage of another
            for _ in range(repeats):
                began = time.perf_counter()
                result = call()
                found += [time.perf_counter() - began] * bool(number)
                del result
    return list(map(median, seconds))


def versus(ours, theirs, name):
    return f"{ours * 1000:,.{2 * (ours < 0.01)}f} ms; {theirs / ours:.2f}x as fast as {name}"


def ten_milliseconds():
    """How far `spin` counts in that time."""
    return int(400_000 * 0.01 / alternate(lambda: workloads.spin(400_000))[0])


def in_new_process(code):
    return lambda: subprocess.run([sys.executable, "-c", code], check=True)


@figure
def small_loops():
    weights = np.ones(8)
    forking = multiprocessing.get_context("fork")
    with forking.Pool(WORKERS) as pool, parloop.make_cluster(WORKERS) as cluster:
        plain, with_data, theirs = alternate(
            lambda: foreach(range(8)).dopar(workloads.square, backend=cluster),
            lambda: foreach(range(8)).dopar(lambda i: weights[i] * i, backend=cluster),
            lambda: pool.map(workloads.square, range(8)),
            rounds=21,
            repeats=200,
        )
    yield "8 trivial iterations on a warm cluster", versus(plain, theirs, "a kept `Pool`")
    yield "The same with a captured array", versus(with_data, theirs, "that `Pool` without one")
    seconds = alternate(
        in_new_process("import parloop; parloop.foreach(range(8)).dopar(lambda x: x * x)"),
        in_new_process("import joblib as j; j.Parallel(2)(map(j.delayed(lambda x: x), range(8)))"),
        rounds=15,
    )
    yield "A whole script with one small loop", versus(*seconds, "joblib")


@dataclass
class Reading:
    number: int
    value: float
    name: str


def as_object(n):
    return Reading(n, n / 2, f"sensor {n}")


def as_numpy_row(n):
    scale = np.float64(0.5)
    return {"number": n, "low": scale * n, "high": scale + n}


def as_document(n):
    return {"number": n, "tags": [n % 7, n % 3], "name": f"sensor {n}"}


@figure
def records():
    def in_pool(body):
        with multiprocessing.get_context("fork").Pool(WORKERS) as pool:
            return pool.map(body, range(200_000))

    for title, body in [
        ("dataclass objects", as_object),
        ("dicts of NumPy scalars", as_numpy_row),
        ("nested dicts", as_document),
    ]:
        seconds = alternate(partial(foreach(range(200_000)).dopar, body), partial(in_pool, body))
        yield f"200,000 {title} as results", versus(*seconds, "`Pool`")


@figure
def lists_behind_iterators():
    def in_pool(make_inputs):
        with multiprocessing.get_context("fork").Pool(WORKERS) as pool:
            return pool.map(len, make_inputs())

    def compared(make_loop, make_inputs):
        seconds = alternate(lambda: make_loop().dopar(len), partial(in_pool, make_inputs))
        return versus(*seconds, "`Pool`")

    def has_even_id(row):
        return row["id"] % 2 == 0

    def by_generator(items):
        return compared(lambda: foreach(x for x in items), lambda: (x for x in items))

    yield (
        "5,000 arrays of 16 kB from a generator",
        by_generator([np.ones(2000) for _ in range(5000)]),
    )
    rows = [{"id": n, "tags": [n]} for n in range(100_000)]
    yield "100,000 nested dicts from a generator", by_generator(rows)
    yield (
        "`.when` over those dicts",
        compared(lambda: foreach(row=rows).when(has_even_id), lambda: filter(has_even_id, rows)),
    )


@figure
def many_workers():
    for backend in "auto", "cluster":
        pauses = [0.02] * 48 * 200
        loop = foreach(pauses)
        (seconds,) = alternate(
            lambda b=backend, lp=loop: lp.dopar(time.sleep, backend=b, workers=48), rounds=1
        )
        yield (
            f"48 workers, 9,600 sleeps of 20 ms, `{backend}`",
            f"{sum(pauses) / 48 / seconds:.0%} busy",
        )


@figure
def captured_data():
    from parloop.transport.capture import Capture
    from parloop.transport.refusals import Checks
    from parloop.transport.writes import Writes

    def check(body):
        capture = Capture([("body", body)])
        Checks(collects_failures=False).check_body(body, capture, Writes(body, capture), {})

    array, table = np.ones(2**27), {n: [n] for n in range(1_000_000)}
    for title, data in ("a 1 GB array", array), ("a dict of a million lists", table):

        def body(i, data=data):
            return data[i]

        (seconds,) = alternate(partial(check, body))
        loop = foreach(range(1, 100))
        uses, ignores = alternate(
            lambda lp=loop, b=body: lp.dopar(b), lambda lp=loop: lp.dopar(abs), rounds=15
        )
        yield (
            f"Capturing {title}",
            f"{seconds * 1000:.2f} ms to check; the loop {(uses - ignores) * 1000:+.1f} ms",
        )


@figure
def checkpoints():
    folder, number = Path(scratch()), count()
    size = ten_milliseconds()
    loop = foreach(range(size, size + 600))
    stored, plain = alternate(
        lambda: loop.checkpoint(folder / str(next(number))).dopar(workloads.spin),
        lambda: loop.dopar(workloads.spin),
        rounds=5,
    )
    yield "A checkpoint on 600 iterations of 10 ms", f"{stored / plain - 1:+.1%}"
    finished = foreach(range(100_000)).checkpoint(folder / "finished")
    (seconds,) = alternate(lambda: finished.dopar(workloads.square), rounds=3)
    yield "Resuming 100,000 finished iterations", f"{seconds:.2f} s"


@figure
def progress():
    import tqdm  # noqa: F401  # its import, 30 ms once, is not what is measured

    loop = foreach(range(1_000_000))
    shown = partial(loop.progress().dopar, workloads.square)
    hidden = partial(loop.progress(False).dopar, workloads.square)
    # Each goes first as often as second, which matters as much as the bar does.
    a, b, c, d = alternate(shown, hidden, hidden, shown, rounds=101)
    yield "A progress bar on a million trivial iterations", f"{(a + d) / (b + c) - 1:+.1%}"


def line_fit(part):
    return np.polyfit(part["x"], part["y"], 1)[0]


def regression(part):
    from scipy import stats

    return stats.linregress(part["x"], part["y"]).slope


def per_group(fit):
    import pandas as pd
    from joblib import Parallel, delayed

    draw = np.random.default_rng(0)
    frame = pd.DataFrame(draw.random((500_000, 2)), columns=["x", "y"])
    frame["key"] = draw.integers(5000, size=len(frame))
    ours, pandas = alternate(
        lambda: foreach(parloop.groups(frame, "key")).dopar(lambda key, part: fit(part)),
        lambda: frame.groupby("key").apply(fit),
        rounds=21,
    )
    # Afterwards, since joblib's threads would keep parloop from forking.
    (joblib,) = alternate(
        lambda: Parallel(WORKERS)(delayed(fit)(g) for _, g in frame.groupby("key"))
    )
    return f"{versus(ours, pandas, '`groupby.apply`')}, {joblib / ours:.2f}x as joblib"


@figure
def quick_group_fits():
    yield "`np.polyfit` for each of 5,000 groups", per_group(line_fit)


@figure
def group_fits():
    yield "SciPy's `linregress` for each of 5,000 groups", per_group(regression)


@figure
def binding_frames():
    import pandas as pd

    parts = [pd.DataFrame({"x": np.arange(5.0), "n": n}) for n in range(10_000)]
    bound = foreach(parts).combine("rbind")
    here, there, concat = alternate(
        lambda: bound.do(lambda part: part),
        lambda: bound.dopar(lambda part: part),
        lambda: pd.concat(parts, ignore_index=True),
    )
    transfer = f"{there / concat:.1f}x with their way back from workers"
    yield (
        '`"rbind"` of 10,000 frames',
        f"{here / concat:.2f}x the time of one `pd.concat`; {transfer}",
    )


@figure
def partitions():
    import pandas as pd

    draw = np.random.default_rng(0)
    frame = pd.DataFrame({"key": draw.integers(3000, size=600_000), "x": draw.random(600_000)})

    def scale(part):
        return part.assign(z=(part["x"] - part["x"].mean()) / part["x"].std())

    with parloop.make_cluster(WORKERS) as cluster:
        shards = parloop.partition(frame, "key", cluster)
        mapped, whole, serial = alternate(
            lambda: shards.map(scale),
            lambda: parloop.partition(frame, "key", cluster).map(scale).collect(),
            lambda: pd.concat([scale(part) for _, part in frame.groupby("key")]),
        )
    yield (
        "`.map` over a partition of 3,000 groups",
        f"{versus(mapped, serial, 'pandas')}, {serial / whole:.2f}x from frame to frame",
    )


SEARCH = """
import sys, time, joblib, parloop
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
parloop.register_joblib()
X, y = load_digits(return_X_y=True)
for rows in 200, 1797, 1797, 1797:
    began = time.perf_counter()
    with joblib.parallel_config(backend=sys.argv[1]):
        GridSearchCV(SVC(), {"C": [0.1, 1, 10, 100]}, n_jobs=2).fit(X[:rows], y[:rows])
    print(time.perf_counter() - began)
"""


@figure
def grid_search():
    runs = {"parloop": [], "loky": []}
    for _ in range(3):
        for backend, found in runs.items():
            output = subprocess.check_output([sys.executable, "-c", SEARCH, backend])
            found.append(list(map(float, output.split())))
    for title, part in ("a small one first in its process", slice(1)), ("warm", slice(1, None)):
        seconds = [median(s for run in found for s in run[part]) for found in runs.values()]
        yield f"A scikit-learn grid search, {title}", versus(*seconds, "loky")


@figure
def chunk_sizes():
    for name in "trivial", "textbook", "skewed", "number_sum", "word_count", "array_sum":
        title, make = workloads.WORKLOADS[name]
        work = make()
        length = len(work.inputs())
        loop = foreach(work.inputs()).combine("+") if work.adds else foreach(work.inputs())
        sizes = [max(1, length // parts) for parts in (2, 8, 32, 128, 512)]
        loops = [loop, *map(loop.chunksize, sizes)]
        automatic, *picked = alternate(
            *(lambda lp=lp, w=work: lp.dopar(w.body) for lp in loops), rounds=11
        )
        yield (
            f"Automatic chunks: {title}",
            f"{automatic / min(picked):.2f}x the time of the best of five sizes",
        )


def pairs_in(path):
    with open(path) as file:
        for line in file:
            for word in line.split():
                yield word, 1


def write_words(folder):
    words = np.array([f"word{n}" for n in range(20_000)])
    draw = np.random.default_rng(0)
    for number in range(40):
        lines = words[draw.zipf(1.2, (67_000, 11)) % len(words)].tolist()
        Path(folder, f"{number}.txt").write_text("\n".join(map(" ".join, lines)))
    return parloop.files(f"{folder}/*.txt")


@figure
def word_count():
    def plain():
        counts = Counter()
        for path in paths:
            for word, one in pairs_in(path):
                counts[word] += one
        return counts

    def counted(path):
        return Counter(path.read_text().split())

    with tempfile.TemporaryDirectory() as folder:
        paths = write_words(folder)
        size = sum(path.stat().st_size for path in paths) >> 20
        seconds = alternate(lambda: parloop.mapreduce(paths, pairs_in, "+"), plain, rounds=1)
        yield f"`mapreduce` of {size} MB, a pair for each word", versus(*seconds, "the plain loop")
        seconds = alternate(
            lambda: parloop.mapreduce(paths, counted, "+"),
            lambda: sum(map(counted, paths), Counter()),
            rounds=3,
        )
        yield "The same with a `Counter` for each file", versus(*seconds, "the plain loop")


class Logistic(parloop.Algorithm):
    def start(self):
        return np.zeros(9)

    def process(self, beta, path):
        chunk = np.load(path)
        x, p = chunk[:, 1:], 1 / (1 + np.exp(-chunk[:, 1:] @ beta))
        return np.column_stack([x.T @ (chunk[:, 0] - p), x.T * (p * (1 - p)) @ x])

    def merge(self, a, b):
        return a + b

    def update(self, beta, total):
        return beta + np.linalg.solve(total[:, 1:], total[:, 0])

    def converged(self, old, new):
        return abs(new - old).max() < 1e-3


@figure
def large_regression():
    import resource

    def write(number):
        x = parloop.rng().normal(size=(680_000, 9))
        y = x[:, 0] + parloop.rng().logistic(size=len(x)) > 0
        np.save(f"{folder}/{number}.npy", np.column_stack([y, x]))

    with tempfile.TemporaryDirectory() as folder:
        foreach(range(100)).seed(1).dopar(write)
        began = time.perf_counter()
        beta = parloop.compute(Logistic(), parloop.files(f"{folder}/*.npy"))
        seconds = time.perf_counter() - began
    assert abs(beta[0] - 1) < 0.01
    peak = max(
        resource.getrusage(who).ru_maxrss
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    yield (
        "Logistic regression over 5.4 GB of files",
        f"{seconds:.0f} s; at most {peak >> 10} MB in any process",
    )


def spin_all(sizes):
    return list(map(workloads.spin, sizes))


def on_engine(name, native_map, native_count=None):
    """The two functions take the engine's own handle. The first makes one task of each item."""
    with parloop.register_backend(name, WORKERS) as backend:
        times(WORKERS).dopar(int)
        each = partial(native_map, backend._handle)
        few = 100 if name == "spark" else 2000
        ours, native = alternate(
            lambda: foreach(range(100_000)).dopar(workloads.square),
            lambda: each(workloads.square, range(few)),
            rounds=3,
        )
        ratio = native / few / (ours / 100_000)
        yield (
            f"`{name}`, 100,000 trivial iterations",
            f"{ours * 1000:,.0f} ms; {ratio:,.0f}x as fast as a task each",
        )
        sizes = [ten_milliseconds()] * 1000
        ours, native = alternate(
            lambda: foreach(sizes).dopar(workloads.spin),
            lambda: each(spin_all, [sizes[:500], sizes[500:]]),
            rounds=2,
        )
        yield (
            f"`{name}`, 1,000 iterations of 10 ms",
            f"{ours / native:.2f}x the time of two batches by hand",
        )
        if native_count:
            with tempfile.TemporaryDirectory() as folder, parloop.register_backend("auto"):
                paths = write_words(folder)
                seconds = alternate(
                    lambda: parloop.mapreduce(paths, pairs_in, "+"),
                    lambda: native_count(backend._handle, f"{folder}/*.txt"),
                    rounds=1,
                )
            yield f"That word count, on `auto`, against {name}'s own", versus(*seconds, "it")


@figure
def on_dask():
    import dask.bag

    def each(roster, function, items):
        return roster.client.gather(roster.client.map(function, items, pure=False))

    def count_words(roster, pattern):
        words = dask.bag.read_text(pattern).map(str.split).flatten()
        return words.frequencies().compute(scheduler=roster.client)

    return on_engine("dask", each, count_words)


@figure
def on_ray():
    def each(_, function, items):
        import ray

        return ray.get(list(map(ray.remote(function).remote, items)))

    return on_engine("ray", each)


@figure
def on_spark():
    def each(context, function, items):
        return context.parallelize(items, len(items)).map(function).collect()

    def count_words(context, pattern):
        return context.textFile(pattern).flatMap(str.split).countByValue()

    return on_engine("spark", each, count_words)


@figure
def on_mpi():
    return on_engine("mpi", lambda executor, function, items: list(executor.map(function, items)))


if __name__ == "__main__":
    import figures  # so that workers can import these functions

    found = list(figures.FIGURES[sys.argv[1]]())
    Path(sys.argv[2]).write_text(json.dumps(found))
