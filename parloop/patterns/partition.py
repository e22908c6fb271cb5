"""Shards of a data frame that stay in a cluster's workers, as in multidplyr."""

import os
import sys
import weakref
from collections.abc import Callable
from functools import partial
from heapq import heapify, heapreplace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from parloop import (
    Cluster,
    ParloopError,
    chunks,
    foreach,
    get_backend,
    get_workers,
    groups,
    make_cluster,
    worker,
)


class _Shard(list[tuple[int, Any]]):
    """Groups, each with its rank in key order. pandas frames that are alike travel as one."""

    is_from_one_frame = False

    def __reduce__(self) -> Any:
        parts = [part for _, part in self]
        if not _can_be_bound(parts, self.is_from_one_frame):
            return _Shard, (list(self),)
        ranks, sizes = [rank for rank, _ in self], list(map(len, parts))
        return _cut, (sys.modules["pandas"].concat(parts), ranks, sizes)


def _can_be_bound(parts: list[Any], are_alike: bool) -> bool:
    """Whether binding these and cutting them apart again would give them back."""
    pandas = sys.modules.get("pandas")
    if not pandas or set(map(type, parts)) != {pandas.DataFrame}:
        return False
    if any(part.attrs or part.empty for part in parts):
        return False
    if sum(type(part.index) is pandas.RangeIndex and not part.index.start for part in parts) > 1:
        return False  # "rbind" renumbers default indexes, and must still know them
    layouts = (
        (p.columns.tolist(), p.columns.names, p.dtypes.tolist(), p.index.names, p.index.dtype)
        for p in parts
    )
    return are_alike or all(left == right for left, right in pairwise(layouts))


def _cut(frame: Any, ranks: list[int], sizes: list[int]) -> _Shard:
    ends = pairwise(accumulate(sizes, initial=0))
    return _Shard(zip(ranks, (frame.iloc[start:stop] for start, stop in ends)))


class _Layout(NamedTuple):
    """What a partition shares with those mapped from it."""

    cluster: Cluster
    keys: dict[Any, list[Any]]  # each grouping column's values, in key order
    empty: Any  # the frame without rows
    owner: object  # while it lives, so does a cluster that was made for the partition


class _Owner:
    pass


def partition(frame: Any, by: Any = None, cluster: Cluster | None = None) -> Partition:
    """Spread a frame over a cluster's workers, in whole groups and with rows in balance.

    The cluster is by default the registered one, or else one that lasts as long as the partition.
    """
    import narwhals

    if not hasattr(frame, "columns"):
        raise TypeError(f"partition takes a data frame, not a {type(frame).__name__}.")
    if cluster is not None and not isinstance(cluster, Cluster):
        raise TypeError(f"cluster= takes what make_cluster gave, not {cluster!r}.")
    names = [] if by is None else by if isinstance(by, list) else [by]
    pairs = list(groups(frame, names)) if names else []
    owner = _Owner()
    if cluster is None:
        registered = get_backend()
        cluster = registered if isinstance(registered, Cluster) else make_cluster(get_workers())
        if cluster is not registered:
            weakref.finalize(owner, cluster.stop)
    parts = [part for _, part in pairs] if names else list(chunks(frame, count=cluster.workers))
    keys = {name: [key[number] for key, _ in pairs] for number, name in enumerate(names)}
    empty = (
        frame.iloc[:0]
        if hasattr(frame, "iloc")
        else narwhals.from_native(frame).head(0).to_native()
    )
    result = Partition(_Layout(cluster, keys, empty, owner))
    cluster.scatter(partial(_keep, result.name), _balanced(parts, cluster.workers))
    return result


class Partition:
    """Its shards are freed when it is."""

    def __init__(self, layout: _Layout) -> None:
        self.name = f"partition {os.urandom(8).hex()}"  # of its shards in `worker().store`
        self._layout = layout
        weakref.finalize(self, layout.cluster.discard, self.name).atexit = False

    def map(self, fn: Callable[[Any], Any]) -> Partition:
        """A new partition of ``fn(frame)`` for each group, computed where the group is."""
        if not callable(fn):
            raise TypeError(f"map takes a function of one frame, not {fn!r}.")
        result = Partition(self._layout)
        self._layout.cluster.call(partial(_map, fn, self.name, result.name))
        return result

    def collect(self) -> Any:
        """Bind all groups' rows in key order, with the keys as columns if they lack them."""
        import narwhals

        cluster, keys, empty, _ = self._layout
        ranked = dict(pair for shard in cluster.call(partial(_shard, self.name)) for pair in shard)
        parts = [ranked[rank] for rank in range(len(ranked))]
        if all(part is None for part in parts):
            return empty
        if not keys:
            table = (
                foreach(parts)
                .combine("rbind")
                .do(lambda part: part if hasattr(part, "__len__") else {"result": part})
            )
        else:
            remaining = iter(parts)
            loop = foreach(**{str(name): values for name, values in keys.items()})
            table = loop.labeled().combine("rbind").do(lambda: next(remaining))
        if hasattr(table, "iloc") and not hasattr(empty, "iloc"):  # made from records
            cells = (
                table.astype(object).where(table.notna(), None).rename(columns=str).to_dict("list")
            )
            return narwhals.from_dict(
                cells, backend=narwhals.get_native_namespace(empty)
            ).to_native()
        return table

    def __repr__(self) -> str:
        by = ", ".join(map(str, self._layout.keys))
        return f"<Partition{f' by {by}' * bool(by)} on {self._layout.cluster.workers} workers>"


def _balanced(parts: list[Any], count: int) -> list[_Shard]:
    """The largest first, each to the shard that has the fewest rows so far."""
    shards = [_Shard() for _ in range(count)]
    for shard in shards:
        shard.is_from_one_frame = True
    loads = [(0, number) for number in range(count)]
    heapify(loads)
    for rank, part in sorted(enumerate(parts), key=lambda pair: -len(pair[1])):
        rows, number = loads[0]
        shards[number].append((rank, part))
        heapreplace(loads, (rows + len(part), number))
    return shards


def _keep(name: str, shard: _Shard) -> None:
    worker().store[name] = shard


def _shard(name: str) -> _Shard:
    if name not in worker().store:
        raise ParloopError(
            f"The partition has lost the shard of worker {worker().id}, which died and was "
            "replaced. Call partition() on the frame again."
        )
    shard: _Shard = worker().store[name]
    return shard


def _map(fn: Callable[[Any], Any], source: str, target: str) -> None:
    results = ((rank, None if part is None else fn(_own(part))) for rank, part in _shard(source))
    _keep(target, _Shard(results))


def _own(part: Any) -> Any:
    """A function that adds a column to its frame must not change the partition that it is from."""
    return (
        part.copy() if hasattr(part, "iloc") else part.clone() if hasattr(part, "clone") else part
    )
