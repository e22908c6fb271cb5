import functools
import math
import os
import time
from itertools import count, repeat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import parloop
from parloop import ParloopError, foreach, last_run, times


def passes_anything_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def test_results_come_from_other_processes(backend):
    assert foreach(exponent=range(2, 5)).dopar(lambda exponent: 3**exponent) == [9, 27, 81]
    assert os.getpid() not in times(1).dopar(os.getpid)


def test_decorator_form(backend):
    @foreach(x=[1, 2], y=[3, 4]).combine("+").dopar
    def total(x, y):
        return x * y

    assert total == 11


@pytest.mark.parametrize(
    ("loop", "body", "expected"),
    [
        (foreach([1], [2]), lambda a, b: (a, b), (1, 2)),
        (foreach(a=[1], b=[2]), lambda b, a: (a, b), (1, 2)),
        (foreach([1], b=[2]), lambda a, *, b: (a, b), (1, 2)),
        (foreach(a=[1], b=[2]), lambda b: b, 2),
        (foreach(a=[1], b=[2]), lambda: 0, 0),
        (foreach(a=[1], b=[2]), lambda x, y, z=3: (x, y, z), (1, 2, 3)),
        (foreach(a=[1], b=[2]), lambda a, k=5, b=0: (a, k, b), (1, 5, 2)),
        (foreach(a=[1], b=[2]), lambda a, **rest: rest, {"b": 2}),
        (foreach(a=[1], b=[2]), lambda *values: values, (1, 2)),
        (foreach(a=[1], b=[2]), passes_anything_on(lambda b, a: a - b), -1),
        (foreach(a=[7]), functools.partial(pow, 2), 128),
        (foreach(n=[4]), math.sqrt, 2),
        (foreach(n=[4]), np.sqrt, 2),
        (foreach(text=["1.5"]), float, 1.5),
        (foreach(text=["7"]), int, 7),
        (foreach(name=["a"]), Path, Path("a")),
        (foreach([(1, 2)]), lambda a, b: a + b, 3),
        (foreach(pair=[(1, 2)]), lambda a, b: a + b, 3),
        (foreach([(1, 2)]), lambda pair: pair, (1, 2)),
        (foreach(**{"not a name": [1]}), lambda **named: named, {"not a name": 1}),
        (foreach(self=[1], body=[2], workers=[3]), lambda self, body, workers: workers, 3),
        (foreach([(1, 2)]).setup(c=lambda: 4), lambda a, b, c: a + b + c, 7),
        (foreach(x=[4]).setup(c=lambda: 1), lambda c, value: value - c, 3),
    ],
)
def test_binding(loop, body, expected):
    assert loop.do(body) == loop.dopar(body) == [expected]


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: foreach(x=[1]).dopar(3), TypeError, "body must be a function"),
        (lambda: foreach(x=5), TypeError, r"`x` is not iterable.*range\(5\)"),
        (lambda: foreach(np.array(5)), TypeError, "Argument 1 of foreach is not iterable"),
        (lambda: foreach(x=lambda: [1]), TypeError, "Call it"),
        (lambda: foreach(), TypeError, "needs a variable"),
        (lambda: foreach(a=[1], b=[1, 2]), ValueError, "`a` has 1, `b` has 2"),
        (lambda: foreach(a=[1], n=count(), b=[1, 2]), ValueError, "lengths differ"),
        (lambda: foreach(x=pd.DataFrame({"a": [1]})), TypeError, r"rows\(frame\)"),
        (lambda: foreach(x=[1]).foreach(x=[2]), ValueError, "already has a variable `x`"),
        (lambda: foreach(x=[1]).setup(x=list), ValueError, "already has a variable `x`"),
        (lambda: foreach(x=[1]).setup(db=[]), TypeError, "`db` in .setup must be a function"),
        (lambda: foreach(x=[1]).dopar(abs, backend="frok"), ValueError, 'frok.*"fork"'),
        (lambda: foreach(x=[1]).dopar(abs, backend=4), TypeError, "workers=4"),
        (lambda: foreach(x=[1]).dopar(abs, workers=0), ValueError, "at least 1"),
        (lambda: foreach(x=[1]).dopar(abs, workers=1.5), TypeError, "whole number"),
        (lambda: foreach(x=[1]).combine("sum"), ValueError, "Unknown combiner 'sum'"),
        (lambda: foreach(x=[1]).combine(max), TypeError, r'\.final.*\.multicombine.*"max"'),
        (lambda: foreach(x=[1]).multicombine(lambda a, b: a), TypeError, "takes 2"),
        (lambda: foreach(x=[1]).multicombine(max, maxcombine=1), ValueError, "at least 2"),
        (lambda: foreach(x=[1]).errors("skip"), ValueError, "remove"),
        (lambda: foreach(x=[1]).chunksize(0), ValueError, "at least 1"),
        (lambda: foreach(x=[1]).timeout(0), ValueError, "positive"),
        (lambda: foreach(x=[1]).retries(1, on="OSError"), TypeError, "Exception class"),
        (lambda: foreach(x=[1]).combine("+").stream(abs), TypeError, "cannot have .combine"),
        (lambda: foreach(x=[1], y=[2]).dopar(lambda x, z: 0), TypeError, "'z'.*lambda x, y"),
        (lambda: foreach(x=[1], rate=[2]).dopar(lambda x, rat=1: 0), TypeError, "typo"),
        (lambda: foreach([1], [2]).dopar(lambda x: 0), TypeError, "room for 1 of the 2"),
        (lambda: foreach(x=[1]).when(lambda y, z, x: 0), TypeError, "predicate requires"),
        (lambda: times(2).dopar(lambda i: i), TypeError, "requires 'i'"),
        (lambda: times(-1), ValueError, "at least 0"),
        (lambda: list(times(1)), TypeError, r"\.dopar"),
        (lambda: parloop.make_cluster(0), ValueError, "at least 1"),
        (lambda: parloop.register_backend("fork", colour=1), TypeError, "colour"),
    ],
)
def test_bad_input_is_named_before_any_worker_starts(attempt, error, message, monkeypatch):
    monkeypatch.delattr(os, "fork")
    before = last_run()
    with pytest.raises(error, match=message):
        attempt()
    assert last_run() is before


@pytest.mark.parametrize(
    "values",
    [
        {"b": 1, "a": 2},
        {"b": 1, "a": 2}.items(),
        "héllo",
        b"ab",
        np.arange(6.0),
        pd.Series([5, 6, 7], index=[2, 2, -1]),
        pd.Series(["a", "b"], dtype="category"),
        pd.Series(pd.date_range("2020", periods=3, tz="UTC")),
        pd.Index(["x", "y"]),
        pd.Series([], dtype=float),
    ],
    ids=lambda values: type(values).__name__,
)
def test_a_variable_yields_what_for_yields(values, backend):
    assert foreach(values).dopar(lambda x: repr(x)) == [repr(x) for x in values]


def test_pandas_groups_with_a_missing_key(backend):
    frame = pd.DataFrame({"key": ["a", None, "b", "a"], "x": range(4)})
    for grouped in frame.groupby("key"), frame.groupby("key", dropna=False):
        sums = foreach(grouped).dopar(lambda key, part: part["x"].sum())
        assert sums == [part["x"].sum() for _, part in grouped]


def test_an_unsized_variable_stops_at_the_shortest(backend):
    loop = foreach(a="xyz", n=count(1), b=(c for c in "pq"), k=repeat(0))
    assert loop.dopar(lambda a, n, b, k: f"{a}{n}{b}{k}") == ["x1p0", "y2q0"]


def test_a_vast_range_and_too_many_workers(backend):
    assert next(foreach(range(10**30)).stream(abs)) == 0
    with pytest.raises(ValueError, match="2048 workers at most"):
        times(1).dopar(int, workers=10**6)


def test_a_loop_is_a_value_that_can_run_again():
    loop = foreach(x=[1, 2], k=repeat(3))
    assert loop.combine("+").dopar(lambda x, k: x * k) == 9
    assert loop.do(lambda x, k: x * k) == [3, 6]


@pytest.mark.parametrize(
    "spend", [lambda loop: loop.do(abs), lambda loop: loop.final(len).dopar(abs)]
)
def test_a_spent_iterator_is_an_error(spend):
    loop = foreach(x=iter([1, 2]))
    spend(loop)
    with pytest.raises(ParloopError, match="`x` is an iterator that has already been used"):
        loop.dopar(abs)


def test_an_inner_iterator_is_kept_for_every_outer_item(backend):
    loop = foreach(i=[10, 20]).foreach(j=(n for n in range(3)))
    expected = [[10, 11, 12], [20, 21, 22]]
    assert loop.dopar(lambda i, j: i + j) == loop.do(lambda i, j: i + j) == expected


def test_do_reads_no_further_than_the_plain_loop():
    pending = [3]

    def items():
        while pending:
            yield pending.pop()

    assert foreach(n=items()).do(lambda n: (pending.extend([n - 1] * (n > 0)), n)[1]) == [
        3,
        2,
        1,
        0,
    ]


def test_an_error_from_the_inputs_keeps_earlier_results(backend):
    def items():
        yield from range(50)
        raise OSError("disk gone")

    with pytest.raises(OSError, match="disk gone"):
        foreach(items()).errors("pass").dopar(lambda x: x)
    assert last_run().partial == {n: n for n in range(50)}


def test_unordered_results_come_as_they_finish(backend):
    def body(i, j=0):
        time.sleep(0.6 if (i, j) == (0, 0) else 0)
        return i, j

    assert foreach(i=range(6)).unordered().dopar(body)[-1] == (0, 0)
    nested = foreach(i=range(6)).foreach(j=lambda i: range(2 * (i != 3))).unordered().dopar(body)
    assert nested[-1] == [(0, 0), (0, 1)]
    assert sorted(nested) == sorted([(i, j) for j in range(2 * (i != 3))] for i in range(6))


def test_chunksize_keeps_iterations_together(backend):
    workers = times(12).chunksize(4).dopar(lambda: (time.sleep(0.01), os.getpid())[1])
    assert [len(set(workers[start : start + 4])) for start in (0, 4, 8)] == [1, 1, 1]


def test_labeled(backend):
    loop = foreach([1, 0], b="xy").labeled().errors("pass")
    for (variables, result), (_, failure) in (
        loop.dopar(lambda a, b: 2 // a),
        loop.do(lambda a, b: 2 // a),
    ):
        assert (variables, result, type(failure)) == ({"a": 1, "b": "x"}, 2, ZeroDivisionError)


def test_the_earliest_failure_is_raised(backend):
    with pytest.raises(KeyError) as caught:
        foreach(range(100)).dopar(lambda i: {}[i] if i >= 2 else i)
    assert caught.value.args == (last_run().failures[0].index,)


def test_a_failure_is_shown_with_the_spaces_in_its_text():
    with pytest.raises(ValueError, match="invalid literal") as caught:
        foreach(text=["1  000"]).dopar(lambda text: int(text))
    assert caught.value.__notes__ == ["Raised in iteration 0 (text='1  000')."]


def test_a_failure_is_shown_with_large_variables_cut_short():
    with pytest.raises(ZeroDivisionError) as caught:
        foreach(data=[list(range(10**5))]).dopar(lambda data: 1 / 0)
    assert caught.value.__notes__ == ["Raised in iteration 0 (data=[0, 1, 2, 3, 4, 5, ...])."]
