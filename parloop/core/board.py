"""A few words of shared memory through which the caller watches and steers one worker.

Before each iteration the worker first publishes its position and then looks at the flags. To take
work back, the caller raises a flag, lets `SETTLE_SECONDS` pass and reads the position: whatever
lies beyond it will never be started, even though the worker may be stuck in a long call.

The pause stands in for a memory fence, which Python lacks. A processor holds a write back for
nanoseconds, and no longer than until its next context switch. A lock would close the same gap, at
the price of a trivial iteration each time. Every byte has a single writer, so none is overwritten.
"""

from mmap import mmap
from typing import Final

from parloop.core.messages import STARTING

SIZE: Final = 128  # two cache lines, so that neighbouring boards never share one
SETTLE_SECONDS: Final = 0.0005

POSITION: Final = 0
FLAGS: Final = 1
REACHED: Final = 2
DEADLINE: Final = 3  # time.monotonic_ns() at which the running iteration times out, or 0
ATTEMPT: Final = 4

# The bytes of the FLAGS word.
PAUSE: Final = 8  # the worker's own ticker: come up for air
RECALL: Final = 9  # the caller: start nothing more, and give back the rest
ABORT: Final = 10  # the caller: an interrupt signal is meant to end the running iteration

# Not a flag that the innermost loop sees. The caller: the loop has ended, and no message says so.
OVER: Final = 40


class Board:
    def __init__(self, memory: memoryview | None = None) -> None:
        self.flags = memoryview(bytearray(SIZE)) if memory is None else memory
        self.cells = self.flags.cast("q")

    def reset(self) -> None:
        """Prepare for a new worker."""
        self.flags[:] = bytes(SIZE)
        self.cells[POSITION] = STARTING


def nth(memory: mmap, number: int) -> Board:
    return Board(memoryview(memory)[number * SIZE : (number + 1) * SIZE])
