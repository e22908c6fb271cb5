import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext

import pytest

import parloop
from parloop.conformance.checks import *  # noqa: F403

OBJECTS = {
    "make_cluster": lambda: parloop.make_cluster(2),
    "thread pool": lambda: ThreadPoolExecutor(2),
    "process pool": lambda: ProcessPoolExecutor(2, multiprocessing.get_context("spawn")),
}


@pytest.fixture(
    scope="module", params=["sequential", "auto", "fork", "cluster", "threads", *OBJECTS]
)
def backend(request):
    make = OBJECTS.get(request.param, lambda: nullcontext(request.param))
    with make() as chosen, parloop.register_backend(chosen, workers=2) as registered:
        yield registered


@pytest.mark.parametrize("name", ["fork", "joblib"])
def test_one_command_runs_the_suite(tmp_path, name):
    command = [sys.executable, "-m", "parloop.conformance", name, "-q"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout
    assert " passed" in run.stdout
