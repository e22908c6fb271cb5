"""Dask, Ray, Spark and MPI. Each runs in a process of its own, as each leaves threads behind."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.engine, pytest.mark.timeout(600)]
ENGINES = ["dask", "ray", "spark", "mpi"]


@pytest.mark.parametrize("engine", ENGINES)
def test_conformance(engine, tmp_path):
    command = [sys.executable, "-m", "parloop.conformance", engine, "-q"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "skipped" not in run.stdout


@pytest.mark.parametrize("engine", ENGINES)
def test_a_name_starts_an_engine_on_loopback_and_stops_it(engine, script):
    """It also runs the patterns there, and counts how often a large capture is loaded."""
    output = script(
        f"""
        import ipaddress, os, time, numpy as np, psutil, pytest
        from parloop import *

        def family():
            children = psutil.Process().children(recursive=True)
            return [p for p in children if p.status() != "zombie" and "resource_tracker" not in str(p.cmdline())]

        def note_load(data):
            with open(LOADS, "a") as file: print(os.getpid(), file=file)
            return data
        class Heavy:
            def __reduce__(self): return note_load, (bytes(3_000_000),)
        LOADS, heavy = os.path.abspath("loads"), Heavy()

        X = np.random.default_rng(0).normal(size=(400, 2))
        y = (X[:, 0] + np.random.default_rng(1).logistic(size=400) > 0) * 1.0
        class Logistic(Algorithm):
            def start(self): return np.zeros(2)
            def process(self, beta, chunk):
                X, y = chunk[:, :2], chunk[:, 2]
                p = 1 / (1 + np.exp(-X @ beta))
                return np.column_stack([X.T @ (y - p), X.T * (p * (1 - p)) @ X])
            def merge(self, a, b): return a + b
            def update(self, beta, total): return beta + np.linalg.solve(total[:, 1:], total[:, 0])
            def converged(self, old, new): return abs(old - new).max() < 1e-6

        print("top")
        with register_backend({engine!r}):
            assert times(8).chunksize(1).dopar(lambda: len(heavy)) == [3_000_000] * 8
            loads = open(LOADS).read().split()
            assert len(loads) == len(set(loads)), loads
            assert (last_run().backend, get_workers()) == ({engine!r}, 2)
            assert times(1).dopar(lambda: os.environ["HOME"]) == [os.environ["HOME"]]
            for process in psutil.Process(), *family():
                for link in process.net_connections():
                    address = ipaddress.ip_address(link.laddr.ip)
                    is_local = (getattr(address, "ipv4_mapped", None) or address).is_loopback
                    assert link.status != "LISTEN" or is_local, (process, link)
            for loop in times(1).timeout(1), times(1).retries(0):
                with pytest.raises(BackendError, match="cannot honour"):
                    loop.dopar(int)

            assert mapreduce(["a b", "b"], lambda line: [(w, 1) for w in line.split()], "+") == dict(a=1, b=2)
            beta = compute(Logistic(), chunks(np.column_stack([X, y]), count=4))
            hits = lambda: (np.hypot(*rng().random((2, 100_000))) < 1).mean()
            assert abs(4 * times(get_workers()).seed(1).combine("+").dopar(hits) / 2 - np.pi) < 0.02
        from statsmodels.api import Logit
        assert np.allclose(beta, Logit(y, X).fit(disp=False).params, atol=1e-6)
        for _ in range(100):
            if not (left := [p.name() for p in family() if "mpiexec" not in p.name()]): break
            time.sleep(0.1)
        print(left)
        """,
        seconds=500,
    )
    assert output.splitlines() == ["top", "[]"]


@pytest.mark.parametrize("engine", ["dask", "ray"])
def test_a_killed_worker_leaves_the_result_exact(engine, script):
    output = script(
        f"""
        import os, time, warnings
        from parloop import *
        marker = os.path.abspath("died")
        def body(i):
            time.sleep(0.002)
            if i == 300 and not os.path.exists(marker):
                open(marker, "w").close()
                os.kill(os.getpid(), 9)
            return i / 7
        register_backend({engine!r})
        loop = foreach(range(600)).combine("+")
        with warnings.catch_warnings(record=True, action="always") as caught:
            print(loop.dopar(body) == loop.do(lambda i: i / 7), "will run again" in str(caught[-1].message))
            results = foreach(range(4)).errors("pass").dopar(lambda i: os._exit(1) if i == 2 else i)
        print(*(type(result).__name__ for result in results))
        """,
        seconds=300,
    )
    assert {"True True", "int int WorkerLost int"} <= set(output.splitlines())


def test_a_local_ray_demands_its_token_though_ray_was_imported_before(script):
    source = """
        import os, subprocess, sys, ray, parloop
        with parloop.register_backend("ray"):
            parloop.times(1).dopar(int)
            code = f"import ray; ray._raylet.GcsClient({ray.get_runtime_context().gcs_address!r}).get_all_job_info()"
            for token in os.environ["RAY_AUTH_TOKEN"], "guess":
                env = {**os.environ, "RAY_AUTH_TOKEN": token, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
                print(subprocess.run([sys.executable, "-c", code], env=env, capture_output=True).returncode)
        print(parloop.times(1).dopar(int, backend="ray"), "RAY_AUTH_MODE" in os.environ)
    """
    assert script(source, seconds=300).splitlines() == ["0", "1", "[0] False"]


USERS_OWN = {
    "dask": """
        from distributed import Client, LocalCluster
        if __name__ == "__main__":
            cluster = LocalCluster(n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0")
            client = Client(cluster)
            def state():
                import logging, sys, warnings
                return os.getcwd(), str(np.geterr()), sys.stdout.name, len(warnings.filters), logging.root.level
            before = client.run(state)
            os.mkdir("elsewhere"), os.chdir("elsewhere"), np.seterr(all="raise")
            check(client, cluster.scheduler_address)
            print(client.run(state) == before)
            client.close(), cluster.close()
    """,
    "ray": """
        os.environ.update(HOME=os.getcwd(), RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
        open("ray_bootstrap_config.yaml", "w").write("{}")
        import ray
        ray.init(address="local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
        check("ray")
        print(ray.get(ray.put(True)))
        ray.shutdown()
    """,
    "spark": """
        os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost", PYSPARK_PYTHON=sys.executable)
        from pyspark.sql import SparkSession
        settings = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
        spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
        check(spark)
        print(spark.sparkContext.parallelize([1]).count() == 1)
        spark.stop()
    """,
}


@pytest.mark.parametrize("engine", USERS_OWN)
def test_the_users_own_engine_is_left_running(engine, script):
    prelude = f"""
        import os, sqlite3, sys, numpy as np, parloop
        def check(*backends):
            for backend in backends:
                with parloop.register_backend(backend):
                    loop = parloop.times(6).chunksize(1).seed(1).setup(db=lambda: sqlite3.connect(":memory:"))
                    body = lambda db: (np.random.rand(), db.execute("select 1").fetchone(), np.geterr())
                    assert loop.dopar(body) == loop.do(body)
                    assert (parloop.get_backend(), parloop.get_workers()) == ({engine!r}, 2)
    """
    assert script(prelude + USERS_OWN[engine], seconds=300).splitlines()[-1] == "True"


def test_under_mpiexec(tmp_path, monkeypatch):
    for name, value in {
        "UCX_NET_DEVICES": "lo",
        "FI_PROVIDER": "tcp",
        "FI_TCP_IFACE": "lo",
    }.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "main.py").write_text(
        "from parloop import *\n"
        "from mpi4py import MPI\n"
        "register_backend('mpi')\n"
        "ranks = times(20).dopar(lambda: MPI.COMM_WORLD.rank)\n"
        "print(get_workers(), set(ranks) <= {1, 2})\n"
    )
    launch = [Path(sys.executable).with_name("mpiexec.gforker"), "-n", "3", sys.executable]
    options = {"cwd": tmp_path, "capture_output": True, "text": True, "timeout": 120}
    run = subprocess.run([*launch, "-m", "mpi4py.futures", "main.py"], check=False, **options)
    assert run.stdout.split() == ["2", "True"], run.stderr
    assert (
        "-m mpi4py.futures" in subprocess.run([*launch, "main.py"], check=False, **options).stderr
    )


def test_stopping_leaves_no_library_half_imported_on_ray(stop_during_import):
    assert stop_during_import("ray") == "[0, 1, 2, 3]"


def test_ray_survives_the_cancelling_of_tasks_that_are_just_ending(script):
    source = """
        import itertools, random, time, parloop
        with parloop.register_backend("ray"):
            for _ in range(1000):
                stream = parloop.foreach(itertools.count()).chunksize(1).stream(abs)
                assert next(stream) == 0
                time.sleep(random.random() * 0.003)
                stream.close()
    """
    script(source, seconds=200)


def test_ray_interrupts_a_running_iteration(script):
    source = """
        import os, time, pytest, parloop
        BEGUN, ENDED = map(os.path.abspath, ("begun", "ended"))
        def body(i):
            while i == 0 and not os.path.exists(BEGUN):
                time.sleep(0.01)
            1 / i
            try:
                open(BEGUN, "w").close()
                for _ in range(60_000):
                    time.sleep(0.01)
            finally:
                open(ENDED, "w").close()
        with parloop.register_backend("ray"), pytest.raises(ZeroDivisionError):
            parloop.foreach(range(2)).chunksize(1).dopar(body)
        print(os.path.exists(ENDED))
    """
    assert script(source) == "True"
