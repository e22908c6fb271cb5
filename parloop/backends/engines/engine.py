"""What the engines' backends share: finding the package, and starting and stopping on demand."""

import atexit
import os
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from parloop.backends.contract import Backend, Session, Work
from parloop.backends.cores import detect_cores
from parloop.core.errors import BackendError
from parloop.core.interrupts import interruptible


def require(extra: str, *packages: str) -> None:
    """Nothing is imported yet: some engines read their settings when they are."""
    for package in packages:
        if find_spec(package) is None:
            raise BackendError(
                f"This backend needs {package}, which is not installed. Run `pip install "
                f'".[{extra}]"` in parloop\'s folder, or `pip install {" ".join(packages)}`.'
            )


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """For the processes that an engine starts meanwhile."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})


class Engine(Backend):
    """The user's own engine, which is left running, or a local one started for the first loop."""

    def __init__(self, is_local: bool) -> None:
        self._is_local = is_local
        self._handle: Any = None
        self._size = 0
        self._exits = ExitStack()
        self._pid = os.getpid()

    @abstractmethod
    def connect(self, workers: int, exits: ExitStack) -> Any:
        """Start or reach the engine. Whatever is pushed onto ``exits`` runs at `close`."""

    @abstractmethod
    def capacity(self, handle: Any) -> int: ...

    @abstractmethod
    def open_session(self, handle: Any, work: Work, workers: int) -> Session: ...

    @property
    def workers(self) -> int:
        if self._is_local:
            return self._size or detect_cores()
        return max(1, self.capacity(self._connected(0)))

    def start(self, work: Work, workers: int) -> Session:
        if self._is_local and workers > self._size:
            self.close()
        return self.open_session(self._connected(workers), work, workers)

    def close(self) -> None:
        atexit.unregister(self.close)
        self._handle, self._size = None, 0
        if os.getpid() == self._pid:
            self._exits.close()

    @interruptible
    def _connected(self, workers: int) -> Any:
        if self._handle is None:
            try:
                self._handle, self._size = self.connect(workers, self._exits), workers
            except BaseException:
                self.close()
                raise
            atexit.register(self.close)  # after the engine's own handlers, and so before them
        return self._handle
