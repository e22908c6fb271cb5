"""The TLS of the Dask clusters that parloop starts."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

pytestmark = pytest.mark.engine


def connected_pair(security):
    near, far = socket.socketpair()
    listening = security.get_listen_args("scheduler")["ssl_context"]
    connecting = security.get_connection_args("client")["ssl_context"]
    with ThreadPoolExecutor(1) as pool:
        server = pool.submit(listening.wrap_socket, far, server_side=True)
        return connecting.wrap_socket(near), server.result()


def test_a_broken_connection_does_not_break_the_next():
    from parloop.backends.engines.dask_tls import Security

    security = Security.temporary()
    (gone, broken), (peer, healthy) = connected_pair(security), connected_pair(security)
    with broken, peer, healthy:
        gone.close()
        with pytest.raises((BrokenPipeError, ssl.SSLEOFError)):
            broken.send(b"lost")
        healthy.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv_into(bytearray(1))
