"""What the caller has assigned to libraries is in force in every worker, at every loop."""

import sys
import textwrap

import pytest

LIBRARY = """
    import threading, types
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
        ("from lib import scale\nscale.set(4)", "lib.use(x) + 0 * scale.get()", None, 8),
    ],
)
def test_assignments_to_a_library(backend, run, script, patch, body, before, after):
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


def test_workers_may_configure_a_library_before_the_caller_has_it(run):
    source = """
        def configure():
            import lib
            lib.LIMIT = 5
        with make_cluster(2) as cluster, register_backend(cluster):
            cluster.call(configure)
            import lib
            print(foreach([1, 1]).chunksize(1).dopar(lib.use))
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
