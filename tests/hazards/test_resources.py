"""Threads, cores and connections: what makes parallel loops hang or crawl."""

import itertools
import os
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import psutil
import pytest

from parloop import foreach, last_run, times
from parloop.core.board import POSITION, RECALL, Board
from parloop.core.messages import Chunk
from parloop.engine.balancing import Balancer
from parloop.transport import libc
from parloop.transport.parcel import nameless_file


def test_openmp_before_and_in_a_loop(backend, script):
    output = script(
        """
        import numpy as np, parloop
        from sklearn.cluster import KMeans
        data = np.random.default_rng(0).random((3000, 4))
        def fit(k): return round(KMeans(k, random_state=0).fit(data).inertia_, 3)
        for workers in 1, 2:
            expected = [fit(2), fit(3)]
            print(parloop.foreach([2, 3]).dopar(fit, workers=workers) == expected)
        print(parloop.last_run().backend)
        """,
        backend=backend,
    )
    assert output.split() == ["True", "True", "cluster" if backend == "cluster" else "fork"]


def test_polars_before_and_in_a_loop(backend, script):
    output = script(
        """
        import polars as pl, parloop
        frame = pl.DataFrame({"k": [1, 2] * 5000, "x": range(10000)})
        def total(k): return frame.filter(k=k).group_by("k").agg(pl.sum("x"))["x"][0]
        expected = [total(1), total(2)]
        try:
            print(parloop.foreach([1, 2]).dopar(total) == expected)
        except parloop.BackendError as error:
            print(error)
        """,
        backend=backend,
    )
    assert "polars has started threads" in output if backend == "fork" else output == "True"


def test_the_cores_are_divided_and_the_callers_limits_stay(backend, script):
    output = script(
        """
        import numpy, parloop, sklearn.cluster, threadpoolctl
        def limits(): return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
        def body():
            import polars, sklearn.cluster
            assert (numpy.ones((300, 300)) @ numpy.ones((300, 300))).min() == 300
            return limits() | {polars.thread_pool_size()}
        before, cores = limits(), parloop.detect_cores()
        print(parloop.times(cores).dopar(body, workers=cores)[0], limits() == before)
        """,
        backend=backend,
    )
    assert output == "{1} True"


def test_one_allowed_core_means_one_worker(backend, script):
    source = """
        import os, parloop
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(parloop.get_workers(), len(set(parloop.times(50).dopar(os.getpid))))
    """
    assert script(source, backend=backend, env={"PARLOOP_WORKERS": ""}) == "1 1"


def test_workers_keep_the_callers_affinity(backend):
    assert times(4).dopar(lambda: os.sched_getaffinity(0)) == [os.sched_getaffinity(0)] * 4


def test_workers_are_batch_processes_and_the_caller_is_not(backend):
    assert set(times(4).dopar(lambda: os.sched_getscheduler(0))) == {os.SCHED_BATCH}
    assert os.sched_getscheduler(0) == os.SCHED_OTHER


@pytest.mark.parametrize("place", [50_000, 200_000 - 4])
def test_slow_iterations_among_fast_ones_are_shared(backend, place):
    def body(i):
        if place <= i < place + 4:
            began = time.monotonic()
            time.sleep(0.3)
            return os.getpid(), began

    slow = list(filter(None, foreach(range(200_000)).dopar(body)))
    assert len({pid for pid, _ in slow}) == 2
    first, second, *_ = sorted(began for _, began in slow)
    assert second - first < 0.3  # taken from a worker that was still in the first


def test_a_worker_that_has_given_all_back_may_take_from_another():
    boards = [Board(), Board()]
    boards[0].cells[POSITION] = 5
    session = SimpleNamespace(board=boards.__getitem__)
    queues = [deque([Chunk(5, 8, [], 0)]), deque()]
    balancer = Balancer(session, queues, backlog=None, sizer=SimpleNamespace(patience=0))
    balancer.recall(1)
    balancer.rebalance(idle=1)
    assert boards[0].flags[RECALL]


def test_an_inner_loop_starts_no_processes(backend):
    def body():
        return set(times(4).dopar(os.getpid)) == {os.getpid()}, psutil.Process().children()

    assert times(2).dopar(body) == [(True, [])] * 2


@pytest.mark.parametrize("inner", ["fork", "cluster"])
def test_an_inner_loop_may_name_a_backend(backend, inner):
    def body(n):
        return foreach(range(n)).dopar(
            lambda x: (print(end=""), x * n)[1], backend=inner, workers=2
        )

    assert foreach([2, 3]).dopar(body) == [[0, 2], [0, 3, 6]]


def test_a_body_may_use_joblib_and_multiprocessing(backend, script):
    source = """
        import multiprocessing, joblib, parloop
        def body():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                return pool.map(abs, [-1]) + joblib.Parallel(2)([joblib.delayed(abs)(-2)])
        if __name__ == "__main__":
            print(parloop.times(1).dopar(body))
    """
    assert script(source, backend=backend, seconds=40) == "[[1, 2]]"


def test_a_failing_loop_leaves_another_threads_alone(backend):
    def slow():
        return foreach(range(8)).dopar(lambda i: (time.sleep(0.1), i)[1]), last_run().failures

    with ThreadPoolExecutor(2) as threads:
        other = threads.submit(slow)
        failing = threads.submit(foreach(range(8)).dopar, lambda i: 1 / (i - 3))
        assert isinstance(failing.exception(), ZeroDivisionError)
        assert other.result() == (list(range(8)), [])


def test_workers_outlive_the_thread_that_started_them(backend):
    stream = foreach(range(200)).stream(lambda i: (time.sleep(0.001), i)[1])
    with ThreadPoolExecutor(1) as threads:
        first = threads.submit(next, stream).result()
    assert [first, *stream] == list(range(200))


class Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.path)))
        self.end_headers()
        self.wfile.write(self.path.encode())

    def log_message(self, *_):
        pass


def test_a_warm_http_pool_gives_each_worker_its_own_replies(backend, script):
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever).start()
        source = f"""
            import parloop, requests
            session = requests.Session()
            session.trust_env = False
            def get(n): return session.get(f"http://127.0.0.1:{server.server_port}/{{n}}").text
            get(0)
            print(parloop.foreach(range(200)).dopar(get) == [f"/{{n}}" for n in range(200)], get(7))
        """
        try:
            assert script(source, backend=backend) == "True /7"
        finally:
            server.shutdown()


def test_large_values_stay_off_the_disk(backend, script):
    source = """
        import os, numpy as np
        vars(os).pop("memfd_create", None)  # as in conda's builds of Python
        from parloop import foreach, shared
        kept = shared(shape=10**6), foreach(range(2)).dopar(lambda n: np.full(10**6, n))
        mapped = [line.split() for line in open("/proc/self/maps")]
        print(*{fields[-2] for fields in mapped if fields[-1] == "(deleted)"} - {"/dev/zero"})
    """
    assert script(source, backend=backend) == "/memfd:parloop"


def test_huge_pages_are_left_alone_after_a_slow_one_and_later_tried_again(monkeypatch):
    def is_prepared():
        file = nameless_file()
        pages.prepare(file.descriptor, 8 << 20)
        return os.fstat(file.descriptor).st_size > 0

    pages = libc.HugePages()
    monkeypatch.setattr(libc, "thread_time", itertools.count().__next__)  # each takes a second
    assert [number for number in range(70) if is_prepared()] == [1, 34, 67]


def test_capping_openblas_starts_no_threads_in_a_forked_worker(script):
    """They would spin on the cores that the workers need."""
    source = """
        import os, numpy, scipy.linalg, threadpoolctl
        from parloop import detect_cores, foreach
        def body(_):
            limits = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
            return len(os.listdir("/proc/self/task")), *limits
        print(foreach(range(detect_cores())).dopar(body, workers=detect_cores())[0])
    """
    assert script(source, backend="fork", env={"OPENBLAS_NUM_THREADS": "2"}) == "(1, 1)"


def test_a_worker_clears_up_what_it_has_made_and_nothing_else(backend, script):
    source = """
        import atexit, functools, os, tempfile, time
        from parloop import foreach, stop_cluster
        tempfile.tempdir = os.path.abspath("scratch")
        os.mkdir("scratch")
        atexit.register((own := tempfile.TemporaryDirectory()).cleanup)
        folder, own = own.name, None
        @functools.cache
        def resources():
            atexit.register(os.rmdir, tempfile.mkdtemp())
            atexit.unregister(atexit.register(functools.partial(os.mkdir, "scratch/unwanted")))
            return tempfile.TemporaryDirectory(), open("log", "a")
        def body(i):
            from tqdm import tqdm  # its lock is a named semaphore
            resources()[1].write(str(sum(tqdm([i], disable=True))))
        for _ in range(2):
            foreach(range(4)).chunksize(1).dopar(body)
            time.sleep(0.2)
        print(os.path.isdir(folder))
    """
    assert script(source, backend=backend) == "True"
    assert script.errors == ""
    assert os.listdir(script.folder / "scratch") == []
    assert sorted((script.folder / "log").read_text()) == sorted("01230123")


def test_a_worker_that_dies_in_a_progress_bar_does_not_hang_the_callers(script):
    source = """
        import os
        from tqdm.auto import tqdm
        from parloop import times
        def die():
            with tqdm.get_lock():
                os._exit(1)
        with tqdm.get_lock():
            pass
        times(1).errors("pass").retries(0).dopar(die, backend="fork")
        print(sum(tqdm([1, 2])))
    """
    assert script(source, seconds=20) == "3"


@pytest.mark.parametrize(
    ("library", "expected"),
    [
        ("numba.threading_layer = lambda: 'omp'", "cluster"),
        ("numba.threading_layer = lambda: 'workqueue'", "fork"),
        ("numba.threading_layer = lambda: int('not started')", "fork"),
        ("start(2); numexpr.get_num_threads = lambda: 2", "fork"),
        ("start(3); numexpr.get_num_threads = lambda: 2", "cluster"),
    ],
)
def test_whether_auto_forks_beside_numba_and_numexpr(script, library, expected):
    """Neither has a build for every Python that is tested, so these stand in for them."""
    source = f"""
        import ctypes, sys, types, parloop
        libc = ctypes.CDLL(None)
        def start(count):
            for _ in range(count):
                libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
        numba, numexpr = types.SimpleNamespace(), types.SimpleNamespace(set_num_threads=int)
        {library}
        sys.modules.update({{"numba": numba}} if vars(numba) else {{"numexpr": numexpr}})
        parloop.times(2).dopar(int)
        print(parloop.last_run().backend)
    """
    assert script(source) == expected


def test_a_body_that_unfreezes_does_not_expose_the_callers_finalisers(script):
    source = """
        import gc, os, tempfile, time, parloop
        own = tempfile.TemporaryDirectory()
        parloop.times(2).dopar(gc.unfreeze, backend="fork")
        time.sleep(0.3)
        print(os.path.isdir(own.name))
    """
    assert script(source) == "True"


def test_a_process_that_a_body_forks_still_runs_its_exit_handlers(backend, script):
    source = """
        import multiprocessing, parloop
        def body():
            context = multiprocessing.get_context("fork")
            queue = context.Queue()
            context.Process(target=queue.put, args=(bytes(5_000_000),)).start()
            return len(queue.get(timeout=10))
        print(parloop.times(1).dopar(body))
    """
    assert script(source, backend=backend, seconds=20) == "[5000000]"
