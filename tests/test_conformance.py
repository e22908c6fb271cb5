import subprocess
import sys

import pytest

import parloop
from parloop.conformance.checks import *  # noqa: F403


@pytest.fixture(scope="module", params=["sequential", "auto", "fork", "cluster", "make_cluster"])
def backend(request):
    chosen = parloop.make_cluster(2) if request.param == "make_cluster" else request.param
    with parloop.register_backend(chosen, workers=2) as registered:
        yield registered
    if request.param == "make_cluster":
        parloop.stop_cluster(chosen)


def test_one_command_runs_the_suite(tmp_path):
    command = [sys.executable, "-m", "parloop.conformance", "fork", "-q"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout
    assert " passed" in run.stdout
