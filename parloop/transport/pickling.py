"""Turning objects into parcels. What goes by value depends on where it is going."""

import enum
import functools
import io
import pickle
import sys
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from itertools import count, groupby
from struct import Struct
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any, Final, ParamSpec, TypeAliasType, TypeVar, TypeVarTuple

from parloop.core.values import ATOMS, SENTINELS, library_of
from parloop.transport import definitions, type_hints
from parloop.transport.arrays import (
    reduce_array,
    reduce_arrow,
    reduce_masked,
    reduce_to_parcel,
    reduce_view,
)
from parloop.transport.contents import THREAD_STATE
from parloop.transport.exceptions import reduce_exception
from parloop.transport.generators import global_generator, global_generator_module
from parloop.transport.indexes import reduce_labels, reduce_range, reduce_series
from parloop.transport.instances import reduce_count, reducer_of
from parloop.transport.lazy_imports import LAZY_IMPORT, reduce_lazy_import
from parloop.transport.ledger import Ledger, callers_classes, inherited_class, known, loading, noted
from parloop.transport.modules import (
    is_importable,
    is_users_function,
    is_users_module,
    singletons_of,
)
from parloop.transport.parcel import CAN_PASS_FILES, LARGE_BUFFER, MOST_FILES, File, Parcel
from parloop.transport.recurring import LARGE_ARRAY
from parloop.transport.references import use_references
from parloop.transport.shared import mapping_under
from parloop.transport.thread_state import reduce_local, reduce_variable
from parloop.transport.unpacking import unpack
from parloop.transport.wrappers import may_be_wrapper, reduce_wrapper

GROUP_OF_GROUPBY: Final = type(next(groupby([0]))[1])
CACHED_FUNCTION: Final = type(functools.cache(len))
_MEDIUM_BUFFER: Final = 16 << 10


class To(enum.Enum):
    EVERY_WORKER = enum.auto()  # the body: later pickles can refer to what this one defines
    WORKER = enum.auto()
    CALLER = enum.auto()
    DISK = enum.auto()
    ITSELF = enum.auto()  # a trial, in which functions and classes stay as they are


def pack(value: Any, ledger: Ledger, to: To, in_one_piece: bool = False) -> Parcel:
    if type(value) in ATOMS and in_one_piece:  # setting up a pickler takes ten times as long
        return Parcel(pickle.dumps(value, 5))
    buffers: list[memoryview] = []
    gathered = 0

    def stays_in_stream(buffer: pickle.PickleBuffer) -> bool:
        nonlocal gathered
        view = buffer.raw()
        if in_one_piece or view.nbytes < _MEDIUM_BUFFER or not CAN_PASS_FILES:
            return True
        gathered += view.nbytes  # a file is not worth making for less
        if gathered < LARGE_BUFFER:
            return True
        buffers.append(view)
        return False

    pickler = _Pickler(ledger, to, stays_in_stream)
    pickler.in_one_piece = in_one_piece
    if ledger.references and pickler.outbound:
        use_references(pickler, pickler.stream, ledger.references)
    pickler.dump(value)
    if to is To.EVERY_WORKER:
        ledger.note_inherited(pickler.defined)
        ledger.sent_globals |= pickler.definitions.sent_globals
    data = pickler.stream.getvalue()
    parcel = Parcel(data) if in_one_piece else Parcel.of(data, buffers, pickler.files)
    parcel.borrowed = pickler.borrowed
    return parcel


def pickling_error(value: Any, ledger: Ledger, to: To) -> Exception | None:
    """Why this cannot be pickled, if it cannot. No large buffer is copied to find out."""
    pickler = _Pickler(ledger, to, lambda _: False)
    pickler.is_trial = True
    try:
        pickler.dump(value)
    except Exception as error:
        return error
    return None


def loading_error(value: Any, scope: dict[str, Any] | None = None) -> Exception | None:
    """Why this, though it can be pickled, cannot be unpickled."""
    ledger = Ledger(is_forked=True, scope=scope)
    try:
        parcel = pack(value, ledger, To.ITSELF, in_one_piece=True)
    except Exception:
        return None
    try:
        unpack(parcel, ledger)
    except Exception as error:
        return error
    return None


@functools.cache
def _fails_to_load(library: str, name: str) -> bool:
    return loading_error(getattr(sys.modules[library], name, None)) is not None


class _Pickler(pickle.Pickler):
    in_one_piece = is_trial = False
    borrowed = 0

    def __init__(
        self, ledger: Ledger, to: To, keeps: Callable[[pickle.PickleBuffer], bool]
    ) -> None:
        self.stream = io.BytesIO()
        super().__init__(self.stream, 5, buffer_callback=keeps)
        self.ledger = ledger
        self.to = to
        self.outbound = to is To.WORKER or to is To.EVERY_WORKER
        self.mirrors_modules = self.outbound and not ledger.is_forked
        self.definitions = definitions.Definitions(ledger, self.mirrors_modules)
        self.defined: list[Any] = []
        self.files: list[File] = []
        self.labels: dict[Any, Any] = {}

    def reducer_override(self, value: Any) -> Any:
        """Called for all but the built-in scalars and containers."""
        ledger = self.ledger
        if id(value) in ledger.addresses:
            if self.to is not To.DISK:
                return known, (ledger.addresses[id(value)],)
        elif id(value) in ledger.inputs and self.to is To.WORKER:
            return known, (id(value),)
        cls: type = type(value)
        reducer = _reducer_for(cls)
        return reducer(self, value) if reducer else NotImplemented

    def goes_by_name(self, definition: Any) -> bool:
        # The user's function may stand in a library under the name of one that it wraps.
        if self.mirrors_modules and (
            is_users_module(definition.__module__) or is_users_function(definition)
        ):
            return False
        return is_importable(definition)

    def address_for(self, value: Any) -> int | None:
        """Enter an object into the ledger, if workers are to refer to it on the way back."""
        if not self.outbound:
            return None
        self.defined.append(value)
        self.ledger.objects[id(value)] = value
        return id(value)

    def reduce_function(self, function: FunctionType) -> Any:
        if function in definitions.REBUILDERS or self.goes_by_name(function):
            return NotImplemented
        if self.to is To.ITSELF:
            return self.reduce_to_itself(function)
        # Functions among the inputs are not entered: there may be no end to them.
        address = self.address_for(function) if self.to is To.EVERY_WORKER else None
        return self.definitions.function(function, address)

    def reduce_to_itself(self, definition: Any) -> Any:
        self.ledger.note(definition, id(definition))
        return known, (id(definition),)

    def reduce_builtin(self, function: Any) -> Any:
        """A wrapper that has taken its place in the caller still needs the original."""
        home, name = function.__self__, function.__name__
        is_displaced = type(home) is ModuleType and vars(home).get(name, function) is not function
        return (getattr, (home, name)) if is_displaced and self.mirrors_modules else NotImplemented

    def reduce_class(self, cls: type) -> Any:
        if self.goes_by_name(cls):
            return NotImplemented
        if self.to is To.ITSELF:
            return self.reduce_to_itself(cls)
        if self.mirrors_modules and (made_there := self.definitions.unsendable_class(cls)):
            return made_there
        if not cls.__flags__ & _DEFINED_AT_RUN_TIME:
            import cloudpickle

            return cloudpickle.Pickler(io.BytesIO()).reducer_override(cls)
        if self.to is To.DISK and id(cls) in self.ledger.addresses:
            return _class_named, (cls.__module__, cls.__qualname__)
        if self.to is To.CALLER and cls in callers_classes and not self.ledger.is_forked:
            return inherited_class, (callers_classes[cls], cls.__qualname__)
        if self.to is To.CALLER and self.ledger.is_forked and self.ledger.existed_at_fork(cls):
            return inherited_class, (id(cls), cls.__qualname__)
        # Trials inside trials would take every path through classes that quote each other.
        has_hints = self.mirrors_modules and not self.is_trial
        hints = self.definitions.hinted(cls, self.can_travel) if has_hints else []
        return definitions.reduce_class(cls, self.address_for(cls), hints)

    def reduce_sentinel(self, sentinel: Any) -> Any:
        cls: Any = type(sentinel)
        is_named = cls is not object
        if not self.outbound or (is_named and not is_users_module(sentinel.__module__)):
            return NotImplemented
        twin = definitions.Lazy(cls)
        if is_named:
            twin = definitions.Lazy(functools.partial(cls, repr=repr(sentinel)), sentinel.__name__)
        return noted, (twin, self.address_for(sentinel))

    def reduce_hint(self, hint: Any) -> Any:
        if self.goes_by_name(hint):
            return NotImplemented
        is_alias = type(hint) is TypeAliasType
        return type_hints.reduce_alias(hint) if is_alias else type_hints.reduce_parameter(hint)

    def reduce_cached(self, function: Any) -> Any:
        by_name = hasattr(function, "__qualname__") and self.goes_by_name(function)
        return NotImplemented if by_name else definitions.reduce_cached(function)

    def reduce_singleton(self, value: Any) -> Any:
        """A copy would bring the user's settings along, but some do not load, as mpmath's `mp`."""
        cls: type = type(value)
        name = singletons_of(cls).get(id(value))
        if name and self.to is not To.ITSELF and _fails_to_load(library_of(cls), name):
            return getattr, (sys.modules[library_of(cls)], name)
        reduce = reducer_of(cls)
        return reduce(value) if reduce else NotImplemented

    def reduce_exception(self, error: BaseException) -> Any:
        return reduce_exception(error, self.can_travel)

    def can_travel(self, value: Any) -> bool:
        if type(value) in ATOMS:
            return True
        if id(value) in _being_tried:
            return True  # it leads back to the exception that holds it
        _being_tried.add(id(value))
        try:
            return pickling_error(value, self.ledger, self.to) is None
        finally:
            _being_tried.discard(id(value))

    def reduce_array(self, array: Any) -> Any:
        if self.ledger.is_remote and array.flags.writeable and mapping_under(array):
            raise ValueError(
                "it is shared or mapped memory, which only local workers can write to. Return "
                "values from the body, or for reading send a copy, np.array(...)"
            )
        is_local = self.outbound and not (self.ledger.is_remote or self.in_one_piece)
        if is_local and array.nbytes >= LARGE_ARRAY and (parcel := self._earlier_copy(array)):
            self.borrowed = LARGE_ARRAY  # not 0, so that chunks grow by steps: the next may be new
            return reduce_to_parcel(array, parcel, self.files)
        return reduce_array(array, self.files if is_local else None)

    def _earlier_copy(self, array: Any) -> Parcel | None:
        recurring = self.ledger.recurring if self.to is To.WORKER else None
        is_plain = array.flags.forc and not (array.dtype.hasobject or mapping_under(array))
        has_room = len(self.files) < MOST_FILES // 2
        return recurring.parcel_of(array) if recurring and is_plain and has_room else None

    def reduce_generator(self, generator: Any) -> Any:
        """A copy of a library's global generator would repeat its draws in every worker."""
        module = global_generator_module(generator)
        return (global_generator, (module,)) if module and self.outbound else NotImplemented

    def reduce_pandas(self, value: Any) -> Any:
        if self.to is To.DISK:  # where pandas's own form is the one that lasts
            return NotImplemented
        if (name := type(value).__name__) == "Series":
            return reduce_series(value)
        return reduce_range(value) if name == "RangeIndex" else reduce_labels(value, self.labels)

    def reduce_thread_state(self, value: Any) -> Any:
        if not self.mirrors_modules:  # a copy would be a stranger to the code that uses it
            return NotImplemented
        return reduce_variable(value) if type(value) is ContextVar else reduce_local(value)

    def reduce_stream(self, stream: Any) -> Any:
        for name in "stdout", "stderr":
            if stream is getattr(sys, name) or stream is getattr(sys, f"__{name}__"):
                return getattr, (sys, name)
        return NotImplemented


_DEFINED_AT_RUN_TIME: Final = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_being_tried: Final[set[int]] = set()
_Reducer = Callable[[_Pickler, Any], Any]
_REDUCERS: Final[dict[type, _Reducer]] = {
    FunctionType: _Pickler.reduce_function,
    BuiltinFunctionType: _Pickler.reduce_builtin,
    **dict.fromkeys(SENTINELS, _Pickler.reduce_sentinel),
    LAZY_IMPORT: lambda _, stand_in: reduce_lazy_import(stand_in),
    **dict.fromkeys((TypeAliasType, TypeVar, TypeVarTuple, ParamSpec), _Pickler.reduce_hint),
    CACHED_FUNCTION: _Pickler.reduce_cached,
    CellType: lambda _, cell: definitions.reduce_cell(cell),
    MethodType: lambda _, method: (_bind_method, (method.__func__, method.__self__)),
    memoryview: lambda _, view: reduce_view(view),
    count: lambda _, counter: reduce_count(counter),
    Struct: lambda _, layout: (Struct, (layout.format,)),
    GROUP_OF_GROUPBY: lambda _, group: (iter, (list(group),)),
    functools.partialmethod: lambda _, m: (_partial_method, (m.func, m.args, m.keywords)),
    # These three hold locks or weak references, and are common in classes and dispatchers.
    functools.cached_property: lambda _, cached: (_cached_property, (cached.func, cached.attrname)),
    weakref.WeakKeyDictionary: lambda _, weak: (type(weak), (dict(weak),)),
    weakref.WeakValueDictionary: lambda _, weak: (type(weak), (dict(weak),)),
}
_PICKLE_COPES: Final = frozenset({range, slice, complex})


@functools.lru_cache(maxsize=512)
def _reducer_for(cls: type) -> _Reducer | None:
    if cls in _REDUCERS:
        return _REDUCERS[cls]
    if issubclass(cls, type):
        return _Pickler.reduce_class
    if issubclass(cls, BaseException):
        return _Pickler.reduce_exception
    if issubclass(cls, ModuleType):
        return lambda pickler, module: pickler.definitions.module(module)
    if issubclass(cls, io.IOBase):
        return _Pickler.reduce_stream
    if issubclass(cls, THREAD_STATE) and cls.__reduce__ is object.__reduce__:
        return _Pickler.reduce_thread_state
    library, name = library_of(cls), cls.__name__
    if (library, name) == ("annotationlib", "ForwardRef"):
        return lambda _, reference: type_hints.reduce_forward_reference(reference)
    if library == "numpy" and name in ("ndarray", "memmap"):
        return _Pickler.reduce_array
    if library == "numpy" and name in ("float64", "int64"):
        plain = float if name == "float64" else int  # in less than half the time of NumPy's way
        return lambda _, scalar: (cls, (plain(scalar),))
    if library == "numpy" and name == "MaskedArray":
        return lambda _, array: reduce_masked(array)
    if library == "pandas" and name in ("Index", "RangeIndex", "Series"):
        return _Pickler.reduce_pandas
    if library == "pyarrow" and hasattr(cls, "get_total_buffer_size"):
        return lambda _, data: reduce_arrow(data)
    if (library, name) in (("random", "Random"), ("numpy", "RandomState")):
        return _Pickler.reduce_generator
    if may_be_wrapper(cls) and not reducer_of(cls):  # type: ignore[arg-type]
        return lambda own, value: reduce_wrapper(value) if own.mirrors_modules else NotImplemented
    if singletons_of(cls):  # type: ignore[arg-type]
        return _Pickler.reduce_singleton
    if reduce := reducer_of(cls):  # type: ignore[arg-type]
        return lambda _, value: reduce(value)
    # Importing cloudpickle takes longer than a small loop, so it waits for a type that needs it.
    if library in ("builtins", "abc", "dataclasses", "typing", "_weakrefset"):
        if cls in _PICKLE_COPES:
            return None
        import cloudpickle

        if reducer := cloudpickle.Pickler.dispatch_table.get(cls):
            return lambda _, value: reducer(value)
    return None


def _bind_method(function: Any, owner: Any) -> MethodType:
    return MethodType(function, owner)


def _partial_method(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return functools.partialmethod(function, *arguments, **keywords)


def _cached_property(function: Any, name: str) -> Any:
    cached = functools.cached_property(function)
    cached.attrname = name
    return cached


def _class_named(module: str, name: str) -> type:
    for value in loading.ledger.objects.values():
        if isinstance(value, type) and (value.__module__, value.__qualname__) == (module, name):
            return value
    raise LookupError(f"the body no longer uses the class {name}")
