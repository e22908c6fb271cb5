import asyncio
import inspect
import marshal
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from parloop import CheckpointError, foreach, last_run, times
from parloop.transport import definitions
from parloop.transport.bytecode import inner_code, looks_native
from parloop.transport.digest import Digest, of_variable
from parloop.transport.steady_digest import SteadyDigest

SAMPLE = Path(__file__).parent.parent / "data" / "format-1.checkpoint"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "nouveau dossier é" / "state?#.db"


@pytest.fixture(params=["sequential", "fork", "cluster"])
def run(request):
    return lambda loop, body: loop.dopar(body, backend=request.param, workers=2)


def moment(*_):
    return time.time_ns()


def test_failures_are_not_stored_and_finished_work_is(run, path, tmp_path):
    def body(i):
        if i == 3 and not (tmp_path / "fixed").exists():
            time.sleep(0.2)
            raise OSError
        return moment()

    loop = foreach(range(6)).checkpoint(path)
    with pytest.raises(OSError):
        run(loop, body)
    finished = last_run().partial
    (tmp_path / "fixed").touch()
    results = run(loop, body)
    assert {i: results[i] for i in finished} == finished
    assert {0, 1, 2} <= finished.keys()
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(path.parent.iterdir()) == [path]


def test_results_are_stored_under_their_variables_values(run, path):
    frame = pd.DataFrame(
        {
            "s": ["x", None],
            "t": pd.date_range("2020", periods=2),
            "c": pd.Categorical("ab"[n] for n in (0, 1)),
        }
    )
    values = [1, 1.0, True, "1", (1,), [1], {"a", "b"}, np.ones(2), frame, abs, lambda: 1, 1]
    first = run(foreach(x=values).checkpoint(path), lambda x: moment())
    assert len(set(first)) == len(values)
    values[8] = frame.copy()
    second = run(foreach(x=[frame[::-1], *values]).checkpoint(path), lambda x: moment())
    assert second[1:] == first
    assert second[0] > max(first)


@pytest.mark.parametrize("how", ["+", "c", "max", list, lambda a, b: a - b])
def test_any_combiner_and_nesting(run, path, how):
    def loop(size):
        return foreach(i=range(size)).foreach(j=lambda i: range(i * 70)).combine(how)

    run(loop(3).checkpoint(path), lambda i, j: i / (j + 1))
    resumed = run(loop(5).checkpoint(path), lambda i, j: i / (j + 1))
    assert resumed == loop(5).do(lambda i, j: i / (j + 1))


def test_streams_and_repetitions(run, path):
    first = list(times(3).checkpoint(path).stream(moment))
    assert run(times(5).checkpoint(path), moment)[:3] == first


def test_draws_are_kept(run, path):
    def draw(x):
        return np.random.rand()

    run(foreach(x="bc").seed(1).checkpoint(path), draw)
    assert run(foreach(x="bcd").seed(1).checkpoint(path), draw) == foreach(x="bcd").seed(1).do(draw)
    assert run(foreach(x="abc").seed(1).checkpoint(path), draw) == foreach(x="abc").seed(1).do(draw)
    with pytest.raises(CheckpointError, match=r"seed.* has changed"):
        run(foreach(x="bc").seed(2).checkpoint(path), draw)


def test_a_failed_run_with_a_captured_generator_resumes(run, path, tmp_path):
    generator = np.random.default_rng(1)

    def body(i):
        return generator.random() / (i < 2 or (tmp_path / "fixed").exists())

    with pytest.raises(ZeroDivisionError):
        run(foreach(range(4)).checkpoint(path), body)
    (tmp_path / "fixed").touch()
    resumed = run(foreach(range(4)).checkpoint(path), body)
    generator = np.random.default_rng(1)
    assert resumed == foreach(range(4)).do(body)


PROGRAM = """
    import dataclasses, functools, pathlib, time, numpy as np, parloop
    TAGS, DATA, TABLE = {"a", "b", "c"}, np.arange(9), pathlib.Path("table.csv")
    @dataclasses.dataclass
    class Row:
        moment: int
        def scale(self): return 2
    @functools.cache
    def helper(i): return i + 1
    def body(i): return Row(time.time_ns() + 0 * len(TAGS) * int(DATA[helper(i)]) * len(TABLE.name))
    try:
        rows = parloop.foreach(range(3)).checkpoint("run.db").dopar(body)
        print(rows, type(rows[0]) is Row)
    except parloop.CheckpointError as error:
        print(error)
"""


def test_nothing_stale_is_served(script):
    (script.folder / "table.csv").write_text("1")
    first = script(PROGRAM)
    assert first.endswith("True")
    assert script("\n    # moved down" + PROGRAM, backend="cluster") == first
    for old, new in [
        ("i + 1", "i + 2"),
        ("arange(9)", "arange(8)"),
        ("return 2", "return 3"),
        ('"c"', '"d"'),
    ]:
        message = script(PROGRAM.replace(old, new))
        assert "code or captured data has changed" in message
        assert "delete the file" in message
    keep = message[message.index("version=") : message.index("). To redo")]
    assert (
        script(PROGRAM.replace('"run.db"', f'"run.db", {keep}').replace("i + 1", "i + 2")) == first
    )
    (script.folder / "table.csv").write_text("22")
    assert "table.csv has changed" in script(PROGRAM)


def test_a_version_stands_for_code_data_and_seed(run, path):
    first = run(times(2).checkpoint(path, version="1"), moment)
    assert run(times(2).checkpoint(path, version="1"), lambda: 0) == first
    for version in "2", None:
        with pytest.raises(CheckpointError, match="written with version='1'"):
            run(times(2).checkpoint(path, version=version), moment)


@pytest.mark.parametrize("kind", [str, Path])
def test_an_edited_input_file_is_done_again_but_outputs_do_not_count(run, path, tmp_path, kind):
    sources, log = [tmp_path / "a", tmp_path / "b"], tmp_path / "log"
    for file in *sources, log:
        file.write_text("")

    def body(source, target):
        with log.open("a") as file:
            file.write(".")
        return Path(target).write_text(Path(source).read_text())

    loop = foreach(source=list(map(kind, sources)), target=[kind(f"{s}.out") for s in sources])
    assert run(loop.checkpoint(path), body) == run(loop.checkpoint(path), body) == [0, 0]
    sources[1].write_text("new")
    assert (run(loop.checkpoint(path), body), log.read_text()) == ([0, 3], "...")


def test_caches_and_call_logs_are_not_captured_data(path):
    cache, calls = {}, []

    @dataclass
    class Local:
        value: int

    def body(i):
        calls.append(i)
        if i not in cache:
            cache[i] = Local(i)
        return cache[i]

    foreach(range(2)).checkpoint(path).do(body)
    assert foreach(range(3)).checkpoint(path).do(body) == [Local(0), Local(1), Local(2)]
    assert calls == [0, 1, 2]


def sql(statement):
    def change(path):
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute(statement)

    return change


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("my thesis\n" * 500), "not a parloop checkpoint"),
        (lambda path: path.write_text("x"), "not a parloop checkpoint"),
        (sql("PRAGMA application_id = 0"), "not a parloop checkpoint"),
        (sql("PRAGMA user_version = 99"), "format 99.*Upgrade"),
        (lambda path: os.truncate(path, path.stat().st_size // 2), "corrupt"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"zzzz", b"zyzz")), "corrupt"),
        (sql("DROP TABLE about"), "corrupt"),
    ],
)
def test_an_unusable_file_is_refused_and_left_alone(path, spoil, message):
    loop = times(50).checkpoint(path)
    loop.do(lambda: "z" * 500)
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(CheckpointError, match=message):
        loop.dopar(lambda: "z" * 500)
    assert path.read_bytes() == before


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(CheckpointError, match="cannot be opened"):
        times(1).checkpoint(tmp_path).do(int)


def test_a_file_in_use_is_refused(path):
    running = times(500).checkpoint(path).stream(int)
    next(running)
    with pytest.raises(CheckpointError, match="locked by another run"):
        times(1).checkpoint(path).do(int)
    code = f"import parloop; parloop.times(1).checkpoint({str(path)!r}).do(int)"
    other = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=False
    )
    assert "locked by another run" in other.stderr
    running.close()
    assert times(1).checkpoint(path).do(int) == [0]


def test_a_full_disk_keeps_what_was_stored(script):
    output = script("""
        import resource, signal, time, parloop
        def run(count): return parloop.times(count).checkpoint("db").dopar(lambda: (time.time(), bytes(20_000)))
        first = run(2)
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, -1))
        try:
            run(40)
        except parloop.CheckpointError as error:
            print("full disk" in str(error), len(parloop.last_run().partial))
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        print(run(40)[:2] == first)
    """)
    assert output.split() == ["True", "40", "True"]


@pytest.mark.parametrize(
    "first_run",
    [
        "loop.when(lambda: False).do(bytes)",
        "loop.do(lambda: os._exit(0))",
        "limit_files(1000); loop.do(lambda: bytes(20_000))",
    ],
)
def test_a_run_that_stored_nothing_leaves_a_usable_file(script, first_run):
    start = """
        import os, resource, signal, parloop
        def limit_files(size):
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, -1))
        loop = parloop.times(3).checkpoint("db", version="1")
    """
    script(f"""{start}
        try:
            {first_run}
        except parloop.CheckpointError as error:
            assert "full disk" in str(error)
    """)
    again = f"{start}\n        print(loop.do(lambda: 1), loop.do(lambda: 2))"
    assert script(again) == "[1, 1, 1] [1, 1, 1]"


def sample_loop(path):
    keys = [1, 1, 2.5, "é", (None, b"x"), {"k": [1]}, {1, 2}, np.arange(3), Path("no such file")]
    return foreach(key=keys).foreach([0]).checkpoint(path, version="sample")


def test_format_1_still_opens(tmp_path):
    """The sample was written by `sample_loop(SAMPLE).do(lambda key, _: np.array([len(repr(key))]))`."""
    results = sample_loop(shutil.copy(SAMPLE, tmp_path)).do(lambda key, _: pytest.fail("ran again"))
    assert np.ravel(results).tolist() == [1, 1, 3, 3, 12, 10, 6, 16, 25]


def test_a_result_with_the_code_of_another_python_is_made_again(tmp_path):
    """Python 3.11 wrote the sample. Its results are a string, a function and an object."""
    path = shutil.copy(SAMPLE.with_name("format-1-python-3.11.checkpoint"), tmp_path)
    loop = foreach(range(3)).checkpoint(path, version="sample")
    for body in lambda n: lambda: n, lambda _: pytest.fail("ran again"):
        kept, *again = loop.do(body)
        assert (kept, [function() for function in again]) == ("kept", [1, 2])


@pytest.mark.parametrize("name", [None, 0, "größe"])
@pytest.mark.parametrize("digest", [Digest, SteadyDigest])
def test_a_number_has_the_key_that_its_format_gives_it(name, digest):
    for value in 0, -1, 2**31, -(10**40), 0.0, -0.0, 1.5, float("nan"), True:
        assert of_variable(name, value, digest) == (digest().of((name, value)), [], [])


def test_stored_code_counts_by_the_python_that_compiled_it(tmp_path, monkeypatch):
    loop = foreach([0]).checkpoint(tmp_path / "done", version="1")
    loop.do(lambda _: lambda: "old")
    monkeypatch.setattr(definitions, "_PYTHON", (4, 0))
    assert loop.do(lambda _: lambda: "new")[0]() == "new"


def test_code_that_this_python_stored_without_a_version_is_recognised():
    modules = [compile(inspect.getsource(m), "", "exec") for m in (inspect, asyncio.tasks)]
    for code in modules:
        modules += inner_code(code)
        assert looks_native(marshal.dumps(code)), code


def test_an_outer_buffer_that_is_refilled_counts_by_its_contents(tmp_path):
    def refilled(numbers):
        buffer = np.zeros(2)
        for buffer[:] in numbers:
            yield buffer

    def run(numbers):
        loop = foreach(row=refilled(numbers)).foreach(n=range(2)).checkpoint(tmp_path / "done")
        return loop.do(lambda row, n: row[0] + n)

    assert run([10, 20]) == [[10, 11], [20, 21]]
    assert run([10, 30]) == [[10, 11], [30, 31]]


@pytest.mark.parametrize("holder", [threading.local, partial(ContextVar, "scale")])
def test_a_change_in_thread_state_is_a_change_in_captured_data(tmp_path, holder):
    state = holder()
    change = getattr(state, "set", partial(setattr, state, "scale"))
    loop = foreach(x=range(3)).checkpoint(tmp_path / "c")

    def body(x):
        return x * (state.get() if isinstance(state, ContextVar) else state.scale), time.time()

    change(2)
    assert loop.dopar(body) == loop.dopar(body)
    change(3)
    with pytest.raises(CheckpointError, match="context variable or thread-local data has changed"):
        loop.dopar(body)


def test_thread_state_that_the_body_sets_does_not_outdate_a_checkpoint(tmp_path):
    cache, current = threading.local(), ContextVar("current")

    def body(x):
        current.set(x)
        if not hasattr(cache, "table"):
            cache.table = [1, 2, 3]
        return cache.table[x], time.time()

    loop = foreach(x=range(3)).checkpoint(tmp_path / "c")
    assert loop.do(body) == loop.do(body)


def test_a_change_in_a_table_that_only_sql_names(script):
    source = """
        import duckdb, pandas as pd, parloop, pytest, sqlite3
        loop = parloop.times(1).checkpoint("c")
        def body(): return duckdb.sql("select sum(x) from sales").fetchall()[0]
        sales = pd.DataFrame({"x": [1]})
        assert loop.do(body) == loop.do(body) == [(1,)]
        sales["x"] = 2
        with pytest.raises(parloop.CheckpointError, match="named in SQL has changed"):
            loop.do(body)
        with sqlite3.connect("c") as database:  # as it was written before the row existed
            database.execute("delete from about where name = 'tables'")
        database.close()
        print(loop.do(body))
    """
    assert script(source) == "[(1,)]"
