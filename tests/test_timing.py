"""`benchmark`, scaling, `last_run` and progress bars."""

import os
import pty
import re
import subprocess
import sys
import time

import pytest
from matplotlib.figure import Figure

import parloop
from parloop import benchmark, foreach, last_run, times


def burn(seconds=0.05):
    end = time.process_time() + seconds
    while time.process_time() < end:
        sum(range(10_000))


def test_tests_alternate_after_one_untimed_call_each():
    calls = []
    table = benchmark(
        b=lambda: calls.append("b"), a=lambda: calls.append("a"), replications=[1, 2], order=None
    )
    assert "".join(calls) == "ba" * 4
    assert [(row["test"], row["replications"]) for row in table] == [
        ("b", 1),
        ("a", 1),
        ("b", 2),
        ("a", 2),
    ]
    assert table["relative"] == [
        round(time / min(table["elapsed"]), 3) for time in table["elapsed"]
    ]


def test_labels_order_and_columns():
    table = benchmark(
        burn, lambda: sorted("é<b>"), order="elapsed", columns=["test", "user.self"], replications=2
    )
    assert table["test"] == ['sorted("é<b>")', "burn"]
    assert list(table.to_pandas()) == ["test", "user_self"]
    assert "<b>" not in table._repr_html_()
    assert "&lt;b&gt;" in table._repr_html_()
    assert len(str(table).splitlines()) == 3
    assert benchmark(int)["replications"] == [100]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "something to time"),
        ({"a": 3}, "'a' must be a function"),
        ({"a": int, "order": "x"}, "order="),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        benchmark(**options)


def test_a_test_that_raises_is_named():
    with pytest.raises(ZeroDivisionError) as caught:
        benchmark(fine=int, broken=lambda: 1 / 0)
    assert "'broken'" in caught.value.__notes__[0]


def test_child_time_includes_forked_and_lasting_workers(backend):
    table = benchmark(here=burn, there=lambda: times(2).dopar(burn), replications=3)
    here, there = (row["user_child"] + row["sys_child"] for row in table)
    assert here < 0.15 < 0.24 < there


def test_scaling_and_plots(backend):
    loop = foreach([0.05] * 8)
    table = loop.scaling(time.sleep, workers=[1, 4])
    assert table["workers"] == [1, 4]
    assert table["efficiency"] == [s / n for s, n in zip(table["speedup"], [1, 4])]
    assert table["speedup"][1] > table["speedup"][0]
    assert list(table.plot(Figure().subplots()).lines[1].get_ydata()) == table["speedup"]
    assert len(benchmark(**{"$a_{": int}, b=int).plot(Figure().subplots()).patches) == 2


def test_last_run_says_where_the_time_went(backend):
    foreach([0.1, 0.1, 0.1]).dopar(time.sleep)
    run = last_run()
    shares = dict(re.findall(r"(body|transfer|idle) +\d+% +([\d.]+) s", str(run)))
    assert float(shares["body"]) >= 0.3
    assert sum(map(float, shares.values())) == pytest.approx(2 * run.elapsed, abs=0.01)
    assert f"{run.backend}: {run.reason}" in str(run)
    assert len(run.plot(Figure().subplots()).get_yticks()) == 2


def screen_of(text):
    """What a terminal is left showing."""
    lines = []
    for line in text.split("\n"):
        shown = ""
        for part in line.split("\r"):
            shown = part + shown[len(part) :]
        lines.append(shown.rstrip())
    return [line for line in lines if line]


def in_terminal(code):
    near, far = pty.openpty()
    command = [sys.executable, "-c", f"import time; from parloop import *\n{code}"]
    with subprocess.Popen(command, stdout=far, stderr=far):
        os.close(far)
        output = b""
        try:
            while data := os.read(near, 65536):
                output += data
        except OSError:
            os.close(near)
    return output.decode()


@pytest.mark.parametrize("way", ["do", "dopar"])
def test_a_bar_steps_aside_for_prints(way):
    output = in_terminal(
        f"foreach(range(8)).progress('fit').{way}(lambda i: print('at', i) or time.sleep(0.1))"
    )
    *printed, bar = screen_of(output)
    assert sorted(printed) == [f"at {i}" for i in range(8)]
    assert re.match(r"fit: 100%.* 8/8 ", bar)
    assert re.search(r" [1-7]/8 ", output)


def test_a_bar_comes_unasked_only_for_a_long_loop_in_a_terminal(script):
    long_loop = "foreach(iter([0.6] * 4)).dopar(time.sleep, workers=1)"
    output = in_terminal(f"times(3).dopar(int); print('|'); {long_loop}")
    assert output.startswith("|")
    assert " 4/4 " in screen_of(output)[-1]
    assert (script(f"import time; from parloop import *; {long_loop}"), script.errors) == ("", "")


def test_python_m_parloop(tmp_path):
    output = subprocess.check_output([sys.executable, "-m", "parloop"], cwd=tmp_path, text=True)
    assert re.search(r"(?s)\ndo .*\ndopar .*times as fast.*backend +fork", output)
    assert f"on {parloop.detect_cores()} worker" in output
