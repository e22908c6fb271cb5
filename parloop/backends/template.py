"""A spare fork of the caller, from which workers are forked in the state that a stream began in.

A stream's consumer runs in the caller, and may have changed anything by the time that one dies.
"""

import gc
import os
import socket
from collections.abc import Sequence
from functools import partial
from typing import Final, NoReturn

from parloop.backends import processes
from parloop.backends.processes import Link, Poll, child_poll, fork_quietly
from parloop.core.errors import BackendError
from parloop.transport.channel import Channel
from parloop.transport.parcel import File, Parcel
from parloop.workers.forked import Inheritance

_LAUNCH: Final = 0
_POLL: Final = 1


class Template:
    """The caller's side. Each request must have its answer read before the next is made."""

    def __init__(self, link: Link) -> None:
        self.link = link
        link.channel.socket.setblocking(True)

    def order(self, worker: int) -> Link:
        """Have a worker forked, without waiting for it."""
        with processes.launching:
            link = Link()
            self._ask(_LAUNCH, worker, [File(link.far_socket.detach()), *link.far_lifeline])
        return link

    def collect(self, ordered: Link) -> Link:
        try:
            pid = self._answer()
        except EOFError:
            ordered.close()
            raise BackendError("The process that starts this stream's workers has died.") from None
        assert pid
        ordered.connect(pid, partial(self._poll, pid, _start_time(pid)))
        return ordered

    def _poll(self, pid: int, started: bytes | None) -> int | None:
        try:
            self._ask(_POLL, pid)
            return self._answer()
        except EOFError:  # its workers outlive the template, and only their exit codes are lost
            return None if started and _start_time(pid) == started else 1

    def _ask(self, request: int, subject: int, files: Sequence[File] = ()) -> None:
        channel = self.link.channel
        try:
            channel.post(request, Parcel(b"", (), files), subject)
            channel.flush()
        except ConnectionError:
            channel.unsent.clear()  # waiting for the answer finds its death

    def _answer(self) -> int | None:
        while not (replies := self.link.channel.receive()):
            pass
        return replies[0].second if replies[0].first else None


def _start_time(pid: int) -> bytes | None:
    """It tells a process from a later one with its number. None if it has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            state, *fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return None
    return None if state == b"Z" else fields[18]


def serve_as_template(inheritance: Inheritance, connection: socket.socket) -> NoReturn:
    try:
        gc.freeze()
        channel = Channel(connection)
        polls: dict[int, Poll] = {}
        while True:
            for request, subject, _, parcel, _ in channel.receive():
                answer: int | None
                if request == _POLL:
                    answer = polls[subject]()
                elif answer := fork_quietly():
                    polls[answer] = child_poll(answer)
                    parcel.files = ()
                else:
                    inheritance.serve(subject, socket.socket(fileno=parcel.files[0].descriptor))
                channel.post(request, first=answer is not None, second=answer or 0)
                channel.flush()
    finally:
        os._exit(0)
