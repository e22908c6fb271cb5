"""snow's network of workstations, on Dask's SSHCluster, behind TLS with throwaway keys."""

import asyncio
import json
import logging
import os
import shlex
import sys
import threading
import weakref
from collections.abc import Coroutine
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Final
from urllib.parse import urlsplit

from parloop.backends.contract import Pool, Session, Work
from parloop.backends.engines import dask
from parloop.backends.engines.dask_local import NO_HTTP_ROUTES
from parloop.backends.engines.engine import require
from parloop.core.errors import BackendError
from parloop.transport.parcel import Parcel

_CONNECT_SECONDS: Final = 15
_START_SECONDS: Final = 90
_NEEDED_ON_HOSTS: Final = ("parloop", "distributed", "psutil")


class SSHPool(Pool):
    """``hosts`` are "host", "user@host" or "user@host:port". The first also runs the scheduler."""

    name = "ssh"

    def __init__(
        self, hosts: list[str], python: str = sys.executable, **connect_options: Any
    ) -> None:
        require("ssh", "distributed", "asyncssh", "cryptography")
        if not hosts or not all(isinstance(host, str) and host for host in hosts):
            raise ValueError(f"make_cluster needs a list of host names, not {hosts!r}.")
        self._size = len(hosts)
        with ExitStack() as exits:
            client = _start([_Host(host, connect_options) for host in hosts], python, exits)
            self._roster = dask.Roster(client)
            self._close = weakref.finalize(self, exits.pop_all().close)

    @property
    def workers(self) -> int:
        return self._size

    def start(self, work: Work, workers: int) -> Session:
        return dask.DaskSession(self.name, self._roster, work, workers)

    def store(self, name: str, export: Parcel | None) -> None:
        from distributed import fire_and_forget

        if export is not None:
            self._roster.exports[name] = export
            return
        self._roster.exports.pop(name, None)
        for address in list(self._roster.addresses.values()):
            fire_and_forget(self._roster.submit(address, dask.discard, name))

    def close(self) -> None:
        self._close()


class _Host:
    def __init__(self, text: str, options: dict[str, Any]) -> None:
        parts = urlsplit(f"//{text}")
        self.text, self.name = text, parts.hostname or text
        own = {"username": parts.username, "port": parts.port}
        self.options = {"connect_timeout": _CONNECT_SECONDS, **options}
        self.options |= {name: value for name, value in own.items() if value}


def _start(hosts: list[_Host], python: str, exits: ExitStack) -> Any:
    from dask import config
    from distributed import Client, SSHCluster

    from parloop.backends.engines import dask_tls

    security = dask_tls.Security.temporary()
    folder = f"/tmp/parloop-{os.urandom(16).hex()}"  # Dask gives every host the same options
    files = {"cert.pem": security.tls_ca_file, "key.pem": security.tls_client_key}
    order = json.dumps({"folder": folder, "files": files, "packages": _NEEDED_ON_HOSTS})
    _start_keepers({host.text: host for host in hosts}.values(), python, order, exits)

    certificate, key = f"{folder}/cert.pem", f"{folder}/key.pem"
    tls = {"require_encryption": True, "tls_ca_file": certificate}
    for role in "scheduler", "worker":
        tls |= {f"tls_{role}_cert": certificate, f"tls_{role}_key": key}
    # The HTTP servers are outside TLS, so they stay on loopback.
    options = {
        "protocol": "tls",
        "security": tls,
        "dashboard_address": "127.0.0.1:0",
        "dashboard": False,
        "preload": [dask_tls.__name__],
    }
    machines = [hosts[0], *hosts]
    try:
        logging.getLogger("distributed.deploy.ssh").setLevel(logging.WARNING)
        with config.set(NO_HTTP_ROUTES):  # which the hosts inherit
            cluster = SSHCluster(
                [host.name for host in machines],
                connect_options=[host.options for host in machines],
                scheduler_options={**options, "host": hosts[0].name, "port": 0},
                worker_options={
                    **options,
                    "preload_nanny": options["preload"],
                    "nthreads": 1,
                    "memory_limit": 0,
                    "local_directory": folder,
                    "death_timeout": 30,
                },
                remote_python=shlex.quote(python),
                security=security,
            )
        exits.callback(cluster.close)
        client = Client(cluster.scheduler_address, security=security, set_as_default=False)
        exits.callback(client.close)
        client.wait_for_workers(len(hosts), timeout=_START_SECONDS)
    except Exception as error:
        raise BackendError(
            f"Dask did not start on {', '.join(host.text for host in hosts)}: {error}. This "
            "machine and the hosts must be able to reach one another on any port."
        ) from error
    return client


def _start_keepers(hosts: Any, python: str, order: str, exits: ExitStack) -> None:
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="parloop-ssh", daemon=True)
    thread.start()
    exits.callback(loop.close)
    exits.callback(thread.join)
    exits.callback(loop.call_soon_threadsafe, loop.stop)
    started: list[tuple[Any, Any]] = []

    def run_all(calls: list[Coroutine[Any, Any, None]]) -> None:
        futures = [asyncio.run_coroutine_threadsafe(call, loop) for call in calls]
        if errors := [str(error) for future in futures if (error := future.exception())]:
            raise BackendError("\n".join(errors))

    exits.callback(lambda: run_all([_stop_keeper(*pair) for pair in started]))
    run_all([_start_keeper(host, python, order, started) for host in hosts])


async def _start_keeper(
    host: _Host, python: str, order: str, started: list[tuple[Any, Any]]
) -> None:
    import asyncssh

    try:
        connection = await asyncssh.connect(host.name, **host.options)
    except (OSError, asyncssh.Error) as error:
        raise BackendError(
            f"Cannot connect to {host.text}: {error or 'timed out'}. `ssh {host.name}` must work "
            "without a password or a question about the host's key."
        ) from error
    source = Path(__file__).with_name("ssh_keeper.py").read_text()
    keeper = await connection.create_process(shlex.join([python, "-c", source]))
    started.append((connection, keeper))
    keeper.stdin.write(order + "\n")
    while (line := await keeper.stdout.readline()) and not line.startswith('{"python"'):
        pass  # the shell's start-up files may print
    if not line:
        raise BackendError(
            f"{python} cannot be run on {host.text}: {(await keeper.stderr.read()).strip()}. Name "
            'the hosts\' interpreter: make_cluster(hosts, python="/path/to/python").'
        )
    report = json.loads(line)
    if tuple(report["python"]) != sys.version_info[:2]:
        theirs, ours = (".".join(map(str, v)) for v in (report["python"], sys.version_info[:2]))
        raise BackendError(
            f"{host.text} has Python {theirs}, and this is {ours}. Name a {ours} there: "
            'make_cluster(hosts, python="/path/to/python").'
        )
    if report["missing"]:
        raise BackendError(
            f"{host.text} lacks {', '.join(report['missing'])}. Install parloop with its `ssh` "
            f"extra for {python} there."
        )


async def _stop_keeper(connection: Any, keeper: Any) -> None:
    try:
        keeper.stdin.write_eof()
        await asyncio.wait_for(keeper.wait_closed(), _CONNECT_SECONDS)
    except OSError, TimeoutError:
        pass  # the host is gone, or the keeper never started
    connection.close()
    await connection.wait_closed()
