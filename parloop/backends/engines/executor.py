"""Any `concurrent.futures.Executor`, which reaches ipyparallel, loky and others."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import ExitStack
from time import perf_counter
from typing import Any

from parloop.backends.contract import Session, Work
from parloop.backends.cores import detect_cores
from parloop.backends.engines.engine import Engine
from parloop.backends.engines.futures import RemoteSession
from parloop.backends.engines.threads import Submit, ThreadSession
from parloop.core.errors import BackendError
from parloop.core.values import is_instance
from parloop.workers import guest


class ExecutorBackend(Engine):
    name = "executor"

    def __init__(self, executor: Executor | None = None) -> None:
        if is_instance(executor, "concurrent.futures.interpreter", "InterpreterPoolExecutor"):
            raise BackendError(
                "An InterpreterPoolExecutor cannot run a loop, as NumPy and most compiled "
                'libraries do not load in a subinterpreter. Use backend="cluster".'
            )
        super().__init__(is_local=executor is None)
        self._executor = executor
        self._latency = 0.0
        if executor:
            self.probe(executor.submit)

    def probe(self, submit: Submit) -> None:
        """Find out whether tasks run in this very process, and how long a round trip takes."""
        self.shares_memory = submit(guest.process_identity).result() == guest.process_identity()
        trips = []
        for _ in range(3):
            began = perf_counter()
            submit(guest.process_identity).result()
            trips.append(perf_counter() - began)
        self._latency = max(min(trips), 0.001)

    def connect(self, workers: int, exits: ExitStack) -> Any:
        return self._executor

    def capacity(self, handle: Any) -> int:
        # The interface has no size. Most executors keep it here, and ipyparallel's has a view.
        return int(
            getattr(handle, "_max_workers", 0) or len(getattr(handle, "view", ())) or detect_cores()
        )

    def open_session(self, handle: Any, work: Work, workers: int) -> Session:
        if self.shares_memory:
            return ThreadSession(self.name, work, workers, handle.submit)
        return ExecutorSession(self.name, work, workers, self._latency, handle.submit)


class ExecutorSession(RemoteSession):
    def __init__(
        self, name: str, work: Work, workers: int, latency: float, submit: Callable[..., Any]
    ) -> None:
        super().__init__(name, work, workers, latency)
        self._submit = submit

    def send(self, worker: int, request: guest.Request) -> Future[guest.Reply]:
        future: Future[guest.Reply] = self._submit(guest.run_chunk, request)
        return future
