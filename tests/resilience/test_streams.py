import os
import signal
import time
from itertools import count, islice

import pytest

from parloop import BackendError, foreach, shared


class Counted:
    def __init__(self):
        self.read = 0

    def __iter__(self):
        for self.read in count(1):
            yield self.read - 1


def test_read_ahead_is_bounded_behind_a_slow_consumer(backend):
    source = Counted()
    stream = foreach(source).stream(lambda i: i)
    assert source.read == 0
    for expected, result in enumerate(islice(stream, 20)):
        assert result == expected
        time.sleep(0.01)
    assert source.read < 200
    stream.close()


@pytest.mark.parametrize(
    "run",
    [lambda loop, f: list(loop.stream(f)), lambda loop, f: loop.combine(lambda a, b: 0).dopar(f)],
)
def test_large_results_do_not_pile_up_behind_a_slow_iteration(backend, run):
    started = shared(shape=300)
    ahead = shared(shape=1)

    def body(i):
        started[i] = 1
        if i == 0:
            time.sleep(1)
            ahead[0] = started.sum()
        return bytearray(2 << 20) if i < 150 else 0

    run(foreach(range(300)), body)
    assert 2 < ahead[0] < 60


def test_results_do_not_wait_behind_a_later_slow_iteration(backend):
    stream = foreach(count()).stream(lambda i: time.sleep(600) if i >= 5000 else i)
    assert list(islice(stream, 5000)) == list(range(5000))
    stream.close()


def test_results_before_a_failure_are_yielded(backend):
    results = []
    with pytest.raises(ZeroDivisionError):
        results.extend(
            foreach(range(9)).stream(lambda i: (time.sleep(0.3 * (i == 1)), 1 // (i - 4))[1])
        )
    assert results == [-1] * 4


def test_dropping_a_stream_stops_its_workers(eventually, is_gone):
    stream = foreach(count()).stream(lambda _: os.getpid(), backend="fork")
    workers = set(islice(stream, 100))
    del stream
    eventually(lambda: all(map(is_gone, workers)))


def test_a_stream_goes_on_without_the_process_that_forked_its_worker(eventually, is_gone):
    def body(i):
        time.sleep(0.002)
        return i, os.getpid(), os.getppid()

    stream = foreach(range(400)).stream(body, backend="fork", workers=2)
    _, worker, parent = next(stream)
    assert parent != os.getpid()
    os.kill(parent, signal.SIGKILL)
    numbers, workers, _ = zip(*stream)
    assert numbers == tuple(range(1, 400))
    assert worker in workers[200:]
    eventually(lambda: all(map(is_gone, workers)))


@pytest.mark.filterwarnings("ignore::parloop.ParloopWarning")
def test_a_stream_whose_worker_cannot_be_replaced_says_so():
    stream = foreach(count()).stream(
        lambda _: (os.getppid(), os.getpid()), backend="fork", workers=1
    )
    for pid in set(next(stream)) - {os.getpid()}:
        os.kill(pid, signal.SIGKILL)
    with pytest.raises(BackendError, match="starts this stream's workers has died"):
        list(islice(stream, 100_000))


@pytest.mark.parametrize("workers", [1, 3, 4])
def test_every_worker_of_a_stream_sees_the_state_of_its_start(workers):
    data, seen = [1], set()

    def body(_):
        time.sleep(0.002)
        return data[0], os.getpid()

    for result in foreach(range(100)).stream(body, backend="fork", workers=workers):
        data[0] = 2
        seen.add(result)
    assert [value for value, _ in seen] == [1] * workers


def test_a_stream_left_open_does_not_keep_a_script_alive(backend, script):
    source = """
        import itertools, time, parloop
        stream = parloop.foreach(itertools.count()).stream(lambda i: time.sleep(600) if i else i)
        print(next(stream))
    """
    assert (script(source, backend=backend, seconds=30), script.errors) == ("0", "")


def test_a_nested_stream_yields_each_inner_loop(backend):
    loop = foreach(i=count()).foreach(j=lambda i: range(i)).combine("+")
    assert list(islice(loop.stream(lambda j: j), 5)) == [0, 0, 1, 3, 6]
