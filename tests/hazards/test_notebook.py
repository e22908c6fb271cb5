"""Loops in a real Jupyter kernel."""

import re
import time

import pytest
from jupyter_client.manager import start_new_kernel


class Kernel:
    def __init__(self):
        self.manager, self.client = start_new_kernel(startup_timeout=60)

    def run(self, code, on_output=None):
        """The cell's outputs, as (kind, content)."""
        outputs = []

        def collect(message):
            if message["msg_type"] in ("stream", "display_data", "error", "clear_output"):
                outputs.append((message["msg_type"], message["content"]))
                if on_output:
                    on_output(message["content"])

        self.client.execute_interactive(code, output_hook=collect, timeout=60)
        return outputs

    def text(self, code, **options):
        outputs = self.run(code, **options)
        assert all(kind == "stream" for kind, _ in outputs), outputs
        return "".join(content["text"] for _, content in outputs)


@pytest.fixture(scope="module", params=["auto", "fork", "cluster"])
def kernel(request):
    kernel = Kernel()
    kernel.backend = request.param
    kernel.text(f"import os, time\nfrom parloop import *\nregister_backend({request.param!r}, 2);")
    yield kernel
    kernel.client.stop_channels()
    kernel.manager.shutdown_kernel(now=True)


def test_a_kernel_that_has_used_openmp_is_forked(kernel):
    output = kernel.text("""
import numpy as np, pandas
from sklearn.cluster import KMeans
data = np.random.default_rng(0).random((2000, 3))
def fit(k): return round(KMeans(k, random_state=0).fit(data).inertia_, 3)
expected = [fit(2), fit(3)]
loop = foreach([2, 3]).progress(False)
print(all(loop.dopar(fit) == expected for _ in range(10)), last_run().backend)
""")
    assert output.split() == ["True", "cluster" if kernel.backend == "cluster" else "fork"]


def test_a_redefined_function_and_class_are_current(kernel):
    for n in 1, 2:
        kernel.text(f"class Box:\n    size = {n}\ndef make(_): return Box()")
        code = "box = foreach([0]).dopar(make)[0]; print(type(box) is Box, box.size)"
        assert kernel.text(code) == f"True {n}\n"


def test_what_an_earlier_cell_assigned_to_a_library(kernel):
    code = "print(*times(1).dopar(lambda: reprlib.repr(list(range(9)))))"
    kernel.text("import reprlib\n%config Completer.use_jedi = False\nreprlib.aRepr.maxlist = 2")
    assert kernel.text(code) == "[0, 1, ...]\n"
    kernel.text("reprlib.aRepr.maxlist = 6")
    assert kernel.text(code) == "[0, 1, 2, 3, 4, 5, ...]\n"


def test_prints_reach_the_cell_while_the_loop_runs(kernel, tmp_path):
    seen = tmp_path / "seen"
    code = f"""
def body(i):
    print("at", i)
    while not os.path.exists({str(seen)!r}): time.sleep(0.01)
foreach(range(4)).dopar(body);
"""
    output = kernel.text(code, on_output=lambda _: seen.touch())
    assert sorted(output.splitlines()) == ["at 0", "at 1", "at 2", "at 3"]
    assert kernel.text("time.sleep(0.3)") == ""


def test_display_and_figures_reach_the_cell(kernel):
    kernel.text("import pandas as pd, matplotlib.pyplot as plt")
    outputs = kernel.run("foreach([1, 2]).dopar(lambda n: display(pd.DataFrame({'n': [n]})));")
    assert ["text/html" in content["data"] for _, content in outputs] == [True, True]
    outputs = kernel.run("foreach([1, 2]).dopar(lambda n: (plt.plot([0, n]), plt.show())[1]);")
    assert ["image/png" in content["data"] for _, content in outputs] == [True, True]


def test_a_traceback_shows_the_cell_and_its_line(kernel):
    kernel.run("%colors nocolor")
    kernel.text("def body(x):\n    y = x - 1\n    return marker / y\nmarker = 1")
    ((kind, error),) = kernel.run("foreach(x=[2, 1]).dopar(body)")
    shown = "\n".join(error["traceback"])
    assert (kind, error["ename"]) == ("error", "ZeroDivisionError")
    assert re.search(r"(?s)Cell In\[\d+\], line 3.*--> 3 +return marker / y", shown)
    assert "iteration 1 (x=1)" in shown


def test_an_interrupt_keeps_finished_results(kernel):
    code = """
def body(i):
    if i == 3: time.sleep(0.3); print("stuck"); time.sleep(60)
    return i
foreach(range(4)).dopar(body)
"""
    began = time.monotonic()
    outputs = kernel.run(
        code, lambda content: "text" in content and kernel.manager.interrupt_kernel()
    )
    assert outputs[-1][1]["ename"] == "KeyboardInterrupt"
    assert time.monotonic() - began < 30
    assert (
        kernel.text("print(last_run().partial, times(2).dopar(int))")
        == "{0: 0, 1: 1, 2: 2} [0, 0]\n"
    )
