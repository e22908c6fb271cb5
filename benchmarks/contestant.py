"""One runner in a process of its own, which times a workload each time that it is asked to."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import workloads
from interfaces import INTERFACES
from runners import RUNNERS


class Contestant:
    """It is suspended between turns, so that its idle threads take nothing from the others."""

    def __init__(self, runner, workload, in_notebook=False):
        self._process = subprocess.Popen(
            [sys.executable, __file__, runner, workload, *["notebook"] * in_notebook],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.warm_up_seconds = self._answer()

    def time(self):
        os.killpg(self._process.pid, signal.SIGCONT)
        print(file=self._process.stdin, flush=True)
        return self._answer()

    def close(self):
        os.killpg(self._process.pid, signal.SIGCONT)
        self._process.communicate(timeout=60)

    def _answer(self):
        line = self._process.stdout.readline()
        assert line, "the contestant has failed, or its answer differs from the plain loop's"
        os.killpg(self._process.pid, signal.SIGSTOP)
        return float(line)


def same(result, expected):
    is_floats = isinstance(expected, list) and isinstance(expected[0], float)
    if is_floats or isinstance(expected, float | np.ndarray):
        return np.allclose(result, expected, rtol=1e-9, atol=0)
    if isinstance(expected, list) and isinstance(expected[0], np.ndarray):
        return len(result) == len(expected) and all(map(np.array_equal, result, expected))
    return expected.equals(result) if hasattr(expected, "equals") else result == expected


def compete_in_notebook(*arguments):
    """In a cell of a real kernel, with the libraries that an analyst has loaded."""
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel(cwd=os.path.dirname(__file__), pass_fds=arguments[2:])
    try:
        client.execute_interactive(
            f"import pandas, sklearn.ensemble, contestant; contestant.compete{arguments}"
        )
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def compete(runner, workload, requests_descriptor, answers_descriptor):
    work = (workloads.WORKLOADS | INTERFACES)[workload][1]()
    workloads.DATA = work.captured
    with open(answers_descriptor, "w") as answers, RUNNERS[runner]() as run:
        is_warm = False
        while not is_warm or os.read(requests_descriptor, 1):
            time.sleep(0.05 * is_warm)  # for threads that catch up after the suspension
            began = time.perf_counter()
            result = run(work)
            seconds = time.perf_counter() - began
            if not is_warm:
                # Made afresh and dropped, so that no runner has to fork a copy of it.
                with RUNNERS["plain"]() as run_plainly:
                    assert same(result, run_plainly(work))
            del result
            time.sleep(0.05)  # for workers that are still exiting
            is_warm = True
            print(seconds, file=answers, flush=True)


if __name__ == "__main__":
    private = os.dup(0), os.dup(1)
    os.dup2(2, 1)  # so that nothing a library prints is taken for an answer
    (compete_in_notebook if "notebook" in sys.argv else compete)(*sys.argv[1:3], *private)
