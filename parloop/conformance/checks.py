"""Each check runs loops on the ``backend`` fixture, which must be registered with two workers."""

import importlib
import logging
import sys
import time
import traceback
import warnings
from collections import Counter
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import parloop
from parloop import Backend, foreach, last_run, times


def _after(seconds: float, value: int) -> int:
    time.sleep(seconds)
    return value


def test_results_come_in_input_order(backend: Backend) -> None:
    pauses = [0.05, 0, 0.02, 0, 0, 0]
    loop = foreach(i=range(6), pause=pauses)
    assert loop.dopar(lambda i, pause: _after(pause, i)) == list(range(6))


@pytest.mark.parametrize("size", [0, 1, 2, 7, 20_000])
def test_any_length(backend: Backend, size: int) -> None:
    assert foreach(range(size)).dopar(lambda x: x * x) == [x * x for x in range(size)]
    assert foreach(str(x) for x in range(size)).dopar(len) == [len(str(x)) for x in range(size)]


def test_captured_values_are_current(backend: Backend) -> None:
    data = np.zeros(300_000)
    for value in 1, 2:
        data[:] = value
        assert foreach(i=range(3)).dopar(lambda i: data[i]) == [value] * 3


def test_large_arrays_go_both_ways_and_are_writable(backend: Backend) -> None:
    def double(array: Any) -> Any:
        array *= 2
        return array

    results = foreach([np.full(300_000, float(n)) for n in range(4)]).dopar(double)
    results[3] += 1
    assert [result.mean() for result in results] == [0, 2, 4, 7]


def test_float_sums_have_the_same_bits_as_do(backend: Backend) -> None:
    loop = foreach(x=range(1, 5000)).combine("+")
    for variant in loop, loop.chunksize(1300):
        assert variant.dopar(lambda x: (-1.001) ** x / x) == loop.do(lambda x: (-1.001) ** x / x)


def test_combiners(backend: Backend) -> None:
    loop = foreach(i=range(1, 30))
    assert loop.combine(lambda a, b: a - b).dopar(lambda i: i) == 2 - sum(range(30))
    assert loop.combine("+").dopar(lambda i: Counter([i % 2])) == {0: 14, 1: 15}
    assert loop.combine("rbind").dopar(lambda i: [i, -i]).shape == (29, 2)
    joined = loop.combine(lambda a, b: a + b, associative=True).dopar(lambda i: [i])
    assert joined == list(range(1, 30))


def test_nested_and_filtered(backend: Backend) -> None:
    loop = foreach(i=range(5)).foreach(j=lambda i: range(i)).when(lambda j: j != 1).combine("+")
    assert loop.dopar(lambda i, j: i * 10 + j) == [0, 10, 20, 62, 125]


def test_unordered(backend: Backend) -> None:
    assert sorted(foreach(range(50)).unordered().dopar(lambda x: -x)) == list(range(-49, 1))


def test_a_failure_is_the_bodys_own_exception(backend: Backend) -> None:
    class Refused(Exception):
        def __init__(self, code: int, reason: str) -> None:
            super().__init__(f"{code}: {reason}")
            self.code = code

    def body(x: int) -> int:
        if x == 3:
            raise Refused(x, "no")
        return x

    with pytest.raises(Refused, match="3: no") as caught:
        foreach(x=range(8)).dopar(body)
    assert caught.value.code == 3
    assert caught.value.__notes__ == ["Raised in iteration 3 (x=3)."]
    assert traceback.extract_tb(caught.tb)[-1].line == 'raise Refused(x, "no")'


def test_error_policies(backend: Backend) -> None:
    loop = foreach(x=[1, 0, 4])
    first, failure, last = loop.errors("pass").dopar(lambda x: 1 / x)
    assert (first, type(failure), last) == (1, ZeroDivisionError, 0.25)
    with pytest.warns(parloop.ParloopWarning, match="1 of 3"):
        assert loop.errors("remove").dopar(lambda x: 1 / x) == [1, 0.25]
    run = last_run()
    assert run and [(f.index, f.variables) for f in run.failures] == [(1, {"x": 0})]


def test_seeded_draws_are_those_of_do(backend: Backend) -> None:
    loop = times(12).seed(5)
    draws = loop.dopar(lambda: parloop.rng().random())
    assert draws == loop.do(lambda: parloop.rng().random())
    assert len(set(draws)) == 12


def test_captured_generators_give_the_draws_of_do_or_are_refused(backend: Backend) -> None:
    first, second = np.random.default_rng(1), np.random.default_rng(1)
    try:
        draws = times(12).dopar(lambda: first.random())
    except parloop.BackendError:
        assert backend.shares_memory
    else:
        assert draws == times(12).do(lambda: second.random())


def test_setup_and_worker(backend: Backend, tmp_path: Path) -> None:
    class Resource:
        def __enter__(self) -> int:
            self.marker = tmp_path / f"open-{parloop.worker().id}"
            self.marker.touch(exist_ok=False)
            return parloop.worker().id

        def __exit__(self, *_: object) -> None:
            self.marker.unlink()

    loop = times(20).setup(owner=Resource)
    for owner, (number, size, _) in loop.dopar(lambda owner: (owner, parloop.worker())):
        assert owner == number < size
    assert not list(tmp_path.iterdir())


def test_output_reaches_the_caller(
    backend: Backend, capsys: pytest.CaptureFixture[str], caplog: pytest.LogCaptureFixture
) -> None:
    def body(i: int) -> None:
        print(f"line {i}\n", end="")
        logging.getLogger("conformance").info("record %d", i)
        warnings.warn(f"warning {i}", FutureWarning, stacklevel=1)

    with caplog.at_level(logging.INFO, "conformance"), pytest.warns(FutureWarning) as warned:
        foreach(range(3)).dopar(body)
    assert sorted(capsys.readouterr().out.splitlines()) == ["line 0", "line 1", "line 2"]
    records = [record.message for record in caplog.records if record.name == "conformance"]
    assert sorted(records) == ["record 0", "record 1", "record 2"]
    messages = [str(found.message) for found in warned if found.category is FutureWarning]
    assert sorted(messages) == ["warning 0", "warning 1", "warning 2"]


def test_the_users_modules_arrive_as_they_are_now(
    backend: Backend, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    path = tmp_path / "conformance_helper.py"
    path.write_text("SCALE = 1\nclass Box(list): pass\ndef box(x): return Box([x * SCALE])\n")
    monkeypatch.syspath_prepend(tmp_path)
    helper: Any = importlib.import_module(path.stem)
    try:
        path.unlink()
        helper.SCALE = 5
        results = foreach(range(3)).dopar(helper.box)
        assert results == [[0], [5], [10]]
        assert type(results[0]) is helper.Box
    finally:
        del sys.modules[path.stem]


def test_an_endless_stream_can_be_closed(backend: Backend) -> None:
    stream = foreach(count()).stream(lambda x: x + 1)
    assert list(islice(stream, 300)) == list(range(1, 301))
    stream.close()
    assert foreach(range(3)).dopar(lambda x: x) == [0, 1, 2]


def test_a_loop_inside_a_body(backend: Backend) -> None:
    def body(n: int) -> Any:
        return foreach(range(n)).combine("+").dopar(lambda x: x)

    assert foreach(range(5)).dopar(body) == [0, 0, 1, 3, 6]


def test_retries(backend: Backend, tmp_path: Path) -> None:
    def flaky(i: int) -> int:
        marker = tmp_path / str(i)
        if not marker.exists():
            marker.touch()
            raise OSError("not yet")
        return i

    assert foreach(range(4)).retries(1).dopar(flaky) == [0, 1, 2, 3]


def test_a_timeout_is_honoured_or_refused(backend: Backend) -> None:
    loop = foreach([0, 30, 0]).timeout(0.5).errors("pass")
    if backend.can_kill:
        assert list(map(type, loop.dopar(time.sleep))) == [type(None), TimeoutError, type(None)]
    else:
        with pytest.raises(parloop.BackendError, match="timeout"):
            loop.dopar(time.sleep)


def test_a_captured_array_that_is_shared_is_written_to_or_refused(backend: Backend) -> None:
    out = parloop.shared(shape=4)
    try:
        foreach(range(4)).dopar(lambda i: out.__setitem__(i, i))
    except parloop.TransferError as error:
        assert "`out`" in str(error)
    else:
        assert out.tolist() == [0, 1, 2, 3]


def test_progress(backend: Backend, capsys: pytest.CaptureFixture[str]) -> None:
    foreach(range(50)).progress("label").dopar(abs)
    assert " 50/50 " in capsys.readouterr().err.rpartition("label")[2]


def test_a_checkpoint_runs_only_the_rest(backend: Backend, tmp_path: Path) -> None:
    def run(size: int) -> Any:
        return foreach(range(size)).checkpoint(tmp_path / "state").dopar(lambda _: time.time_ns())

    earlier = run(4)
    later = run(6)
    assert later[:4] == earlier
    assert min(later[4:]) > max(earlier)
