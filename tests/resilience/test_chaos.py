"""Kills and interrupts at random moments. With --full: 200 loops, 200 loops and 50 callers."""

import random
import time

import pytest

pytestmark = pytest.mark.timeout(1800)

LOOPS = """
    import os, random, signal, threading, time, warnings
    from collections import Counter
    import numpy as np, psutil, parloop
    from parloop import foreach, times

    def pause(i): return time.sleep(0.001) or i
    KINDS = [
        (lambda: foreach(range(300_000)), lambda i: i * i),
        (lambda: foreach(range(300_000)).combine("+"), lambda i: i / 7),
        (lambda: foreach(str(i) for i in range(100_000)), lambda text: text * 2),
        (lambda: foreach(range(100)).final(lambda r: [(len(x), x[-1]) for x in r]), lambda i: bytes([i]) * 900_000),
        (lambda: foreach(range(100)).final(lambda r: [x[-1] for x in r]), lambda i: np.full(100_000, i)),
        (lambda: foreach(range(300)).combine("+").final(lambda a: a.tobytes()), lambda i: np.arange(50_000) / (i + 1)),
        (lambda: foreach(i=range(30)).combine("c").foreach(j=range(4)), lambda i, j: pause(i * j)),
        (lambda: foreach(range(100)).combine("+"), lambda i: Counter([pause(i) % 7])),
        (lambda: times(2000).seed(1), lambda: random.random()),
        (lambda: foreach(range(100)), pause),
    ]
    expected = [make().do(body) for make, body in KINDS]
    def run(kind, backend):
        make, body = KINDS[kind]
        if kind == len(KINDS) - 1:
            return list(make().stream(body, backend=backend))
        return make().dopar(body, backend=backend)

    def workers():
        for child in psutil.Process().children(recursive=True):
            try:
                if "resource_tracker" not in " ".join(child.cmdline()) and child.status() != "zombie":
                    yield child
            except psutil.Error:
                pass
    draw = random.Random(7)
"""


def test_workers_killed_at_random_moments(script, scale):
    source = f"""
    warnings.simplefilter("ignore", parloop.ParloopWarning)
    kills = 0
    def kill_one(choice):
        global kills
        if victims := list(workers())[:2]:
            try:
                victims[choice % len(victims)].kill()
                kills += 1
            except psutil.Error:
                pass
    for n in range({scale(30, 200)}):
        kind, backend = n % len(KINDS), draw.choice(["fork", "cluster"])
        if backend == "fork":
            parloop.stop_cluster()
        else:
            times(2).chunksize(1).dopar(lambda: np.pi, backend=backend)
        time.sleep(0.02)
        killer = threading.Timer(draw.uniform(0.005, 0.05), kill_one, [draw.randrange(2)])
        killer.start()
        assert run(kind, backend) == expected[kind], (n, kind, backend)
        killer.join()
    print(kills)
    """
    assert int(script(LOOPS + source, seconds=1700)) > scale(15, 100)


def test_interrupts_at_random_moments(script, scale):
    source = f"""
    def interrupt(*_):
        global sent
        sent = time.monotonic()
        os.kill(os.getpid(), signal.SIGINT)
    interrupted, slowest = 0, 0
    for n in range({scale(30, 200)}):
        kind, backend = n % len(KINDS), draw.choice(["fork", "cluster"])
        timer, result = threading.Timer(draw.uniform(0.002, 0.05), interrupt), None
        try:
            timer.start()
            result = run(kind, backend)
            for _ in range(1000):  # Python misses a signal that comes just as a sleep begins
                time.sleep(0.01)
            raise SystemExit("the interrupt was swallowed")
        except KeyboardInterrupt:
            slowest = max(slowest, time.monotonic() - sent)
        if result is None:
            interrupted += 1
            if kind == 0:
                assert all(value == i * i for i, value in parloop.last_run().partial.items())
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        assert run(kind, backend) == expected[kind], (n, kind, backend)
    parloop.stop_cluster()
    time.sleep(1)
    print(interrupted, len(list(workers())), slowest)
    """
    interrupted, left, slowest = script(LOOPS + source, seconds=1700).split()
    print(f"control came back within {float(slowest):.2f} s")
    assert (int(interrupted) > scale(15, 100), left, script.errors) == (True, "0", "")


def test_a_checkpointing_caller_killed_at_random_moments(script, scale):
    kills = scale(5, 50)
    source = f"""
        import os, sys, time, parloop
        def body(i):
            with open("calls", "a") as file:
                file.write(".")
            time.sleep(0.005)
            return parloop.rng().random(), bytes(i % 50 * 1000)
        loop = parloop.foreach(range({kills * 300})).seed(3)
        parloop.rng()
        print("ready", flush=True)
        results = loop.checkpoint("run.db").dopar(body)
        print(results == loop.do(lambda i: (parloop.rng().random(), bytes(i % 50 * 1000))))
    """
    draw = random.Random(1)
    for _ in range(kills):
        process = script.start(source, backend=draw.choice(["fork", "cluster"]))
        process.stdout.readline()
        time.sleep(draw.uniform(0, 1.2))
        process.kill()
        assert "Error" not in process.communicate()[1]
    assert script(source, seconds=600).split() == ["ready", "True"]
    repeated = (script.folder / "calls").stat().st_size - kills * 300
    assert repeated < kills * 250  # a second of two workers' time would be 400
