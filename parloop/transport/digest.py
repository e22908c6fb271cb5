"""A hash of data and code that is the same in every process.

Pickles will not do: they depend on which equal objects are identical, and on the order of sets.
Checkpoints hold these hashes, so any change to them needs a new format version. This is format 1's.
"""

import copyreg
import marshal
import os
from functools import lru_cache
from hashlib import blake2b
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Final

from parloop.core.errors import CheckpointError
from parloop.core.values import is_instance, library_of
from parloop.transport.bytecode import inner_code
from parloop.transport.contents import THREAD_STATE
from parloop.transport.definitions import imported_modules, is_mirrored, used_globals
from parloop.transport.generators import is_generator
from parloop.transport.modules import is_users_module, is_users_namespace
from parloop.transport.pickling import CACHED_FUNCTION

_SCALARS: Final = frozenset({int, float, complex, bool, str, bytes, type(None)})
_MARSHAL_WITHOUT_REFERENCES: Final = 2
_BYTES: Final = 16
_DESCRIPTIVE: Final = frozenset(
    "__doc__ __module__ __qualname__ __dict__ __weakref__ __firstlineno__ __slotnames__ "
    "__annotations__ __annotate_func__ __annotations_cache__ __static_attributes__ _abc_impl "
    "__dataclass_fields__ __dataclass_params__ __orig_bases__ __parameters__ __builtins__ "
    "__spec__ __loader__ __cached__ __file__ __path__ __warningregistry__".split()
)


def of_variable(
    name: str | int | None, value: Any, make: type[Digest]
) -> tuple[bytes, list[Any], list[Any]]:
    """The hash of a loop's variable, all in it that may name a file, and the parts left out."""
    if type(value) in (int, float):  # the same bytes as below, in a third of the time
        data = _before_value(name) + marshal.dumps(value, _MARSHAL_WITHOUT_REFERENCES)
        return blake2b(data, digest_size=_BYTES).digest(), [], []
    digest = make()
    key = digest.of((name, value))
    if cls := digest.unknown:
        raise indistinguishable(cls)
    return key, digest.paths[isinstance(name, str) :], digest.left_out


def indistinguishable(cls: type) -> CheckpointError:
    return CheckpointError(
        f"A checkpoint cannot tell one {cls.__module__}.{cls.__name__} from another, as they "
        "cannot be pickled. Loop over their names, paths or positions, and look them up in the "
        "body."
    )


@lru_cache
def _before_value(name: str | int | None) -> bytes:
    parts = ("tuple", 2), name
    return b"".join(marshal.dumps(part, _MARSHAL_WITHOUT_REFERENCES) for part in parts)


class Digest:
    """``paths`` gathers all that may name a file. What is in ``ignored`` counts as absent."""

    def __init__(
        self, ignored: frozenset[int] = frozenset(), names: frozenset[str] = frozenset()
    ) -> None:
        self.paths: list[Any] = []
        self.thread_state: list[Any] = []  # what these hold is not part of the hash
        self.unknown: type | None = None  # of a value whose contents could not be hashed
        self.left_out: list[Any] = []  # such values inside objects
        self._ignored = ignored
        self._ignored_names = names
        self._hash = blake2b(digest_size=_BYTES)
        self._open: dict[int, int] = {}  # objects being visited, for cycles
        self._definitions: dict[int, int] = {}

    def of(self, value: Any) -> bytes:
        self._add(value)
        return self._hash.digest()

    def _scalar(self, value: Any) -> None:
        self._hash.update(marshal.dumps(value, _MARSHAL_WITHOUT_REFERENCES))

    def _add(self, value: Any) -> None:
        cls = type(value)
        if cls in _SCALARS:
            self._scalar(value)
            if cls is str and len(value) < 1024:
                self.paths.append(value)
        elif id(value) in self._ignored:
            self._scalar(None)
        elif id(value) in self._open:
            self._scalar(("cycle", self._open[id(value)]))
        else:
            self._open[id(value)] = len(self._open)
            self._add_object(value, cls)
            del self._open[id(value)]

    def _add_all(self, tag: str, values: Any) -> None:
        values = list(values)
        self._scalar((tag, len(values)))
        if len(values) > 1000 and _SCALARS.issuperset(map(type, values)):
            self._scalar(values)
        else:
            for value in values:
                self._add(value)

    def _add_object(self, value: Any, cls: type) -> None:
        if cls is list or cls is tuple:
            self._add_all(cls.__name__, value)
        elif cls is dict:
            self._add_all("keys", value)
            self._add_all("values", value.values())
        elif cls is set or cls is frozenset:
            self._scalar(("set", sorted(Digest(self._ignored).of(item) for item in value)))
        elif issubclass(cls, FunctionType | type | ModuleType):
            self._add_definition(value)
        elif cls is MethodType:
            self._add_all("method", (value.__func__, value.__self__))
        elif cls is BuiltinFunctionType:
            owner = None if isinstance(value.__self__, ModuleType) else value.__self__
            self._add_all("builtin", (value.__qualname__, owner))
        elif cls in (staticmethod, classmethod, CACHED_FUNCTION):
            self._add(value.__wrapped__)
        elif cls is property:
            self._add_all("property", (value.fget, value.fset))
        elif is_instance(value, "upath", "UPath") and value.protocol:
            self._scalar(("url", str(value)))
            self.paths.append(value)
        elif is_instance(value, "pathlib", "PurePath"):
            self._scalar("path")
            self._add(str(value))
        elif is_generator(value) and library_of(type(value)) != "torch":  # which goes by its state
            self._scalar("generator")  # the keys drawn from them stand for their states
        elif is_instance(value, "numpy", "ndarray"):
            self._add_array(value)
        elif is_instance(value, "pandas", "DataFrame"):
            columns = [value.iloc[:, n].array for n in range(value.shape[1])]
            self._add_all("frame", (value.index, value.columns, *columns))  # not its blocks
        elif is_instance(value, "pandas", "Series"):
            self._add_all("series", (value.index, value.name, value.array))
        elif is_instance(value, "pandas.api.extensions", "ExtensionArray"):
            details = getattr(value, "categories", None), getattr(value, "ordered", None)
            is_native = value.dtype.kind in "biufcmM" and not hasattr(value.dtype, "tz")
            contents = (
                value.to_numpy() if is_native and not value.isna().any() else value.astype(object)
            )
            self._add_all(str(value.dtype), (*details, contents))
        elif isinstance(value, os.DirEntry):
            self._add(value.path)
        else:
            self._add_by_reduction(value, cls)

    def _add_array(self, array: Any) -> None:
        import numpy

        self._scalar(("array", str(array.dtype), array.shape))
        if array.dtype.hasobject:
            self._add_all("objects", numpy.asarray(array).ravel().tolist())
        else:
            self._hash.update(numpy.ascontiguousarray(array).reshape(-1).view("uint8").data)
        if hasattr(array, "mask"):
            self._add(numpy.asarray(array.mask))

    def _add_by_reduction(self, value: Any, cls: type) -> None:
        try:
            reducer = copyreg.dispatch_table.get(cls)
            parts = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # a lock, a connection or the like: machinery rather than data
            self._add_opaque(value, cls)
            return
        if isinstance(parts, str):
            self._scalar(parts)
        else:
            self._add_reduction(cls, parts)

    def _add_reduction(self, cls: type, parts: tuple[Any, ...]) -> None:
        create, arguments, state, items, pairs = (*parts, None, None, None)[:5]
        rest = (self._state_of(cls, state), list(items or ()), list(pairs or ()))
        self._add_all("object", (create, arguments, *rest))

    def _add_opaque(self, value: Any, cls: type) -> None:
        self._add_all("opaque", (cls.__name__, getattr(value, "func", None)))
        if issubclass(cls, THREAD_STATE):
            self.thread_state.append(value)

    def _state_of(self, cls: type, state: Any) -> Any:
        if isinstance(state, dict):
            return {k: v for k, v in state.items() if k not in self._ignored_names}
        return state

    def _members_of_class(self, members: dict[str, Any]) -> dict[str, Any]:
        return members

    def _closure_of_library(self, variables: dict[str, Any]) -> dict[str, Any]:
        return variables

    def _add_definition(self, value: Any) -> None:
        if id(value) in self._definitions:
            self._scalar(("again", self._definitions[id(value)]))
            return
        self._definitions[id(value)] = len(self._definitions)
        if isinstance(value, FunctionType):
            self._add_function(value)
        elif is_mirrored(value) or (isinstance(value, type) and is_users_module(value.__module__)):
            members = {k: v for k, v in vars(value).items() if k not in _DESCRIPTIVE}
            members = self._members_of_class(members) if isinstance(value, type) else members
            self._add_all("namespace", (getattr(value, "__bases__", ()), members))
        else:
            self._scalar((library_of(value) if isinstance(value, type) else "", value.__name__))

    def _add_function(self, function: FunctionType) -> None:
        code = function.__code__
        cells = zip(code.co_freevars, function.__closure__ or ())
        variables = {name: cell.cell_contents for name, cell in cells if cell != CellType()}
        if is_users_namespace(function.__globals__):
            self._add_code(code)
            for namespace, name, attributes in used_globals(function):
                if not (attributes and is_mirrored(namespace[name])):
                    variables[f"{len(variables)} {name}"] = namespace[name]
            self._add_all("imports", imported_modules(function))
            self._add_all("defaults", (function.__defaults__, function.__kwdefaults__))
        else:
            self._scalar((str(function.__module__).partition(".")[0], function.__qualname__))
            variables = self._closure_of_library(variables)
        kept = (v for k, v in variables.items() if k.split()[-1] not in self._ignored_names)
        self._add_all("variables", kept)

    def _add_code(self, code: CodeType) -> None:
        """Not its file or lines: moving code about, or running a cell again, changes nothing."""
        arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self._scalar((code.co_code, code.co_names, arguments, code.co_exceptiontable))
        self._add_all("constants", (c for c in code.co_consts if not isinstance(c, CodeType)))
        for inner in inner_code(code):
            self._add_code(inner)
