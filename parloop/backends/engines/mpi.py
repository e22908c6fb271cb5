"""MPI, through mpi4py: ranks that it spawns, or those of ``mpiexec python -m mpi4py.futures``."""

import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from typing import Any, Final

from parloop.backends.engines.engine import environment, require
from parloop.backends.engines.executor import ExecutorBackend
from parloop.core.errors import BackendError
from parloop.worker.native_threads import capping_variables

_ON_LOOPBACK: Final = {
    "UCX_NET_DEVICES": "lo",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "HYDRA_IFACE": "lo",
}
_SET_BY_LAUNCHERS: Final = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "PMIX_RANK")


class MPI(ExecutorBackend):
    name = "mpi"

    def __init__(self) -> None:
        require("mpi", "mpi4py")
        super().__init__()
        self._is_local = "mpi4py.futures" not in sys.orig_argv
        if self._is_local and any(os.environ.get(name, "1") != "1" for name in _SET_BY_LAUNCHERS):
            raise BackendError(
                "Every rank is running this script. To make the others workers, start it as "
                "`mpiexec -n 4 python -m mpi4py.futures script.py`."
            )

    def connect(self, workers: int, exits: ExitStack) -> Any:
        variables = {"MPI4PY_FUTURES_BACKOFF": os.environ.get("MPI4PY_FUTURES_BACKOFF", "0.0005")}
        if self._is_local:
            variables |= _ON_LOOPBACK | capping_variables(1, os.environ) | {"PATH": _launcher_path(exits)}
        with environment(**variables):
            from mpi4py.futures import MPIPoolExecutor

            executor = MPIPoolExecutor(workers or None, main=False)
            exits.callback(executor.shutdown, cancel_futures=True)
            self.probe(executor.submit)
        return executor

    def capacity(self, handle: Any) -> int:
        return int(handle.num_workers)


def _launcher_path(exits: ExitStack) -> str:
    """Spawning hangs without `mpiexec` on PATH. MPICH's gforker is one that listens on loopback."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    if gforker := shutil.which("mpiexec.gforker", path=path):
        folder = exits.enter_context(tempfile.TemporaryDirectory(prefix="parloop-"))
        os.symlink(gforker, os.path.join(folder, "mpiexec"))
        return os.pathsep.join([folder, path])
    if not shutil.which("mpiexec", path=path):
        raise BackendError("There is no `mpiexec` on PATH. Install an MPI, as by `pip install mpich`.")
    return path
