"""Memory, descriptors and size. With --full these run at the sizes that the docs state."""

import subprocess
import sys
import time
import weakref

import numpy as np
import psutil
import pytest

import parloop
from parloop import foreach, times
from parloop.core.garbage import collector_paused

pytestmark = pytest.mark.timeout(900)
PEAK = """
        print(next(int(line.split()[1]) // 1024 for line in open("/proc/self/status") if "HWM" in line))
"""


@pytest.fixture(params=["fork", "cluster"])
def backend(request):
    return request.param


def test_many_loops_leave_nothing_behind(backend, script, scale):
    output = script(
        f"""
        import gc, time, warnings, psutil
        from parloop import foreach
        def loops(count):
            for n in range(count):
                try:
                    foreach(range(6)).dopar(lambda i: bytearray(200_000 // (n % 7 + i)))
                except ZeroDivisionError:
                    pass
            foreach(range(6)).chunksize(1).dopar(abs)
            time.sleep(0.7)
            gc.collect()
            family = [psutil.Process(), *psutil.Process().children(recursive=True)]
            return len(family), sum(p.num_fds() for p in family), sum(p.memory_info().rss for p in family)
        before, after = loops(100), loops({scale(300, 10_000)})
        print(*(b - a for a, b in zip(before, after)))
        """,
        backend=backend,
        seconds=800,
    )
    processes, descriptors, memory = map(int, output.split())
    assert (processes, descriptors) == (0, 0)
    assert memory < 8 << 20


def test_summing_a_long_generator(backend, script, scale):
    count = scale(5_000_000, 100_000_000)
    source = f"""
        from parloop import foreach
        print(foreach(n for n in range({count})).combine("+").dopar(lambda n: n))
    """
    total, megabytes = map(int, script(source + PEAK, backend=backend, seconds=800).split())
    assert (total, megabytes < 100) == (count * (count - 1) // 2, True)


@pytest.mark.parametrize("make", ["np.full(500_000, n)", "bytes([n % 256]) * 4_000_000"])
def test_streaming_large_results_that_follow_small_ones(backend, script, scale, make):
    count = scale(250, 2500)
    source = f"""
        import numpy as np
        from parloop import foreach
        results = foreach(range(-50_000, {count})).stream(lambda n: {make} if n >= 0 else ())
        print(sum(len(result) > 0 and max(result[::500]) >= 0 for result in results))
    """
    large, megabytes = map(int, script(source + PEAK, backend=backend, seconds=800).split())
    assert large == count
    assert megabytes < 300


@pytest.mark.parametrize(
    ("loop", "result"),
    [
        ("times(3000)", "pd.Series(np.ones(50_000))"),
        ("times(1500).combine('+').foreach(j=range(2))", "np.ones(50_000)"),
        ("foreach(j=range(6000)).errors('remove')", "np.ones(50_000) * (1 // (_['j'] % 2))"),
    ],
)
def test_a_worker_holds_few_results_that_it_cannot_add_up(backend, script, loop, result):
    source = f"""
        import tracemalloc, numpy as np, pandas as pd
        from parloop import foreach, times
        def body(**_):
            tracemalloc.is_tracing() or tracemalloc.start()
            assert tracemalloc.get_traced_memory()[0] < 30e6
            return {result}
        print({loop}.combine("+").dopar(body)[0])
    """
    assert script(source, backend=backend) == "3000.0"


@pytest.mark.parametrize("where", ["sequential", "auto", "threads", "joblib"])
@pytest.mark.parametrize(
    "run",
    [
        'foreach(range(500)).errors("remove").dopar(lambda n: odd(2 * n))',
        'foreach(range(1000)).errors("remove").combine("+").dopar(odd)',
        "foreach(range(100)).foreach(range(5)).final(len).dopar(lambda *_: large())",
        "foreach(range(-50_000, 500)).combine(lambda a, b: b).dopar(lambda n: n < 0 or large())",
        'sum(1 for _ in times(500).stream(lambda: {"image": large()}))',
    ],
)
def test_a_gigabyte_that_the_plain_loop_would_let_go(script, where, run):
    """The collector counts objects, not bytes, so nothing large may wait for it."""
    source = f"""
        import gc, numpy as np
        from parloop import foreach, times
        gc.disable()
        def large():
            return np.ones(250_000)
        def odd(n):
            array = large()
            return array if n % 2 else int("even")
        {run}
    """
    assert int(script(source + PEAK, backend=where)) < 400


def test_iterations_that_time_out_let_go_of_their_variables(backend, script):
    source = """
        import gc, time, psutil
        from parloop import foreach
        def body(n):
            gc.disable()
            if n == 30:
                return psutil.Process().memory_info().vms >> 20
            data = bytes(200 << 20)
            time.sleep(60)
        print(*foreach(range(31)).timeout(0.05).errors("remove").dopar(body, workers=1))
    """
    assert int(script(source, backend=backend)) < 2000


@pytest.mark.parametrize("where", ["sequential", "auto"])
def test_a_nested_loop_lets_go_of_its_inputs_when_it_ends(where):
    array = np.ones(3)
    reference = weakref.ref(array)
    with collector_paused():
        foreach(a=[array]).foreach(b=lambda a: range(2)).dopar(lambda b: b, backend=where)
        del array
        assert reference() is None


@pytest.mark.parametrize("length", [4000, 20_000])
def test_results_kept_from_a_stream_do_not_keep_their_neighbours(backend, length):
    def mapped_bytes():
        maps = psutil.Process().memory_maps()
        return sum(found.size for found in maps if "memfd:parloop" in found.path)

    before = mapped_bytes()
    results = foreach(range(2000)).stream(lambda n: np.full(length, n))
    kept = [array for array in results if array[0] % 50 == 0]
    assert [array[-1] for array in kept] == list(range(0, 2000, 50))
    assert mapped_bytes() - before < 2 * sum(array.nbytes for array in kept)


def test_many_large_results_with_few_descriptors(backend, script, scale):
    count = scale(1000, 10_000)
    source = f"""
        import resource, numpy as np
        from parloop import foreach
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        results = foreach(range({count})).chunksize(1).dopar(lambda n: np.full(40_000, n))
        print(sum(result[-1] == n for n, result in enumerate(results)))
    """
    assert script(source, backend=backend) == str(count)


@pytest.mark.parametrize("kind", ["array", "bytes"])
def test_a_huge_result(backend, scale, kind):
    size = scale(40 << 20, 2**31 + 5)
    make = (lambda: np.full(size, 7, "uint8")) if kind == "array" else (lambda: b"\7" * size)
    (result,) = times(1).dopar(make, backend=backend)
    assert (len(result), result[0], result[-1]) == (size, 7, 7)


def test_a_small_dev_shm(backend):
    code = (
        "import numpy as np, parloop; data = np.ones(20_000_000); out = parloop.shared(data); "
        f"print(parloop.times(2).dopar(lambda: data + out, backend={backend!r})[1].sum())"
    )
    mount = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    command = ["unshare", "-rm", "sh", "-c", mount, "-", sys.executable, "-c"]
    if subprocess.run([*command, ""], capture_output=True, check=False).returncode:
        pytest.skip("this user cannot make a mount namespace")
    assert subprocess.check_output([*command, code], text=True).strip() == "40000000.0"


def test_idle_workers_release_their_memory(eventually):
    data = np.ones(10_000_000)

    def body(_):
        blocks = [data[:1_000_000] * n for n in range(25)]
        time.sleep(0.1)
        return psutil.Process().pid, data.sum() + len(blocks)

    with parloop.make_cluster(2) as cluster:
        workers = {pid for pid, _ in foreach(range(2)).dopar(body, backend=cluster)}
        eventually(lambda: all(psutil.Process(pid).memory_info().rss < 80 << 20 for pid in workers))
