"""Ray: the runtime that the program has initialised, one at an address, or a local one."""

import os
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Final

from parloop.backends.contract import Session, Work
from parloop.backends.engines.engine import Engine, environment, require
from parloop.backends.engines.futures import RemoteSession
from parloop.core.interrupts import DeferredCtrlC, protect_imports
from parloop.workers import guest

_MOST_ATTEMPTS: Final = 100
_ANSWER_SECONDS: Final = 5


class Ray(Engine):
    name = "ray"

    def __init__(self, address: str | None = None) -> None:
        require("ray", "ray")
        is_running = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        super().__init__(is_local=address is None and not is_running)
        self._address = address

    def connect(self, workers: int, exits: ExitStack) -> Any:
        if self._is_local:
            _start_on_loopback(workers, exits)
        import ray

        if not ray.is_initialized():
            ray.init(address=self._address)
            exits.callback(ray.shutdown)  # which only disconnects
        # Retries are parloop's to make: Ray's would run a crashing iteration four times.
        home = os.environ.get("HOME") if self._is_local else None
        return partial(ray.remote(max_retries=0)(_run_chunk).remote, home)

    def capacity(self, handle: Any) -> int:
        import ray

        return int(ray.cluster_resources().get("CPU", 1))

    def open_session(self, handle: Any, work: Work, workers: int) -> Session:
        return _Session(handle, work, workers)


def _start_on_loopback(workers: int, exits: ExitStack) -> None:
    """Without these, Ray probes 8.8.8.8 for its address and asks for cloud metadata."""
    home = exits.enter_context(tempfile.TemporaryDirectory(prefix="parloop-"))
    with open(os.path.join(home, "ray_bootstrap_config.yaml"), "w") as file:
        file.write("{}")
    with environment(HOME=home, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"):
        import ray
        from ray._private import ray_constants

        ray_constants.ENABLE_RAY_CLUSTER = (
            False  # read from the environment at import, perhaps long ago
        )
        exits.callback(_reread_authentication)
        exits.enter_context(environment(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=os.urandom(32).hex()))
        _reread_authentication()
        exits.callback(ray.shutdown)
        ray.init(
            address="local",
            num_cpus=workers,
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            logging_level="ERROR",
        )


def _reread_authentication() -> None:
    from ray import _raylet

    _raylet.Config.initialize("")
    _raylet.AuthenticationTokenLoader.instance().reset_cache()


def _run_chunk(home: str | None, request: guest.Request) -> guest.Reply:
    protect_imports()
    with DeferredCtrlC(), environment(HOME=home) if home else ExitStack():
        return guest.run_chunk(request)


def _fetch(reference: list[Any]) -> bytes:
    import ray

    return bytes(ray.get(reference[0]))


class _Session(RemoteSession):
    def __init__(self, task: Any, work: Work, workers: int) -> None:
        import ray

        super().__init__("ray", work, workers, latency=0.003)
        self.job = partial(_fetch, [ray.put(self.job_bytes)])
        self._task = task
        self._references: dict[int, Any] = {}

    def send(self, worker: int, request: guest.Request) -> Future[guest.Reply]:
        self._references[worker] = self._task(request)
        future: Future[guest.Reply] = self._references[worker].future()
        return future

    def is_death(self, error: BaseException) -> bool:
        from ray import exceptions

        deaths = ("WorkerCrashedError", "NodeDiedError", "OutOfMemoryError", "ObjectLostError")
        return isinstance(error, tuple(getattr(exceptions, name) for name in deaths))

    def cancel(self) -> None:
        self._cancel_running(force=False)  # a KeyboardInterrupt, so `finally` blocks run

    def finish(self, abort: bool) -> list[Any]:
        self._cancel_running(force=True)
        return []

    def _cancel_running(self, force: bool) -> None:
        import ray

        for worker in self.running if ray.is_initialized() else ():
            _in_rays_thread(partial(ray.cancel, self._references[worker], force=force))


def _in_rays_thread(action: Callable[[], None]) -> None:
    """Ray 2.61 aborts the process if a task is cancelled while that thread takes its result in.

    The thread also completes futures, so a callback runs there, unless it is added too late.
    """
    import ray

    caller = threading.get_ident()
    has_run: SimpleQueue[bool] = SimpleQueue()

    def attempt(_: object) -> None:
        is_there = threading.get_ident() != caller
        try:
            if is_there:
                action()
        finally:
            has_run.put(is_there)

    for _ in range(_MOST_ATTEMPTS):
        ray.put(None).future().add_done_callback(attempt)
        with suppress(Empty):  # if Ray has stopped, and its tasks with it
            if not has_run.get(timeout=_ANSWER_SECONDS):
                continue
        return
    action()
