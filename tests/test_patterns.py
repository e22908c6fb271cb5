import gc
import itertools
import math
import os
import random
import signal
from collections import Counter
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import parloop
from parloop import (
    Algorithm,
    ParloopError,
    chunks,
    compute,
    foreach,
    mapreduce,
    par_apply,
    par_map,
    par_matmul,
    partition,
    shared,
    worker,
)

DRAW = np.random.default_rng(0)
SALES = pd.DataFrame(
    {
        "state": DRAW.choice(["CA", "NY", "TX", None], 400, p=[0.85, 0.05, 0.05, 0.05]),
        "sales": DRAW.random(400),
    },
    index=DRAW.integers(50, size=400),
)


@pytest.fixture(scope="module")
def cluster():
    with parloop.make_cluster(2) as cluster:
        yield cluster


def test_par_map(backend):
    assert par_map(divmod, [7, 9], [2, 4]) == [(3, 1), (2, 1)]
    assert par_map(abs, []) == []


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
@pytest.mark.parametrize("function", [np.median, np.sort, lambda v: np.outer(v[:2], v)])
def test_par_apply_is_apply_along_axis(backend, axis, function):
    array = DRAW.random((2, 3, 4))
    np.testing.assert_array_equal(
        par_apply(function, array, axis), np.apply_along_axis(function, axis, array)
    )


@pytest.mark.parametrize("axis", [0, 1])
def test_par_apply_keeps_labels(backend, axis):
    frame = pd.DataFrame(DRAW.random((4, 3)), index=list("wwyz"), columns=["a", "b", "c"])
    assert_series_equal(par_apply(np.sum, frame, axis), frame.apply(np.sum, axis))
    for function in (lambda s: s - s.mean()), (lambda s: s.describe()):
        assert_frame_equal(par_apply(function, frame, axis), frame.apply(function, axis))


def test_par_matmul(backend):
    a, b = DRAW.integers(9, size=(5, 3)), DRAW.integers(9, size=(3, 2))
    for left, right in (a, b), (a[:1], b), (a[:0], b), (a[0], b), (a, b[:, 0]):
        np.testing.assert_array_equal(par_matmul(left, right), left @ right)
    assert_frame_equal(par_matmul(pd.DataFrame(a), pd.DataFrame(b)), pd.DataFrame(a @ b))
    with pytest.raises(ValueError, match=r"\(5, 3\) and \(5, 3\)"):
        par_matmul(a, a)


def test_pi_with_one_part_per_rank(cluster):
    def hits(draws):
        points = np.random.default_rng([7, worker().id]).random((draws // worker().count, 2))
        return int(((points**2).sum(axis=1) < 1).sum())

    assert cluster.call(lambda: worker()[:2]) == [(0, 2), (1, 2)]
    assert 4 * sum(cluster.call(hits, 400_000)) / 400_000 == pytest.approx(math.pi, abs=0.02)


def test_exports_are_copies_and_reach_replacements(cluster, eventually, is_gone):
    class Table(list):
        def size(self):
            return len(self)

    table, method = Table([1]), Table.size
    cluster.export(table=table)
    table.append(2)
    os.kill(victim := cluster.call(os.getpid)[1], signal.SIGKILL)
    eventually(lambda: is_gone(victim))
    copies = cluster.call(lambda: worker().store["table"])
    assert (copies, type(copies[0]), Table.size) == ([[1], [1]], Table, method)
    cluster.discard("table")
    assert cluster.call(lambda: worker().store) == [{}, {}]


def words(line):
    for word in line.split():
        yield word, 1


@pytest.mark.parametrize("size", [0, 1, 3000])
def test_word_count(backend, size):
    lines = [f"the w{n % 70} and w{n % 11}" * (n % 3 != 2) for n in range(size)]
    expected = list(Counter(" ".join(lines).split()).items())
    for items in lines, iter(lines), foreach(line=lines):
        assert list(mapreduce(items, words, "+").items()) == expected


@pytest.mark.parametrize("seed", range(6))
def test_sums_of_integers_among_other_values(seed):
    draw = random.Random(seed)
    others = [0.5, True, Fraction(1, 4), np.int64(3)][: seed % 5]
    values = [2**40, -3, 0, *range(30), *others]
    items = [[(draw.randrange(9), draw.choice(values)) for _ in range(5)] for _ in range(600)]
    expected = {}
    for key, value in itertools.chain.from_iterable(items):
        expected[key] = expected.get(key, 0) + value
    found = mapreduce(items, lambda pairs: pairs, "+")
    assert list(found.items()) == list(expected.items())


def test_reducers(backend):
    def pairs(n):
        return [(n % 2, n), ((float("nan"), 1), n), (None, n)]

    expected = {0: [0, 2, 4], (math.nan, 1): list(range(6)), None: list(range(6)), 1: [1, 3, 5]}
    assert mapreduce(range(6), pairs, lambda key, values: values) == expected
    for name, plain in {"c": list, "max": max, "*": math.prod, "+": sum}.items():
        assert mapreduce(range(6), pairs, name) == {key: plain(v) for key, v in expected.items()}
    assert mapreduce(range(600), lambda n: [(0, str(n))], "+") == {0: "".join(map(str, range(600)))}
    nested = foreach(a=[1, 2]).foreach(b=[10, 0]).errors("remove")
    with pytest.warns(parloop.ParloopWarning, match="2 of 4"):
        assert mapreduce(nested, lambda a, b: {b: 10 * a // b}, "+") == {10: 3}
    with pytest.raises(TypeError, match="one pair"):
        mapreduce(["ab"], lambda text: (text, text), "c")


def test_count_and_mean_by_state(backend):
    def sales(part):
        return ((state, np.array([1, amount])) for state, amount in zip(part.state, part.sales))

    totals = mapreduce(chunks(SALES, size=30), sales, "+")
    for state, part in SALES.groupby("state", dropna=False):
        count, total = totals[state if isinstance(state, str) else math.nan]
        assert (count, total / count) == (len(part), pytest.approx(part.sales.mean()))


class Mean(Algorithm):
    def start(self):
        return None

    def process(self, state, chunk):
        return np.array([len(chunk), sum(chunk)])

    def merge(self, a, b):
        return a + b

    def update(self, state, total):
        return total[1] / total[0]


class Median(Mean):
    """By bisection, with a state that is changed in place."""

    def start(self):
        return [0.0, 1.0]

    def process(self, state, chunk):
        return np.array([len(chunk), (chunk <= sum(state) / 2).sum()])

    def update(self, state, total):
        state[int(2 * total[1] >= total[0])] = sum(state) / 2
        return state

    def converged(self, old, new):
        return abs(sum(old) - sum(new)) < 1e-6


def test_compute(backend):
    values = DRAW.random(1001)
    with parloop.register_backend("sequential"):
        sequential = compute(Mean(), iter(chunks(values, size=7)))
    assert compute(Mean(), chunks(values, size=7)) == sequential == pytest.approx(values.mean())
    low, _ = compute(Median(), lambda: iter(chunks(values, size=100)))
    assert low == pytest.approx(np.median(values), abs=1e-5)
    spent = iter(chunks(values, size=100))
    for data, passes, message in [
        (spent, 9, "is an iterator"),
        (lambda: spent, 9, "already been used|no chunks"),
        ([], 9, "no chunks"),
        ([values], 2, "not converged in 2"),
    ]:
        with pytest.raises(ParloopError, match=message):
            compute(Median(), data, passes)


@pytest.mark.filterwarnings("ignore:.*will run again")
def test_patterns_survive_a_killed_worker(backend):
    deaths = shared(shape=2)

    def die_once(slot, is_due):
        if is_due and not deaths[slot]:
            deaths[slot] = 1
            os.kill(os.getpid(), signal.SIGKILL)

    class Fragile(Mean):
        def process(self, state, chunk):
            die_once(0, 50 in chunk)
            return super().process(state, chunk)

    assert compute(Fragile(), chunks(range(101), size=5)) == 50
    assert mapreduce(range(900), lambda n: die_once(1, n == 500) or [(n % 2, 1)], "+") == {
        0: 450,
        1: 450,
    }
    assert deaths.all()


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, pd.NaT])
def test_a_partition_with_missing_keys_gains_no_column(cluster, missing):
    frame = pd.DataFrame({"k": pd.Series(["a", "b", missing], dtype=object), "x": range(3)})
    table = partition(frame, "k", cluster).collect()
    assert (list(table), list(table["x"])) == (["k", "x"], [0, 1, 2])


@pytest.mark.parametrize("frame", [SALES, SALES.iloc[:1]])
def test_partition_matches_pandas(cluster, frame):
    def centre(part):
        part["centred"] = part.sales - part.sales.mean()
        return part

    shards = partition(frame, "state", cluster)
    grouped = frame.groupby("state", dropna=False)
    assert_frame_equal(shards.map(centre).collect(), pd.concat(centre(part) for _, part in grouped))
    summary = shards.map(centre).map(lambda part: {"n": len(part)}).collect()
    assert_frame_equal(summary, grouped.size().rename("n").reset_index())
    assert_frame_equal(shards.collect(), pd.concat(part for _, part in grouped))
    assert_frame_equal(partition(frame, cluster=cluster).map(lambda part: part).collect(), frame)


@pytest.mark.parametrize(
    "frame",
    [
        SALES,
        SALES.sort_values("state", ignore_index=True),
        SALES.set_index(np.arange(len(SALES)) % 3),
        SALES.set_index(["state", "sales"], drop=False).rename_axis(["a", None]),
    ],
)
@pytest.mark.parametrize(
    "fn",
    [
        lambda part: part,
        lambda part: part.reset_index(drop=True),
        lambda part: part.iloc[: len(part) % 2],
        lambda part: part.assign(n=len(part) if len(part) % 2 else 0.5),
        lambda part: part.assign(**{f"n{len(part) % 2}": 1}),
        lambda part: part[["sales"]].describe(),
    ],
)
def test_collecting_a_partition_is_a_labeled_rbind(cluster, frame, fn):
    loop = foreach(parloop.groups(frame, "state")).labeled().combine("rbind")
    expected = loop.do(lambda state, part: fn(part))
    assert_frame_equal(partition(frame, "state", cluster).map(fn).collect(), expected)


def test_an_empty_partition(cluster):
    assert_frame_equal(
        partition(SALES.iloc[:0], "state", cluster).map(len).collect(), SALES.iloc[:0]
    )


def test_shards_are_balanced_stay_put_and_are_freed(cluster):
    class Immovable:
        def __reduce__(self):
            raise AssertionError("data was moved")

    shards = partition(SALES, "state", cluster)
    homes = shards.map(lambda part: Immovable()).map(lambda _: worker().id).collect()
    assert homes["result"].tolist() == [0, 1, 1, 1]  # the one huge group has a worker to itself
    del shards
    gc.collect()
    assert cluster.call(lambda: list(worker().store)) == [[], []]


def test_a_lost_shard_is_an_error(eventually, is_gone):
    shards = partition(SALES, "state")
    pids = set(shards.map(lambda _: os.getpid()).collect()["result"])
    os.kill(min(pids), signal.SIGKILL)
    eventually(lambda: is_gone(min(pids)))
    with pytest.raises(ParloopError, match="lost the shard"):
        shards.collect()
    del shards
    foreach([]).do(abs)  # until now, last_run() held the error, and its traceback the partition
    gc.collect()
    eventually(lambda: all(map(is_gone, pids)))
