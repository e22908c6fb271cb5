"""A thread that notices when iterations that used to be quick have become slow."""

import threading
import time
from collections.abc import Callable
from typing import Final

from parloop.core.threads import start_thread

_SECONDS: Final = 0.01
_IDLE_TICKS: Final = 100


class Ticker:
    """Calls ``action`` now and then, for as long as it is set. The thread ends when idle."""

    def __init__(self) -> None:
        self.action: Callable[[], None] | None = None
        self._lock = threading.Lock()
        self._is_running = False

    def start(self, action: Callable[[], None]) -> None:
        with self._lock:
            self.action = action
            if not self._is_running:
                self._is_running = True
                start_thread(self._run)

    def _run(self) -> None:
        idle = 0
        while True:
            time.sleep(_SECONDS)
            idle = 0 if self._tick() else idle + 1
            with self._lock:
                if idle > _IDLE_TICKS and self.action is None:
                    self._is_running = False
                    return

    def _tick(self) -> bool:
        if action := self.action:
            action()
        return action is not None
