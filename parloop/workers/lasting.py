"""The life of a lasting worker, which serves one loop after another."""

import gc
import logging  # noqa: F401  # so that the relay takes it over before any body uses it
import multiprocessing
import os
import pickle
import signal
import socket
import sys
from time import perf_counter
from typing import Final

from parloop.core import board
from parloop.core.board import OVER, POSITION, Board
from parloop.core.interrupts import protect_imports, uninterruptible
from parloop.core.messages import STARTING
from parloop.transport import libc
from parloop.transport.channel import Channel, Message
from parloop.transport.ledger import Ledger
from parloop.transport.modules import is_users_module
from parloop.transport.shared import Segment
from parloop.transport.sockets import wait_for
from parloop.workers import identity, lifeline, setting_table
from parloop.workers.clean_up import flush_files
from parloop.workers.loader import Loader
from parloop.workers.random_streams import reseed_globals
from parloop.workers.server import JOB, PATCHES, SETTINGS, STORE, Server

_IDLE_SECONDS_BEFORE_TIDYING: Final = 0.25
# Very short loops come in runs. After one, a worker clears up while the caller prepares the next.
_AWAKE_SECONDS: Final = 0.001 * hasattr(os, "sched_yield")
_LARGE_JOB_BYTES: Final = 8 << 20


@uninterruptible
def main(connection: socket.socket) -> None:
    connection.set_inheritable(False)
    channel = Channel(connection)
    messages: list[Message] = []
    while not messages:
        try:
            messages = channel.receive()
        except EOFError:
            return
    _, index, count, welcome, _ = messages[0]
    memory_name, variables = pickle.loads(welcome.data)
    memory = Segment.open(count * board.SIZE, memory_name or welcome.files[0])
    lifeline.watch(None if memory_name else welcome.files[1].descriptor)
    allow_children()
    protect_imports()
    setting_table.overriding_variables.update(variables)
    own_board = board.nth(memory, index)
    server = _LastingServer(channel, own_board, index, messages[1:])
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    server.serve()


def allow_children() -> None:
    """Undo what being started by loky would mean for this process's use of multiprocessing."""
    multiprocessing.current_process().daemon = False
    multiprocessing.set_start_method(None, force=True)


class _LastingServer(Server):
    def __init__(self, channel: Channel, board: Board, index: int, early: list[Message]) -> None:
        super().__init__(channel, board, Ledger(is_forked=False))
        self._index = index
        self._early = early
        self._store: dict[str, object] = {}
        self._loader = Loader()
        self._job_bytes = 0
        self._awake_until = 0.0
        self._modules: set[str] = set(sys.modules)
        self._is_untidy = self._is_in_loop = False

    def receive(self) -> list[Message]:
        if self._early:
            early, self._early = self._early, []
            return early
        while perf_counter() < self._awake_until:
            if self._has_message(0):
                return super().receive()
            self._end_loop_if_over()
            os.sched_yield()
        while self._is_untidy and not self._has_message(_IDLE_SECONDS_BEFORE_TIDYING):
            self._end_loop_if_over()
            if not self._is_in_loop:
                self._tidy()
        return super().receive()

    def handle(self, message: Message) -> None:
        if message.type == SETTINGS:
            self._loader.take_settings(message.parcel)
        elif message.type == STORE:
            self._update_store(message)
        elif message.type == JOB:
            self._load_job(message)
        elif message.type == PATCHES:
            self._loader.take_patches(message.parcel)
        else:
            super().handle(message)

    def _has_message(self, within: float) -> bool:
        return bool(wait_for((self.channel.socket.fileno(),), (), within)[0])

    def _end_loop_if_over(self) -> None:
        if self._is_in_loop and self.board.flags[OVER]:
            self.end_loop()
            self._loader.prepare_for_next()

    def _update_store(self, message: Message) -> None:
        if self._is_in_loop:
            self.end_loop()
        self._is_untidy = True
        self._loader.load_export(self._store, message.parcel)

    def _load_job(self, message: Message) -> None:
        self.board.cells[POSITION] = STARTING
        if self._is_in_loop:
            self.end_loop()
        self._is_untidy = self._is_in_loop = True
        self._job_bytes = message.parcel.size
        self._awake_until = perf_counter() + _AWAKE_SECONDS
        identity.become(identity.Worker(self._index, message.first, self._store))
        self._loader.settings.apply_before_loading()
        self.relay.attach()
        if message.second:
            self.relay.take_over_display(start_shell=True)
        self.job, self.tables, self.ledger = self._loader.load_job(message.parcel)
        if self.job.is_constant:  # there is no `.setup` to hold back, and its chunk is yet to come
            self._runner = self.open_job()

    def end_loop(self) -> None:
        self._is_in_loop = False
        try:
            super().end_loop()
        finally:
            if hasattr(self, "job") and self.job.may_keep_files:
                flush_files()
            self._loader.patcher.undo()
            self.ledger.mirrors.remove()
            if len(sys.modules) != len(self._modules):
                self._forget_users_modules()
            reseed_globals()  # the body may have seeded them, in every worker alike
        self.ledger = Ledger(is_forked=False)
        vars(self).pop("job", None)
        if self._job_bytes > _LARGE_JOB_BYTES:
            self._tidy()

    def _forget_users_modules(self) -> None:
        """Those that a body imported by itself may be edited before the next loop."""
        new = [name for name in sys.modules.keys() - self._modules if is_users_module(name)]
        for name in new:
            if getattr(sys.modules[name], "__file__", None):
                del sys.modules[name]
        self._modules = set(sys.modules)

    def _tidy(self) -> None:
        self._is_untidy = False
        gc.collect()  # a function and its globals form a cycle
        libc.release_freed_memory()
