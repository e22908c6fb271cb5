"""The contestants, each with default settings and used as its own documentation shows.

A runner is a generator: it starts what is kept warm, yields a function that runs one workload,
and cleans up.
"""

import multiprocessing
import os
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import workloads

WORKERS = 2


def gather(work, results):
    """Add in place, the fastest way to total arrays and counters by hand."""
    if not work.adds:
        return work.finish(results) if work.finish else results
    results = iter(results)
    total = next(results)
    if isinstance(total, float):
        return sum(results, total)
    total = total.copy()
    if isinstance(total, dict):
        for counts in results:
            total.update(counts)
    else:
        for array in results:
            total += array
    return total


def with_data(body, data, item):
    """For workers that were not forked after the data was made: it travels as an argument."""
    workloads.DATA = data
    return body(item)


@contextmanager
def plain():
    def run(work):
        body, inputs = work.body, work.inputs()
        return gather(work, map(body, inputs) if work.adds else [body(x) for x in inputs])

    yield run


def parloop_on(backend):
    @contextmanager
    def runner():
        from parloop import foreach

        def run(work):
            if work.own_way:
                return work.own_way(backend=backend, workers=WORKERS)
            loop = foreach(work.inputs())
            loop = loop.combine("+") if work.adds else loop
            return loop.dopar(work.body, backend=backend, workers=WORKERS)

        yield run

    return runner


@contextmanager
def pool():
    def run(work):
        with multiprocessing.get_context("fork").Pool(WORKERS) as workers:
            return gather(work, workers.map(work.body, work.inputs()))

    yield run


@contextmanager
def joblib():
    from joblib import Parallel, delayed

    def run(work):
        if work.captured is None:
            calls = (delayed(work.body)(x) for x in work.inputs())
        else:
            calls = (delayed(with_data)(work.body, work.captured, x) for x in work.inputs())
        return gather(work, Parallel(WORKERS)(calls))

    yield run


@contextmanager
def mpire():
    from mpire import WorkerPool

    def run(work):
        with WorkerPool(WORKERS) as workers:
            # It spreads a tuple over the parameters, and joins arrays unless told not to.
            items = [(x,) for x in work.inputs()]
            return gather(work, workers.map(work.body, items, concatenate_numpy_output=False))

    yield run


@contextmanager
def ray():
    with tempfile.TemporaryDirectory() as home:
        # Without all three, Ray looks for addresses outside this machine.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            HOME=home, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"
        )
        os.environ["PYTHONPATH"] = str(Path(__file__).parent)
        import ray
        from ray.util.multiprocessing import Pool

        ray.init(
            address="local",
            num_cpus=WORKERS,
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            log_to_driver=False,
        )
        try:
            workers = Pool(WORKERS)

            def run(work):
                body = work.body
                if work.captured is not None:
                    body = partial(with_stored_data, body, [ray.put(work.captured)])
                return gather(work, workers.map(body, list(work.inputs())))

            yield run
        finally:
            ray.shutdown()


def with_stored_data(body, reference, item):
    import ray

    return with_data(body, ray.get(reference[0]), item)


@contextmanager
def dask():
    import dask.bag
    from distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=WORKERS,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        silence_logs=50,
    )
    with cluster, Client(cluster) as client:

        def run(work):
            bag = dask.bag.from_sequence(list(work.inputs()), npartitions=4 * WORKERS)
            if work.captured is None:
                return gather(work, bag.map(work.body).compute())
            data = dask.delayed(client.scatter(work.captured, broadcast=True, hash=False))
            return gather(work, bag.map(flipped, work.body, data).compute())

        yield run


def flipped(item, body, data):
    return with_data(body, data, item)


PEERS = {"Pool": pool, "joblib": joblib, "mpire": mpire, "Ray": ray, "Dask": dask}
RUNNERS = {"plain": plain, "parloop": parloop_on("auto"), "cluster": parloop_on("cluster"), **PEERS}
