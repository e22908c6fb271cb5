"""Clusters that users make: lasting workers that can also be addressed one by one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

from parloop.backends.contract import Backend, Pool, Session, Work
from parloop.backends.cores import detect_cores
from parloop.backends.exports import ExportedGenerators, pack_export
from parloop.core.errors import BackendError, require_callable, require_count
from parloop.loop.loop import foreach, on_each_worker, times


class Cluster(Backend):
    """Lasting workers. Use it in a ``with``, or end it with `stop_cluster`."""

    def __init__(self, pool: Pool) -> None:
        self.name = pool.name
        self.can_kill = pool.can_kill
        self._pool = pool
        self._size = pool.workers
        self._is_stopped = False
        self._generators = ExportedGenerators()

    @property
    def workers(self) -> int:
        return self._size

    @property
    def is_stopped(self) -> bool:
        return self._is_stopped

    def start(self, work: Work, workers: int) -> Session | None:
        self._require_running()
        if workers > self._size:
            raise ValueError(
                f"workers={workers} is more than the {self._size} that this cluster has. "
                "Leave it out, or make a larger cluster."
            )
        if "store" in work.capture.names:
            work = work._replace(job=self._generators.add_streams(work.job))
        return self._pool.start(work, workers)

    def call[T](self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> list[T]:
        """Run ``fn(*args, **kwargs)`` once on each worker, and list the results by worker."""
        require_callable("The argument of .call", fn)
        body = partial(fn, *args, **kwargs) if args or kwargs else fn
        results: list[T] = on_each_worker(times(self._size)).dopar(body, backend=self)
        return results

    def scatter[T](self, fn: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Run ``fn(items[i])`` on worker ``i``, which is sent no other item."""
        if len(items) != self._size:
            raise ValueError(
                f"scatter needs one item for each of {self._size} workers, not {len(items)}."
            )
        results: list[T] = on_each_worker(foreach(list(items))).dopar(fn, backend=self)
        return results

    def export(self, /, **values: Any) -> None:
        """Put a copy of each value into `worker().store`, in replacement workers too."""
        self._require_running()
        for name, parcel in [(name, pack_export(name, value)) for name, value in values.items()]:
            self._pool.store(name, parcel)
            self._generators.note(name, values[name])

    def discard(self, *names: str) -> None:
        """Remove entries from each `worker().store`. It never waits, so finalisers may call it."""
        for name in () if self._is_stopped else names:
            self._pool.store(name, None)
            self._generators.forget(name)

    def stop(self) -> None:
        if not self._is_stopped:
            self._is_stopped = True
            self._pool.close()

    def _require_running(self) -> None:
        if self._is_stopped:
            raise BackendError("This cluster has been stopped. Make a new one with make_cluster().")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<parloop cluster of {self._size} workers{', stopped' * self._is_stopped}>"


def make_cluster(workers: int | Sequence[str] | None = None, **ssh_options: Any) -> Cluster:
    """Start lasting workers: so many on this machine, or one over SSH for each host named."""
    if isinstance(workers, str):
        raise TypeError(f"make_cluster takes a number or a list of hosts: write [{workers!r}].")
    if isinstance(workers, Sequence):
        from parloop.backends.engines.ssh import SSHPool

        return Cluster(SSHPool(list(workers), **ssh_options))
    if ssh_options:
        raise TypeError(
            f"{next(iter(ssh_options))}= is for a list of hosts, not for local workers."
        )
    from parloop.backends.cluster import LocalPool

    return Cluster(
        LocalPool(detect_cores() if workers is None else require_count("workers", workers, 1))
    )


def stop_cluster(cluster: Cluster | None = None) -> None:
    """End a cluster, or without an argument the implicit one."""
    from parloop.backends.cluster import IMPLICIT

    if cluster is not None and not isinstance(cluster, Cluster):
        raise TypeError(f"stop_cluster takes what make_cluster gave, not {cluster!r}.")
    (IMPLICIT if cluster is None else cluster).stop()
