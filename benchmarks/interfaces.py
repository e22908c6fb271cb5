"""A second set of loops, one through each of parloop's interfaces, at a small and a large size.

The peers get the same work as a flat list of inputs and a body of one argument.
"""

import atexit
import hashlib
import json
import os
import shutil
import tempfile
from dataclasses import dataclass
from itertools import chain, product

import numpy as np
from workloads import Workload

INTERFACES = {}


def at_sizes(title, small, large):
    def register(make):
        for size in small, large:
            INTERFACES[f"{make.__name__}-{size}"] = (f"{title}, {size:,}", lambda n=size: make(n))
        return make

    return register


def foreach(*iterables, **named):
    import parloop  # only in parloop's own process

    return parloop.foreach(*iterables, **named)


def collatz(n):
    steps = 0
    while n > 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return steps


def payment(pair):
    amount, rate = pair
    return amount * rate / (1 - (1 + rate) ** -360)


def distance(pair):
    return collatz(pair[0] * 31 + pair[1])


def parse(record):
    return json.loads(record["line"])["n"] + record["id"]


def describe(n):
    return {"n": n, "steps": collatz(n), "name": f"n{n}"}


def moments(n):
    values = np.sin(np.arange(200.0) * n)
    return [values.mean(), values.std()]


def divisors(n):
    return [k for k in range(1, 60) if n % k == 0]


def simulate(n):
    return np.random.default_rng(n).random(2000).mean() > 0


def risky(n):
    return collatz(n) // (n % 500)


def guarded(n):
    try:
        return risky(n)
    except ZeroDivisionError as error:
        return error


def digest(path):
    with open(path, "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()


def spread_of(group):
    return float(group[1]["x"].quantile(0.9))


def stretched(n):
    return collatz(n) + sum(map(collatz, range(n, n + 200)))


@dataclass
class Order:
    quantity: int
    price: float


def charge(pair):
    return collatz(pair[0] % 100) * pair[1].quantity * pair[1].price


def histogram(n):
    return np.bincount(np.arange(n, n + 100) ** 2 % 16, minlength=16)


def quantile_of(pair):
    return float(np.quantile(pair[0][::10], pair[1]))


def scratch():
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    return folder


@at_sizes("Named, zipped variables", 2000, 500_000)
def zipped(n):
    amounts, rates = [1000.0 + k for k in range(n)], [0.001 + k / 1e9 for k in range(n)]

    def run(**where):
        loop = foreach(amount=amounts, rate=rates)
        return loop.dopar(lambda amount, rate: amount * rate / (1 - (1 + rate) ** -360), **where)

    return Workload(lambda: zip(amounts, rates), payment, own_way=run)


@at_sizes("Nested", 2500, 90_000)
def nested(n):
    side = range(int(n**0.5))

    def run(**where):
        loop = foreach(i=side).combine("c").foreach(j=side)
        return loop.dopar(lambda i, j: collatz(i * 31 + j), **where)

    return Workload(lambda: product(side, side), distance, own_way=run)


@at_sizes("Nested, inner loops of 3", 3000, 60_000)
def short_inner(n):
    def run(**where):
        loop = foreach(i=range(n // 3)).foreach(j=range(3)).combine("+")
        return loop.dopar(lambda i, j: collatz(i * 31 + j), **where)

    def finish(results):
        return [sum(results[k : k + 3]) for k in range(0, n, 3)]

    return Workload(lambda: product(range(n // 3), range(3)), distance, finish=finish, own_way=run)


@at_sizes('Filtered, "max"', 6000, 200_000)
def filtered(n):
    def run(**where):
        return foreach(k=range(n)).when(lambda k: k % 3 == 0).combine("max").dopar(collatz, **where)

    return Workload(lambda: (k for k in range(n) if k % 3 == 0), collatz, finish=max, own_way=run)


@at_sizes("Dicts from a generator", 2000, 100_000)
def records(n):
    return Workload(lambda: ({"id": k, "line": f'{{"n": {k}}}'} for k in range(n)), parse)


@at_sizes("enumerate over objects", 4000, 200_000)
def numbered(n):
    orders = [Order(k % 7, k / 100) for k in range(n)]
    return Workload(lambda: enumerate(orders), charge)


@at_sizes("Four 8 MB arrays, nested with parameters", 12, 400)
def settings(n):
    arrays = [np.random.default_rng(seed).random(1_000_000) for seed in range(4)]
    levels = np.linspace(0, 1, n // 4).tolist()

    def run(**where):
        loop = foreach(array=arrays).combine("c").foreach(level=levels)
        return loop.dopar(lambda array, level: quantile_of((array, level)), **where)

    return Workload(lambda: product(arrays, levels), quantile_of, own_way=run)


@at_sizes("A labeled sweep", 2500, 90_000)
def sweep(n):
    import pandas as pd

    side = range(int(n**0.5))

    def run(**where):
        import parloop

        loop = foreach(**parloop.grid(i=side, j=side)).labeled().combine("rbind")
        return loop.dopar(lambda i, j: collatz(i * 31 + j), **where)

    def finish(results):
        return pd.DataFrame(product(side, side), columns=["i", "j"]).assign(result=results)

    return Workload(lambda: product(side, side), distance, finish=finish, own_way=run)


@at_sizes("Sum of small arrays", 2000, 80_000)
def tallied(n):
    return Workload(lambda: range(n), histogram, adds=True)


def combined(n, body, how, finish):
    def run(**where):
        return foreach(range(1, n)).combine(how).dopar(body, **where)

    return Workload(lambda: range(1, n), body, finish=finish, own_way=run)


@at_sizes('"rbind" of dicts', 1000, 60_000)
def table(n):
    import pandas as pd

    return combined(n, describe, "rbind", pd.DataFrame)


@at_sizes('"cbind" of vectors', 500, 30_000)
def matrix(n):
    return combined(n, moments, "cbind", lambda results: np.array(results).T)


@at_sizes('"c" of lists', 3000, 200_000)
def joined(n):
    return combined(n, divisors, "c", lambda results: list(chain.from_iterable(results)))


@at_sizes("A fold of the user's", 2000, 80_000)
def folded(n):
    from functools import reduce

    def mix(total, steps):
        return (total * 31 + steps) % 1009

    return combined(n, collatz, mix, lambda results: reduce(mix, results))


@at_sizes(".stream", 2000, 80_000)
def streamed(n):
    def run(**where):
        return list(foreach(range(n)).stream(collatz, **where))

    return Workload(lambda: range(n), collatz, own_way=run)


@at_sizes(".seed", 500, 20_000)
def seeded(n):
    def run(**where):
        import parloop

        loop = parloop.times(n).seed(1)
        return loop.dopar(lambda: parloop.rng().random(2000).mean() > 0, **where)

    return Workload(lambda: range(n), simulate, own_way=run)


@at_sizes('.errors("pass")', 2000, 80_000)
def passed(n):
    def plainly(results):
        return [type(result) if isinstance(result, Exception) else result for result in results]

    def run(**where):
        return plainly(foreach(range(n)).errors("pass").dopar(risky, **where))

    return Workload(lambda: range(n), guarded, finish=plainly, own_way=run)


@at_sizes(".checkpoint (peers store nothing)", 50, 1000)
def stored(n):
    folder = scratch()

    def run(**where):
        path = os.path.join(folder, os.urandom(4).hex())
        return foreach(range(n)).checkpoint(path).dopar(stretched, **where)

    return Workload(lambda: range(n), stretched, own_way=run)


@at_sizes("groups", 100, 3000)
def grouped(n):
    import pandas as pd

    draw = np.random.default_rng(0)
    frame = pd.DataFrame({"key": np.arange(n * 200) % n, "x": draw.random(n * 200)})

    def run(**where):
        import parloop

        return foreach(parloop.groups(frame, "key")).dopar(spread_of, **where)

    return Workload(lambda: frame.groupby("key"), spread_of, own_way=run)


@at_sizes("files of 200 kB", 100, 2000)
def on_disk(n):
    from glob import glob

    folder = scratch()
    for k in range(n):
        with open(f"{folder}/{k:05}.bin", "wb") as file:
            file.write(k.to_bytes(4) * 50_000)

    def run(**where):
        import parloop

        return foreach(parloop.files(f"{folder}/*.bin")).dopar(digest, **where)

    return Workload(lambda: sorted(glob(f"{folder}/*.bin")), digest, own_way=run)


@at_sizes("The joblib bridge", 50, 1000)
def bridged(n):
    def run(backend, workers):
        import joblib

        import parloop

        parloop.register_joblib()
        with parloop.register_backend(backend), joblib.parallel_config(backend="parloop"):
            return joblib.Parallel(workers)(map(joblib.delayed(stretched), range(n)))

    return Workload(lambda: range(n), stretched, own_way=run)
