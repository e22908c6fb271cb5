"""TLS for the Dask clusters that parloop starts, in which a broken connection harms no other.

Python leaves a system error, such as a broken pipe, in OpenSSL's queue for the thread, and raises
it again on the next connection that waits for data: https://github.com/python/cpython/issues/148594
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import distributed


def _clearing[**P, T](method: Callable[P, T]) -> Callable[P, T]:
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except OSError as error:
            if not isinstance(error, ssl.SSLError):
                with suppress(ssl.SSLError):  # raising one of these does empty the queue
                    ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("none")
            raise

    return call


class _Socket(ssl.SSLSocket):
    read = _clearing(ssl.SSLSocket.read)
    send = _clearing(ssl.SSLSocket.send)
    do_handshake = _clearing(ssl.SSLSocket.do_handshake)


class Security(distributed.Security):  # type: ignore[misc]
    def get_connection_args(self, role: str) -> Any:
        return _with_own_sockets(super().get_connection_args(role))

    def get_listen_args(self, role: str) -> Any:
        return _with_own_sockets(super().get_listen_args(role))


def _with_own_sockets(arguments: dict[str, Any]) -> dict[str, Any]:
    arguments["ssl_context"].sslsocket_class = _Socket
    return arguments


def dask_setup(server: object) -> None:
    """Dask calls this in a process that preloads the module, where no `Security` can be sent."""
    ssl.SSLContext.sslsocket_class = _Socket
