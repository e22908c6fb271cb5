"""The life of a forked worker, which has the job and the inputs from the start."""

import gc
import os
import socket
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

from parloop.core.board import Board
from parloop.core.interrupts import uninterruptible
from parloop.transport.capture import Variable
from parloop.transport.channel import Channel
from parloop.transport.ledger import Ledger
from parloop.workers import identity, native_threads
from parloop.workers.clean_up import CleanUp
from parloop.workers.inheritance import disown_descriptors, disown_signals, disown_tqdm_lock
from parloop.workers.job import Job
from parloop.workers.random_streams import reseed_globals, rng
from parloop.workers.server import Server


def preload_numpy_random(variables: list[Variable]) -> None:
    """NumPy imports it on first use, which would cost every worker of every loop 20 ms."""
    for _, value, _, attributes in variables:
        path = (value.__name__, *attributes[:1]) if type(value) is ModuleType else ()
        if value is rng or path in (("numpy", "random"), ("parloop", "rng")):
            import_module("numpy.random")


class Inheritance(NamedTuple):
    """Prepared once in the caller: whatever a child does costs it a page fault for each touch."""

    job: Job
    tables: Sequence[Any]
    ledger: Ledger
    boards: list[Board]
    pools: list[native_threads.Pool]
    thread_cap: int
    variables: dict[str, str]

    @uninterruptible
    def serve(self, index: int, connection: socket.socket) -> NoReturn:
        """Never returns, since the stack below belongs to the caller's program."""
        try:
            gc.freeze()  # a collection would copy every inherited page, and run its finalisers
            server = Server(Channel(connection), self.boards[index], self.ledger)
            server.job, server.tables = self.job, self.tables
            server.relay.take_over_display(start_shell=False)
            disown_descriptors(keep=(connection.fileno(),))
            disown_signals()
            disown_tqdm_lock()
            clean_up = CleanUp()
            for name, value in self.variables.items():
                os.environ[name] = value
            native_threads.cap_after_fork(self.pools, self.thread_cap)
            reseed_globals(("numpy.random",))  # Python has seen to its own
            identity.become(identity.Worker(index, len(self.boards), {}))
            server.serve()
            clean_up.run()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        finally:
            os._exit(0)
