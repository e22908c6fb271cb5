import copy
import math
import operator
import weakref
from collections import Counter, deque
from fractions import Fraction
from functools import reduce
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from parloop import foreach, last_run, times, worker


@pytest.fixture(params=["sequential", "fork", "cluster"])
def combine(request):
    def run(values, how, **options):
        loop = foreach(values).combine(how, **options)
        return loop.dopar(lambda x: x, backend=request.param, workers=2)

    return run


@pytest.mark.parametrize(
    ("how", "expected"),
    [("c", []), ("+", 0), ("*", 1), ("min", None), ("max", None), (sum, 0), (dict, {})],
)
def test_no_results(combine, how, expected):
    assert combine([], how) == expected


@pytest.mark.parametrize(
    ("values", "init"),
    [
        ([np.full(2, 200, "uint8")] * 300, np.zeros(2)),
        ([np.full(2, 200, "uint8")] * 300, 0.5),
        ([np.full(2, 200, "uint8")] * 300, None),
        ([np.full(2, 200, "uint8")] * 300, np.zeros(2, "int16")),
        ([np.full(2, 2**62)] * 300, 0.0),
        ([np.uint64(2**62)] * 300, 0.0),
        ([np.int64(2**40)] * 300, None),
        ([np.full(2, 60000, "float16")] * 300, np.zeros(2)),
        ([np.full(2, 0.5, "float32")] * 300, None),
        ([Counter(a=-5), *[Counter(a=1, b=2)] * 300], None),
        ([Counter(a=1)] * 300, Counter(a=-5)),
        ([Counter(a=3), Counter(a=-5), Counter(a=1)] * 100, None),
        ([[1, 2]] * 300, np.zeros(2)),
        ([10**30, 1, -(10**30)] * 100, None),
        ([Fraction(1, 3), 1] * 100, None),
        ([Fraction(1, 3), *[np.uint8(200)] * 300], None),
        ([Fraction(1, 3), *[np.int64(2**62)] * 300], None),
        ([pd.DataFrame([[0.5, 1.5]]), *[np.full(2, 200, "uint8")] * 300], None),
        ([(1,), (2, 3)] * 100, ()),
        ([b"a", b"bc"] * 100, None),
        ([1j, 2] * 100, None),
        ([np.ones(1), np.ones(3), 2] * 100, None),
    ],
)
def test_sums_have_the_left_folds_value_and_type(combine, values, init):
    options = {} if init is None else {"init": init}
    expected = reduce(operator.add, [*options.values(), *values])
    result = combine(values, "+", **options)
    assert repr(result) == repr(expected)
    assert getattr(result, "dtype", None) == getattr(expected, "dtype", None)


def test_sums_count_booleans(combine):
    assert repr(combine([True], "+")) == "1"
    assert combine([np.True_] * 300, "+") == 300
    assert combine([np.array([True, False])] * 300, "+").tolist() == [300, 0]
    assert combine([pd.Series([True, False])] * 3, "+").tolist() == [3, 0]


@pytest.mark.parametrize("how", ["min", "max"])
@pytest.mark.parametrize("place", [0, 150, 299])
def test_nan_wins(combine, how, place):
    values = [math.nan if n == place else float(n) for n in range(300)]
    assert math.isnan(combine(values, how))
    assert np.isnan(combine([np.array([v, 1]) for v in values], how)).tolist() == [True, False]


def test_extremes_keep_the_first_of_equals(combine):
    assert repr(combine([5, *[1, 1.0] * 200], "min")) == "1"
    assert combine([(2, "b"), (1, "z"), (1, "y")], "min") == (1, "y")


def test_functions(combine):
    assert combine([1, 2, 3], sum) == 6
    assert combine([1, 2, 3], np.add) == 6
    assert combine([np.ones(2)] * 3, np.vstack).shape == (3, 2)
    assert len(combine([pd.Series([1])] * 3, pd.concat)) == 3
    assert combine([("a", 1)], dict, init={"z": 0}) == {"z": 0, "a": 1}
    assert combine([1, 2], deque) == deque([1, 2])
    assert combine(list("abcdefg"), operator.add, associative=True, init=">") == ">abcdefg"


def test_neither_init_nor_a_captured_result_is_changed(combine):
    init, array, counts = [0], np.ones(2), Counter(a=1)
    assert combine([[1], [2]], operator.iadd, init=init) == [0, 1, 2]
    assert combine([array] * 200, "+", init=array).tolist() == [201, 201]
    assert combine([counts] * 200, "+", init=counts) == {"a": 201}
    assert (init, array.tolist(), counts) == ([0], [1, 1], {"a": 1})


@pytest.mark.parametrize("backend", ["sequential", "fork", "cluster"])
@pytest.mark.parametrize("dtype", ["float64", "int64"])
@pytest.mark.parametrize("hold", ["itself", "a view", "its base", "a weak reference"])
def test_a_sum_changes_no_array_that_the_body_can_still_see(backend, dtype, hold):
    def body(held):
        if any(seen is not None and (seen != 1).any() for seen in (get() for get in held)):
            raise AssertionError("an earlier result was added to")
        array = np.ones(40_000, dtype)
        kept = array[:] if hold == "a view" else array
        held.append(weakref.ref(array) if hold == "a weak reference" else lambda: kept)
        return array[:] if hold == "its base" else array

    loop = times(60).setup(held=list).combine("+")
    assert set(loop.dopar(body, backend=backend, workers=2).tolist()) == {60}


def test_do_folds_a_reused_buffer_as_it_is_made():
    buffer = np.zeros(2)

    def body(i):
        buffer[:] = i
        return buffer

    assert foreach(range(500)).combine("+").do(body).tolist() == [sum(range(500))] * 2


def test_c(combine):
    assert combine(["ab", (1, 2), None, {"k": 1}, range(2)], "c") == ["ab", 1, 2, {"k": 1}, 0, 1]
    assert combine([np.arange(2), np.arange(3)], "c").tolist() == [0, 1, 0, 1, 2]
    series = combine([pd.Series([1]), pd.Series([2])], "c")
    pd.testing.assert_series_equal(series, pd.Series([1, 2]))


def test_binding_arrays(combine):
    assert combine([[1, 2]], "rbind").tolist() == [[1, 2]]
    assert combine([np.array([1, 2]), None, (3, 4)], "cbind").tolist() == [[1, 3], [2, 4]]
    assert combine([], "rbind").size == 0
    masked = combine([np.ma.masked_equal([1, 2], 2)] * 2, "rbind")
    assert masked.mask.tolist() == [[False, True]] * 2
    with pytest.raises(ValueError, match=r"2 columns.*iteration 2 gave 3"):
        combine([[1, 2], None, [1, 2, 3]], "rbind")
    assert last_run().partial == {0: [1, 2], 1: None, 2: [1, 2, 3]}


@pytest.mark.timeout(20)
@pytest.mark.parametrize("make", [lambda n: [n], lambda n: "x" * 50, lambda n: Counter([n])])
def test_sums_that_grow_are_not_quadratic(make):
    assert len(foreach(range(200_000)).combine("+").do(make)) >= 200_000


@pytest.mark.parametrize("how", ["+", "max", lambda a, b: np.add(a, b)])
@pytest.mark.parametrize("share", [lambda buffer: buffer, lambda buffer: buffer[:]])
def test_a_buffer_in_reuse_among_fresh_results_is_folded_in_time(backend, how, share):
    def body(i, buffer):
        buffer[:] = (i * 7919) % 5003
        return share(buffer) if i % 50 == 7 else buffer / 2

    own = np.zeros(3)
    copies = [body(i, own).copy() for i in range(5000)]
    expected = np.max(copies, axis=0) if how == "max" else np.sum(copies, axis=0)
    loop = foreach(i=range(5000)).setup(buffer=lambda: np.zeros(3)).combine(how)
    assert loop.do(body).tolist() == expected.tolist()
    assert loop.dopar(body).tolist() == expected.tolist()


@pytest.mark.filterwarnings("ignore:The body changes")
def test_a_captured_or_stored_buffer_is_folded_in_time(backend):
    buffer = np.zeros(2)
    loop = foreach(range(1000)).combine(lambda a, b: a + b, init=0)
    for body in (
        lambda i: np.multiply([1, 1], i, out=buffer),
        lambda i: np.multiply([1, 1], i, out=worker().store.setdefault("buffer", np.zeros(2))),
    ):
        assert loop.dopar(body).tolist() == [499500, 499500]


@pytest.mark.filterwarnings("ignore:The body changes")
@pytest.mark.parametrize("where", ["sequential", "auto", "cluster", "threads"])
@pytest.mark.parametrize("associative", [False, True])
def test_a_buffer_in_reuse_meets_a_users_function_in_time(where, associative):
    def from_setup(i, space):
        space.array[:] = i
        return space.array[:2]

    def from_store(i):
        return np.multiply([1, 1], i, worker().store.setdefault("buffer", np.zeros(2)))

    captured = np.zeros(2)
    loop = foreach(i=range(1000)).combine(np.add, init=0, associative=associative)
    cases = [
        (loop.setup(space=lambda: SimpleNamespace(array=np.zeros(3))), from_setup),
        (loop, from_store),
        (loop, lambda i: np.multiply([1, 1], i, captured)),
    ]
    for case, body in cases[:2] if where == "threads" else cases:  # threads would race for it
        assert case.dopar(body, backend=where, workers=2).tolist() == [499500, 499500]


def extended(left, right):
    left.extend(right)
    return left


def added_to(left, right):
    left += right
    return left


@pytest.mark.parametrize("where", ["sequential", "auto", "cluster", "threads"])
@pytest.mark.parametrize(
    ("table", "init", "how"),
    [
        ([[1], [2], [3]], [], operator.iadd),
        ([[1], [2], [3]], [], extended),
        ([Counter(a=1), Counter(b=2), Counter(a=3)], Counter(), added_to),
        (np.eye(3), np.zeros(3), lambda left, right: np.add(left, right, out=left)),
    ],
)
def test_an_associative_function_that_works_in_place_spares_the_bodys_data(where, table, init, how):
    before = repr(table)
    expected = reduce(how, (table[i % 3] for i in range(20)), copy.copy(init))
    loop = foreach(range(20)).combine(how, init=init, associative=True)
    assert repr(loop.dopar(lambda i: table[i % 3], backend=where, workers=2)) == repr(expected)
    assert repr(table) == before


def test_threads_copy_a_result_only_if_it_is_their_own_buffer():
    def body(record, buffer):
        buffer[:] = record
        return record, buffer

    records = [[n] for n in range(500)]
    loop = foreach(record=records).setup(buffer=list)
    assert [own for _, own in loop.stream(body, backend="threads")] == records
    results = loop.stream(lambda record, buffer: record, backend="threads")
    assert list(map(id, results)) == list(map(id, records))


def test_a_buffer_that_first_comes_after_many_numbers():
    buffer = np.zeros(2)

    def body(i):
        return 0 if i < 20_000 else np.multiply([1, 1], i, out=buffer)

    total = foreach(range(21_000)).combine("+").do(body)
    assert total.tolist() == [sum(range(20_000, 21_000))] * 2


def test_a_list_in_reuse_is_added_and_streamed_as_it_was(backend):
    def body(i, buffer):
        buffer[:] = [i]
        return buffer

    loop = foreach(i=range(3000)).setup(buffer=list)
    assert loop.combine("+", init=[]).dopar(body) == list(range(3000))
    assert [item[0] for item in loop.stream(body)] == list(range(3000))


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "u8", "f4", "f8", "c8"])
def test_many_small_arrays_add_up_as_they_do_one_at_a_time(backend, dtype):
    arrays = (np.random.default_rng(0).random((3000, 2, 2)) * 200 // 1.01 * 1.01).astype(dtype)
    if dtype in ("i8", "u8"):
        arrays[1500] = 2**62
    loop = foreach(range(3000)).combine("+")
    one_by_one = loop.do(lambda i: arrays[i])  # a view never waits for others
    for result in loop.do(lambda i: arrays[i].copy()), loop.dopar(lambda i: arrays[i].copy()):
        assert (result.dtype, result.tobytes()) == (one_by_one.dtype, one_by_one.tobytes())
