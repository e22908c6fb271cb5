import itertools
import os
import threading
import time

import psutil
import pytest

import parloop
from parloop import foreach, get_backend, get_workers, last_run, register_backend, times
from parloop.backends import cluster as cluster_module
from parloop.backends import fork, fork_safety
from parloop.backends.cores import cgroup_quota


def pids(backend=None, count=2):
    loop = times(count).chunksize(1)
    return set(loop.dopar(lambda: (time.sleep(0.05), os.getpid())[1], backend=backend))


def test_the_default_is_auto_on_every_core():
    assert (get_backend(), get_workers()) == ("auto", parloop.detect_cores())
    assert {"auto", "sequential", "fork", "cluster"} <= set(parloop.available_backends())


def test_with_restores_the_earlier_choice():
    with register_backend("fork", 3):
        with register_backend("sequential"):
            assert (get_backend().name, get_workers(), pids()) == ("sequential", 1, {os.getpid()})
        assert (get_backend().name, get_workers(), len(pids(count=3))) == ("fork", 3, 3)


def test_the_environment_sets_the_default(monkeypatch):
    monkeypatch.setenv("PARLOOP_BACKEND", "cluster")
    monkeypatch.setenv("PARLOOP_WORKERS", "3")
    assert (get_backend(), get_workers()) == ("cluster", 3)
    monkeypatch.setenv("PARLOOP_WORKERS", "many")
    with pytest.raises(ValueError, match="PARLOOP_WORKERS"):
        get_workers()


def test_backends_can_be_added_by_call_and_by_entry_point(script):
    (script.folder / "outside.py").write_text(
        "import parloop\n"
        "class Inline(parloop.Backend):\n"
        "    name = 'inline'\n"
        "    def start(self, work, workers): return None\n"
    )
    metadata = script.folder / "outside-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: outside\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[parloop.backends]\nfound = outside:Inline\n")
    output = script("""
        from parloop import *
        import outside
        add_backend("added", outside.Inline)
        for name in "added", "found":
            print(name in available_backends(), times(1).dopar(int, backend=name), last_run().backend)
    """)
    assert output.splitlines() == ["True [0] inline"] * 2


def test_a_clusters_workers_last_until_it_is_stopped(is_gone):
    cluster = parloop.make_cluster(2)
    with register_backend(cluster):
        workers = pids()
        assert (get_backend(), get_workers(), pids()) == (cluster, 2, workers)
        times(2).chunksize(1).dopar(lambda: parloop.worker().store.update(seen=True))
        assert times(2).chunksize(1).dopar(lambda: parloop.worker().store["seen"]) == [True] * 2
        with pytest.raises(ValueError, match="more than the 2"):
            times(1).dopar(int, workers=3)
        parloop.stop_cluster(cluster)
        parloop.stop_cluster(cluster)
        assert get_backend() == "auto"
    assert all(map(is_gone, workers))
    with pytest.raises(parloop.BackendError, match="stopped"):
        pids(cluster)


def test_the_implicit_cluster_can_be_stopped(is_gone):
    workers = pids("cluster")
    parloop.stop_cluster()
    assert all(map(is_gone, workers))
    assert pids("cluster").isdisjoint(workers)


def test_the_implicit_cluster_ends_when_idle(monkeypatch, eventually, is_gone):
    monkeypatch.setattr(cluster_module, "IDLE_SECONDS", 0.3)
    workers = pids(cluster_module.ImplicitCluster())
    eventually(lambda: all(map(is_gone, workers)))


def test_a_cluster_serves_a_loop_inside_its_own_stream():
    with parloop.make_cluster(2) as cluster:
        squares = foreach(range(50)).stream(lambda x: x * x, backend=cluster)
        assert foreach(squares).dopar(lambda x: -x, backend=cluster) == [-x * x for x in range(50)]


def test_forked_workers_leave_no_zombies(eventually):
    workers = pids("fork")
    eventually(lambda: not any(map(psutil.pid_exists, workers)))


def test_a_script_needs_no_guard_and_stays_light(script, backend):
    output = script(
        """
        import sys, parloop
        print("top")
        def cube(x): return x**3
        print(parloop.foreach(range(4)).dopar(cube), parloop.last_run().backend)
        print({"numpy", "pandas", "matplotlib", "joblib"} & set(sys.modules))
        """,
        backend=backend,
    )
    ran_on = "cluster" if backend == "cluster" else "fork"
    assert output.splitlines() == ["top", f"[0, 1, 8, 27] {ran_on}", "set()"]
    assert script.errors == ""


def test_auto_does_not_fork_beside_an_unknown_thread():
    done = threading.Event()
    threading.Thread(target=done.wait, name="downloader").start()
    try:
        assert times(2).dopar(int) == [0, 0]
    finally:
        done.set()
    assert last_run().backend == "cluster"
    assert "'downloader'" in last_run().reason


def test_a_thread_that_one_listing_passes_over_is_still_seen(monkeypatch):
    listings = iter([["1", "2"], ["1", "3"], ["1", "3"]])
    with monkeypatch.context() as patch:
        patch.setattr(os, "listdir", lambda _: next(listings))
        assert fork_safety._tasks() == {"1", "3"}


def test_auto_does_not_fork_beside_an_unknown_native_thread(script):
    output = script("""
        import ctypes, numpy, parloop
        numpy.ones((500, 500)) @ numpy.ones((500, 500))
        parloop.times(2).dopar(int)
        print(parloop.last_run().backend)
        libc = ctypes.CDLL(None)
        libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
        for _ in range(2):
            parloop.times(2).dopar(int)
            print(parloop.last_run().backend, "compiled library" in parloop.last_run().reason)
    """)
    assert output.splitlines() == ["fork", "cluster True", "cluster True"]


def test_forked_workers_get_inputs_that_cannot_be_pickled():
    locks = [threading.Lock() for _ in range(4)]
    assert foreach(locks).dopar(lambda lock: lock.locked(), backend="fork") == [False] * 4
    nested = foreach(lock=locks).foreach(n=range(2)).when(lambda n: n)
    assert nested.dopar(lambda lock: lock.locked(), backend="fork") == [[False]] * 4


@pytest.mark.parametrize("count", [8, 400])
def test_a_loop_that_was_quick_is_still_shared_when_it_turns_slow(backend, count):
    def run(pause):
        return foreach([pause] * count).dopar(lambda p: p and time.sleep(p))

    for _ in range(5):
        run(0)
    assert run(1 / count) == [None] * count
    assert len(parloop.last_run().timeline) == 2


def test_a_loop_that_took_less_than_a_fork_is_not_forked_for_again(monkeypatch):
    monkeypatch.setattr(fork, "thread_time", itertools.count().__next__)  # a fork takes a second

    def body(x):
        time.sleep(0.0002)  # or one worker might finish before the second is asked for
        return x - 900

    workers_used = []
    for _ in range(2):
        assert foreach(range(900)).dopar(body, backend="fork") == list(range(-900, 0))
        workers_used.append(len(parloop.last_run().timeline))
    assert workers_used == [2, 1]


@pytest.mark.parametrize("draw", ["np.random.rand()", "parloop.rng().random()", "rng().random()"])
def test_forked_workers_need_not_import_numpys_generators(script, draw):
    source = f"""
        import sys, numpy as np, parloop
        from parloop import rng
        print("numpy.random" in sys.modules)
        found = parloop.times(20).dopar(lambda: ("numpy.random" in sys.modules, {draw}))
        print(all(is_loaded for is_loaded, _ in found), len(set(found)))
    """
    assert script(source, backend="fork").split() == ["False", "True", "20"]


def test_inputs_that_are_slow_to_load_are_not_passed_to_and_fro():
    class Slow:
        def __reduce__(self):
            return time.sleep, (0.01,)

    for size in range(9, 30, 4):
        results = foreach([Slow() for _ in range(size)]).dopar(lambda _: 0, backend="cluster")
        assert results == [0] * size


def test_48_workers_run_at_once():
    arrived = parloop.shared(shape=48)

    def body(i):
        arrived[i] = 1
        while not arrived.all():
            time.sleep(0.02)
        return os.getpid()

    assert len(set(foreach(range(48)).dopar(body, workers=48))) == 48


@pytest.mark.parametrize(
    ("files", "memberships", "expected"),
    [
        ({"cpu.max": "max 100000"}, "0::/", None),
        ({"cpu.max": "150000 100000"}, "0::/", 2),
        ({"a/cpu.max": "100000 100000", "a/b/cpu.max": "400000 100000"}, "0::/a/b", 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, "1:cpu:/", None),
        ({"cpu/cpu.cfs_quota_us": "50", "cpu/cpu.cfs_period_us": "100"}, "1:cpu,cpuacct:/x", 1),
    ],
)
def test_cgroup_quota(tmp_path, files, memberships, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cgroup_quota(memberships, str(tmp_path)) == expected


def test_a_loop_that_is_over_forks_no_more_workers(script):
    output = script("""
        import os, time, parloop
        forks = []
        os.register_at_fork(before=lambda: forks.append(time.sleep(0.02)))
        loop = parloop.foreach(range(200))
        assert loop.dopar(abs, backend="fork", workers=40) == list(range(200))
        print(len(forks) < 20)
        print(len(set(loop.dopar(lambda _: os.getpid(), backend="fork", workers=12))))
    """)
    assert output.split() == ["True", "12"]
