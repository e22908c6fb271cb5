"""Iterators over arrays, frames and files, and binding results into tables."""

import dataclasses
import pickle
import random
from collections import namedtuple
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

from parloop import chunks, columns, files, foreach, grid, groups, last_run, rows

FRAME = pd.DataFrame(
    {"k": ["b", None, "a", "b", "a"], "n": [1, 1, 2, 2, 2], "x": [0.5, 1.5, 2.5, 3.5, 4.5]},
    index=[7, 7, -1, 3, 0],
)
Pair = namedtuple("Pair", "a b")


@dataclasses.dataclass
class Record:
    a: int
    b: str


def bound(values, how="rbind"):
    return foreach(values).combine(how).dopar(lambda value: value)


def test_rows_and_columns(backend):
    assert foreach(rows(FRAME)).dopar(lambda row: repr(row["n"])) == list("11222")
    assert foreach(columns(FRAME)).dopar(lambda c: (c.name, len(c))) == [(n, 5) for n in FRAME]
    matrix = np.arange(6).reshape(2, 3)
    assert foreach(rows(matrix)).dopar(np.sum) == [3, 12]
    assert foreach(columns(matrix)).dopar(np.sum) == [3, 5, 7]
    with pytest.raises(ValueError, match="two columns 'n'"):
        rows(FRAME[["n", "n"]])


@pytest.mark.parametrize(
    "make", [range, np.arange, lambda n: iter(range(n)), lambda n: pd.Series(range(n))]
)
@pytest.mark.parametrize(
    ("length", "options", "sizes"),
    [
        (10, {"size": 4}, [4, 4, 2]),
        (10, {"count": 4}, [3, 3, 2, 2]),
        (2, {"count": 4}, [1, 1]),
        (0, {"size": 4}, []),
        (0, {"count": 4}, []),
    ],
)
def test_chunks(backend, make, length, options, sizes):
    parts = foreach(chunks(make(length), **options)).dopar(list)
    assert list(map(len, parts)) == sizes
    assert [value for part in parts for value in part] == list(range(length))


@pytest.mark.parametrize("frame", [FRAME, FRAME.reset_index(drop=True)])
def test_chunks_of_a_frame_bind_back_to_it(backend, frame):
    assert_frame_equal(bound(chunks(frame, size=2)), frame)


def groups_of_pandas(frame, by):
    return list(frame.groupby(by, dropna=False, observed=True))


@pytest.mark.parametrize("by", ["k", ["k"], ["n", "k"]])
@pytest.mark.parametrize("frame", [FRAME, FRAME.astype({"k": "category"}), FRAME.iloc[:0]])
def test_groups_are_those_of_pandas_with_missing_keys(backend, frame, by):
    expected = groups_of_pandas(frame, by)
    results = foreach(groups(frame, by)).dopar(lambda key, part: (key, part))
    assert [str(key) for key, _ in results] == [str(key) for key, _ in expected]
    for (_, part), (_, wanted) in zip(results, expected):
        assert_frame_equal(part, wanted)


def assert_same_groups(results, expected):
    assert [repr(key) for key, _ in results] == [repr(key) for key, _ in expected]
    for (_, part), (_, wanted) in zip(results, expected):
        assert_frame_equal(pd.DataFrame(part), pd.DataFrame(wanted))
        assert type(part) is type(wanted)


def keyed_frame(draw):
    size = draw.choice([0, 1, 40])
    with_gaps = np.where(draw.random(size) < 0.2, np.nan, draw.integers(4, size=size))
    columns = {
        "small": draw.choice([-128, 0, 3, 127], size).astype("int8"),
        "far": draw.choice([-(2**63), 5, 2**63 - 1], size),
        "high": 2**63 - 1 - draw.integers(5, size=size),
        "float": with_gaps,
        "nullable": pd.array(with_gaps, "Int64"),
        "text": draw.choice(np.array(["é", "b", None]), size),
        "category": pd.Categorical(draw.choice(["z", "a"], size), ["z", "unused", "a"]),
        "day": pd.to_datetime(with_gaps, unit="D"),
        "flag": draw.random(size) < 0.5,
        "x": draw.random(size),
    }
    return pd.DataFrame(columns, index=pd.Index(draw.integers(3, size=size), name="row"))


@pytest.mark.parametrize("seed", range(150))
def test_any_grouping_gives_what_pandas_does(seed):
    draw = np.random.default_rng(seed)
    frame = keyed_frame(draw)
    names = draw.choice([*frame.columns[:-1], "row"], draw.integers(1, 3), replace=False).tolist()
    by = names[0] if draw.random() < 0.5 else names
    flags = ("sort", "dropna", "observed", "as_index")
    grouped = frame.groupby(by, **{flag: bool(draw.random() < 0.7) for flag in flags})
    grouped = [grouped, grouped["x"], grouped[["x", "flag"]]][draw.integers(3)]
    backend = ["fork", "cluster"][seed % 2]
    results = foreach(grouped).dopar(lambda pair: pair, backend=backend)
    assert_same_groups(results, list(grouped))
    assert_same_groups(list(groups(frame, by)), groups_of_pandas(frame, by))


@pytest.mark.parametrize("grouped", [groups, pd.DataFrame.groupby])
def test_a_change_to_a_group_is_not_seen_in_the_next_round(backend, grouped):
    def total(n, pair):
        pair[1]["x"] += 1
        return int(pair[1]["x"].sum())

    frame = pd.DataFrame({"k": [0, 1, 0], "x": [1, 2, 3]})
    loop = foreach(n=range(6)).foreach(pair=grouped(frame, "k")).chunksize(6)
    assert loop.dopar(total) == [[6, 3]] * 6
    assert list(frame["x"]) == [1, 2, 3]


@pytest.mark.parametrize("step", [1, 2**40])
def test_more_groups_than_sixteen_bits_can_number(step):
    frame = pd.DataFrame({"k": np.tile(np.arange(70_000)[::-1] * step, 2)})
    found = groups(frame, "k")
    assert len(found) == 70_000
    for number in 0, 65_535, 65_536, 69_999:
        key, part = found[number]
        assert (key, list(part.index)) == (number * step, [69_999 - number, 139_999 - number])


def test_groups_keep_a_frames_class_attributes_and_flags():
    class Own(pd.DataFrame):
        _constructor = property(lambda _: Own)

    noted, strict = FRAME.copy(), FRAME.reset_index().set_flags(allows_duplicate_labels=False)
    noted.attrs["unit"] = "m"
    assert {type(part) for _, part in groups(Own(FRAME), "n")} == {Own}
    assert [part.attrs for _, part in groups(noted, "n")] == [{"unit": "m"}] * 2
    assert not any(part.flags.allows_duplicate_labels for _, part in groups(strict, "n"))


@pytest.mark.parametrize("by", ["n", "k"])
def test_a_name_that_is_both_column_and_index_is_ambiguous(by):
    with pytest.raises(ValueError, match="ambiguous"):
        groups(FRAME.set_index(by, drop=False), by)


def test_a_slice_of_groups_holds_only_its_rows():
    frame = pd.DataFrame({"k": np.arange(100_000) % 100})
    assert len(pickle.dumps(groups(frame, "k")[3:4])) < 30_000
    with pytest.raises(ValueError, match="no column 'K'"):
        groups(frame, "K")


def test_grid():
    assert foreach(**grid(a=[1, 2], b=["x", "y"])).do(lambda a, b: f"{a}{b}") == [
        "1x",
        "1y",
        "2x",
        "2y",
    ]
    assert grid(a=[1], b=[]) == {"a": [], "b": []}
    with pytest.raises(TypeError, match=r"kernel=\['rbf'\]"):
        grid(kernel="rbf")


def test_files(backend, tmp_path):
    folder = tmp_path / "données [2024]"
    (folder / "sub.log").mkdir(parents=True)
    for name, text in {"b.log": "b", "a é.log": "", "sub.log/c.log": "c", "d.txt": "d"}.items():
        (folder / name).write_text(text)
    assert foreach(files(folder / "**/*.log")).dopar(lambda path: path.read_text()) == [
        "",
        "b",
        "c",
    ]
    assert [path.name for path in files(f"{tmp_path}/*/[bd].*")] == ["b.log", "d.txt"]
    assert [path.read_text() for path in files(f"file://{tmp_path}/*/*.txt")] == ["d"]
    with pytest.raises(FileNotFoundError, match=r"\*\.csv"):
        files(folder / "*.csv")


@pytest.mark.parametrize(
    "record",
    [lambda a, b: {"a": a, "b": b}, Pair, Record, lambda a, b: pd.Series({"a": a, "b": b})],
)
def test_records_become_rows_or_columns(record):
    values = [record(1, "x"), None, record(2, "y")]
    assert_frame_equal(bound(values), pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}))
    assert bound(values, "cbind").to_dict("list") == {0: [1, "x"], 1: [2, "y"]}


CELLS = [1, 2.5, "é", None, True, np.float32(1), pd.Timestamp(0), 2**70, [1], {"a": 1}]
CELLS += [np.ones(1), np.array(2), 2**63, -1, np.nan, pd.NA, pd.NaT, pd.Timedelta(1), b"x", 1j]
SHAPES = {
    "dict": lambda a, b: {"a": a, ("x", 1): b},
    "dict in any order": lambda a, b: {"a": a, "b": b} if b is None else {"b": b, "a": a},
    "clashing": lambda a, b: {"i": a, "b": b},
    "tuple": lambda a, b: ("text", a, b),
    "list": lambda a, b: ["text", a, b],
    "named tuple": Pair,
    "dataclass": Record,
    "cell": lambda a, b: "text" if a is None or type(a) in (list, dict) else a,
}


@pytest.mark.parametrize("is_labeled", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_records_that_are_alike_bind_as_any_others(shape, is_labeled, monkeypatch):
    draw = random.Random(0)
    for _ in range(60):
        columns = [draw.sample(CELLS, draw.choice([1, 1, 2])) for _ in "abc"]
        cells = [list(map(draw.choice, columns)) for _ in range(draw.choice([1, 6]))]
        loop = foreach(i=range(len(cells)), j=[row[2] for row in cells]).combine("rbind")
        loop = loop.labeled() if is_labeled else loop
        body = partial(lambda cells, i: SHAPES[shape](*cells[i][:2]), cells)
        quick = loop.do(body)
        with monkeypatch.context() as patch:
            patch.setattr("parloop.core.records._frame", lambda columns: None)
            usual = loop.do(body)
        (assert_frame_equal if isinstance(usual, pd.DataFrame) else np.testing.assert_equal)(
            quick, usual
        )


@pytest.mark.parametrize("rows", [[(2**63, 1.5), (1, 2.5)], [(1, 2), [3, 4]], [(1, 2), "ab"]])
def test_labels_of_an_unpacked_variable(backend, rows):
    loop = foreach(rows).labeled().chunksize(1)
    pairs = loop.dopar(lambda a, b: 0)
    assert pairs[0] == ({"a": rows[0][0], "b": rows[0][1]}, 0)
    expected = pd.DataFrame([variables | {"result": 0} for variables, _ in pairs])
    assert_frame_equal(loop.combine("rbind").dopar(lambda a, b: 0), expected)


@pytest.mark.filterwarnings("ignore:.*were removed")
@pytest.mark.parametrize("where", ["sequential", "auto", "threads"])
def test_a_labeled_table_leaves_out_the_labels_of_removed_failures(where):
    loop = foreach(n=range(500)).labeled().errors("remove").combine("rbind")
    expected = pd.DataFrame([{"n": n, "result": 9 // (n % 7)} for n in range(500) if n % 7])
    assert_frame_equal(loop.dopar(lambda n: 9 // (n % 7), backend=where), expected)


def test_a_labeled_table_that_fails_keeps_its_pairs():
    with pytest.raises(ZeroDivisionError):
        foreach(n=[1, 0]).labeled().combine("rbind").do(lambda n: 1 / n)
    assert last_run().partial == {0: ({"n": 1}, 1)}


def test_mixed_values_never_become_text():
    assert_frame_equal(bound([(1, "x"), (2, "y")]), pd.DataFrame([(1, "x"), (2, "y")]))
    assert_frame_equal(bound([{"a": 1}, {"b": 2}]), pd.DataFrame([{"a": 1}, {"b": 2}]))
    with pytest.raises(ValueError, match=r"2 values.*iteration 1"):
        bound([(1, "x"), (2, "y", 3)])


def test_frames_are_matched_by_name_and_empty_ones_change_nothing():
    first, second = pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"b": [4], "a": [3]})
    table = bound([pd.DataFrame(), first, None, pd.DataFrame({"z": []}), [], second])
    assert_frame_equal(table, pd.DataFrame({"a": [1, 3], "b": [2, 4]}))
    assert_frame_equal(bound([FRAME[["k"]], FRAME["n"], FRAME[["x"]]], "cbind"), FRAME)
    with pytest.raises(ValueError, match="iteration 1: it has 2 rows"):
        bound([first, pd.DataFrame({"c": [1, 2]})], "cbind")
    with pytest.raises(ValueError, match="iteration 1: it has another index"):
        bound([first, second.set_axis([5])], "cbind")


def test_a_labeled_sweep_is_a_tidy_table(backend):
    sweep = foreach(**grid(a=[1, 2], b=["x"])).labeled().combine("rbind")
    keys = {"a": [1, 2], "b": ["x", "x"]}
    assert_frame_equal(sweep.dopar(lambda a: a / 2), pd.DataFrame(keys | {"result": [0.5, 1]}))
    assert_frame_equal(
        sweep.dopar(lambda a: {"a": a, "s": -a}), pd.DataFrame(keys | {"s": [-1, -2]})
    )
    assert_frame_equal(sweep.dopar(lambda a: {"a": 0}), pd.DataFrame(keys | {"a_result": [0, 0]}))
    table = sweep.dopar(lambda a: pd.DataFrame({"n": range(a)}))
    assert_frame_equal(table, pd.DataFrame({"a": [1, 2, 2], "b": ["x"] * 3, "n": [0, 0, 1]}))
    nested = foreach(a=[1, 2]).combine("rbind").foreach(b=["x"]).labeled()
    for loop in nested, nested.combine("rbind"):
        assert_frame_equal(loop.dopar(lambda a: a), pd.DataFrame(keys | {"result": [1, 2]}))
    by_group = foreach(groups(FRAME, "n")).labeled().combine("rbind")
    assert by_group.dopar(lambda n, part: len(part)).to_dict("list") == {
        "n": [1, 2],
        "result": [2, 3],
    }


def one_row(**cells):
    return pd.DataFrame({name: pd.Series([cell], dtype=object) for name, cell in cells.items()})


@pytest.mark.parametrize("kinds", [(dict, dict), (one_row, one_row), (one_row, dict)])
def test_a_result_that_equals_its_label_by_chance_stays_in_its_column(backend, kinds):
    sweep = foreach(a=[0, 1]).labeled().combine("rbind")
    table = sweep.dopar(lambda a: kinds[a](a=0))
    assert table.to_dict("list") == {"a": [0, 1], "a_result": [0, 0]}
    table = sweep.dopar(lambda a: kinds[a](a=0, a_result=5))
    assert table.to_dict("list") == {"a": [0, 1], "a_result_result": [0, 0], "a_result": [5, 5]}


@pytest.mark.parametrize("kind", [dict, one_row])
@pytest.mark.parametrize("middle", [None, "c", "rbind"])
def test_nested_rbinds_give_the_table_of_the_flat_loop(kind, middle):
    outer = foreach(a=[0, 1, 2]).combine("rbind").foreach(b=lambda a: range(a, 2))
    inner = (outer.combine(middle) if middle else outer).foreach(c=[5, 6]).combine("rbind")
    table = inner.labeled().dopar(lambda a, b, c: kind(a=0, d=b + c))
    assert {name: list(table[name]) for name in table.columns} == {
        "a": [0, 0, 0, 0, 1, 1],
        "b": [0, 0, 1, 1, 1, 1],
        "c": [5, 6, 5, 6, 5, 6],
        "a_result": [0] * 6,
        "d": [5, 6, 6, 7, 6, 7],
    }


def test_an_inner_final_still_gets_its_table():
    loop = foreach(a=[1, 2]).combine("rbind").foreach(b=[3, 4]).combine("rbind").labeled()
    table = loop.final(lambda part: part.tail(1).reset_index(drop=True)).do(lambda a, b: a * b)
    assert table.to_dict("list") == {"a": [1, 2], "b": [4, 4], "result": [4, 8]}


def test_a_variable_can_be_named_result():
    table = foreach(result=[1, 2]).labeled().combine("rbind").do(lambda result: result**2)
    assert table.to_dict("list") == {"result": [1, 2], "result_result": [1, 4]}


@pytest.mark.parametrize("kind", [dict, one_row])
@pytest.mark.parametrize(
    ("label", "cell", "clashes"),
    [
        (np.nan, None, False),
        (np.nan, pd.NA, False),
        (None, pd.NaT, False),
        (0.0, -0.0, False),
        (Decimal("1.0"), Decimal("1.00"), False),
        (1, 1.0, False),
        (1, pd.NA, True),
        ("NaT", None, True),
    ],
)
def test_another_spelling_of_a_label_does_not_contradict_it(kind, label, cell, clashes):
    table = foreach(k=[label]).labeled().combine("rbind").do(lambda k: kind(k=cell))
    assert list(table) == (["k", "k_result"] if clashes else ["k"])


@pytest.mark.parametrize(
    "values",
    [
        [1, 2, 3],
        [1, 2.5, 3],
        ["a", None, "c"],
        [True, False, True],
        [(1, 2), (3, 4), (5, 6)],
        list(pd.date_range("2020", periods=3, tz="UTC")),
        [np.nan, 1.0, 2.0],
        list(np.arange(3.0)),
    ],
)
@pytest.mark.parametrize("own", ["absent", "same", "other", "sometimes"])
@pytest.mark.parametrize("index", [None, [7, 7]])
def test_labeled_frames_bind_as_each_would_alone(values, own, index):
    def body(n, k):
        extra = {"absent": {}, "same": {"k": [k, k]}, "other": {"k": ["?", "?"]}}
        columns = extra.get(own, extra["same" if n else "absent"])
        return pd.DataFrame({"x": [n, n], **columns}, index).iloc[: 2 * (n != 1)]

    def bind(numbers):
        loop = foreach(n=numbers, k=[values[n] for n in numbers])
        return loop.labeled().combine("rbind").do(body)

    expected = pd.concat([bind([0]), bind([2])], ignore_index=index is None)
    assert_frame_equal(bind([0, 1, 2]), expected)
    assert list(expected["n"]) == [0, 0, 2, 2]


@pytest.mark.parametrize("seed", range(10))
def test_lists_of_dicts_are_bound_as_their_rows(seed):
    draw = random.Random(seed)
    cells = [1, 2.5, "é", None, True, [1]]

    def record():
        return {name: draw.choice(cells) for name in draw.sample("abc", draw.randint(0, 3))}

    lists = [[record() for _ in range(draw.randint(0, 3))] for _ in range(12)]
    expected = pd.DataFrame([row for part in lists for row in part if row])
    assert_frame_equal(foreach(lists).combine("rbind").do(lambda part: part), expected)


def series_of_every_kind():
    days = pd.date_range("2020-03-28", periods=2, tz="Europe/Berlin")
    kinds = [
        *(
            np.array([0, 1], code)
            for code in ("?", "u1", ">i4", "f2", "D", "M8[s]", "m8[ms]", "S2")
        ),
        *(pd.array([1, None], dtype) for dtype in ("Int8", "string", "Sparse[float]")),
        *(pd.array([1, None], "int64[pyarrow]"), pd.Categorical([1, None], [2, 1], ordered=True)),
        *(["a", None], days, days.tz_localize(None).to_period("D"), pd.cut([1, 2], 2)),
    ]
    found = [pd.Series(values, days, name=("a", 1)) for values in kinds]
    found += [pd.Series(values, dtype=object) for values in (["a"], [days[0]], [[1], [2]], [])]
    found += [FRAME.iloc[1], FRAME.set_index(["k", "n"])["x"][::2], FRAME["x"].copy()]
    found[-1].attrs["unit"] = "m"
    return [*found, pd.Series([1]).set_flags(allows_duplicate_labels=False)]


def test_a_series_goes_both_ways_as_it_is(backend):
    arrived = foreach(series for series in series_of_every_kind()).dopar(lambda series: series)
    for series, expected in zip(arrived, series_of_every_kind(), strict=True):
        assert_series_equal(series, expected, check_exact=True)
        assert (series.attrs, series.flags) == (expected.attrs, expected.flags)


def test_series_that_arrive_can_be_changed_each_on_its_own(backend):
    column = FRAME["x"]
    arrived = foreach(range(50)).dopar(lambda _: column[:])
    arrived[20].iloc[0] = -1
    arrived[20].index.name = "changed"
    assert [(s.iloc[0], s.index.name) for s in arrived[19:22]] == [
        (0.5, None),
        (-1, "changed"),
        (0.5, None),
    ]


@pytest.mark.parametrize("labels", [["a", "é"], pd.Index(["a", "b"], dtype=object), [0, "0"]])
def test_many_frames_with_the_same_columns_stay_separate(backend, labels):
    def make(n):
        columns = pd.Index(
            labels, dtype=object if n % 7 == 6 else None, name="k" * (n == 9) or None
        )
        return pd.DataFrame([[n, 0.5]], pd.RangeIndex(n, n - 3, -3, name="row"), columns)

    frames = foreach(range(200)).dopar(make)
    frames[100].columns.name = "changed"
    for n in *range(100), *range(101, 200):
        assert_frame_equal(frames[n], make(n), check_index_type=True)


@pytest.mark.parametrize("make", ["pl.DataFrame", "pa.table"])
def test_polars_and_arrow(script, make):
    """In a script, since polars's threads would keep the other tests from forking."""
    output = script(f"""
        import narwhals as nw, polars as pl, pyarrow as pa, pytest
        from parloop import *
        make = {make}
        frame = make({{"k": ["b", None, "a", "b"], "x": [1, 2, 3, 4]}})
        def plain(table):
            assert type(table) is type(frame)
            return nw.from_native(table).to_dict(as_series=False)
        def bound(values, how="rbind"): return foreach(values).combine(how).dopar(lambda v: v)

        assert foreach(rows(frame)).dopar(lambda row: row["k"]) == ["b", None, "a", "b"]
        assert foreach(columns(frame)).dopar(len) == [4, 4]
        assert plain(bound(chunks(frame, count=3))) == plain(frame)
        parts = foreach(groups(frame, "k")).dopar(lambda key, part: (key, part))
        assert [(k, plain(part)["x"]) for k, part in parts] == [("a", [3]), ("b", [1, 4]), (None, [2])]
        mixed = [make({{"a": [1], "b": ["x"]}}), make({{"z": []}}), make({{"b": [None], "a": [0.5]}})]
        assert plain(bound(mixed)) == {{"a": [1, 0.5], "b": ["x", None]}}
        assert plain(bound([make({{"a": [1]}}), make({{"b": [2]}})], "cbind")) == {{"a": [1], "b": [2]}}
        with pytest.raises(ValueError, match="iteration 1: it repeats the column 'a'"):
            bound([make({{"a": [1]}})] * 2, "cbind")
        joined = bound([frame["x"], frame["x"]], "c")
        assert (type(joined), len(joined)) == (type(frame["x"]), 8)
        sweep = foreach(n=[1, 2]).labeled().combine("rbind").dopar(lambda n: make({{"y": [n * 2]}}))
        assert plain(sweep) == {{"n": [1, 2], "y": [2, 4]}}
        sweep = foreach(n=[1, 2]).labeled().combine("rbind").dopar(lambda n: make({{"n": [1]}}))
        assert plain(sweep) == {{"n": [1, 2], "n_result": [1, 1]}}
        assert plain(par_apply(len, frame, 0)) == {{"k": [4], "x": [4]}}

        shards = partition(frame, "k")
        assert plain(shards.map(len).collect()) == {{"k": ["a", "b", None], "result": [1, 2, 1]}}
        assert plain(shards.map(lambda part: part[:1]).collect()) == {{"k": ["a", "b", None], "x": [3, 1, 2]}}
        print("all hold")
    """)
    assert output == "all hold"


@pytest.mark.parametrize(
    "grouped",
    [
        groups,
        pd.DataFrame.groupby,
        lambda frame, name: frame.groupby(frame[name] > 1),
        lambda frame, name: frame.groupby(level=0)[name],
    ],
)
def test_groups_of_an_old_pandas_are_refused(monkeypatch, grouped):
    monkeypatch.setattr(pd, "__version__", "2.3.3")
    with pytest.raises(ImportError, match=r"this is 2\.3\.3\. Run: pip install --upgrade pandas"):
        foreach(grouped(FRAME, "n")).dopar(lambda pair: pair)
