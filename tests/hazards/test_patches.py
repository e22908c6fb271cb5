"""What the caller has changed in libraries is in force in every worker, at every loop."""

import sys
import textwrap

import pytest

LIBRARY = """
    import random, threading, types
    from contextvars import ContextVar
    LIMIT = 1
    client = None
    options = types.SimpleNamespace(depth=1)
    scale = ContextVar("scale", default=1)
    def double(x): return 2 * x
    def use(x): return double(x) * LIMIT * options.depth * scale.get()
    class Tool:
        size = 1
        def apply(self, x): return x * self.size
        kinds = {}
        @classmethod
        def add_kind(cls, name, make):
            cls.kinds[name] = make
    PATH, TABLE, FLAGS = [], {"a": 1}, set()
    ALIAS = TABLE
    def set_limit(limit):
        global LIMIT
        LIMIT = limit
    def configure(depth, connection=None):
        global client
        options.depth = depth
        client = connection
    def register(name, value):
        assert name not in TABLE
        return _add_entry(name, value)
    def _add_entry(name, value):
        TABLE[name] = value
    def add_kind(name, make, to=Tool):
        to.add_kind(name, make)
    class set_options:
        def __init__(self, **options): self.old = dict(TABLE); TABLE.update(options)
        def __enter__(self): pass
        def __exit__(self, *_): TABLE.update(self.old)
    draws = random.Random()
    def set_state(state):
        global draws
        draws = random.Random(state)
    class Context:
        digits = property(lambda self: self.bits // 4, lambda self, n: setattr(self, "bits", 4 * n))
        def __reduce__(self): return int, ("no copies",)
    context = Context()
    context.digits = 1
"""
HEAD = """
import os
from parloop import foreach, make_cluster, register_backend
def check(body, expected):
    assert [body(x) for x in (1, 1)] == [expected] * 2, body(1)
    found = foreach([1, 1]).chunksize(1).dopar(body)
    assert found == [expected] * 2, found
"""


@pytest.fixture
def run(script):
    """Runs a script that can import `lib`, which is installed like any library."""
    folder = script.folder / "site-packages"
    folder.mkdir()
    (folder / "lib.py").write_text(textwrap.dedent(LIBRARY))

    def run(source, backend="cluster"):
        env = {"PYTHONPATH": str(folder)}
        return script(HEAD + textwrap.dedent(source), backend=backend, env=env)

    return run


@pytest.mark.parametrize(
    ("patch", "body", "before", "after"),
    [
        ("lib.LIMIT = 5", "lib.use(x)", 2, 10),
        ("from unittest.mock import patch\npatch('lib.LIMIT', 3).start()", "lib.use(x)", 2, 6),
        (
            "from unittest import mock\nmock.patch.object(lib, 'LIMIT', 3).start()",
            "lib.use(x)",
            2,
            6,
        ),
        ("lib.LIMIT += 2", "lib.use(x)", 2, 6),
        ("if True: a = 1; lib.options.depth = 3", "lib.use(x)", 2, 6),
        ("setattr(lib, 'LIMIT', 4)", "lib.use(x)", 2, 8),
        ("def configure():\n    lib.LIMIT = 5\nconfigure()", "lib.use(x)", 2, 10),
        ("lib.double = lambda x: 3 * x", "lib.use(x)", 2, 3),
        ("old = lib.double\nlib.double = wraps(old)(lambda x: old(x) + 1)", "lib.use(x)", 2, 3),
        ("from lib import Tool\nTool.size = 7", "lib.Tool().apply(x)", 1, 7),
        ("lib.Tool.extra = property(lambda _: 4)", "getattr(lib.Tool(), 'extra', 0)", 0, 4),
        ("old = math.sqrt\nmath.sqrt = lambda x: old(x) + 1", "math.sqrt(x)", 1, 2),
        ("import builtins\nbuiltins.UNIT = 3", "UNIT", None, 3),
        ("lib.PATH.append('x')", "len(lib.PATH)", 0, 1),
        ("lib.TABLE['a'] += 2", "lib.ALIAS['a']", 1, 3),
        ("lib.FLAGS.add(1); lib.LIMIT = 2", "lib.LIMIT * (x in lib.FLAGS)", 0, 2),
        ("lib.set_limit(5)", "lib.use(x)", 2, 10),
        ("from lib import configure as configure_lib\nconfigure_lib(3)", "lib.use(x)", 2, 6),
        ("lib.register('b', lambda: 4)", "lib.ALIAS.get('b', int)()", 0, 4),
        ("lib.add_kind('b', abs)", "list(lib.Tool.kinds)", [], ["b"]),
        ("lib.set_options(a=2)", "lib.ALIAS['a']", 1, 2),
        ("lib.context.digits = 500", "lib.context.bits", 4, 2000),
        ("from lib import context\ncontext.digits = 2", "context.bits", None, 8),
        ("from lib import scale\nscale.set(4)", "lib.use(x) + 0 * scale.get()", None, 8),
    ],
)
def test_changes_to_a_library(backend, run, script, patch, body, before, after):
    first = "" if before is None else f"check(body, {before})"
    source = f"import lib, math\nfrom functools import wraps\nbody = lambda x: {body}\n"
    run(f"{source}{first}\n{patch}\ncheck(body, {after})\ncheck(body, {after})", backend.name)
    assert not script.errors


def test_a_patch_follows_its_variables_and_ends_when_it_is_undone(backend, run):
    source = """
        import lib
        old = lib.double
        lib.double = lambda x: factor * x
        lib.added = 1
        for factor in 3, 4:
            check(lib.use, factor)
        lib.double = old
        del lib.added
        check(lambda x: (lib.use(x), hasattr(lib, "added")), (2, False))
    """
    run(source, backend.name)


def test_a_helper_module_that_configures_a_library(backend, run, script):
    (script.folder / "helper.py").write_text("import lib\nlib.LIMIT = 5\nuse = lib.use")
    source = """
        import importlib, pathlib, helper
        check(helper.use, 10)
        pathlib.Path("helper.py").write_text("import lib as other; other.options.depth = 3")
        importlib.reload(helper)
        check(helper.use, 30)
    """
    run(source, backend.name)


def test_a_library_is_patched_when_a_body_imports_it_and_not_before(run):
    source = """
        import sys, lib
        lib.LIMIT = 5
        def late(x):
            import lib
            return lib.use(x)
        print(foreach([1, 1]).chunksize(1).dopar(lambda _: "lib" in sys.modules))
        check(late, 10)
    """
    assert run(source) == "[False, False]"


def test_an_old_library_that_needs_shims_to_be_imported(backend, run, script):
    old = "import lib\nfrom collections import Sized\nSIZE = lib.OLD\ndef f(x): return SIZE"
    (script.folder / "site-packages" / "old.py").write_text(old)
    source = """
        import collections.abc, lib
        collections.Sized = collections.abc.Sized
        lib.OLD = 4
        import old
        class Mine: pass
        lib.Mine = Mine
        check(lambda x: (old.f(x), lib.Mine is Mine), (4, True))
    """
    run(source, backend.name)
    assert not script.errors


def test_what_each_worker_was_told_to_assign_stays(run):
    source = """
        import lib
        def configure():
            lib.LIMIT = 5
        with make_cluster(2) as cluster, register_backend(cluster):
            cluster.call(configure)
            print(*(foreach([1, 1]).chunksize(1).dopar(lib.use) for _ in range(2)))
            lib.LIMIT = 3
            check(lib.use, 6)
    """
    assert run(source) == "[10, 10] [10, 10]"


@pytest.mark.parametrize("change", ["lib.LIMIT = {}", "lib.set_limit({})"])
def test_workers_may_configure_a_library_before_the_caller_has_it(run, change):
    source = f"""
        def configure():
            import lib
            {change.format(5)}
        with make_cluster(2) as cluster, register_backend(cluster):
            cluster.call(configure)
            import lib
            print(foreach([1, 1]).chunksize(1).dopar(lib.use))
            for limit in 3, 1:
                {change.format("limit")}
                check(lib.use, 2 * limit)
    """
    assert run(source) == "[10, 10]"


def test_a_value_that_cannot_be_sent_is_named_if_the_body_needs_it(run, script):
    source = """
        import lib, threading
        lib.client = threading.Lock()
        check(lib.use, 2)
        def connect():
            lib.client = threading.Lock()
        print(foreach([1]).setup(_=connect).dopar(lambda x, _: lib.client.locked()), flush=True)
    """
    assert run(source) == "[False]"
    assert not script.errors
    run(source + "    foreach([1]).dopar(lambda x: lib.client is None)")
    assert "do not get what you have assigned to `lib.client`" in script.errors


def test_a_pandas_accessor_and_method(backend, run):
    source = """
        import dataclasses, pandas as pd
        @dataclasses.dataclass
        class Summary:
            total: int
        @pd.api.extensions.register_dataframe_accessor("geo")
        class Geo:
            def __init__(self, frame): self.frame = frame
            def summary(self): return Summary(int(self.frame.a.sum()))
        pd.Series.span = lambda series: series.max() - series.min()
        check(lambda x: pd.DataFrame({"a": [x, 5]}).geo.summary(), Summary(6))
        check(lambda x: pd.Series([x, 5]).span(), 4)
    """
    run(source, backend.name)


def test_assignments_to_the_users_own_data_are_not_touched(run):
    source = """
        import pandas as pd
        class Touchy:
            def __getattribute__(self, name): raise AssertionError(name)
        frame, touchy = pd.DataFrame({"a": [1, 2]}), Touchy()
        frame.columns = ["b"]
        frame.index.name = "n"
        touchy.size = 1
        check(abs, 1)
    """
    run(source)


def test_code_on_the_command_line(script):
    code = (
        "import string, parloop; string.digits = 'abc'; "
        "print(parloop.times(1).dopar(lambda: string.digits, backend='cluster'))"
    )
    source = f"import subprocess; subprocess.run([{sys.executable!r}, '-c', {code!r}])"
    assert script(source) == "['abc']"


def test_each_worker_may_register_what_the_caller_has_registered(run):
    source = """
        import lib
        def prepare():
            lib.register("b", 2)
        prepare()
        with make_cluster(2) as cluster, register_backend(cluster):
            cluster.call(prepare)
            check(lambda x: lib.TABLE["b"], 2)
    """
    run(source)


def test_a_change_to_a_container_ends_with_its_block(backend, run):
    source = """
        import lib
        def body(x): return lib.ALIAS["a"], lib.PATH[:], "b" in lib.TABLE
        with lib.set_options(a=2, b=3):
            lib.PATH.append("x")
            check(body, (2, ["x"], True))
        del lib.PATH[0], lib.TABLE["b"]
        check(body, (1, [], False))
    """
    run(source, backend.name)


def test_a_setter_does_not_make_workers_draw_alike_or_work_by_halves(run):
    source = """
        import lib, threading
        lib.set_state(1)
        lib.configure(3, connection=threading.Lock())
        with make_cluster(2) as cluster:
            draws, depths = zip(*cluster.call(lambda: (lib.draws.random(), lib.options.depth)))
        print(len(set(draws)), depths)
    """
    assert run(source) == "2 (1, 1)"


@pytest.mark.parametrize(
    "program",
    [
        """
        import xml.etree.ElementTree as ET
        ET.register_namespace("g", "urn:g")
        def body(x): return ET.tostring(ET.Element("{urn:g}a"))
        """,
        """
        import sqlite3
        sqlite3.register_converter("loud", bytes.upper)
        def body(x): return sqlite3.connect("", detect_types=2).execute('select ? as "a [loud]"', "a").fetchall()
        """,
        """
        import pandas as pd, tqdm
        tqdm.tqdm.pandas(disable=True)
        def body(x): return pd.Series([x]).progress_apply(str).groupby([0]).progress_apply(len).tolist()
        """,
        """
        import polars as pl
        pl.Config.set_float_precision(2)
        @pl.api.register_expr_namespace("my")
        class My:
            def __init__(self, value): self.third = value / 3
        def body(x): return str(pl.select(pl.lit(x).my.third))
        """,
        """
        import matplotlib as mpl
        mpl.colors.get_named_colors_mapping()["b"] = "#123456"
        def body(x): return mpl.colors.to_hex("b")
        """,
    ],
    ids=["ElementTree", "sqlite3", "tqdm", "polars", "matplotlib"],
)
def test_changes_to_real_libraries(run, script, program):
    run(textwrap.dedent(program) + "check(body, body(1))")
    assert not script.errors


def test_a_plug_in_that_acts_by_being_imported(run, script):
    plug_in = """
        import matplotlib as mpl, pandas as pd
        mpl.colormaps.register(mpl.colors.ListedColormap(["red"], name="plain"))
        def twice(series): return 2 * series
        pd.Series.twice = twice
    """
    (script.folder / "site-packages" / "plug_in.py").write_text(textwrap.dedent(plug_in))
    source = """
        import sys, matplotlib as mpl, pandas as pd, plug_in
        check(lambda x: mpl.colormaps["plain"](0.0), (1, 0, 0, 1))
        print(foreach([1, 1]).chunksize(1).dopar(lambda x: pd and "plug_in" in sys.modules))
        check(lambda x: pd.Series([x]).twice()[0], 2)
    """
    assert run(source) == "[False, False]"
    assert not script.errors


def test_a_library_with_a_logger_class_of_its_own(run, script):
    library = """
        import logging
        class Special(logging.Logger):
            def prepare(self): pass
        logging.setLoggerClass(Special)
        logging.getLogger("special").prepare()
        logging.setLoggerClass(logging.Logger)
        def level(x): return logging.getLogger("special.part").getEffectiveLevel()
    """
    (script.folder / "site-packages" / "special.py").write_text(textwrap.dedent(library))
    source = """
        import logging, special
        logging.getLogger("special").setLevel(5)
        logging.getLogger("own").setLevel(7)
        check(lambda x: logging.getLogger("own.part").getEffectiveLevel(), 7)
        check(special.level, 5)
    """
    run(source)


def test_what_the_caller_takes_out_of_a_set_is_gone_in_workers(run):
    source = """
        import lib
        for size in range(1, 40):
            lib.FLAGS.clear()
            lib.FLAGS.update(f"{size} {n}" for n in range(size))
            check(lambda x: len(lib.FLAGS), size)
    """
    run(source)
