"""One random stream per iteration, which depends only on a key and the iteration's number."""

from __future__ import annotations  # or `inspect.signature` would need the checker's imports

import os
import sys
import threading
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from parloop.core.values import is_instance
from parloop.transport.generators import (
    GLOBAL_GENERATOR_MODULES,
    global_generator,
    process_wide_generators,
)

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

        sequence = _seed_sequence_class()(_current.key or os.urandom(32))
        _current.generator = Generator(PCG64(sequence))
    return _current.generator  # type: ignore[no-any-return]


def forget_iteration() -> None:
    _current.key = _current.generator = None


def reseed_globals(modules: Iterable[str] = GLOBAL_GENERATOR_MODULES) -> None:
    """Part company with the process that this one was forked from, or with an earlier loop."""
    forget_iteration()
    for source in process_wide_generators(modules):
        _reseed(source)


def _reseed(source: Any) -> None:
    """NumPy's seeding touches much of its code, which costs a fork 0.3 ms of page faults."""
    if _algorithm_of(source) == "MT19937":
        source.set_state(("MT19937", memoryview(os.urandom(4 * 624)).cast("I"), 624))
    elif _is_torchs(source):
        source.manual_seed(int.from_bytes(os.urandom(7)))
    else:
        _seeder(source)(os.urandom(32))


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
        return cls(seed, [(source, draw_key(source)) for source in sources.values()], modules)

    def generators(self, with_globals: bool = True) -> list[tuple[Any, bytes]]:
        modules = self.modules if with_globals else ()
        seeded = [(global_generator(name), f"{name} {self.seed}".encode()) for name in modules]
        return [*self.captured, *seeded]

    def starter(self, with_globals: bool = True) -> Callable[[int], None]:
        """A function that puts every generator at the start of an iteration's stream."""
        from hashlib import blake2s

        keyed = self.generators(with_globals)
        seeders = [(_seeder(source), key) for source, key in keyed if not _is_torchs(source)]
        # PyTorch uses 32 bits of a seed, so hashes would collide in a long loop.
        counted = [(source, int.from_bytes(key[:7])) for source, key in keyed if _is_torchs(source)]
        own_key = None if self.seed is None else f"parloop {self.seed}".encode()

        def start(index: int) -> None:
            number = index.to_bytes(8)
            for seeder, key in seeders:
                seeder(blake2s(key + number).digest())
            for source, first in counted:
                source.manual_seed(first + index)
            if own_key:
                _current.key, _current.generator = blake2s(own_key + number).digest(), None

        return start


class SavedStates:
    """Generators as they were, for a loop that runs in the process that owns them."""

    def __init__(self, generators: Iterable[Any]) -> None:
        self._own = (_current.key, _current.generator)
        self._states = [(source, state_of(source)) for source in map(source_of, generators)]

    def restore(self) -> None:
        _current.key, _current.generator = self._own
        for source, state in self._states:
            if is_instance(source, "random", "Random"):
                source.setstate(state)
            elif _is_torchs(source):
                source.set_state(sys.modules["torch"].from_numpy(state))
            else:
                source.__setstate__(state)


def source_of(generator: Any) -> Any:
    """Several Generator objects may draw from one BitGenerator."""
    return getattr(generator, "bit_generator", generator)


def state_of(source: Any) -> Any:
    if _is_torchs(source):
        return source.get_state().numpy()  # a tensor's pickle differs each time
    return source.getstate() if is_instance(source, "random", "Random") else source.__getstate__()


def draw_key(source: Any) -> bytes:
    if is_instance(source, "random", "Random"):
        return bytes(source.randbytes(32))
    if _is_torchs(source):
        draws = sys.modules["torch"].randint(256, (32,), generator=source, device=source.device)
        return bytes(draws.tolist())
    is_legacy = is_instance(source, "numpy.random", "RandomState")
    return bytes(source.bytes(32) if is_legacy else source.random_raw(4).astype("<u8").tobytes())


def _is_torchs(source: Any) -> bool:
    return is_instance(source, "torch", "Generator")


def _seeder(source: Any) -> Callable[[bytes], None]:
    if is_instance(source, "random", "Random"):
        return lambda key: source.seed(int.from_bytes(key))
    if name := _algorithm_of(source):
        if name == "MT19937":
            from numpy import frombuffer

            return lambda key: source.seed(frombuffer(key, "<u4"))
        return lambda key: source.set_state({**_state(name, key), "has_gauss": 0, "gauss": 0.0})
    return partial(_seed_bit_generator, source, type(source).__name__, _seed_sequence_class())


def _algorithm_of(source: Any) -> str | None:
    """Of a RandomState, as in "RandomState(MT19937)". Its state takes 30 microseconds to read."""
    if not is_instance(source, "numpy.random", "RandomState"):
        return None
    return str(sys.modules["numpy.random"].RandomState.__str__(source)).rpartition("(")[2][:-1]


def _seed_bit_generator(source: Any, name: str, sequence_class: Any, key: bytes) -> None:
    # `spawn`, which SciPy calls too, takes no notice of the state: it needs a sequence of its own.
    source.__setstate__((_state(name, key), sequence_class(key)))


def _state(name: str, key: bytes) -> Any:
    if name in ("PCG64", "PCG64DXSM"):  # ten times as fast as seeding a new one
        state = {"state": int.from_bytes(key[:16]), "inc": int.from_bytes(key[16:]) | 1}
        return {"bit_generator": name, "state": state, "has_uint32": 0, "uinteger": 0}
    return getattr(sys.modules["numpy.random"], name)(int.from_bytes(key)).state


class _LazySeedSequence:
    """A SeedSequence takes 10 microseconds to make, and few iterations ask for theirs."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self._sequence: Any = None

    def generate_state(self, count: int, dtype: Any = "uint32") -> Any:
        """What PCG64 asks for is just the size of the key, which is a hash already."""
        numpy = sys.modules["numpy"]
        if count == 4 and dtype is numpy.uint64:
            return numpy.frombuffer(self._key, "<u8").astype(dtype)
        return self.__getattr__("generate_state")(count, dtype)

    def __getattr__(self, name: str) -> Any:
        if self._sequence is None:
            self._sequence = sys.modules["numpy.random"].SeedSequence(int.from_bytes(self._key))
        return getattr(self._sequence, name)

    def __reduce__(self) -> Any:
        return self.__getattr__("__reduce__")()


@cache
def _seed_sequence_class() -> Any:
    from numpy.random.bit_generator import ISpawnableSeedSequence

    return ISpawnableSeedSequence.register(_LazySeedSequence)
