"""Thirteen kinds of loop. Each gives its inputs, its body and how results are combined."""

import math
import random
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Workload(NamedTuple):
    inputs: Callable[[], Any]  # called inside the timing, so that a generator is fresh
    body: Callable[[Any], Any]
    adds: bool = False
    captured: Any = None  # large data that the body reads as the global DATA
    finish: Callable[[Any], Any] | None = None  # what the peers do with their list of results
    own_way: Callable[..., Any] | None = None  # parloop's call, if not a plain foreach


DATA = None
WORKLOADS = {}


def workload(title):
    def register(make):
        WORKLOADS[make.__name__] = (title, make)
        return make

    return register


def square(x):
    return x * x


def tanh_sum(i):
    return float(np.tanh(np.arange(1, i + 1)).sum())


def spin(n):
    total = 0
    for k in range(n):
        total += k * k % 7
    return total


def row_sum(i):
    return float(DATA[i].sum())


def spread(array):
    return float(array.std())


def filled(i):
    return np.arange(500_000.0) + i


def scaled(i):
    return np.arange(250_000.0) * i


def root(x):
    return math.sqrt(x)


def count_words(text):
    return Counter(text.split())


def shout(text):
    return text.upper().replace("-", " ")


def slope(group):
    key, frame = group
    return key, float(frame["x"].cov(frame["y"]) / frame["x"].var())


@workload("1.5 M trivial iterations")
def trivial():
    return Workload(lambda: range(1_500_000), square)


@workload("sum(tanh(1..i)), i to 10,000")
def textbook():
    return Workload(lambda: range(1, 10_001), tanh_sum)


@workload("16 equal heavy iterations")
def heavy():
    return Workload(lambda: [1_000_000] * 16, spin)


@workload("A few heavy iterations together among cheap ones")
def skewed():
    sizes = [100] * 3000 + [2_000_000] * 8 + [100] * 1000
    return Workload(lambda: sizes, spin)


@workload("Body reads a captured 320 MB array")
def captured_array():
    data = np.random.default_rng(0).random((400, 100_000))
    return Workload(lambda: range(400), row_sum, captured=data)


@workload("Inputs are 2 MB arrays")
def array_inputs():
    arrays = [np.random.default_rng(seed).random(250_000) for seed in range(150)]
    return Workload(lambda: arrays, spread)


@workload("Results are 4 MB arrays")
def array_results():
    return Workload(lambda: range(100), filled)


@workload("Sum of 2 MB arrays")
def array_sum():
    return Workload(lambda: range(400), scaled, adds=True)


@workload("Sum of 2 M numbers")
def number_sum():
    return Workload(lambda: range(2_000_000), root, adds=True)


@workload("Word count, Counters added")
def word_count():
    draw = random.Random(0)
    words = [f"word{n}" for n in range(5000)]
    weights = [1 / rank for rank in range(1, 5001)]
    texts = [" ".join(draw.choices(words, weights, k=10_000)) for _ in range(400)]
    return Workload(lambda: texts, count_words, adds=True)


@workload("400,000 strings from a generator")
def generated_strings():
    return Workload(lambda: (f"record-{n}-of-many" for n in range(400_000)), shout)


@workload("1,500 pandas groups")
def pandas_groups():
    import pandas as pd

    draw = np.random.default_rng(0)
    rows = 150_000
    frame = pd.DataFrame(
        {"key": draw.integers(1500, size=rows), "x": draw.random(rows), "y": draw.random(rows)}
    )
    return Workload(lambda: frame.groupby("key"), slope)


@workload("A loop of 8 trivial iterations")
def tiny():
    return Workload(lambda: range(8), square)
