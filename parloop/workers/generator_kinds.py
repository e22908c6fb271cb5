"""How each library's random generators are saved, seeded and drawn from."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any

from parloop.core.values import is_instance


class Control(ABC):
    """A uniform hold on one source of random bits. A key is 32 bytes."""

    def __init__(self, source: Any) -> None:
        self.source = source

    @abstractmethod
    def draw_key(self) -> bytes: ...

    @abstractmethod
    def seed(self, key: bytes) -> None: ...

    def state(self) -> Any:
        """It is pickled to the same bytes for as long as nothing is drawn."""
        return self.source.__getstate__()

    def restore(self, state: Any) -> None:
        self.source.__setstate__(state)

    def seed_from_system(self) -> None:
        self.seed(os.urandom(32))

    def starter(self, key: bytes) -> Callable[[int], None]:
        """A function that puts the source at the start of an iteration's stream."""
        from hashlib import blake2s

        seed = self.seed
        return lambda index: seed(blake2s(key + index.to_bytes(8)).digest())


class _Python(Control):
    def draw_key(self) -> bytes:
        return bytes(self.source.randbytes(32))

    def seed(self, key: bytes) -> None:
        self.source.seed(int.from_bytes(key))

    def state(self) -> Any:
        return self.source.getstate()

    def restore(self, state: Any) -> None:
        self.source.setstate(state)


class _BitGenerator(Control):
    def draw_key(self) -> bytes:
        return bytes(self.source.random_raw(4).astype("<u8").tobytes())

    def seed(self, key: bytes) -> None:
        # `spawn`, which SciPy calls too, ignores the state: it needs a sequence of its own.
        state = _state_from(key, type(self.source).__name__)
        self.source.__setstate__((state, seed_sequence_class()(key)))


class _RandomState(Control):
    def __init__(self, source: Any, algorithm: str) -> None:
        super().__init__(source)
        self._algorithm = algorithm

    def draw_key(self) -> bytes:
        return bytes(self.source.bytes(32))

    def seed(self, key: bytes) -> None:
        self.source.set_state({**_state_from(key, self._algorithm), "has_gauss": 0, "gauss": 0.0})


class _Twister(_RandomState):
    def seed(self, key: bytes) -> None:
        self.source.seed(sys.modules["numpy"].frombuffer(key, "<u4"))

    def seed_from_system(self) -> None:
        """NumPy's seeding touches much of its code, which costs a fork 0.3 ms of page faults."""
        self.source.set_state(("MT19937", memoryview(os.urandom(4 * 624)).cast("I"), 624))


class _PyTorch(Control):
    def draw_key(self) -> bytes:
        source = self.source
        draws = sys.modules["torch"].randint(256, (32,), generator=source, device=source.device)
        return bytes(draws.tolist())

    def seed(self, key: bytes) -> None:
        self.starter(key)(0)

    def state(self) -> Any:
        return self.source.get_state().numpy()

    def restore(self, state: Any) -> None:
        self.source.set_state(sys.modules["torch"].from_numpy(state))

    def starter(self, key: bytes) -> Callable[[int], None]:
        """It uses 32 bits of a seed, so hashes would collide in a long loop."""
        first = int.from_bytes(key[:7])
        return lambda index: self.source.manual_seed(first + index)


def source_of(generator: Any) -> Any:
    """Several Generator objects may draw from one BitGenerator."""
    return getattr(generator, "bit_generator", generator)


def control_of(generator: Any) -> Control:
    source = source_of(generator)
    if is_instance(source, "random", "Random"):
        return _Python(source)
    if is_instance(source, "torch", "Generator"):
        return _PyTorch(source)
    if not is_instance(source, "numpy.random", "RandomState"):
        return _BitGenerator(source)
    # As in "RandomState(MT19937)". The state names it too, but takes 30 microseconds to read.
    algorithm = sys.modules["numpy.random"].RandomState.__str__(source).rpartition("(")[2][:-1]
    return (_Twister if algorithm == "MT19937" else _RandomState)(source, algorithm)


def _state_from(key: bytes, algorithm: str) -> Any:
    if algorithm in ("PCG64", "PCG64DXSM"):  # ten times as fast as seeding a new one
        state = {"state": int.from_bytes(key[:16]), "inc": int.from_bytes(key[16:]) | 1}
        return {"bit_generator": algorithm, "state": state, "has_uint32": 0, "uinteger": 0}
    return getattr(sys.modules["numpy.random"], algorithm)(int.from_bytes(key)).state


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
def seed_sequence_class() -> Any:
    from numpy.random.bit_generator import ISpawnableSeedSequence

    return ISpawnableSeedSequence.register(_LazySeedSequence)
