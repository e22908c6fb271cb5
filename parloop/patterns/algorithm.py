"""Algorithms that pass over data in chunks, as R Server's parallel external-memory ones do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from parloop import ParloopError, foreach


class Algorithm(ABC):
    """Add ``converged(old, new)`` to make more than one pass."""

    @abstractmethod
    def start(self) -> Any:
        """The first state."""

    @abstractmethod
    def process(self, state: Any, chunk: Any) -> Any:
        """One chunk's partial result. It runs in a worker, and must leave ``state`` as it is."""

    @abstractmethod
    def merge(self, a: Any, b: Any) -> Any:
        """Join the partial results of neighbouring chunks. It must be associative."""

    @abstractmethod
    def update(self, state: Any, total: Any) -> Any:
        """The next state, from the merged result of all chunks."""


def compute(
    algorithm: Algorithm, data: Iterable[Any] | Callable[[], Iterable[Any]], max_passes: int = 100
) -> Any:
    """Run an algorithm on the registered backend, and give its last state.

    ``data`` gives the chunks. It is something that can be iterated again, or a function that does.
    """
    from copy import deepcopy

    if isinstance(algorithm, type):
        raise TypeError(f"compute takes an instance. Write compute({algorithm.__name__}(), data).")
    for method in "start", "process", "merge", "update":
        if not callable(getattr(algorithm, method, None)):
            raise TypeError(f"The algorithm has no method {method}(). See parloop.Algorithm.")
    if not isinstance(max_passes, int) or max_passes < 1:
        raise ValueError(f"max_passes must be a whole number from 1 up, not {max_passes!r}.")
    converged = getattr(algorithm, "converged", None)
    if converged and isinstance(data, Iterator):
        raise ParloopError(
            "The data is an iterator, which would be spent after the first pass. Pass a list, or "
            "a function that makes the iterator: compute(algorithm, lambda: read_chunks())."
        )

    state = algorithm.start()
    for number in range(1, max_passes + 1):
        source = data if isinstance(data, Iterable) or not callable(data) else data()
        loop = foreach(source).combine(lambda a, b: algorithm.merge(a, b), associative=True)
        total = loop.dopar(partial(algorithm.process, state))
        if total is None:
            raise ParloopError(
                f"Pass {number} has no result: either the data gave no chunks, as a spent "
                "iterator does, or process() or merge() returned None."
            )
        if converged is None:
            return algorithm.update(state, total)
        old, state = deepcopy(state), algorithm.update(state, total)  # it may work in place
        if converged(old, state):
            return state
    error = ParloopError(
        f"The algorithm has not converged in {max_passes} passes. Raise max_passes, or loosen "
        "converged(). This error's `state` is the last one."
    )
    vars(error)["state"] = state
    raise error
