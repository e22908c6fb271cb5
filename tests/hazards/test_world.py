"""The caller's code and settings are current in every worker, at every loop."""

import calendar
import csv
import decimal
import importlib
import logging
import mimetypes
import os
import socket
import sys
import tempfile
import threading
import warnings
import xml.dom.minidom
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import sklearn

from parloop import foreach, make_cluster, times, worker


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes one of the user's modules, and imports or reloads it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    before = set(sys.modules)

    def write(name, source):
        path = tmp_path / f"{name.replace('.', '/')}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(source)
        importlib.invalidate_caches()
        is_loaded = name in sys.modules
        return importlib.reload(sys.modules[name]) if is_loaded else importlib.import_module(name)

    yield write
    for name in set(sys.modules) - before:
        if name.startswith("user_"):
            del sys.modules[name]


def once(body):
    (result,) = set(times(2).chunksize(1).dopar(body))
    return result


def test_workers_run_the_code_that_the_caller_has(backend, module, tmp_path):
    helper = module("user_helper", "def f(): return 1")
    assert once(lambda: helper.f()) == once(helper.f) == 1
    module("user_helper", "def f(): return 2")
    assert once(lambda: helper.f()) == once(helper.f) == 2
    (tmp_path / "user_helper.py").write_text("def f(): return 'edited, but not reloaded'")
    assert once(helper.f) == 2
    helper.f = lambda: 3
    assert once(lambda: helper.f()) == 3


def test_variables_of_the_users_modules(backend, module):
    config = module("user_pkg.config", "SCALE = 1\nSIZES = [1]\nclass Limits: top = 1")
    model = module(
        "user_pkg.model",
        "from . import config\n"
        "def direct(): return config.SCALE * config.Limits.top\n"
        "def computed(): return getattr(config, 'SIZES')[-1]\n"
        "def late():\n    from .config import SCALE\n    return SCALE\n",
    )

    def imports_it():
        import user_pkg.config

        return user_pkg.config.SCALE

    for value in 2, 3:
        config.SCALE = config.Limits.top = value
        config.SIZES.append(value)
        assert once(model.direct) == value * value
        assert once(model.computed) == once(model.late) == once(imports_it) == value


def test_a_helper_module_may_hold_a_lock(backend, module):
    helper = module(
        "user_locked",
        "import threading\nLOCK = threading.Lock()\nN = 1\ndef f():\n    with LOCK: return N",
    )
    helper.N = 2
    assert once(helper.f) == once(lambda: helper.f()) == 2


def test_a_submodule_that_the_caller_imported(backend):
    assert once(lambda: xml.dom.minidom.parseString("<a/>").firstChild.tagName) == "a"


def test_directory_environment_and_path(backend, monkeypatch, tmp_path):
    def body():
        import user_late

        return os.getcwd(), os.environ.get("PARLOOP_TEST"), user_late.NAME

    for name in "één", "two":
        (tmp_path / name).mkdir()
        (tmp_path / name / "user_late.py").write_text(f"NAME = {name!r}", encoding="utf-8")
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("PARLOOP_TEST", name)
        monkeypatch.syspath_prepend(tmp_path / name)
        assert once(body) == (str(tmp_path / name), name, name)
    monkeypatch.delenv("PARLOOP_TEST")
    assert once(body)[1] is None


def test_what_a_body_changes_does_not_reach_the_next_loop(backend, tmp_path):
    once(
        lambda: (
            os.chdir(tmp_path),
            os.environ.update(PARLOOP_TEST="x"),
            np.seterr(all="raise"),
            0,
        )[3]
    )
    expected = os.getcwd(), None, np.geterr()["divide"]
    assert once(lambda: (os.getcwd(), os.getenv("PARLOOP_TEST"), np.geterr()["divide"])) == expected


def figure_size():
    import matplotlib

    return tuple(matplotlib.rcParams["figure.figsize"])


def style():
    import matplotlib

    return matplotlib.rc_context({"figure.figsize": (1, 2)})


@contextmanager
def changed(read, write, value):
    before = read()
    write(value)
    try:
        yield
    finally:
        write(before)


def umask():
    os.umask(mask := os.umask(0o077))
    return mask


@contextmanager
def dialect():
    csv.register_dialect("piped", delimiter="|", quotechar=None, escapechar="^")
    try:
        yield
    finally:
        csv.unregister_dialect("piped")


@pytest.mark.parametrize(
    ("setting", "body"),
    [
        (lambda: changed(csv.field_size_limit, csv.field_size_limit, 10**7), csv.field_size_limit),
        (dialect, lambda: str([next(csv.reader(["a|b^|,c"], d)) for d in csv.list_dialects()])),
        (
            lambda: changed(calendar.firstweekday, calendar.setfirstweekday, 6),
            lambda: str(calendar.monthcalendar(2020, 1)),
        ),
        (
            lambda: changed(socket.getdefaulttimeout, socket.setdefaulttimeout, 7),
            socket.getdefaulttimeout,
        ),
        (lambda: changed(umask, os.umask, 0o037), umask),
        (lambda: changed(umask, os.umask, 0), umask),
        (partial(patch.object, tempfile, "tempdir", "/"), tempfile.gettempdir),
        (lambda: np.errstate(divide="raise"), lambda: np.geterr()["divide"]),
        (lambda: np.printoptions(precision=2), lambda: str(np.array([1 / 3]))),
        (lambda: decimal.localcontext(prec=3), lambda: decimal.Decimal(1) / 3),
        (
            lambda: sklearn.config_context(assume_finite=True),
            lambda: sklearn.get_config()["assume_finite"],
        ),
        (lambda: pd.option_context("display.precision", 1), lambda: str(pd.Series([1 / 3]))),
        (style, figure_size),
    ],
)
def test_libraries_settings_are_in_force(backend, setting, body):
    outside = body()
    with setting():
        assert once(body) == body() != outside
    assert once(body) == outside


def test_added_names_of_logging_levels(backend):
    logging.addLevelName(23, "NOTED")
    assert once(lambda: logging.getLevelName(23)) == "NOTED"


def test_added_file_types(backend):
    for kind in "text/x-one", "text/x-two":
        mimetypes.add_type(kind, ".parloop")
        assert once(lambda: mimetypes.guess_type("a.parloop")[0]) == kind


def test_all_workers_agree_on_the_hash_of_a_string(backend, script):
    source = """
        import os, time
        from parloop import times
        hashes = dict(times(2).chunksize(1).dopar(lambda: time.sleep(0.3) or (os.getpid(), hash("a"))))
        print(len(hashes), len(set(hashes.values())))
    """
    assert script(source, backend=backend.name, env={"PYTHONHASHSEED": "random"}) == "2 1"


def test_context_variables(backend, module):
    own = ContextVar("own")
    helper = module(
        "user_context",
        "from contextvars import ContextVar\ndigits = ContextVar('digits', default=2)\n"
        "def third(): return round(1 / 3, digits.get())",
    )

    def body():
        return own.get("unset"), helper.third()

    def with_values():
        own.set(None)
        helper.digits.set(4)
        return once(body)

    assert copy_context().run(with_values) == (None, 0.3333)
    assert once(body) == ("unset", 0.33)


def test_a_context_variable_in_an_export():
    variable = ContextVar("exported")
    variable.set(3)
    with make_cluster(1) as cluster:
        cluster.export(read=lambda: variable.get())
        assert cluster.call(lambda: worker().store["read"]()) == [3]


def test_thread_local_data(backend, module):
    class Options(threading.local):
        def __init__(self, unit):
            self.unit = unit

    own = Options("kg")
    helper = module(
        "user_local",
        "import threading\nstate = threading.local()\ndef f(): return getattr(state, 'n', 1)",
    )
    assert once(lambda: (own.unit, helper.f())) == ("kg", 1)
    own.unit, helper.state.n = "g", 2
    assert once(lambda: (own.unit, helper.f())) == ("g", 2)


def test_a_generator_in_thread_local_data_or_a_context_variable(backend):
    def draws(run):
        local, variable = threading.local(), ContextVar("generator")
        local.generator = np.random.default_rng(1)
        variable.set(np.random.default_rng(2))
        return run(lambda: (local.generator.random(), variable.get().random()))

    found = draws(times(6).chunksize(1).dopar)
    assert found == draws(times(6).do)
    assert len(set(np.ravel(found))) == 12


@pytest.mark.parametrize(
    "oddity",
    [
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
        "os.close(0)",
        "os.close(0), os.close(2)",
        "sys.stderr = None",
    ],
)
def test_a_caller_that_runs_like_a_daemon(backend, script, oddity):
    source = f"""
        import os, signal, sys, warnings
        from parloop import foreach
        warnings.simplefilter("ignore")
        {oddity}
        before = sys.stderr
        results = foreach(range(4)).errors("remove").dopar(lambda i: os._exit(1) if i == 2 else i)
        print(results, sys.stderr is before)
    """
    assert script(source, backend=backend.name, seconds=15) == "[0, 1, 3] True"


def test_idle_workers_outlast_a_default_socket_timeout(backend, script):
    source = """
        import os, socket, time
        from parloop import foreach
        socket.setdefaulttimeout(0.05)
        pids = set()
        for number, pid in enumerate(foreach(range(300)).stream(lambda _: os.getpid())):
            time.sleep(0.3 * (number == 0))
            pids.add(pid)
        print(number, len(pids) <= 2, foreach([0.3, 0]).dopar(time.sleep))
    """
    assert script(source, backend=backend.name) == "299 True [None, None]"
    assert not script.errors


def test_warning_filters_act_inside_the_body(backend):
    class Custom(UserWarning):
        pass

    def body():
        try:
            warnings.warn("careful", Custom, stacklevel=1)
        except Custom:
            return "raised"

    with warnings.catch_warnings(action="error", category=Custom):
        assert once(body) == "raised"


def test_a_loop_at_the_top_of_an_imported_module_runs_once(backend, script):
    (script.folder / "analysis.py").write_text(
        "from parloop import foreach\n"
        "def helper(i):\n"
        "    with open('calls', 'a') as file: file.write(str(i))\n"
        "    return -i\n"
        "@foreach(i=range(4)).dopar\n"
        "def table(i): return helper(i)\n"
    )
    assert script("import analysis; print(analysis.table)", backend=backend) == "[0, -1, -2, -3]"
    assert sorted((script.folder / "calls").read_text()) == list("0123")


def test_helpers_defined_in_main(backend, script):
    output = script(
        """
        import dataclasses, enum, functools, typing
        from parloop import foreach

        @functools.lru_cache(maxsize=None)
        def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)

        @functools.singledispatch
        def kind(x): return "other"
        kind.register(int, lambda x: "int")

        class Colour(enum.Enum):
            RED = 1

        class Pair(typing.NamedTuple):
            a: int

        @dataclasses.dataclass
        class Point:
            x: int
            @functools.cached_property
            def double(self): return 2 * self.x

        def body(point):
            return fib(point.double), kind(point.x), Colour.RED, Pair(1), point

        (row,) = foreach([Point(40)]).dopar(body)
        print(row == body(Point(40)), row[2] is Colour.RED, type(row[3]) is Pair)
        """,
        backend=backend,
    )
    assert output == "True True True"


def test_assertions_are_off_where_the_caller_has_them_off(backend, script):
    source = "import sys, parloop; print(parloop.times(1).dopar(lambda: sys.flags.optimize))"
    assert script(source, backend=backend, env={"PYTHONOPTIMIZE": "1"}) == "[1]"


def test_functions_as_inputs_see_current_globals(backend, module):
    helper = module("user_steps", "N = 1\ndef up(): return N + 1\ndef down(): return N - 1")
    helper.N = 10
    assert foreach([helper.up, helper.down]).dopar(lambda f: f()) == [11, 9]
    assert foreach(f for f in [helper.up, lambda: helper.N]).dopar(lambda f: f()) == [11, 10]
