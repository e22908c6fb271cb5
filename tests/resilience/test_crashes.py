import ctypes
import faulthandler
import os
import signal
import sys
import time

import numpy as np
import pytest

import parloop
from parloop import BackendError, ParloopWarning, WorkerLost, foreach, last_run, shared, times

ignore_reruns = pytest.mark.filterwarnings("ignore:.*will run again")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def segfault():
    faulthandler.disable()
    ctypes.string_at(0)


@pytest.mark.parametrize("how", [list, "+"])
@pytest.mark.parametrize(("size", "victim"), [(6, 3), (300_000, 200_001)])
def test_a_dead_worker_is_replaced_and_each_result_counts_once(backend, how, size, victim):
    deaths = shared(shape=1)

    def body(i):
        if i == victim and not deaths[0]:
            deaths[0] = 1
            die()
        return i / 7

    loop = foreach(range(size)).combine(how)
    with pytest.warns(ParloopWarning, match=r"SIGKILL.*iterations? \d+.* will run again"):
        assert loop.dopar(body) == loop.do(body)


@ignore_reruns
@pytest.mark.parametrize(
    ("crash", "cause"),
    [(die, "SIGKILL.*memory"), (segfault, "SIGSEGV.*compiled"), (lambda: os._exit(7), "status 7")],
)
@pytest.mark.parametrize(("size", "victim"), [(6, 3), (100_000, 77_777)])
def test_a_repeat_offender_is_named_and_takes_no_neighbour(backend, crash, cause, size, victim):
    def body(i):
        return crash() if i == victim else i

    with pytest.raises(WorkerLost, match=f"iteration {victim} .*{cause}"):
        foreach(i=range(size)).dopar(body)
    results = foreach(i=range(size)).errors("pass").dopar(body)
    assert type(results.pop(victim)) is WorkerLost
    assert results == [i for i in range(size) if i != victim]
    assert [failure.variables for failure in last_run().failures] == [{"i": victim}]


@ignore_reruns
def test_a_crash_while_a_result_is_pickled_is_traced_to_it(backend):
    class Bomb:
        def __reduce__(self):
            die()

    results = foreach(range(3000)).errors("pass").dopar(lambda i: Bomb() if i == 1500 else i)
    assert type(results.pop(1500)) is WorkerLost
    assert results == [i for i in range(3000) if i != 1500]


def test_with_no_retries_nothing_runs_twice(backend):
    runs = shared(shape=2000, dtype=int)

    def body(i):
        runs[i] += 1
        return die() if i == 900 else i

    results = foreach(range(2000)).retries(0).errors("pass").dopar(body)
    assert [i for i, result in enumerate(results) if result != i] == [900]
    assert (runs == 1).all()


@ignore_reruns
def test_a_crash_is_noticed_though_a_grandchild_holds_the_socket(backend):
    children = shared(shape=2, dtype=int)

    def body():
        if not (pid := os.fork()):
            time.sleep(60)
            os._exit(0)
        children[int(children[0] > 0)] = pid
        die()

    try:
        with pytest.raises(WorkerLost):
            times(1).dopar(body)
    finally:
        for pid in filter(None, children):
            os.kill(pid, signal.SIGKILL)


@ignore_reruns
def test_a_streams_replacement_worker_sees_the_state_of_the_start(backend):
    data, deaths = np.ones(1), shared(shape=1)

    def body(i):
        if i == 400 and not deaths[0]:
            deaths[0] = 1
            die()
        return data[0]

    seen = set()
    for result in foreach(range(800)).stream(body):
        data[0] = 2
        seen.add(result)
    assert (seen, deaths[0]) == ({1}, 1)


def test_a_worker_that_died_while_idle_is_replaced_quietly(eventually, is_gone):
    with parloop.make_cluster(2) as cluster:
        (pid,) = times(1).dopar(os.getpid, backend=cluster)
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: is_gone(pid))
        assert foreach(range(9)).retries(0).dopar(abs, backend=cluster) == list(range(9))


def test_workers_that_die_in_setup_give_their_output(backend):
    def connect():
        print("licence server refused", file=sys.stderr)
        os._exit(2)

    with pytest.raises(BackendError, match=r"(?s)cannot start.*licence server refused"):
        times(100).setup(link=connect).errors("pass").dopar(lambda link: 0)


def test_workers_that_cannot_start_give_their_output(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os; os.write(2, b'bad install'); os._exit(1)"
    )
    parloop.make_cluster(1).stop()  # loky's helper processes should start as usual
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with parloop.make_cluster(2) as cluster, pytest.raises(BackendError, match="bad install"):
        times(4).dopar(int, backend=cluster)
