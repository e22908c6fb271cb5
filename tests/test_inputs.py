"""Iterators as inputs: those that are looked through, and those whose items are copied."""

import dataclasses
import datetime
import io
import itertools as it
import os
import sqlite3
import time
import zlib
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from contextlib import closing
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from parloop import CaptureError, ParloopError, foreach, last_run, shared
from parloop.engine.unwrapping import pools_behind, table_behind

XS, TEXT, MATRIX = list(range(700)), "añb" * 100, np.arange(600).reshape(300, 2)
Pair = namedtuple("Pair", "a b")


@dataclasses.dataclass
class Box:
    content: object


class Slotted:
    __slots__ = ("content",)


class Extended(Slotted):
    """It has a slot with a private name, one that is never set, and a `__dict__`."""

    __slots__ = ("__dict__", "__private", "unset")

    def __init__(self):
        self.__private, self.loose = [], []

    def lists(self):
        return self.__private, self.loose


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    content: object


def begun(iterator, count=3):
    list(it.islice(iterator, count))
    return iterator


LOOKED_THROUGH = {
    "list": lambda: iter(XS),
    "begun": lambda: begun(zip(range(5, 900, 2), enumerate(tuple(XS), -4))),
    "uneven": lambda: zip(XS, TEXT, b"xyz" * 90, "plain" * 99),
    "strict": lambda: zip(XS, XS, strict=True),
    "array": lambda: begun(enumerate(MATRIX)),
    "dict": lambda: begun(zip(dict(enumerate(XS)).items(), {1: 2, 3: 4, 5: 6, 7: 8}.values())),
    "set": lambda: enumerate(set(XS)),
    "repeat": lambda: zip(it.repeat(MATRIX[0]), XS, it.repeat("x", 500)),
    "product": lambda: enumerate(it.product("ab", range(7), [(1, 2.5), ()], repeat=2)),
    "reversed": lambda: begun(enumerate(reversed(XS))),
    "vast": lambda: zip(range(10**18), XS),
}
READ = {
    "pairs of one": lambda: zip(*[iter(XS)] * 2),
    "one, twice": lambda: (lambda own: zip(enumerate(own), own))(iter(XS)),
    "begun product": lambda: begun(it.product(range(20), "abc")),
    "empty product": lambda: it.product(XS, []),
    "objects that recur": lambda: zip(it.repeat(Box(1)), it.product([{}], XS)),
    "no factors": it.product,
    "combinations": lambda: begun(it.combinations(MATRIX[:30], 2)),
    "permutations": lambda: it.permutations("abcde"),
    "reversed to its end": lambda: begun(reversed([1, 2, 3])),
    "too vast": lambda: zip(range(10**30), XS),
    "count": lambda: zip(it.count(), XS),
    "empty": lambda: zip([], XS),
    "nothing": zip,
    "Series": lambda: enumerate(pd.Series(XS)),
}


@pytest.mark.parametrize("name", LOOKED_THROUGH | READ)
def test_built_in_iterators(backend, name):
    make = (LOOKED_THROUGH | READ)[name]
    assert (table_behind(make()) is not None) == (name in LOOKED_THROUGH)
    expected = list(map(repr, make()))
    for cut in (lambda loop: loop), (lambda loop: loop.chunksize(37)):
        iterator = make()
        loop = cut(foreach(iterator))
        assert loop.dopar(repr) == expected
        assert list(iterator) == []
        with pytest.raises(ParloopError, match="already been used"):
            loop.dopar(repr)
    assert list(foreach(make()).stream(repr)) == expected
    assert foreach(make(), range(len(expected))).dopar(lambda x, _: repr(x)) == expected


def test_the_pools_of_itertools_are_found():
    assert pools_behind(begun(it.product("ab", [1, 2, 3]))) == [("a", "b"), (1, 2, 3)]
    assert pools_behind(begun(it.combinations_with_replacement("abc", 2))) == [("a", "b", "c")]


def test_an_iterator_is_left_where_the_plain_loop_leaves_it(backend):
    own = iter(XS)
    assert foreach(zip(own, "abc")).dopar(lambda x, _: x) == [0, 1, 2]
    assert foreach(zip("abc", own)).dopar(lambda _, x: x) == [4, 5, 6]
    with pytest.raises(TypeError):
        foreach(own).dopar(lambda: None)
    assert next(own) == 7


def test_a_strict_zip_still_fails(backend):
    with pytest.raises(ValueError, match="shorter"):
        foreach(zip(XS, range(699), strict=True)).dopar(repr)


def test_a_failure_names_the_item_and_leaves_a_vast_iterator_at_once(backend):
    with pytest.raises(ZeroDivisionError) as raised:
        foreach(enumerate(range(5, 10**15))).dopar(lambda i, x: x / (i - 3))
    assert raised.value.__notes__[-1] == "Raised in iteration 3 (i=3, x=8)."


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: zip(XS, it.repeat(rng)),
        lambda rng: (Box(rng) for _ in XS),
        lambda rng: (Box(rng if x > 50 else x) for x in XS),
        lambda rng: (Frozen(rng) for _ in XS),
        lambda rng: (OrderedDict(rng=rng) for _ in XS),
        lambda rng: (deque([rng]) for _ in XS),
        lambda rng: it.product([Box({"rng": rng})], XS),
        lambda rng: it.combinations([Box(rng), Box(1), Box(2)], 2),
        lambda rng: it.product(XS, [None, rng]),
        lambda rng: it.product(range(2), rng.spawn(200)),
        lambda rng: it.combinations([1, 2, rng], 2),
    ],
)
def test_a_generator_that_recurs_is_refused(backend, make):
    def unboxed(item):
        parts = item if isinstance(item, tuple) else [item]
        return [part.content if isinstance(part, Box) else part for part in parts]

    with pytest.raises(CaptureError, match="one random generator to several"):
        foreach(make(np.random.default_rng(0))).dopar(unboxed)


def test_each_iteration_of_a_product_may_change_and_return_its_object(backend):
    def body(box, n):
        box.content = n
        return box

    for pairs in it.product([Box(None)], XS), zip(it.repeat(Box(None)), XS):
        assert foreach(pairs).dopar(body) == list(map(Box, XS))


def set_content(box, n):
    box.content = n


def content(box):
    return box.content


@pytest.mark.parametrize(
    ("make", "change", "read"),
    [
        (lambda: Box(0), set_content, content),
        (Slotted, set_content, content),
        (
            lambda: Frozen(Box(0)),
            lambda x, n: set_content(x.content, n),
            lambda x: x.content.content,
        ),
        (Extended, lambda x, n: [a.append(n) for a in x.lists()], lambda x: max(*x.lists())[-1]),
        (set, set.add, max),
        (lambda: {Slotted()}, lambda x, n: set_content(*x, n), lambda x: content(*x)),
        (lambda: deque(maxlen=3), deque.append, max),
        (bytearray, bytearray.append, max),
        (Counter, lambda counts, n: counts.update([n]), max),
        (OrderedDict, OrderedDict.setdefault, max),
        (lambda: defaultdict(list), lambda x, n: x[0].append(n), lambda x: max(x[0] + x[1])),
        (lambda: [0], lambda row, n: row.__setitem__(0, n), lambda row: row[0]),
        (
            lambda: {"a": [0] * 20 + [{"b": [0] * 20}]},
            lambda item, n: item["a"][-1]["b"].insert(0, n),
            lambda item: item["a"][-1]["b"][0],
        ),
        (lambda: Box([0]), lambda box, n: box.content.insert(0, n), lambda box: box.content[0]),
        (lambda: Pair(Decimal(1), Box(0)), lambda x, n: set_content(x.b, n), lambda x: x.b.content),
        (
            lambda: (datetime.date.max, {"in": [np.zeros(2)]}),
            lambda item, n: item[1]["in"][0].fill(n),
            lambda item: item[1]["in"][0][1],
        ),
        (lambda: np.zeros(1, "i4,i4")[0], lambda x, n: x.__setitem__(0, n), lambda x: x[0]),
        (lambda: np.array([Box(0)]), lambda x, n: set_content(x[0], n), lambda x: x[0].content),
        (lambda: np.ma.zeros(2), np.ndarray.fill, lambda array: array[0]),
        (lambda: memoryview(bytearray(1)), lambda x, n: x.__setitem__(0, n), lambda x: x[0]),
    ],
)
def test_an_item_that_is_reused(backend, make, change, read):
    def reusing():
        item = make()
        for n in range(200):
            change(item, n)
            yield item

    assert foreach(reusing()).dopar(read) == list(range(200))
    assert foreach(enumerate(reusing())).dopar(lambda _, item: read(item)) == list(range(200))


def test_copies_of_items_keep_their_types_and_attributes(backend):
    def items():
        noted = OrderedDict(b=1, a=2)
        noted.note = "kept"
        return [
            noted,
            Counter(a=-1),
            deque([1], 4),
            frozenset({1}),
            Frozen([1]),
            Box(1),
            Extended(),
        ]

    def describe(item):
        details = [getattr(item, name, "absent") for name in ("note", "unset", "loose")]
        return type(item), type(item) is Extended or repr(item), details

    many = [item for _ in range(9) for item in items()]
    assert foreach(item for item in many).dopar(describe) == list(map(describe, many))


def test_an_error_inside_a_group_is_the_iterators_own(backend):
    def failing():
        yield from "aa"
        raise LookupError("own")

    with pytest.raises(LookupError, match="own"):
        foreach(it.groupby(failing())).dopar(lambda _, group: list(group))


def test_an_object_that_an_item_holds_twice_stays_one(backend):
    def items():
        for part in pd.Series([1]), deque([[1]]):
            yield from ([part, part] for _ in range(9))

    assert all(foreach(items()).dopar(lambda pair: pair[0] is pair[1]))


def test_an_item_that_holds_itself(backend):
    def looped(n):
        box = Box(n)
        box.own = box
        return box

    assert all(foreach(map(looped, range(9))).dopar(lambda box: box.own is box))


def test_an_items_parts_stay_one_object(backend):
    def linked(n):
        family = [Box(n) for _ in range(50)]
        for box in family:
            box.family, box.same = family, family[0]
        return family[0]

    def is_intact(box):
        return all(other.family is box.family and other.same is box for other in box.family)

    def endless(n):
        items = [n]
        items.append(items)
        return items

    assert all(foreach(map(linked, range(9))).dopar(is_intact))
    assert all(foreach(map(endless, range(9))).dopar(lambda items: items[1] is items))


def test_a_shared_array_inside_an_item_is_written_through(backend):
    out = shared(shape=5, dtype=int)
    foreach((Box(out), n) for n in range(5)).dopar(lambda box, n: box.content.put(n, n))
    assert out.tolist() == list(range(5))


class Typed(NamedTuple):
    a: int
    b: object


class Backwards(NamedTuple):
    a: int
    b: object

    def __iter__(self):
        return iter((self.b, self.a))

    def __reduce__(self):
        return Backwards, (self.a, self.b)


@pytest.mark.parametrize("cls", [Pair, Typed, Backwards, type("Sub", (Pair,), {})])
@pytest.mark.parametrize("b", ["text", Box(1)])
def test_many_named_tuples_go_both_ways(backend, cls, b):
    loop = foreach(cls(n, b) for n in range(3000)).chunksize(1000)
    results = loop.dopar(lambda item: item if type(item) is cls else None)
    assert [(type(item), item.a, item.b) for item in results] == [(cls, n, b) for n in range(3000)]


class Dawdling(np.ndarray):
    """Its items are made by Python code, in the middle of which the worker's ticker is due."""

    def __iter__(self):
        for value in self.tolist():
            if value % 10_000 == 9999:
                time.sleep(0.025)
            yield value


@pytest.mark.parametrize(
    "values",
    [
        [
            Decimal(text)
            for text in ("1.10", "-0", "1E+30", "-Inf", "NaN7", "sNaN", "0." + "3" * 60)
        ],
        [datetime.date.min, datetime.date(2024, 2, 29), datetime.date.max],
        [datetime.date.min] * 9 + [datetime.datetime(2024, 2, 29, 12), None],
    ],
)
def test_many_decimals_and_dates_go_both_ways(backend, values):
    values = values * 1000
    arrived = foreach(value for value in values).dopar(lambda value: value)
    assert list(map(repr, arrived)) == list(map(repr, values))


def test_inputs_that_python_code_makes_are_never_raced_for(backend, capfd):
    values = np.arange(200_000).view(Dawdling)
    assert foreach(values).dopar(abs) == list(range(200_000))
    assert capfd.readouterr().err == ""


def large_arrays():
    base = np.arange(1 << 19).reshape(512, 1024)
    frozen = base * 2
    frozen.flags.writeable = False
    views = [base, base.T, base.view("M8[s]"), base.view("i4,i4"), base[:256], base[::2]]
    return [*views, np.asfortranarray(base), frozen, pd.DataFrame(base + 0.5)]


def describe(data, n):
    array = np.asarray(data)
    return n, array.dtype, array.shape, zlib.crc32(array.tobytes())


@pytest.mark.parametrize(
    "make",
    [
        lambda data: foreach(data).foreach(range(4)),
        lambda data: foreach(it.product(data, range(4))),
        lambda data: foreach((item, n) for n in range(4) for item in data),
        lambda data: foreach([(item, n) for n in range(4) for item in data]),
    ],
)
def test_large_arrays_that_recur(backend, make):
    assert make(large_arrays()).dopar(describe) == make(large_arrays()).do(describe)


def test_an_array_that_recurs_is_written_out_twice_at_most(monkeypatch):
    data, written, pwrite = np.ones(1 << 19), [], os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda *given: written.append(pwrite(*given)) or written[-1])
    for loop in foreach([data]).foreach(range(30)), foreach((data, n) for n in range(30)):
        written.clear()
        loop.chunksize(1).dopar(lambda data, n: data[n], backend="cluster")
        assert data.nbytes < sum(written) < 2.1 * data.nbytes


def test_a_large_buffer_that_is_refilled_now_and_then(backend):
    buffer = np.zeros(1 << 18)

    def refilled(n):
        buffer[-1] = n // 3
        return buffer

    expected = [n // 3 for n in range(30)]
    assert foreach(map(refilled, range(30))).dopar(lambda array: array[-1]) == expected
    loop = foreach(n=range(30)).combine("c").foreach(array=lambda n: [refilled(n)])
    assert loop.dopar(lambda array: array[-1]) == expected


@pytest.mark.parametrize("where", ["auto", "cluster", "threads"])
def test_items_that_an_inner_level_refills(where):
    array, box, text = np.zeros(3), Box(0), bytearray(4)

    def filled(n):
        array.fill(n)
        return [array[1:]]

    def boxed(n):
        box.content = n
        return (box,)

    def read(n):
        io.BytesIO(n.to_bytes(4)).readinto(text)
        return [text]

    for inner, body in [
        (filled, lambda item: item[0]),
        (lambda n: [np.add(np.zeros(3), n, array)], lambda item: item[0]),
        (boxed, lambda item: item.content),
        (read, lambda item: int.from_bytes(item)),
    ]:
        loop = foreach(n=XS).combine("c").foreach(item=inner)
        assert loop.dopar(body, backend=where, workers=2) == XS


def test_threads_take_items_that_can_neither_change_nor_be_copied(tmp_path):
    (tmp_path / "é").touch()
    with closing(sqlite3.connect(":memory:")) as database, os.scandir(tmp_path) as entries:
        database.row_factory = sqlite3.Row
        loop = foreach(database.execute("select 1 as n"), entries)
        assert loop.dopar(lambda row, entry: entry.name * row["n"], backend="threads") == ["é"]


def test_threads_get_the_very_items_that_an_inner_level_looks_up():
    boxes = [[Box(n)] for n in range(9)]
    loop = foreach(n=range(9)).foreach(box=lambda n: boxes[n])
    assert loop.dopar(lambda box: id(box), backend="threads") == [[id(box)] for (box,) in boxes]


def test_a_body_that_changes_an_array_that_recurs_changes_only_its_own():
    def body(data, n):
        data[0] += 1
        return data[0]

    loop = foreach([np.zeros(1 << 18)]).foreach(range(8)).chunksize(1)
    assert loop.dopar(body, backend="cluster") == [[1] * 8]


@pytest.mark.parametrize("error", [ValueError, NotImplementedError, RuntimeError])
def test_an_input_may_not_know_its_length(backend, error):
    class Pages:
        def __iter__(self):
            return iter("abc")

        def __len__(self):
            raise error("not until all have been read")

    assert foreach(Pages()).dopar(str.upper) == ["A", "B", "C"]
    assert foreach(n=[1, 2]).foreach(page=Pages()).dopar(lambda n, page: page * n) == [
        ["a", "b", "c"],
        ["aa", "bb", "cc"],
    ]


@pytest.mark.parametrize("pause", [0, 0.001], ids=["quick", "slow"])
@pytest.mark.parametrize("make", [range, lambda n: list(range(n))], ids=["range", "list"])
def test_a_filter_sees_each_row_once_and_fails_in_its_place(backend, make, pause):
    seen = []

    def is_even(x):
        if pause:
            time.sleep(pause)
        seen.append(x)
        return 1 / (x - 70) and x % 2 == 0

    assert foreach(x=make(60), y=make(60)).when(is_even).dopar(pow) == [
        x**x for x in range(0, 60, 2)
    ]
    assert seen == list(range(60))
    assert foreach(x=make(9)).when(lambda x: False).dopar(abs) == []
    with pytest.raises(ZeroDivisionError):
        foreach(x=make(99)).when(is_even).dopar(abs)
    assert list(last_run().partial.values()) == list(range(0, 70, 2))
