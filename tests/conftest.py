import os
import subprocess
import sys
import textwrap
import time

import psutil
import pytest

import parloop

pytest.register_assert_rewrite("parloop.conformance.checks")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run chaos and limits at full size")
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as failed")


def pytest_collection_modifyitems(items):
    """Jupyter's client leaves a thread behind, after which "auto" would no longer fork."""
    items.sort(key=lambda item: "notebook" in item.nodeid)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("no_skips"):
        report.outcome = "failed"
    return report


@pytest.fixture
def scale(request):
    """Chooses between a test's usual size and its size under --full."""
    return lambda usual, full: full if request.config.getoption("full") else usual


@pytest.fixture(params=["auto", "fork", "cluster"])
def backend(request):
    """Registers each backend of local processes in turn."""
    with parloop.register_backend(request.param, workers=2) as registered:
        yield registered


@pytest.fixture(scope="session")
def five_workers():
    with parloop.make_cluster(5) as cluster:
        yield cluster


@pytest.fixture
def script(tmp_path):
    """Runs a program in a fresh interpreter, in a folder with an awkward name."""
    folder = tmp_path / "Büro données"
    folder.mkdir()

    def start(source, *, backend=None, env=None, **options):
        (folder / "main.py").write_text(textwrap.dedent(source), encoding="utf-8")
        variables = {**os.environ, "PARLOOP_WORKERS": "2", **(env or {})}
        variables.pop("PYTHONUNBUFFERED", None)
        if backend:
            variables["PARLOOP_BACKEND"] = str(backend)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen(
            [sys.executable, "main.py"], cwd=folder, env=variables, **pipes, **options
        )
        started.append(process)
        return process

    def run(source, *, seconds=90, **options):
        process = start(source, **options)
        output, errors = process.communicate(timeout=seconds)
        assert process.returncode == 0, errors
        run.errors = errors
        return output.strip()

    started = []
    run.start, run.folder = start, folder
    yield run
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def eventually():
    def wait(condition, seconds=5):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "the condition did not come true in time"
            time.sleep(0.01)

    return wait


@pytest.fixture
def is_gone():
    def check(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return check


@pytest.fixture
def slow_library(script):
    """A package whose import takes 0.3 s and, as NumPy's, cannot be repeated once it is begun."""
    folder = script.folder / "site-packages"
    folder.mkdir()
    source = """
        import os, sys, time
        assert not hasattr(sys, "has_begun"), "loaded twice in one process"
        sys.has_begun = True
        open(os.path.join(os.path.dirname(__file__), "begun"), "w").close()
        time.sleep(0.3)
    """
    (folder / "slow.py").write_text(textwrap.dedent(source))
    return {"PYTHONPATH": str(folder)}


@pytest.fixture
def stop_during_import(script, slow_library):
    """Fails a loop while a worker is importing, and gives what the next loop returns."""
    source = """
        import os, time, pytest
        from parloop import foreach, register_backend
        def load(i):
            import slow
            return i
        def fail_meanwhile(i):
            while i == 0 and not os.path.exists(BEGUN):
                time.sleep(0.01)
            return load(1 / i), time.sleep(60)
        BEGUN = os.path.abspath("site-packages/begun")
        with register_backend(os.environ["PARLOOP_BACKEND"]):
            with pytest.raises(ZeroDivisionError):
                foreach(range(2)).chunksize(1).dopar(fail_meanwhile)
            print(foreach(range(4)).chunksize(1).dopar(load))
    """
    return lambda backend: script(source, backend=backend, env=slow_library)
