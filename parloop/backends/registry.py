"""The backends by name, and the one that `.dopar` uses."""

import os
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, Final, NamedTuple

from parloop.backends.contract import Backend, Sequential
from parloop.core.errors import require_callable, require_count
from parloop.core.values import is_instance
from parloop.workers.identity import is_in_worker

Factory = Callable[..., Backend]
SEQUENTIAL: Final = Sequential()


def _lazy(module: str, name: str) -> Factory:
    def factory(**options: Any) -> Backend:
        found = getattr(import_module(f"parloop.backends.{module}"), name)
        backend: Backend = found if isinstance(found, Backend) and not options else found(**options)
        return backend

    return factory


_factories: Final[dict[str, Factory]] = {
    "auto": _lazy("auto", "Auto"),
    "sequential": Sequential,
    "fork": _lazy("fork", "Fork"),
    "cluster": _lazy("cluster", "IMPLICIT"),
    "threads": _lazy("engines.threads", "Threads"),
    "joblib": _lazy("engines.joblib", "Joblib"),
    "dask": _lazy("engines.dask", "Dask"),
    "ray": _lazy("engines.ray", "Ray"),
    "spark": _lazy("engines.spark", "Spark"),
    "mpi": _lazy("engines.mpi", "MPI"),
}
_URL_SCHEMES: Final = {"tcp": "dask", "tls": "dask", "ray": "ray", "spark": "spark"}


class Choice(NamedTuple):
    backend: Backend
    workers: int | None
    reason: str
    is_owned: bool = False  # parloop made it, and so closes it

    @property
    def size(self) -> int:
        return (
            self.workers if self.workers and self.backend != "sequential" else self.backend.workers
        )

    def close(self) -> None:
        if self.is_owned:
            self.backend.close()


_registered: Choice | None = None


class Registration:
    """In a ``with``, it brings back the earlier choice afterwards."""

    def __init__(self, choice: Choice, earlier: Choice | None) -> None:
        self._choice = choice
        self._earlier = earlier
        self._is_temporary = False

    def __del__(self) -> None:
        if self._earlier and not self._is_temporary:  # it is replaced for good
            self._earlier.close()

    def __enter__(self) -> Backend:
        self._is_temporary = True
        return self._choice.backend

    def __exit__(self, *_: object) -> None:
        global _registered
        _registered = self._earlier
        self._choice.close()

    def __repr__(self) -> str:
        return f"<parloop uses {self._choice.backend.name!r}>"


def register_backend(
    backend: object = "auto", workers: int | None = None, **options: Any
) -> Registration:
    """Select what `.dopar` uses: a name from `available_backends`, a cluster or an engine."""
    global _registered
    earlier, _registered = _registered, _choose(backend, workers, "it is registered", options)
    return Registration(_registered, earlier)


def add_backend(name: str, factory: Factory) -> None:
    """Give a name to ``factory``, which takes `register_backend`'s options and makes a Backend."""
    if not isinstance(name, str):
        raise TypeError(f"A backend's name must be a string, not {name!r}.")
    require_callable("A backend's factory", factory)
    _factories[name] = factory


def available_backends() -> list[str]:
    """The names that `register_backend` and ``backend=`` accept."""
    return list(dict.fromkeys([*_factories, *_entry_points().names]))


def get_backend() -> Backend:
    """The backend that `.dopar` uses now. It compares equal to its name."""
    return resolve(None, None).backend


def get_workers() -> int:
    """How many workers `.dopar` uses now."""
    return resolve(None, None).size


def resolve(backend: object, workers: int | None) -> Choice:
    """What one loop runs on. The caller closes it afterwards."""
    if backend is not None:
        return _choose(backend, workers, "the loop names it", {})
    if workers is not None:
        workers = require_count("workers", workers, 1)
    if is_in_worker():
        return Choice(SEQUENTIAL, None, "the loop is inside another loop's body")
    choice = _registered
    if choice is None or choice.backend.is_stopped:
        name = os.environ.get("PARLOOP_BACKEND")
        choice = _default(
            name or "auto", "PARLOOP_BACKEND names it" if name else "it is the default"
        )
        return Choice(choice.backend, workers or _workers_from_environment(), choice.reason)
    return Choice(choice.backend, workers or choice.workers, choice.reason)


@cache
def _default(name: str, reason: str) -> Choice:
    """Kept, so that an engine named in the environment is not started anew for each loop."""
    return _choose(name, None, reason, {})


def _choose(backend: object, workers: int | None, reason: str, options: dict[str, Any]) -> Choice:
    if workers is not None:
        workers = require_count("workers", workers, 1)
    if options and not isinstance(backend, str):
        raise TypeError(f"Options such as {next(iter(options))!r} go with a backend's name.")
    if isinstance(backend, Backend):
        return Choice(backend, workers, reason)
    if not isinstance(backend, str):
        return Choice(_adapt(backend), workers, reason, is_owned=True)
    if (scheme := backend.partition("://")[0]) in _URL_SCHEMES and scheme != backend:
        backend, options = _URL_SCHEMES[scheme], {**options, "address": backend}
    if backend not in _factories:
        if backend not in _entry_points().names:
            names = ", ".join(f'"{name}"' for name in available_backends())
            raise ValueError(f"Unknown backend {backend!r}. Choose one of {names}.")
        _factories[backend] = _entry_points()[backend].load()
    try:
        made = _factories[backend](**options)
    except TypeError as error:
        if not options:
            raise
        raise TypeError(f"The backend {backend!r} cannot take {options!r}: {error}") from None
    return Choice(made, workers or _workers_from_environment(), reason, is_owned=True)


def _adapt(engine: object) -> Backend:
    if is_instance(engine, "distributed", "Client"):
        return _factories["dask"](client=engine)
    if type(engine).__name__ in ("SparkSession", "SparkContext"):
        return _factories["spark"](session=engine)
    if is_instance(engine, "concurrent.futures", "Executor"):
        return _lazy("engines.executor", "ExecutorBackend")(executor=engine)
    hint = f" For a number of workers, write workers={engine}." * isinstance(engine, int)
    raise TypeError(
        "A backend is a name, a cluster, a Dask Client, a SparkSession, an Executor or a "
        f"parloop.Backend, not {engine!r}.{hint}"
    )


def _workers_from_environment() -> int | None:
    text = os.environ.get("PARLOOP_WORKERS", "").strip()
    if text and not (text.isdecimal() and int(text) > 0):
        raise ValueError(f"PARLOOP_WORKERS must be a whole number from 1 up, not {text!r}.")
    return int(text) if text else None


def _entry_points() -> Any:
    from importlib.metadata import entry_points

    return entry_points(group="parloop.backends")
