"""Any backend that is registered with joblib."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

from joblib import Parallel, delayed, effective_n_jobs, parallel_config
from joblib.parallel import get_active_backend

from parloop.backends.engines.executor import ExecutorBackend


class _Calls(ThreadPoolExecutor):
    """Each call is a Parallel of one task, in a thread that waits for it."""

    def __init__(self, backend: Any, workers: int) -> None:
        super().__init__(workers, "parloop-joblib")
        self._backend = backend
        self._jobs = max(workers, 2)  # with one, joblib would run the task in that thread

    def submit(self, fn: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        def call() -> Any:
            return Parallel(self._jobs, self._backend)([delayed(fn)(*args, **kwargs)])[0]

        return super().submit(call)


class Joblib(ExecutorBackend):
    """``using`` names joblib's backend. By default it is the active one."""

    name = "joblib"

    def __init__(self, using: str | None = None) -> None:
        from joblib.parallel import BACKENDS

        super().__init__()
        with parallel_config(using) if using else ExitStack():
            active = type(get_active_backend()[0])
            self._available = effective_n_jobs(-1)
        # By name, so that each Parallel gets an instance of its own.
        self._using = using or next(name for name, cls in BACKENDS.items() if cls is active)
        if self._using == "parloop":
            raise ValueError('joblib would hand the loop back to parloop. Write using="loky".')
        self.shares_memory = bool(getattr(active, "supports_sharedmem", False))

    @property
    def workers(self) -> int:
        return int(self._available)

    def connect(self, workers: int, exits: ExitStack) -> Any:
        calls = _Calls(self._using, workers)
        exits.callback(calls.shutdown, wait=False)
        self.probe(calls.submit)
        return calls
