"""Copying each item as it comes: an iterator may reuse one buffer, or end a group it gave out."""

import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby, repeat
from typing import Any, Final

from parloop.core.errors import CaptureError, TransferError
from parloop.core.mutability import is_unchanging
from parloop.core.values import ATOMS, brief, is_instance
from parloop.engine.unwrapping import pools_behind, table_behind
from parloop.transport import libc
from parloop.transport.contents import contents_of
from parloop.transport.generators import GLOBAL_GENERATOR_MODULES, global_generator, is_generator
from parloop.transport.pickling import GROUP_OF_GROUPBY
from parloop.transport.recurring import LARGE_ARRAY
from parloop.transport.shared import mapping_under

_COPY_HOOKS: Final = frozenset(
    "__deepcopy__ __reduce__ __reduce_ex__ __getstate__ __setstate__ __new__ __slots__".split()
)
_GENERATORS_REMEMBERED: Final = 4096
_LARGE_COPIES: Final = 8
_LARGE_COPY_BYTES: Final = 128 << 20

_Method = Callable[["_Copier", Any], Any]
_Copied = tuple[weakref.ref[Any], Any]  # an array, and its copy


def snapshots(label: str, values: Iterable[Any]) -> Iterator[Any]:
    if pools_behind(values) is not None or table_behind(values) is not None:
        return iter(values)
    return copies(label, values)


def copies(label: str, values: Iterable[Any]) -> Iterator[Any]:
    copier = _Copier(label)
    return chain.from_iterable(copier.copies(*run) for run in groupby(values, type))


class _Copier:
    """What `deepcopy` gives, much faster for the usual kinds of item."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._constants = set(ATOMS)  # and the other types met so far whose values cannot change
        self._are_constant = self._constants.issuperset
        self._generators: dict[int, Any] = {}  # the latest
        self._large_copies: list[_Copied] = []  # the latest
        # Not bound: a cycle would keep the large copies alive after the loop.
        self._methods: dict[type, _Method] = {
            dict: _Copier._dict,
            list: _Copier._list,
            tuple: _Copier._tuple,
            memoryview: lambda _, view: bytes(view),
            GROUP_OF_GROUPBY: lambda _, group: iter(list(snapshots(label, group))),
        }

    def copies(self, cls: type, values: Iterator[Any]) -> Iterator[Any]:
        """Of values of one type. Strings and numbers pass through compiled code alone."""
        if is_unchanging(cls):
            return values
        if cls is tuple:
            are_constant = self._are_constant
            return (row if are_constant(map(type, row)) else self._tuple(row) for row in values)
        return map(self._methods.get(cls, _Copier._copy), repeat(self), values)

    def _copy(self, value: Any) -> Any:
        cls: type = type(value)
        if cls in self._constants:
            return value
        if method := self._methods.get(cls):
            return method(self, value)
        if is_unchanging(cls):
            self._constants.add(cls)
            return value
        self._methods[cls] = self._method_for(value)
        return self._methods[cls](self, value)

    def _method_for(self, value: Any) -> _Method:
        if is_generator(value):
            return _Copier._generator
        if is_instance(value, "numpy", "ndarray"):
            return _Copier._array
        if isinstance(value, tuple) and not hasattr(value, "__dict__"):
            return _Copier._named_tuple
        cls: type = type(value)
        return _Copier._instance if _is_plain_class(cls) else _Copier._deep

    def _dict(self, value: dict[Any, Any]) -> dict[Any, Any]:
        if self._are_constant(map(type, value.values())):
            return value.copy()
        constants, copy = self._constants, self._copy
        return {key: part if type(part) in constants else copy(part) for key, part in value.items()}

    def _list(self, value: list[Any]) -> list[Any]:
        return value[:] if self._are_constant(map(type, value)) else list(map(self._copy, value))

    def _tuple(self, value: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(map(self._copy, value))

    def _named_tuple(self, value: Any) -> Any:
        return value if self._hold_nothing_else(value) else self._deep(value)

    def _instance(self, value: Any) -> Any:
        attributes = value.__dict__
        if not self._hold_nothing_else(attributes.values()):
            return self._deep(value)  # which also copes with cycles
        twin = object.__new__(type(value))
        twin.__dict__.update(attributes)
        return twin

    def _hold_nothing_else(self, parts: Iterable[Any]) -> bool:
        """Whether all are constants, which may be of types that have not been met yet."""
        if self._are_constant(map(type, parts)):
            return True
        self._constants.update(filter(is_unchanging, map(type, parts)))
        return self._are_constant(map(type, parts))

    def _array(self, array: Any) -> Any:
        if mapping_under(array):
            return array
        is_plain = type(array).__module__ == "numpy" and not array.dtype.hasobject
        if not is_plain:
            return self._deep(array)
        if array.nbytes < LARGE_ARRAY or not array.flags.forc:
            return array.copy(order="K")
        return self._large_array(array)

    def _large_array(self, array: Any) -> Any:
        """As in ((data, x) for x in xs), it may come again unchanged. One copy is sent once."""
        copies = [pair for pair in self._large_copies if pair[0]() is not None]
        copy = next((copy for source, copy in copies if source() is array), None)
        copies = [pair for pair in copies if pair[1] is not copy][1 - _LARGE_COPIES :]
        if copy is None or not _are_identical(array, copy):
            copy = array.copy(order="K")
        while copies and sum(kept.nbytes for _, kept in copies) > _LARGE_COPY_BYTES:
            del copies[0]
        self._large_copies = [*copies, (weakref.ref(array), copy)]
        return copy

    def _generator(self, generator: Any) -> Any:
        if id(generator) in self._generators:
            raise CaptureError(
                f"{self._label} gives one random generator to several iterations, so workers would "
                "repeat its draws. Use it in the body directly, loop over a list, or pass "
                "rng.spawn(n)."
            )
        self._generators[id(generator)] = generator
        if len(self._generators) > _GENERATORS_REMEMBERED:
            del self._generators[next(iter(self._generators))]
        return generator

    def _deep(self, value: Any) -> Any:
        from copy import deepcopy

        # A worker has a global generator of its own, which a copy would not be taken for.
        own = [global_generator(name) for name in GLOBAL_GENERATOR_MODULES if name in sys.modules]
        memo: dict[int, Any] = dict(zip(map(id, own), own))
        try:
            copy = deepcopy(value, memo)
        except Exception as error:
            raise TransferError(
                f"{self._label} gave {brief(value)}, which cannot be sent to a worker: {error}. "
                "Loop over plain data, such as lists for generators and paths for open files."
            ) from error
        if any(map(is_generator, memo.get(id(memo), ()))):  # where the originals are kept alive
            for generator in filter(is_generator, contents_of(value)):
                if generator not in own:
                    self._generator(generator)
        return copy


def _are_identical(array: Any, copy: Any) -> bool:
    is_alike = (array.dtype, array.shape, array.strides) == (copy.dtype, copy.shape, copy.strides)
    return is_alike and libc.has_same_bytes(array.ctypes.data, copy.ctypes.data, array.nbytes)


def _is_plain_class(cls: type) -> bool:
    """Whether an instance is its `__dict__` and no more."""
    return all(
        _COPY_HOOKS.isdisjoint(vars(base)) and "__dict__" in dir(base) for base in cls.__mro__[:-1]
    )
