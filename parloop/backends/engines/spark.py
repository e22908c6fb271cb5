"""Spark: a session of the user's, one for a master's address, or a local one."""

import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, Final

from parloop.backends.contract import Session, Work
from parloop.backends.engines.engine import Engine, environment, require
from parloop.backends.engines.futures import RemoteSession
from parloop.core.errors import BackendError
from parloop.workers import guest

_ON_LOOPBACK: Final = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.authenticate": "true",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


class Spark(Engine):
    name = "spark"

    def __init__(self, session: Any = None, address: str | None = None) -> None:
        require("spark", "pyspark")
        if session is None and "pyspark.sql" in sys.modules:  # a process can have only one
            session = sys.modules["pyspark.sql"].SparkSession.getActiveSession()
        super().__init__(is_local=session is None and address is None)
        self._session = session
        self._address = address

    def connect(self, workers: int, exits: ExitStack) -> Any:
        from pyspark import SparkContext
        from pyspark.sql import SparkSession

        if self._session is not None:
            if "connect" in type(self._session).__module__:
                raise BackendError("Spark Connect cannot run Python tasks. Use a classic session.")
            return getattr(self._session, "sparkContext", self._session)
        builder = SparkSession.builder.appName("parloop").master(
            self._address or f"local[{workers}]"
        )
        with ExitStack() as starting:
            if self._is_local:
                builder = builder.config(map=dict(_ON_LOOPBACK))
                local = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
                starting.enter_context(environment(PYSPARK_PYTHON=sys.executable, **local))
            if SparkContext._gateway is None:
                exits.callback(_stop_java)
            session = builder.getOrCreate()
        exits.callback(session.stop)
        return session.sparkContext

    def capacity(self, handle: Any) -> int:
        return int(handle.defaultParallelism)

    def open_session(self, handle: Any, work: Work, workers: int) -> Session:
        return _Session(handle, work, workers)


def _stop_java() -> None:
    """Stopping a session leaves its Java process running, and there is no public way to end it."""
    from pyspark import SparkContext

    gateway: Any = SparkContext._gateway
    if gateway:
        gateway.shutdown()
        gateway.proc.stdin.close()
        gateway.proc.wait()
        SparkContext._gateway = SparkContext._jvm = None


def _run_partition(request: guest.Request, _: object) -> list[guest.Reply]:
    return [guest.run_chunk(request)]


class _Session(RemoteSession):
    """Each chunk is a job of one task, since a job gives nothing back until all of it is done."""

    def __init__(self, context: Any, work: Work, workers: int) -> None:
        super().__init__("spark", work, workers, latency=0.1)
        self._context = context
        self._broadcast = context.broadcast(self.job_bytes)
        self.job = partial(getattr, self._broadcast, "value")
        self._one_task = context.parallelize([0], 1)
        self._threads = ThreadPoolExecutor(workers, "parloop-spark")

    def send(self, worker: int, request: guest.Request) -> Future[guest.Reply]:
        return self._threads.submit(self._run_job, request)

    def _run_job(self, request: guest.Request) -> guest.Reply:
        self._context.setJobGroup(self.loop, "parloop", interruptOnCancel=True)
        replies: list[guest.Reply] = self._context.runJob(
            self._one_task, partial(_run_partition, request)
        )
        return replies[0]

    def is_death(self, error: BaseException) -> bool:
        return any(sign in str(error) for sign in ("exited unexpectedly", "ExecutorLostFailure"))

    def cancel(self) -> None:
        self._context.cancelJobGroup(self.loop)

    def finish(self, abort: bool) -> list[Any]:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._broadcast.destroy()
        return []
