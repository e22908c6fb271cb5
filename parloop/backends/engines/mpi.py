"""MPI, through mpi4py: ranks that it spawns, or those of ``mpiexec python -m mpi4py.futures``."""

import os
import shutil
import socket
import sys
import tempfile
from contextlib import ExitStack
from typing import Any, Final

from parloop.backends.engines.engine import environment, require
from parloop.backends.engines.executor import ExecutorBackend
from parloop.core.errors import BackendError
from parloop.workers.native_threads import capping_variables

_ON_LOOPBACK: Final = {
    "UCX_NET_DEVICES": "lo",
    "UCX_TLS": "self,sm",  # shared memory, which needs no port at all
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
            variables |= (
                _ON_LOOPBACK | capping_variables(1, os.environ) | {"PATH": _launcher_path(exits)}
            )
        with environment(**variables):
            from mpi4py.futures import MPIPoolExecutor

            executor = MPIPoolExecutor(workers or None, main=False)
            exits.callback(executor.shutdown, cancel_futures=True)
            self.probe(executor.submit)
        if self._is_local:
            _close_handshake_port()
        return executor

    def capacity(self, handle: Any) -> int:
        return int(handle.num_workers)


def _close_handshake_port() -> None:
    """MPICH listens on all interfaces for the launcher that it starts, and then never stops."""
    import psutil

    def ports(process: psutil.Process) -> dict[int, int]:
        links = process.net_connections("tcp4")
        return {
            c.laddr.port: c.fd for c in links if c.status == "LISTEN" and c.laddr.ip == "0.0.0.0"
        }

    own = ports(psutil.Process())
    for child in psutil.Process().children() if own else ():
        if "-pmi_args" in (words := child.cmdline()):
            for port in own.keys() & {int(word) for word in words if word.isdigit()}:
                with socket.socket(fileno=os.dup(own[port])) as listener:
                    listener.shutdown(socket.SHUT_RDWR)


def _launcher_path(exits: ExitStack) -> str:
    """Spawning hangs without `mpiexec` on PATH. MPICH's gforker is one that listens on loopback."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    if gforker := shutil.which("mpiexec.gforker", path=path):
        folder = exits.enter_context(tempfile.TemporaryDirectory(prefix="parloop-"))
        os.symlink(gforker, os.path.join(folder, "mpiexec"))
        return os.pathsep.join([folder, path])
    if not shutil.which("mpiexec", path=path):
        raise BackendError(
            "There is no `mpiexec` on PATH. Install an MPI, as by `pip install mpich`."
        )
    return path
