"""A local Dask cluster, on loopback and behind TLS.

It lives in a helper process. Dask starts workers by running the main script again, which here is
the helper's and not the user's, so that no ``__main__`` guard is needed.
"""

import multiprocessing
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final

from parloop.backends.quiet_loky import import_loky
from parloop.core.errors import BackendError
from parloop.workers.lasting import allow_children

# Dask's HTTP servers stay outside TLS, so they are given nothing to serve.
NO_HTTP_ROUTES: Final[dict[str, list[str]]] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


@contextmanager
def local_cluster(workers: int) -> Iterator[tuple[str, Any]]:
    """Gives the scheduler's address and the keys."""
    near, far = multiprocessing.Pipe()
    helper = import_loky().backend.process.LokyProcess(
        target=_serve, args=(far, workers), daemon=True
    )
    helper.start()
    far.close()
    try:
        try:
            access = near.recv()
        except EOFError:
            raise BackendError(
                "The local Dask cluster did not start. Its output is above."
            ) from None
        yield access
    finally:
        near.close()
        helper.join(30)


def _serve(connection: Any, workers: int) -> None:
    import logging
    import os

    import dask
    from distributed import LocalCluster

    from parloop.backends.engines.dask_tls import Security

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "setpgid"):
        os.setpgid(0, 0)  # Ctrl-C in the terminal is for the loop, and would shut Dask down
    allow_children()
    dask.config.set(NO_HTTP_ROUTES)
    with LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard": False},
        security=Security.temporary(),
        memory_limit=0,  # Dask would pause or kill a worker that uses more than its even share
        silence_logs=logging.CRITICAL,
    ) as cluster:
        connection.send((cluster.scheduler_address, cluster.security))
        connection.poll(None)
