"""Random mixes of every option, held to a plain generator that stops where the loop must."""

import os
import random
from functools import reduce

import pytest

from parloop import foreach
from parloop.core.values import Labeled

pytestmark = pytest.mark.filterwarnings("ignore::parloop.ParloopWarning")


def fussy(total, result):
    if result == 66:
        raise OverflowError
    return (total, result)


def failing_after(size):
    yield from range(size)
    raise KeyError


def until_error(results):
    seen = []
    try:
        seen.extend(results)
    except (KeyError, ValueError, OverflowError) as error:
        return repr(seen), type(error)
    return repr(seen), None


class Mix:
    def __init__(self, draw):
        self.size = draw.choice([0, 1, 2, 3, 17, 100])
        self.source = draw.choice([range, lambda size: iter(range(size)), failing_after])
        self.width = draw.choice([0, 1, 4])
        self.failing, self.skipped = draw.choice([0, 0, 2, 23]), draw.choice([0, 0, 3])
        self.policy = draw.choice(["stop", "remove", "pass"])
        self.fold = draw.choice([None, fussy]) if self.width else None
        names = "labeled", "checkpoint", "seed", "retries", "crash", "uneven"
        self.options = {name for name in names if draw.random() < 0.35}

    def inner(self, i):
        return range(i % (self.width + 1) if "uneven" in self.options else self.width)

    def result(self, i, j=0):
        if self.failing and (5 * i + j) % self.failing == 1:
            raise ValueError(i)
        return 5 * i + j

    def is_kept(self, number):
        return not self.skipped or number % self.skipped

    def outcomes(self, rows):
        for row in rows:
            if self.is_kept([*row.values()][-1]):
                try:
                    result = self.result(**row)
                except ValueError as error:
                    if self.policy == "stop":
                        raise
                    result = error
                if self.policy == "pass" or isinstance(result, int):
                    yield Labeled(row, result) if "labeled" in self.options else result

    def plainly(self):
        if not self.width:
            yield from self.outcomes({"i": i} for i in self.source(self.size))
        for i in self.source(self.size) if self.width else ():
            results = self.outcomes({"i": i, "j": j} for j in self.inner(i))
            yield reduce(self.fold, results, 0) if self.fold else list(results)

    def loop(self, size, folder, draw):
        loop, is_kept = foreach(i=self.source(size)), self.is_kept
        if self.width:
            loop = loop.foreach(j=self.inner if "uneven" in self.options else self.inner(0))
        if self.skipped:
            loop = loop.when((lambda j: is_kept(j)) if self.width else (lambda i: is_kept(i)))
        loop = (loop.combine(self.fold, init=0) if self.fold else loop).errors(self.policy)
        loop = loop.labeled() if "labeled" in self.options else loop
        loop = loop.seed(1) if "seed" in self.options else loop
        loop = loop.retries(1) if "retries" in self.options else loop
        if "checkpoint" in self.options:
            loop = loop.checkpoint(folder / "done", version="1")
        return loop.chunksize(rows) if (rows := draw.choice([0, 0, 1, 3])) else loop

    def body(self, folder):
        caller, marker = os.getpid(), folder / "crashed"

        def run(i, j=0):
            may_crash = "crash" in self.options and os.getpid() != caller
            if may_crash and (i, j) == (2, 0) and not marker.exists():
                marker.touch()
                os._exit(1)
            return self.result(i, j)

        return (lambda i, j: run(i, j)) if self.width else (lambda i: run(i))


@pytest.mark.parametrize("seed", range(100))
def test_random_options(seed, tmp_path):
    draw = random.Random(seed)
    mix = Mix(draw)
    expected = until_error(mix.plainly())
    for backend in "sequential", "fork", "threads":
        folder = tmp_path / backend
        folder.mkdir()
        body = mix.body(folder)
        until_error(mix.loop(draw.randint(0, mix.size), folder, draw).stream(body, backend=backend))
        for _ in range(2):  # a checkpoint has a part of the results, and then all
            stream = mix.loop(mix.size, folder, draw).stream(body, backend=backend)
            assert until_error(stream) == expected
        if expected[1] is None:
            assert (
                repr(mix.loop(mix.size, folder, draw).dopar(body, backend=backend)) == expected[0]
            )
