"""Parcels over a connected socket. A message that its sender left unfinished is never seen."""

import errno
import socket
import struct
import time
from array import array
from collections import deque
from typing import Final, NamedTuple

from parloop.transport.parcel import CAN_PASS_FILES, MOST_FILES, File, Parcel

# The message's type and three numbers of its own; then the lengths of the data, sizes and files.
_HEADER: Final = struct.Struct("=BqqdQIB")
_READ_SIZE: Final = 120 << 10  # below the size at which malloc maps fresh pages
_ANCILLARY_SIZE: Final = socket.CMSG_SPACE(4 * MOST_FILES) if CAN_PASS_FILES else 0
_CLOSE_ON_EXEC: Final = int(getattr(socket, "MSG_CMSG_CLOEXEC", 0))
_TRUNCATED: Final = int(getattr(socket, "MSG_CTRUNC", 0))


class Message(NamedTuple):
    type: int
    first: int
    second: int
    parcel: Parcel
    seconds: float  # that it took to pack


EMPTY: Final = Parcel(b"")


class Channel:
    """Workers use a blocking socket. The caller's never blocks, so the two cannot deadlock."""

    def __init__(self, connection: socket.socket, is_blocking: bool = True) -> None:
        connection.setblocking(is_blocking)  # whatever `socket.setdefaulttimeout` has said
        self.socket = connection
        self.unsent: deque[tuple[bytes | memoryview, list[File]]] = deque()
        self._received = bytearray()
        self._files: deque[File] = deque()

    def post(
        self,
        type: int,
        parcel: Parcel = EMPTY,
        first: int = 0,
        second: int = 0,
        seconds: float = 0.0,
    ) -> None:
        """Queue a message for the next `flush`."""
        data, sizes, files = parcel.data, parcel.sizes, list(parcel.files)
        header = _HEADER.pack(type, first, second, seconds, len(data), len(sizes), len(files))
        frame = header + array("q", sizes).tobytes() + data if sizes else header + data
        if self.unsent and not files and len(self.unsent[-1][0]) < _READ_SIZE:
            earlier, files = self.unsent.pop()  # one write wakes the reader once
            frame = bytes(earlier) + frame
        self.unsent.append((frame, files))

    def flush(self) -> None:
        """Send as much as the socket takes. Raises ConnectionError if the other end is gone."""
        while self.unsent:
            frame, files = self.unsent[0]
            try:
                if files:
                    descriptors = [file.descriptor for file in files]
                    sent = socket.send_fds(self.socket, [frame], descriptors)
                else:
                    sent = self.socket.send(frame)
            except BlockingIOError:
                return
            except OSError as error:
                if error.errno != errno.ETOOMANYREFS:
                    raise
                time.sleep(0.001)  # descriptors in flight count against the sender's limit
                if not self.socket.getblocking():
                    return
                continue
            if sent == len(frame):
                self.unsent.popleft()
            else:
                self.unsent[0] = (memoryview(frame)[sent:], [])

    def receive(self) -> list[Message]:
        """Read once, and give the messages that this completes. Raises EOFError at the end."""
        try:
            data = self._read()
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        received = self._received
        received += data
        messages = []
        start = 0
        while len(received) - start >= _HEADER.size:
            type, first, second, seconds, length, size_count, file_count = _HEADER.unpack_from(
                received, start
            )
            body = start + _HEADER.size + 8 * size_count
            if len(received) < body + length:
                break
            parcel = Parcel(bytes(memoryview(received)[body : body + length]))
            if file_count:
                parcel.sizes = array("q", received[start + _HEADER.size : body])
                parcel.files = [self._files.popleft() for _ in range(file_count)]
            messages.append(Message(type, first, second, parcel, seconds))
            start = body + length
        del received[:start]
        return messages

    def _read(self) -> bytes:
        if not CAN_PASS_FILES:
            return self.socket.recv(_READ_SIZE)
        data, ancillary, flags, _ = self.socket.recvmsg(_READ_SIZE, _ANCILLARY_SIZE, _CLOSE_ON_EXEC)
        for _, _, descriptors in ancillary:
            self._files.extend(map(File, array("i", descriptors)))
        if flags & _TRUNCATED:
            raise OSError(errno.EMFILE, "Too many open files to receive a large value")
        return data

    def close(self) -> None:
        self.socket.close()
        self.unsent.clear()
        self._files.clear()
