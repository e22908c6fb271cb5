import multiprocessing
import os
import random
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextvars import ContextVar

import numpy as np
import pytest
import scipy.stats

import parloop
from parloop import BackendError, foreach, times


def test_threads_wait_together_and_share_the_callers_objects():
    barrier, seen = threading.Barrier(8), []
    times(8).dopar(lambda: seen.append(barrier.wait(30)), backend="threads", workers=8)
    assert sorted(seen) == list(range(8))


@pytest.mark.parametrize(
    "draw", [lambda: np.random.rand(), lambda: random.random(), lambda: scipy.stats.norm.rvs()]
)
def test_a_seeded_loop_on_threads_may_not_draw_from_a_global_generator(draw):
    with pytest.raises(BackendError, match=r"parloop\.rng"):
        times(4).seed(1).dopar(draw, backend="threads")


def test_a_failure_on_threads_starts_no_more_iterations():
    started = []

    def body(i):
        started.append(i)
        time.sleep(0.01)
        return 1 / (i - 3)

    with pytest.raises(ZeroDivisionError):
        foreach(range(1000)).dopar(body, backend="threads")
    assert len(started) < 500


def test_an_executor_is_used_and_left_running():
    with ThreadPoolExecutor(3, "mine") as executor:
        with parloop.register_backend(executor):
            names = times(6).dopar(lambda: threading.current_thread().name)
            assert parloop.get_workers() == 3
        assert all(name.startswith("mine") for name in names)
        assert executor.submit(int).result() == 0


def test_joblibs_threading_backend():
    with parloop.register_backend("joblib", 2, using="threading"):
        assert times(3).dopar(os.getpid) == [os.getpid()] * 3


@pytest.mark.parametrize(
    ("name", "package"),
    [("dask", "distributed"), ("ray", "ray"), ("spark", "pyspark"), ("mpi", "mpi4py")],
)
def test_a_missing_package_gives_the_install_command(monkeypatch, name, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(BackendError, match=rf'pip install "\.\[{name}\]"'):
        parloop.register_backend(name)


class Distant(ProcessPoolExecutor):
    """Each round trip takes a tenth of a second."""

    def __init__(self):
        super().__init__(2, multiprocessing.get_context("spawn"))
        self.trips = 0

    def submit(self, *args):
        self.trips += 1
        time.sleep(0.1)
        return super().submit(*args)


def test_a_slow_round_trip_carries_many_arrays():
    arrays = [np.full(125_000, n) for n in range(120)]
    with Distant() as executor:
        assert foreach(arrays).dopar(lambda array: array[0], backend=executor) == list(range(120))
    assert executor.trips < 25


def test_a_large_input_of_many_iterations_is_not_sent_for_each():
    data = bytes(40 << 20)
    with Distant() as executor:
        loop = foreach(data=[data] * 64, n=range(64))
        assert loop.dopar(lambda data, n: data[n] + n, backend=executor) == list(range(64))
    assert executor.trips < 25


def test_threads_may_each_keep_a_generator_beside_the_callers():
    local = threading.local()

    def draw():
        if not hasattr(local, "generator"):
            local.generator = np.random.default_rng()
        return local.generator.random()

    draw()
    assert len(set(times(20).dopar(draw, backend="threads", workers=2))) == 20


def test_an_engines_workers_have_the_callers_thread_state_in_every_chunk():
    variable, local = ContextVar("scale"), threading.local()
    variable.set(2)
    local.offset = 1
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        loop = foreach(range(6)).chunksize(1)
        found = loop.dopar(lambda x: x * variable.get() + local.offset, backend=pool)
    assert found == [1, 3, 5, 7, 9, 11]
