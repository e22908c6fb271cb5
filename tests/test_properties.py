"""Random loops, held to the plain loop's result."""

import math
import operator
import random
import time
from collections import Counter
from functools import reduce
from itertools import islice

import numpy as np
import pytest

from parloop import foreach, groups, last_run, rows

VALUES = {
    "int": lambda n: n * n - 50,
    "float": lambda n: math.sin(n) * 10.0 ** (n % 9),
    "int or float": lambda n: math.cos(n) if n % 3 else n,
    "text": str,
    "list": lambda n: [n] * (n % 3),
    "counter": lambda n: Counter({n % 5: n % 7 - (n % 11 == 0) * 9, "all": 1}),
    "float array": lambda n: np.sin(np.arange(3) + n),
    "float32": lambda n: np.float32(n % 17 / 7),
    "uint8 array": lambda n: np.full(2, n % 251, "uint8"),
    "widening": lambda n: np.full(2, n % 200, "float64" if n % 97 == 40 else "uint8"),
}
ORDERED = ("int", "float", "int or float", "text", "float32")


def random_combiner(draw, kind):
    """Its arguments, and the same as a function of the list of results."""
    choices = [
        (None, list),
        ("+", lambda results: reduce(operator.add, results) if results else 0),
        (lambda a, b: b if isinstance(a, tuple) else (a,), None),
    ]
    if kind in ORDERED:
        choices.append(("max", lambda results: max(results, default=None)))
    how, plain = draw.choice(choices)
    return how, plain or (lambda results: reduce(how, results) if results else None)


def assert_same(result, expected, exact):
    assert type(result) is type(expected)
    if isinstance(expected, list | tuple):
        assert len(result) == len(expected)
        for pair in zip(result, expected):
            assert_same(*pair, exact)
    elif isinstance(expected, np.ndarray | np.generic | float):
        assert np.asarray(result).dtype == np.asarray(expected).dtype
        if exact:
            assert np.asarray(result).tobytes() == np.asarray(expected).tobytes()
        else:
            tolerance = 1e-4 if isinstance(expected, np.float32) else 1e-9
            np.testing.assert_allclose(result, expected, rtol=tolerance, atol=1e-5)
    else:
        assert result == expected


@pytest.mark.filterwarnings("ignore:.*were removed")
@pytest.mark.parametrize("seed", range(150))
def test_random_loop(seed, five_workers):
    draw = random.Random(seed)
    kind = draw.choice(list(VALUES))
    value = VALUES[kind]
    size = draw.choice([0, 1, 5, 130, 700, 3000])
    source = draw.choice([range, lambda n: list(range(n)), lambda n: (i for i in range(n))])
    skipped, failing, slow = (draw.choice([0, 0, 7, 301]) for _ in range(3))
    how, combine = random_combiner(draw, kind)
    width = draw.choice([0, 0, 4, 400]) if size < 700 else 0

    def body(i, j=0):
        n = i * 13 + j
        if failing and n % failing == 3:
            raise ValueError(n)
        if slow == 301 and n % 1003 == 1:
            time.sleep(0.005)
        return value(n)

    def level(rows):
        rows = [row for row in rows if not skipped or row[-1] % skipped]
        kept = [r for r in rows if not failing or (r[0] * 13 + sum(r[1:])) % failing != 3]
        return combine([body(*row) for row in kept])

    def build():
        loop = foreach(i=source(size))
        if width:
            loop = loop.foreach(j=lambda i: range(i * 37 % width))
        if skipped:
            loop = loop.when((lambda j: j % skipped) if width else (lambda i: i % skipped))
        return (loop.combine(how) if how else loop).errors("remove")

    if width:
        expected = [level([(i, j) for j in range(i * 37 % width)]) for i in range(size)]
    else:
        expected = level([(i,) for i in range(size)])
    sequential = build().do(body)
    assert_same(sequential, expected, exact=False)
    for backend in "fork", five_workers:
        chunksize = draw.choice([None, None, 3, 64, 1000])
        loop = build().chunksize(chunksize) if chunksize else build()
        result = loop.dopar(body, backend=backend, workers=draw.randint(1, 5))
        assert_same(result, sequential, exact=True)


@pytest.mark.parametrize("seed", range(6))
def test_rebalancing_runs_each_iteration_once(seed, five_workers):
    from parloop import shared

    draw = random.Random(seed)
    size = 200_000
    slow = set(range(start := draw.randrange(size - 40), start + 40))
    for backend in "fork", five_workers:
        runs = shared(shape=size, dtype=int)
        cells = runs.view()

        def body(i, cells=cells):
            cells[i] += 1
            if i in slow:
                time.sleep(0.002)
            return i

        assert foreach(range(size)).dopar(body, backend=backend, workers=5) == list(range(size))
        assert (runs == 1).all()


def with_total(frame):
    frame["x"] += 1  # seen by a later iteration, unless each gets a frame of its own
    return int(frame["x"].sum())


def number_of(value):
    if isinstance(value, dict):
        return value.pop("x")
    return with_total(value[1]) if isinstance(value, tuple) else int(np.sum(value))


@pytest.mark.parametrize("seed", range(40))
def test_random_rectangular_nest(seed, five_workers):
    import pandas as pd

    draw = random.Random(seed)
    lengths = [draw.choice([0, 1, 2, 3, 3, 7, 7, 19]) for _ in range(draw.choice([2, 2, 3]))]
    tables = [range, np.arange, lambda n: list(range(n)), lambda n: pd.Series(range(n))]
    tables += [lambda n: np.arange(2 * n).reshape(n, 2), lambda n: dict.fromkeys(range(n))]
    changed_by_body = [
        lambda n: rows(pd.DataFrame({"x": range(n)})),
        lambda n: groups(pd.DataFrame({"key": [*range(n)] * 2, "x": range(2 * n)}), "key"),
    ]
    inputs = [draw.choice(tables)(length) for length in lengths[:-1]]
    inputs.append(draw.choice(tables + 2 * changed_by_body)(lengths[-1]))
    is_summed = draw.random() < 0.5

    def body(*row):
        return math.sin(sum(number_of(value) * 20**n for n, value in enumerate(row)))

    def plain(*outer):
        if len(outer) == len(inputs):
            return body(*outer)
        results = [plain(*outer, value) for value in inputs[len(outer)]]
        return sum(results) if is_summed and len(outer) == len(inputs) - 1 else results

    loop = foreach(inputs[0])
    for values in inputs[1:]:
        loop = loop.foreach(values)
    loop = loop.combine("+") if is_summed else loop
    sequential = loop.do(body)
    assert_same(sequential, plain(), exact=False)
    for backend in "fork", five_workers, "threads":
        chunksize = draw.choice([None, 1, 2, 5, 20, 50])
        cut = loop.chunksize(chunksize) if chunksize else loop
        assert_same(cut.dopar(body, backend=backend, workers=3), sequential, exact=True)
        unordered = cut.unordered().stream(body, backend=backend, workers=3)
        assert sorted(map(repr, unordered)) == sorted(map(repr, sequential))


def test_a_vast_nest_streams_at_once(five_workers):
    for backend in "fork", five_workers:
        for outer in 10**15, 10**19:
            stream = foreach(range(outer)).foreach("ab").stream(operator.mul, backend=backend)
            assert list(islice(stream, 3)) == [["", ""], ["a", "b"], ["aa", "bb"]]
            stream.close()


@pytest.mark.filterwarnings("ignore:.*failed and were removed")
@pytest.mark.parametrize("where", ["fork", "cluster", "threads"])
@pytest.mark.parametrize("seed", range(6))
def test_frequent_failures_among_quick_and_slow_iterations(where, seed):
    draw = random.Random(seed)
    count, share = 6000, draw.choice([0.02, 0.3, 0.9])
    failing = {n for n in range(count) if draw.random() < share}
    slow = set(draw.sample(range(count), 3))  # results and failures are sent from behind these

    def body(n):
        if n in slow:
            time.sleep(0.04)
        if n in failing:
            raise KeyError(n)
        return n / 7

    loop = foreach(n=range(count))
    passed = loop.errors("pass").stream if seed % 2 else loop.errors("pass").dopar
    outcomes = list(passed(body, backend=where, workers=2))
    assert [getattr(outcome, "args", outcome) for outcome in outcomes] == [
        (n,) if n in failing else n / 7 for n in range(count)
    ]
    failures = last_run().failures
    assert [(f.index, f.variables["n"]) for f in failures] == [(n, n) for n in sorted(failing)]
    sums = foreach(start=range(0, count, 500)).foreach(k=range(500)).combine("+").errors("remove")
    found = sums.dopar(lambda start, k: body(start + k), backend=where, workers=2)
    assert found == sums.do(lambda start, k: body(start + k))
