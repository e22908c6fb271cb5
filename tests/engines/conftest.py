import socket
import subprocess
import time

import pytest


@pytest.fixture(scope="module")
def serve():
    """Starts a server on a free loopback port. ``command`` is given the port."""
    servers = []

    def start(command):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        servers.append(subprocess.Popen(list(map(str, command(port))), **quiet))
        for _ in range(300):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return port
            time.sleep(0.1)
        pytest.fail(f"{command(port)[0]} did not start")

    yield start
    for server in servers:
        server.kill()
        server.wait()
