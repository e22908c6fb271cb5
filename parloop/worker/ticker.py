"""A thread that notices when iterations that used to be quick have become slow."""

import threading
import time
from collections.abc import Callable
from typing import Final

from parloop.core.threads import OwnThread

_SECONDS: Final = 0.01


class Ticker:
    """Calls ``action`` now and then, for as long as it is set."""

    def __init__(self) -> None:
        self.action: Callable[[], None] | None = None
        self._wanted: threading.Event | None = None

    def start(self, action: Callable[[], None]) -> None:
        self.action = action
        if self._wanted is None:
            self._wanted = threading.Event()
            OwnThread(self._run, self._wanted).start()
        if not self._wanted.is_set():
            self._wanted.set()

    def _run(self, wanted: threading.Event) -> None:
        while wanted.wait():
            time.sleep(_SECONDS)
            if not self._tick():
                wanted.clear()
                if self.action:
                    wanted.set()

    def _tick(self) -> bool:
        if action := self.action:
            action()
        return action is not None
