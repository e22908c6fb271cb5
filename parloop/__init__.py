"""Parallel for loops that give the plain loop's answer."""

from parloop.backends.contract import Backend
from parloop.backends.cores import detect_cores
from parloop.backends.registry import (
    add_backend,
    available_backends,
    get_backend,
    get_workers,
    register_backend,
)
from parloop.core.errors import (
    BackendError,
    CaptureError,
    CheckpointError,
    ParloopError,
    ParloopWarning,
    TransferError,
    WorkerLost,
)
from parloop.engine.record import last_run
from parloop.loop.cluster import Cluster, make_cluster, stop_cluster
from parloop.loop.groups import groups
from parloop.loop.iterators import chunks, columns, files, grid, rows
from parloop.loop.loop import Loop, foreach, times
from parloop.timing.benchmark import benchmark
from parloop.transport.shared import shared
from parloop.workers.identity import worker
from parloop.workers.random_streams import rng

# isort: split
# Last, as they are written on the names above.
from parloop.patterns.algorithm import Algorithm, compute
from parloop.patterns.apply import par_apply, par_map, par_matmul
from parloop.patterns.bridge import register_joblib
from parloop.patterns.mapreduce import mapreduce
from parloop.patterns.partition import Partition, partition

__all__ = [
    "Algorithm",
    "Backend",
    "BackendError",
    "CaptureError",
    "CheckpointError",
    "Cluster",
    "Loop",
    "ParloopError",
    "ParloopWarning",
    "Partition",
    "TransferError",
    "WorkerLost",
    "add_backend",
    "available_backends",
    "benchmark",
    "chunks",
    "columns",
    "compute",
    "detect_cores",
    "files",
    "foreach",
    "get_backend",
    "get_workers",
    "grid",
    "groups",
    "last_run",
    "make_cluster",
    "mapreduce",
    "par_apply",
    "par_map",
    "par_matmul",
    "partition",
    "register_backend",
    "register_joblib",
    "rng",
    "rows",
    "shared",
    "stop_cluster",
    "times",
    "worker",
]
