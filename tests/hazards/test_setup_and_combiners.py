"""Workers also run `.setup`'s factories and associative combiners."""

import random
import sqlite3
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from scipy.stats import qmc

from parloop import CaptureError, foreach, times

LIMIT = 3
NOTHING = object()


def assign_generator():
    global generator
    generator = np.random.default_rng(0)


SEEDED = {
    "np.random": (lambda: np.random.seed(0), lambda: np.random.random()),
    "random": (lambda: random.seed(0), lambda: random.random()),
    "a global": (assign_generator, lambda: generator.random()),
}


@pytest.mark.parametrize(("seed", "draw"), SEEDED.values(), ids=SEEDED)
def test_what_setup_seeds_gives_each_iteration_its_own_stream(backend, seed, draw):
    def body(seeded):
        time.sleep(0.005)
        return draw()

    loop = times(12).chunksize(1).setup(seeded=seed)
    found = loop.dopar(body)
    assert len(set(found)) == 12
    assert found == loop.do(body)
    with ProcessPoolExecutor(2, get_context("spawn")) as executor:
        assert loop.dopar(body, backend=executor) == found


def test_setup_that_only_draws_leaves_the_plain_loops_stream():
    random.seed(1)
    expected = [random.random() for _ in range(4)][1:]
    random.seed(1)
    assert (
        times(3).setup(first=lambda: random.random()).do(lambda first: random.random()) == expected
    )


def test_setup_cannot_hand_on_what_the_body_could_not_capture(backend, tmp_path):
    out, numbers, loop = [], iter(range(9)), foreach(i=range(4))
    with pytest.raises(CaptureError, match="writes to `out`"):
        loop.setup(target=lambda: out).dopar(lambda i, target: target.append(i))
    with pytest.raises(CaptureError, match="`numbers` is an iterator"):
        loop.setup(source=lambda: numbers).dopar(lambda source: next(source))
    with (tmp_path / "log").open("w") as log, pytest.raises(CaptureError, match="`log` is an open"):
        loop.setup(file=lambda: log).dopar(lambda file: file.write("x"))
    connection = sqlite3.connect(":memory:")
    for factory in connection.cursor, lambda: connection.cursor():
        with pytest.raises(CaptureError, match="`connection` is a database connection"):
            loop.setup(cursor=factory).dopar(lambda cursor: cursor.execute("select 1").fetchone())
    connection.close()
    assert loop.setup(table=lambda: out).dopar(lambda i, table: i + len(table)) == [0, 1, 2, 3]


def test_a_combiner_that_draws_or_writes_runs_in_the_caller(backend):
    own, merges = np.random.default_rng(1), []

    def with_draw(left, right):
        return [*left, *right, own.random()]

    def with_write(left, right):
        merges.append(1)
        return left + right

    loop = times(64).chunksize(8)
    assert len(set(loop.combine(with_draw, associative=True).dopar(list))) == 63
    assert loop.combine(with_write, associative=True).dopar(lambda: [1]) == [1] * 64
    assert len(merges) == 63


def test_a_combiners_sentinels_and_quoted_variables(backend):
    def below_limit(left, right):
        return pd.concat([left, right]).query("a < @LIMIT")

    loop = foreach(range(8)).chunksize(8)
    found = loop.combine(below_limit, associative=True).dopar(lambda a: pd.DataFrame({"a": [a]}))
    assert found["a"].tolist() == [0, 1, 2]
    assert loop.combine(lambda _, __: NOTHING, associative=True).dopar(str) is NOTHING


@pytest.mark.parametrize("sequence", [qmc.Sobol, qmc.Halton])
def test_a_quasi_random_sequence_is_refused(backend, sequence):
    points = sequence(2, rng=1)
    with pytest.raises(CaptureError, match="changes `points`"):
        times(4).dopar(lambda: points.random(1))
