"""Two hosts of the test's own: one sshd that listens on two loopback addresses."""

import asyncio
import base64
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest

import parloop
from parloop import BackendError, make_cluster, worker
from parloop.conformance.checks import *  # noqa: F403

pytestmark = [pytest.mark.engine, pytest.mark.timeout(300)]
HOSTS = ["127.0.0.1", "127.0.0.2"]


@pytest.fixture(scope="module")
def access(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ssh")
    for name in "host", "user":
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / name], check=True)

    def sshd(port):
        settings = [f"ListenAddress {host}:{port}" for host in HOSTS]
        settings += [f"HostKey {folder}/host", f"AuthorizedKeysFile {folder}/user.pub"]
        settings += ["StrictModes no", "PidFile none", "PasswordAuthentication no"]
        (folder / "config").write_text("\n".join(settings) + "\n")
        return ["/usr/sbin/sshd", "-D", "-f", folder / "config"]

    port = serve(sshd)
    names = ",".join(f"[{host}]:{port}" for host in HOSTS)
    (folder / "known").write_text(f"{names} {(folder / 'host.pub').read_text()}")
    return {
        "port": port,
        "client_keys": [str(folder / "user")],
        "known_hosts": str(folder / "known"),
    }


@pytest.fixture(scope="module")
def backend(access):
    with make_cluster(HOSTS, **access) as cluster, parloop.register_backend(cluster):
        yield cluster


def traces():
    """Every process and folder of any SSH cluster."""
    processes = [
        p
        for p in psutil.process_iter(["cmdline"])
        if "distributed.cli.dask_spec" in (p.info["cmdline"] or ())
    ]
    processes += [child for process in processes for child in process.children(recursive=True)]
    return {*processes, *(path.parent for path in Path("/tmp").glob("parloop-*/key.pem"))}


def test_ranks_exports_and_replacements(backend):
    assert backend.call(lambda: os.environ["SSH_CONNECTION"].split()[2]) in (HOSTS, HOSTS[::-1])
    backend.export(n=5)
    os.kill(backend.call(os.getpid)[1], signal.SIGKILL)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warnings.filters", [])  # its death may be noticed only in this call
        assert backend.call(lambda: (worker().id, worker().store["n"])) == [(0, 5), (1, 5)]
    backend.discard("n")


def test_an_exported_generator_never_repeats_its_draws(backend):
    backend.export(rng=random.Random(1))
    assert len(set(backend.call(lambda: worker().store["rng"].random()))) == 2
    backend.discard("rng")


def test_a_partition(backend, eventually):
    shards = parloop.partition(pd.DataFrame({"k": [2, 1, 2], "x": [1, 2, 3]}), "k")
    sums = shards.map(lambda part: part * 2).map(lambda part: part["x"].sum()).collect()
    assert sums.to_dict("list") == {"k": [1, 2], "result": [4, 8]}
    del shards
    eventually(lambda: backend.call(lambda: worker().store) == [{}, {}])


def test_a_client_without_the_keys_cannot_run_code(backend):
    from distributed import Security
    from distributed.comm import connect

    async def ask(address, security):
        options = security.get_connection_args("client") if security else {}
        link = await connect(address, timeout=1, **options)
        await link.write({"op": "identity"})
        return await link.read()

    client = backend._pool._roster.client
    nannies = client.run(lambda dask_worker: dask_worker.nanny)
    for address in client.scheduler.address, *nannies, *nannies.values():
        assert asyncio.run(ask(address, client.security))["type"]
        stranger = Security.temporary()
        stranger.tls_ca_file = client.security.tls_ca_file  # which is no secret
        for attempt in ask(address.replace("tls:", "tcp:"), None), ask(address, stranger):
            with pytest.raises(Exception, match=r"Timed out|closed|SSL|TLS"):
                asyncio.run(attempt)


def test_keys_are_private_and_on_no_command_line(backend):
    key = backend._pool._roster.client.security.tls_client_key.splitlines()[1]
    for trace in traces():
        if isinstance(trace, Path):
            assert [path.stat().st_mode & 0o077 for path in (trace, trace / "key.pem")] == [0, 0]
        else:
            config = base64.urlsafe_b64decode(trace.environ()["DASK_INTERNAL_INHERIT_CONFIG"])
            assert key not in " ".join(trace.cmdline()) + config.decode()


def test_nothing_is_left_after_stopping_or_after_the_caller_is_killed(access, script, eventually):
    before = traces()
    with make_cluster(HOSTS, **access):
        assert traces() > before
    eventually(lambda: traces() <= before)
    process = script.start(f"""
        import time, parloop
        cluster = parloop.make_cluster({HOSTS}, **{access})
        cluster.call(lambda: None), print("up", flush=True), cluster.call(time.sleep, 600)
    """)
    assert process.stdout.readline() == "up\n"
    process.kill()
    eventually(lambda: traces() <= before)


def test_a_host_that_will_not_do_is_named(access, tmp_path):
    before = traces()
    bare, other = tmp_path / "bare", tmp_path / "other"
    bare.write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    other.write_text(
        f'#!/bin/sh\nexec {sys.executable} -c "import sys; sys.version_info = 3, 2\n$2"\n'
    )
    for path in bare, other:
        path.chmod(0o700)
    (tmp_path / "empty").touch()
    for hosts, options, message in [
        (["127.0.0.1", "127.0.0.3"], {}, r"Cannot connect to 127\.0\.0\.3"),
        (HOSTS, {"known_hosts": str(tmp_path / "empty")}, "not trusted"),
        (HOSTS, {"python": "/no such/python"}, r"/no such/python cannot be run on 127\.0\.0\.2"),
        (HOSTS, {"python": str(other)}, r"127\.0\.0\.1 has Python 3\.2"),
        (HOSTS, {"python": str(bare)}, r"127\.0\.0\.1 lacks parloop, distributed"),
    ]:
        with pytest.raises(BackendError, match=message):
            make_cluster(hosts, **access | options)
    assert traces() <= before
