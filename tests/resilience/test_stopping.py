"""Timeouts, retries, failures, Ctrl-C and a caller that is killed."""

import gc
import itertools
import os
import signal
import sys
import time
import traceback
from contextlib import contextmanager

import numpy as np
import pytest

import parloop
from parloop import foreach, last_run, shared, times


def stuck_in_c():
    return sum(itertools.repeat(1, 10**13))


def stubborn():
    while True:
        try:
            time.sleep(60)
        except BaseException:
            pass


def spinning():
    while True:
        pass


@pytest.mark.filterwarnings("ignore:.*will run again")
@pytest.mark.parametrize("hang", [lambda: time.sleep(60), spinning, stuck_in_c, stubborn])
def test_a_timeout_fails_only_its_iteration(backend, hang):
    loop = foreach(range(50)).timeout(0.3).errors("pass")
    results = loop.dopar(lambda i: hang() if i == 20 else i)
    assert type(results.pop(20)) is TimeoutError
    assert results == [i for i in range(50) if i != 20]


def test_a_timeout_is_per_iteration_and_shows_where(backend):
    assert len(foreach([0.1] * 12).chunksize(6).timeout(0.5).dopar(time.sleep)) == 12
    with pytest.raises(TimeoutError) as caught:
        times(1).timeout(0.1).dopar(spinning)
    assert traceback.extract_tb(caught.tb)[-1].name == "spinning"


@pytest.mark.parametrize("hang", [spinning, stuck_in_c])
def test_a_timeout_is_retried_as_often_as_asked(backend, hang):
    tries = shared(shape=2, dtype=int)

    def body(i):
        tries[i] += 1
        return hang() if i or tries[i] < 3 else "done"

    done, failure = foreach(range(2)).timeout(0.15).retries(2).errors("pass").dopar(body)
    assert (done, type(failure), tries.tolist()) == ("done", TimeoutError, [3, 3])


@pytest.mark.parametrize("way", ["do", "dopar"])
def test_retries_repeat_the_draws_and_wait_longer_each_time(backend, way):
    tries, draws, moments = shared(shape=1, dtype=int), shared(shape=3), shared(shape=3)

    def body():
        draws[tries[0]], moments[tries[0]] = np.random.rand(), time.monotonic()
        tries[0] += 1
        raise OSError(tries[0])

    with pytest.raises(OSError, match="3"):
        getattr(times(1).seed(1).retries(2, wait=0.05), way)(body)
    assert len(set(draws)) == 1
    assert (np.diff(moments) >= [0.05, 0.1]).all()
    tries[0] = 0
    with pytest.raises(OSError, match="1"):
        getattr(times(1).retries(2, on=KeyError), way)(body)


@pytest.mark.parametrize("hang", [lambda: time.sleep(600), stuck_in_c, stubborn])
def test_a_failure_does_not_wait_for_other_iterations(backend, hang):
    cleaned = shared(shape=3)

    @contextmanager
    def resource():
        yield
        cleaned[parloop.worker().id] = 1

    def body(i, _):
        try:
            return hang() if i == 0 else (time.sleep(0.3), 1 / 0)
        finally:
            cleaned[2] += i == 0

    with pytest.raises(ZeroDivisionError):
        foreach(range(2)).setup(_=resource).dopar(body)
    was_killed = hang in (stuck_in_c, stubborn)
    assert cleaned.tolist() == ([0, 1, 0] if was_killed else [1, 1, 1])
    assert times(3).dopar(int) == [0] * 3


def test_stopping_leaves_no_library_half_imported(backend, stop_during_import):
    assert stop_during_import(backend) == "[0, 1, 2, 3]"


def test_a_timeout_leaves_no_library_half_imported(backend, script, slow_library):
    source = """
        import time, parloop
        def body(i):
            time.sleep(0.75 * (i == 0))
            import slow
            return i
        print(parloop.foreach(range(3)).timeout(1).errors("pass").dopar(body, workers=1)[1:])
    """
    assert script(source, backend=backend, env=slow_library) == "[1, 2]"


def test_partial_holds_what_had_finished(backend):
    def body(i):
        return (time.sleep(0.3), 1 / 0) if i == 5 else -i

    with pytest.raises(ZeroDivisionError):
        foreach(range(10)).dopar(body)
    assert last_run().partial == {i: -i for i in range(10) if i != 5}
    with pytest.raises(ZeroDivisionError):
        foreach(range(10)).combine(lambda a, b: a + b).dopar(body)
    assert last_run().partial == {i: -i for i in range(6, 10)}
    with pytest.raises(ZeroDivisionError):
        foreach(i=[0, 5]).foreach(j=range(2)).do(lambda i, j: body(i + j))
    assert last_run().partial == {0: 0, 1: -1}


def test_partial_holds_what_a_failing_combiner_had_not_folded(backend):
    with pytest.raises(ZeroDivisionError):
        foreach([8, 2, 0, 5]).chunksize(4).combine(lambda a, b: a / b).dopar(lambda x: x)
    assert last_run().partial == {2: 0, 3: 5}
    with pytest.raises(ZeroDivisionError):
        foreach([1, 2]).final(lambda results: 1 / 0).dopar(lambda x: x)
    assert last_run().partial == {0: 1, 1: 2}


STUCK = """
    import contextlib, itertools, os, time, parloop

    @contextlib.contextmanager
    def resource():
        yield
        print("exit")

    def body(i, _):
        if i < 4:
            return i
        try:
            time.sleep(0.2)
            print(os.getpid())
            HANG
        finally:
            print("finally")
    try:
        parloop.foreach(range(6)).chunksize(1).setup(_=resource).dopar(body)
    except KeyboardInterrupt:
        print(parloop.last_run().partial, parloop.times(2).dopar(int))
"""


@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["caller", "terminal"])
def test_ctrl_c(backend, script, kill):
    source = STUCK.replace("HANG", "time.sleep(600)")
    process = script.start(source, backend=backend, start_new_session=True)
    process.stdout.readline(), process.stdout.readline()
    kill(process.pid, signal.SIGINT)
    output, errors = process.communicate(timeout=30)
    *cleaning, last = output.splitlines()
    assert sorted(cleaning) == ["exit", "exit", "finally", "finally"]
    assert (last, errors) == ("{0: 0, 1: 1, 2: 2, 3: 3} [0, 0]", "")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_their_caller(backend, script, number, eventually, is_gone):
    source = STUCK.replace("HANG", "sum(itertools.repeat(1, 10**13))")
    temporary = script.folder / "tmp"
    temporary.mkdir()
    process = script.start(source, backend=backend, env={"TMPDIR": str(temporary)})
    workers = [int(process.stdout.readline()) for _ in range(2)]
    process.send_signal(number)
    eventually(lambda: all(map(is_gone, workers)), seconds=2)
    assert not list(temporary.iterdir())


def test_the_callers_own_sigint_handler_stays(backend):
    def handler(*_):
        pass

    previous = signal.signal(signal.SIGINT, handler)
    try:
        caller = os.getpid()
        assert times(3).dopar(lambda: os.kill(caller, signal.SIGINT)) == [None] * 3
        assert signal.getsignal(signal.SIGINT) is handler
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_ctrl_c_that_meets_a_finaliser_still_stops_the_loop(backend):
    class Unlucky:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    def fold(total, value):
        if value == 3:
            Unlucky()
        return total

    hook = sys.unraisablehook
    with pytest.raises(KeyboardInterrupt):
        foreach(range(2000)).combine(fold).dopar(lambda i: time.sleep(0.005) or i)
    assert (last_run().finished < 2000, sys.unraisablehook) == (True, hook)


def test_freeing_large_results_and_shared_arrays_runs_no_code_that_could_lose_a_ctrl_c(backend):
    data = [shared(shape=9), *foreach(range(4)).dopar(lambda i: np.full(100_000, i))]
    gc.collect()
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    del data
    sys.setprofile(None)
    assert calls == []
