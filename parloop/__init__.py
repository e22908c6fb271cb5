"""Parallel for loops that give the plain loop's answer."""

from parloop.backends.contract import Backend
from parloop.backends.cores import detect_cores
from parloop.backends.registry import (
    add_backend,
    available_backends,
    get_backend,
    get_workers,
    make_cluster,
    register_backend,
    stop_cluster,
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
from parloop.loop.loop import Loop, foreach, times
from parloop.transport.shared import shared
from parloop.worker.identity import worker
from parloop.worker.random_streams import rng

__all__ = [
    "Backend",
    "BackendError",
    "CaptureError",
    "CheckpointError",
    "Loop",
    "ParloopError",
    "ParloopWarning",
    "TransferError",
    "WorkerLost",
    "add_backend",
    "available_backends",
    "detect_cores",
    "foreach",
    "get_backend",
    "get_workers",
    "last_run",
    "make_cluster",
    "register_backend",
    "rng",
    "shared",
    "stop_cluster",
    "times",
    "worker",
]
