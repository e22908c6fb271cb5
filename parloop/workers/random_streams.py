"""One random stream per iteration, which depends only on a key and the iteration's number."""

from __future__ import annotations  # or `inspect.signature` would need the checker's imports

import os
import pickle
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from parloop.transport.generators import (
    GLOBAL_GENERATOR_MODULES,
    global_generator,
    process_wide_generators,
)
from parloop.workers.generator_kinds import control_of, seed_sequence_class, source_of

if TYPE_CHECKING:
    from numpy.random import Generator


class _Current(threading.local):
    key: bytes | None = None  # of the running iteration, in a seeded loop
    generator: Any = None


_current = _Current()


def rng() -> Generator:
    """The running iteration's own NumPy generator. It is reproducible in a loop with `.seed`."""
    if _current.generator is None:
        from numpy.random import PCG64, Generator

        sequence = seed_sequence_class()(_current.key or os.urandom(32))
        _current.generator = Generator(PCG64(sequence))
    return _current.generator  # type: ignore[no-any-return]


def forget_iteration() -> None:
    _current.key = _current.generator = None


def reseed_globals(modules: Iterable[str] = GLOBAL_GENERATOR_MODULES) -> None:
    """Part company with the process that this one was forked from, or with an earlier loop."""
    forget_iteration()
    for source in process_wide_generators(modules):
        control_of(source).seed_from_system()


class RandomStreams(NamedTuple):
    seed: int | None
    captured: list[tuple[Any, bytes]]  # each generator with its key
    modules: tuple[str, ...]  # whose global generators the seed is for

    @classmethod
    def derive(
        cls, generators: Iterable[Any], seed: int | None = None, modules: tuple[str, ...] = ()
    ) -> RandomStreams:
        """Draw a key from each generator, which also moves it on for whoever uses it next."""
        sources = {id(source): source for source in map(source_of, generators)}
        for module in modules:
            sources.pop(id(global_generator(module)), None)
        keyed = [(source, control_of(source).draw_key()) for source in sources.values()]
        return cls(seed, keyed, modules)

    def generators(self, with_globals: bool = True) -> list[tuple[Any, bytes]]:
        modules = self.modules if with_globals else ()
        seeded = [(global_generator(name), f"{name} {self.seed}".encode()) for name in modules]
        return [*self.captured, *seeded]

    def starter(self, with_globals: bool = True) -> Callable[[int], None]:
        """A function that puts every generator at the start of an iteration's stream."""
        from hashlib import blake2s

        starters = [
            control_of(source).starter(key) for source, key in self.generators(with_globals)
        ]
        own_key = None if self.seed is None else f"parloop {self.seed}".encode()

        def start(index: int) -> None:
            for start_one in starters:
                start_one(index)
            if own_key:
                _current.key = blake2s(own_key + index.to_bytes(8)).digest()
                _current.generator = None

        return start


class SavedStates:
    """Generators as they were, for a loop that runs in the process that owns them."""

    def __init__(self, generators: Iterable[Any]) -> None:
        self._own = (_current.key, _current.generator)
        self._states = [(control, control.state()) for control in map(control_of, generators)]

    def restore(self) -> None:
        _current.key, _current.generator = self._own
        for control, state in self._states:
            control.restore(state)


def states_of(generators: Iterable[Any]) -> dict[Any, bytes]:
    """To compare with later ones."""
    return {generator: pickle.dumps(control_of(generator).state()) for generator in generators}
