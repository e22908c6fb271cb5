"""A short loop that runs again and again takes short cuts. None of them may show."""

import decimal
import os
import resource
import signal
import time
import traceback

import numpy as np
import pytest

from parloop import foreach, make_cluster, times, worker


@pytest.fixture(scope="module")
def cluster():
    with make_cluster(2) as made:
        yield made


def define(source, **names):
    exec(source, names)
    return names


def repeatedly(body, cluster, loop=None):
    """The pauses let a worker prepare for the next loop."""
    for pause in 0, 0, 0, 0.0005, 0, 0.0005:
        time.sleep(pause)
        result = (loop or foreach(range(8))).dopar(body, backend=cluster)
    time.sleep(0.0005)
    return result


VALUES = [1, True, 1.0, 0.0, -0.0, "a", b"a", None, 2**70, "a" * 2000, "b" * 2000, [1], (1,), len]


def test_a_variable_that_changes_between_loops(cluster):
    names = define("helper = lambda: k\nbody = lambda x: repr(helper())")

    def with_default(x, k=None):
        return repr(k)

    for value in VALUES * 2:
        names["k"], with_default.__defaults__ = value, (value,)
        for body in names["body"], with_default, (lambda k: lambda x: repr(k))(value):
            assert repeatedly(body, cluster) == [repr(value)] * 8


def test_a_list_that_changes_in_place(cluster):
    held = []
    for size in range(3):
        assert repeatedly(lambda x: len(held), cluster) == [size] * 8
        held.append(0)


def test_code_and_attributes_that_change_between_loops(cluster):
    names = define("def helper(): return 1\nbody = lambda x: (helper(), vars(helper).get('k'))")
    assert repeatedly(names["body"], cluster)[0] == (1, None)
    names["helper"].__code__ = (lambda: 2).__code__
    assert repeatedly(names["body"], cluster)[0] == (2, None)
    names["helper"].k = 3
    assert repeatedly(names["body"], cluster)[0] == (2, 3)
    exec("def helper(): return 4", names)
    assert repeatedly(names["body"], cluster)[0] == (4, None)


def test_inputs_and_options_that_change_between_loops(cluster):
    def body(x):
        return x

    assert repeatedly(body, cluster) == list(range(8))
    assert repeatedly(body, cluster, foreach(range(1, 9))) == list(range(1, 9))
    assert repeatedly(body, cluster, foreach([5] * 8)) == [5] * 8
    assert repeatedly(body, cluster, foreach(range(8)).combine("+")) == 28
    assert repeatedly(body, cluster, foreach(range(8)).combine("max")) == 7


def test_equal_code_from_another_file_has_its_own_traceback(cluster):
    for name in "first.py", "second.py":
        body = eval(compile("lambda x: 1 / x", name, "eval"), {})
        error = repeatedly(body, cluster, foreach(range(8)).errors("pass"))[0]
        assert name in "".join(traceback.format_exception(error))


def test_a_function_comes_back_as_itself(cluster):
    names = define("helper = lambda: 1\nbody = lambda x: helper")
    assert repeatedly(names["body"], cluster) == [names["helper"]] * 8


def test_nothing_is_carried_from_one_loop_to_the_next(cluster):
    body = define("body = lambda: globals().setdefault('seen', []).append(0) or len(seen)")["body"]
    assert repeatedly(body, cluster, times(1)) == [1]


def test_settings_that_a_body_changes_are_put_back(cluster):
    def body():
        found = np.geterr()["divide"], decimal.getcontext().prec, os.environ.get("LEFT_BEHIND")
        np.seterr(divide="raise"), decimal.setcontext(decimal.Context(3))
        os.environ["LEFT_BEHIND"] = "yes"
        return found

    assert repeatedly(body, cluster, times(1)) == [("warn", 28, None)]
    with np.errstate(divide="ignore"):
        assert times(1).dopar(body, backend=cluster) == [("ignore", 28, None)]


def test_settings_that_a_library_changes_on_import_are_put_back(script):
    folder = script.folder / "site-packages"
    folder.mkdir()
    (folder / "bossy.py").write_text("import decimal; decimal.getcontext().prec = 3")
    source = """
        import decimal, sys, time, parloop
        sys.path.append("site-packages")
        import bossy
        decimal.getcontext().prec = 9
        with parloop.make_cluster(1) as cluster:
            for _ in range(3):
                cluster.call(int)
            time.sleep(0.4)
            print(*cluster.call(lambda: bossy and decimal.getcontext().prec))
    """
    assert script(source) == "9"


def test_annotations_that_cannot_be_evaluated(backend):
    body = define("def body(x: Missing): return x")["body"]
    assert foreach(range(3)).dopar(body) == [0, 1, 2]


def test_an_export_between_repeats(cluster):
    assert repeatedly(lambda x: x, cluster) == list(range(8))
    cluster.export(k=1)
    assert cluster.call(lambda: worker().store["k"]) == [1, 1]


def test_a_worker_that_dies_between_repeats():
    def body(x):
        return os.getpid()

    with make_cluster(2) as cluster:
        first = repeatedly(body, cluster)[0]
        os.kill(first, signal.SIGKILL)
        assert first not in repeatedly(body, cluster)


def test_more_open_files_than_select_can_watch(backend, script):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 2000:
        pytest.skip("the system allows too few open files")
    source = """
        import os, resource, parloop
        resource.setrlimit(resource.RLIMIT_NOFILE, (2000, 2000))
        held = [os.dup(1) for _ in range(1100)]
        texts = (f"{n:2000000}" for n in range(10))
        print(sum(parloop.foreach(texts).dopar(len)))
    """
    assert script(source, backend=backend) == "20000000"


def test_the_record_of_a_run_does_not_hold_its_results_memory(backend, script):
    source = """
        import psutil, parloop
        def size():
            return psutil.Process().memory_info().rss
        parloop.foreach(range(9)).dopar(abs)
        before = size()
        results = parloop.foreach(range(5_000_000)).dopar(lambda x: x + 0.5)
        during = size()
        del results
        print((size() - before) / (during - before))
    """
    assert float(script(source, backend=backend)) < 0.3
