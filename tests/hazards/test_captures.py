"""What a body takes from outside: containers that it writes to, handles, and quoted names."""

import csv
import functools
import itertools
import logging
import re
import socket
import sqlite3
import threading
import time
import warnings
from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression

import parloop
from parloop import CaptureError, ParloopWarning, TransferError, foreach, shared

cutoff = 3
progress = 0


class Tally:
    def __init__(self):
        self.seen = []
        self.total = 0

    def note(self, i):
        self.seen.append(i)

    def add(self, i):
        self.total += i


def push(target, value):
    target.append(value)


def lost_writes():
    out, table, array, tally = [], {}, np.zeros((4, 2)), Tally()
    groups, counts, frame = defaultdict(list), Counter(), pd.DataFrame({"x": range(4)})
    total = 0

    def item(i):
        table[i] = i

    def cell(i):
        array[i][0] = i

    def part(i):
        array[i : i + 1] += 1

    def count(i):
        counts[i % 2] += 1

    def tally_by_get(i):
        table[i] = table.get(i, 0) + 1

    def located(i):
        frame.loc[i, "x"] = 0

    def enclosing(i):
        nonlocal total
        total += i

    def module_level(i):
        global progress
        progress = i

    def aliased(i):
        mine = out
        if i:
            mine.extend([i])

    def by_default(i, into=out):
        into.append(i)

    def ufunc(i):
        np.add(i, 1, out=array[i])

    @functools.wraps(item)
    def decorated(*args, **kwargs):
        return item(*args, **kwargs)

    return [
        ("out", lambda i: out.append(*[i])),
        ("table", decorated),
        ("out", lambda i: out.append(i)),
        ("out", lambda i: push(out, i)),
        ("out", aliased),
        ("into", by_default),
        ("groups", lambda i: groups[i].append(i)),
        ("tally.seen", lambda i: tally.note(i)),
        ("self.total", tally.add),
        ("partial", functools.partial(push, out)),
        ("table", item),
        ("table", tally_by_get),
        ("array", cell),
        ("array", part),
        ("array", ufunc),
        ("counts", count),
        ("frame", located),
        ("total", enclosing),
        ("progress", module_level),
    ]


@pytest.mark.parametrize(("name", "body"), lost_writes())
def test_a_write_that_would_be_lost_is_an_error(backend, name, body):
    with pytest.raises(CaptureError, match=f"`[^`]*{name}.*Return the value.*shared"):
        foreach(range(4)).dopar(body)


def test_a_method_as_the_body_is_named_by_its_variable(backend):
    collected = []
    with pytest.raises(CaptureError, match="`collected`"):
        foreach(range(4)).dopar(collected.append)


def test_a_body_that_turns_out_to_return_nothing_is_an_error_at_the_end(backend):
    out = []
    with pytest.warns(ParloopWarning), pytest.raises(CaptureError, match="`out`"):
        foreach(range(4)).dopar(lambda i: out.append(i) or time.sleep(0))


def test_changing_only_the_input_is_an_error(backend, tmp_path):
    def fill(record):
        record["b"] = abs(record["a"])

    def scale(row):
        row *= 2

    def fill_and_save(record):
        record["b"] = 1
        (tmp_path / "saved").write_text(str(record))

    for inputs, body in ([{"a": 1}], fill), (np.ones((2, 2)), scale), ([[]], lambda x: x.append(1)):
        with pytest.raises(CaptureError, match=r"changes its input `\w+`.*return"):
            foreach(inputs).dopar(body)
    foreach([{}]).dopar(fill_and_save)
    assert (tmp_path / "saved").read_text() == "{'b': 1}"


def test_do_writes_as_the_plain_loop_does():
    out = []
    foreach(range(3)).do(lambda i: out.append(i))
    assert out == [0, 1, 2]


def test_a_cache_gives_one_warning(backend, tmp_path):
    cache = {}

    def square(n):
        if n not in cache:
            cache[n] = n * n
        return cache[n]

    def save(n):
        (tmp_path / str(n)).write_text(str(square(n)))

    for body, expected in (square, [0, 1, 4]), (save, [None] * 3):
        with pytest.warns(ParloopWarning, match="`cache`") as caught:
            assert foreach(range(3)).dopar(body) == expected
        assert [warning.filename for warning in caught] == [__file__]


def test_ordinary_bodies_draw_no_alarm(backend, tmp_path):
    logger, pattern, names = logging.getLogger("quiet"), re.compile("a+"), ["b", "a"]
    frame, matrix, options = pd.DataFrame({"x": range(4)}), np.ones((4, 2)), {"k": 1}
    model, settings = LinearRegression(), SimpleNamespace(tags={"a"})

    @functools.cache
    def cached(n):
        return n

    def body(i):
        found = []
        found.append(pattern.findall("aab"))
        [found.append(name) for name in names]
        logger.debug("at %d", i)
        mine = dict(options)
        mine["k"] = i
        copy = names.copy()
        copy.sort()
        chosen = frame[frame["x"] > 1]
        chosen["y"] = 1
        rows = matrix[[0, 1]]
        rows[0] = 5
        rows -= 1
        total = options["k"]
        total += cached(i)
        np.add(matrix, 1), frame.add(1), frame.sort_values("x"), settings.tags.union("b")
        model.fit(matrix, range(4)).score(matrix, range(4))
        with open(tmp_path / f"{i}.txt", "w") as file:
            file.write(f"{Path(file.name).stem}~{total}")

    with warnings.catch_warnings():
        warnings.simplefilter("error", ParloopWarning)
        foreach(range(3)).dopar(body)
    assert (tmp_path / "2.txt").read_text() == "2~3"


def test_shared_arrays_take_writes(backend, tmp_path):
    out, copied = shared(shape=(6, 2), dtype=int), shared(np.arange(6.0))
    column = out[::-1, 1]
    mapped = np.memmap(tmp_path / "map", "int32", "w+", offset=8, shape=8)[2:]

    def body(i):
        column[i] = mapped[i] = i
        copied[i] *= 2
        mapped.flush()

    foreach(range(6)).dopar(body)
    foreach(row=out).dopar(lambda row: row.__setitem__(0, 9))
    assert out.T.tolist() == [[9] * 6, [5, 4, 3, 2, 1, 0]]
    assert (copied.tolist(), mapped.tolist()) == ([0, 2, 4, 6, 8, 10], list(range(6)))


def test_results_that_depend_on_earlier_iterations_are_refused(backend):
    model, data, generator = LinearRegression(), np.arange(4.0), np.random.default_rng(1)

    def fit_and_return(i):
        model.fit(data[:, None], data * i)
        return i, model

    def permuted(i):
        generator.shuffle(data)
        return data[0]

    def refill(i):
        data[:] = i
        return data

    for name, body in [
        ("model", lambda i: model.fit(data[:, None], data * i)),
        ("model", fit_and_return),
        ("data", permuted),
        ("data", refill),
    ]:
        with pytest.raises(CaptureError, match=f"`{name}`.*copy"):
            foreach(range(4)).dopar(body)
    fits = foreach(range(3)).dopar(lambda i: clone(model).fit(data[:, None], data * i))
    assert [round(fit.coef_[0]) for fit in fits] == [0, 1, 2]


def test_handles_are_refused_by_name(backend, tmp_path):
    path = tmp_path / "rows.txt"
    path.write_text("a\nb\n")
    database = sqlite3.connect(":memory:")
    with path.open() as source, path.open("a") as log, socket.socket() as server:
        writer, holder, tickets = (
            csv.DictWriter(log, ["i"]),
            SimpleNamespace(file=log),
            itertools.count(),
        )
        for name, body in [
            ("source", lambda i: (source.seek(2 * i), source.readline())),
            ("log", lambda i: print(i, file=log)),
            ("writer", lambda i: writer.writerow({"i": i})),
            ("holder.file", lambda i: holder.file.write("x")),
            ("server", lambda i: server.send(b"x")),
            ("database", lambda i: database.execute("select 1").fetchone()),
        ]:
            with pytest.raises(CaptureError, match=rf"`{name}` .*\.setup"):
                foreach(range(2)).dopar(body)
        with pytest.raises(CaptureError, match="`tickets` is an iterator"):
            foreach(range(2)).dopar(lambda i: next(tickets))
    database.close()
    assert path.read_text() == "a\nb\n"


def test_setup_gives_each_worker_its_own_connection(backend):
    loop = foreach(i=range(6)).setup(database=lambda: sqlite3.connect(":memory:"))
    rows = loop.dopar(lambda i, database: database.execute("select ? * 2", (i,)).fetchone()[0])
    assert rows == [0, 2, 4, 6, 8, 10]


def test_a_failing_setup_is_raised_whatever_the_policy(backend):
    with pytest.raises(ZeroDivisionError) as caught:
        foreach(range(4)).setup(x=lambda: 1 / 0).errors("pass").dopar(lambda i, x: i)
    assert caught.value.__notes__ == ["Raised by .setup(x=...)."]


def test_a_file_inside_a_librarys_object_is_read_at_a_private_position(tmp_path):
    np.savez(tmp_path / "data.npz", **{f"a{n}": np.full(5000, n) for n in range(200)})
    with np.load(tmp_path / "data.npz") as archive:
        means = foreach(range(200)).dopar(lambda n: archive[f"a{n}"].mean(), backend="fork")
    assert means == list(range(200))


def test_what_cannot_be_pickled_is_named():
    lock, tally = threading.Lock(), Tally()
    tally.parts = {"guard": threading.Lock()}

    def helper():
        return lock.locked()

    for name, body in [
        ("lock", lambda i: helper()),
        (r"tally.parts\['guard'\]", lambda i: tally.total),
    ]:
        with pytest.raises(TransferError, match=rf"`{name}` cannot be sent.*\.setup"):
            foreach(range(2)).dopar(body, backend="cluster")
    with pytest.raises(TransferError, match="`item` cannot be sent to a worker for iteration 1"):
        foreach(item=[0, lock]).dopar(lambda item: 0, backend="cluster")


def test_names_inside_queries(backend):
    frame = pd.DataFrame({"x": [1.0, 2, 4, 8], "y": [0.0, 1, 2, 3]})
    query = "x > @cutoff"
    assert foreach([0, 1]).dopar(lambda n: len(frame.query("x > @cutoff + @n"))) == [2, 1]
    assert foreach([0]).dopar(lambda _: len(frame.query(query))) == [2]
    assert foreach([0]).dopar(lambda _: eval("cutoff + 1")) == [4]


def test_names_inside_formulas(backend, script):
    source = """
        import numpy as np, pandas as pd, statsmodels.formula.api as smf
        from parloop import foreach
        frame = pd.DataFrame({"x": [1.0, 2, 4, 8], "y": [0.0, 1, 2, 3]})
        fits = foreach([0]).dopar(lambda _: smf.ols("y ~ np.log2(x)", frame).fit().params)
        fits += foreach(["y ~ np.log2(x)"]).dopar(lambda text: smf.ols(text, frame).fit().params)
        print(*(round(fit.iloc[1], 6) for fit in fits))
    """
    assert script(source, backend=backend) == "1.0 1.0"


def test_export(backend):
    loop = foreach(["a", "b"]).export(limit_a=1, limit_b=2)
    for run in loop.dopar, loop.do:
        assert run(lambda letter: eval("limit_" + letter)) == [1, 2]
    assert "limit_a" not in globals()


def test_inputs_that_change_after_they_are_yielded(backend):
    def reusing(buffer, fill):
        for n in range(40):
            fill(buffer, n)
            yield n, buffer

    for buffer, fill, read in [
        (np.zeros(2), np.ndarray.fill, lambda b: b[0]),
        ({"in": [0]}, lambda b, n: b["in"].__setitem__(0, n), lambda b: b["in"][0]),
        (Tally(), lambda b, n: setattr(b, "total", n), lambda b: b.total),
    ]:
        results = foreach(reusing(buffer, fill)).dopar(lambda n, b, read=read: read(b))
        assert results == list(range(40))
    groups = itertools.groupby(range(9), lambda n: n // 3)
    assert foreach(groups).dopar(lambda key, group: sum(group)) == [3, 12, 21]


@pytest.mark.parametrize("size", [10, 250_000])
def test_a_body_may_change_its_own_input(backend, size):
    def body(array):
        array += 1
        return array.mean()

    assert foreach([np.zeros(size), np.ones(2 * size)[::2]]).dopar(body) == [1, 2]


def test_a_large_capture_is_sent_once_per_worker(tmp_path):
    class Marked(dict):
        def __reduce__(self):
            with open(tmp_path / "pickled", "a") as file:
                file.write("x")
            return dict, (dict(self),)

    table = Marked({n: n for n in range(1000)})
    loop = foreach(range(1000)).chunksize(10).combine("+")
    assert loop.dopar(lambda n: table[n], backend="cluster") == sum(range(1000))
    assert (tmp_path / "pickled").read_text() == "x"


def test_worker_outside_a_loop():
    assert parloop.worker()[:2] == (0, 1)
