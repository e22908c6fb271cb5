"""Waiting on sockets. `selectors` is slow to set up, and waits for a millisecond at least."""

import select
import sys
import time
from collections.abc import Collection
from typing import Final

_SELECT_LIMIT: Final = 1024  # on the descriptors' numbers, except on Windows


def wait_for(
    reading: Collection[int], writing: Collection[int], seconds: float
) -> tuple[list[int], list[int]]:
    """The descriptors that can be read, and those that can be written. All are in ``reading``."""
    if not reading:
        time.sleep(seconds)
        return [], []
    if sys.platform != "win32" and max(reading) >= _SELECT_LIMIT:
        poll = select.poll()
        for descriptor in reading:
            poll.register(descriptor, select.POLLIN | select.POLLOUT * (descriptor in writing))
        events = poll.poll(seconds * 1000)
        readable = [descriptor for descriptor, event in events if event != select.POLLOUT]
        return readable, [descriptor for descriptor, event in events if event & select.POLLOUT]
    return select.select(reading, writing, (), seconds)[:2]
