"""A bounded search of what a body can reach through its closure, globals, helpers and objects."""

import gc
import io
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from functools import partial
from itertools import islice
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any, Final, NamedTuple

from parloop.core.values import ATOMS, DICTS, SENTINELS, brief, library_of
from parloop.transport.bytecode import Chain, mentions, quoted_names, sql_tables
from parloop.transport.contents import (
    CONTAINERS,
    ITEMS_PER_CONTAINER,
    OPAQUE_LIBRARIES,
    PLAIN_CONTAINERS,
    THREAD_STATE,
    in_this_thread,
)
from parloop.transport.definitions import imported_modules, is_mirrored, used_globals
from parloop.transport.generators import generators_in, global_generator_module, is_generator
from parloop.transport.handles import handle_kind
from parloop.transport.input_code import InputCode, Inputs
from parloop.transport.instances import members_of
from parloop.transport.lazy_imports import LAZY_IMPORT, resolve, resolve_all
from parloop.transport.modules import is_users_class, is_users_namespace, module_of

# Code is followed to its end, but data is only sampled, nearest first, so that size costs nothing.
_DATA_BUDGET: Final = 1500
_DEPTH_IN_LIBRARY_OBJECTS: Final = 5
MOST_GENERATORS: Final = 1024

_RUNS_SQL: Final = ("sql", "query", "execute", "sqldf")
_NEVER: Final = ("",)  # an attribute that no code mentions


class Reach(NamedTuple):
    """How the body gets to an object."""

    label: str  # as the user would write it
    through: tuple[str, ...] = ()  # attributes that code must mention for the way to be taken
    library_depth: int = 0  # steps taken inside objects of libraries' classes
    is_thread_local: bool = False

    def to(self, suffix: str) -> Reach:
        if self.library_depth:
            return self._replace(library_depth=self.library_depth + 1)
        return self._replace(label=self.label + suffix)


class Variable(NamedTuple):
    name: str
    value: Any
    namespace: dict[str, Any] | None  # None for a variable of an enclosing function
    attributes: Chain = ()  # that the code goes on to take from it


class Capture:
    def __init__(
        self,
        roots: Iterable[tuple[str, Any]],
        bystanders: Iterable[Any] = (),
        inputs: Inputs | None = None,
        names: Iterable[str] = (),
    ) -> None:
        """What only ``bystanders`` reach is recorded too, but counts as not in use.

        ``names`` are those that code outside the search mentions.
        """
        self.roots, self.inputs, self.given_names = list(roots), inputs, names
        self.variables: list[Variable] = []
        self.functions: list[tuple[Reach, FunctionType]] = []  # the user's own
        self.identities: list[Any] = []  # objects that must come back as themselves
        self.generators: list[tuple[Reach, Any]] = []
        self.handles: list[tuple[Reach, str]] = []  # with what each is
        self.names = set(names)
        self.draws_globally = False  # it names a function of `random` or `np.random`
        self.quoted: list[tuple[FunctionType, str]] = []  # globals that only strings refer to
        self.sql_tables: set[str] = set()  # those of them that only SQL does
        self.subclasses: list[type] = []  # of the user's classes, if code asks for them
        self.input_code: InputCode | None = None
        self.private: set[int] = set()  # addresses of what belongs to a single input
        self.met: dict[int, Any] = {}  # every object, by address
        self._quoted_names: dict[str, None] = {}
        self._budget = _DATA_BUDGET
        self._queue: deque[tuple[Reach, Any]] = deque()
        for label, value in self.roots:
            self._add(Reach(label), value)
        self._search()
        if inputs and any(inputs.samples):
            self._add_input_code(inputs)
        for value in bystanders:
            self._add(Reach("an input", _NEVER), value)
        self._search()
        if "__subclasses__" in self.names:
            self._add_subclasses()
        if not self.names.isdisjoint(_RUNS_SQL):
            self._add_sql_tables()
        if self._quoted_names:
            self._add_quoted_globals()

    def add_generators(self, label: str, generators: Iterable[Any]) -> None:
        for generator in generators:
            self._add(Reach(label), generator)
        self._search()

    def home(self) -> dict[str, Any] | None:
        """The globals that a formula is likeliest to mean."""
        functions = [own for own, _ in self.quoted] + [own for _, own in self.functions]
        return next((f.__globals__ for f in functions if module_of(f.__globals__)), None)

    def strings(self) -> list[str]:
        """The literals in the user's code."""
        return [text for _, own in self.functions for text in mentions(own.__code__).strings]

    def stored_names(self) -> set[str]:
        """The attributes that code assigns, on whatever object."""
        return {name for _, own in self.functions for name in mentions(own.__code__).stored}

    def is_used(self, reach: Reach) -> bool:
        return all(name in self.names or name.startswith("__") for name in reach.through)

    def handle_in_use(self) -> tuple[Reach, str] | None:
        return next((handle for handle in self.handles if self.is_used(handle[0])), None)

    def _search(self) -> None:
        while self._queue:
            self._visit(*self._queue.popleft())

    def _add(self, reach: Reach, value: Any) -> None:
        if type(value) is str:
            self._quoted_names.update(dict.fromkeys(quoted_names(value)))
        elif type(value) not in ATOMS and id(value) not in self.met:
            self.met[id(value)] = value
            self._queue.append((reach, value))

    def _add_variable(
        self, reach: Reach, name: str, value: Any, namespace: Any, attributes: Chain
    ) -> None:
        if namespace is None and id(value) in self.private:
            return
        self.variables.append(Variable(name, value, namespace, attributes))
        if isinstance(value, ModuleType) and "random" in (value.__name__, *attributes):
            self._visit_random_function(value, attributes)
        if attributes and is_mirrored(value):
            if namespace is None and attributes[0] in vars(value):
                inner = resolve(vars(value), attributes[0])
                self._add_variable(reach, attributes[0], inner, vars(value), attributes[1:])
        elif attributes[:1] != ("name",):
            self._add(Reach(name, reach.through), value)
        elif not _has_plain_name(value):
            # A library's object may stand for an open file, whose name is harmless.
            is_users = is_users_class(type(value))
            self._add(Reach(name, reach.through if is_users else _NEVER), value)

    def _visit_random_function(self, found: Any, attributes: Chain) -> None:
        for name in attributes:
            found = vars(found).get(name) if isinstance(found, ModuleType) else None
        self.draws_globally |= global_generator_module(getattr(found, "__self__", None)) is not None

    def _add_input_code(self, inputs: Inputs) -> None:
        captured, may_be_more = set(self.met), True
        while may_be_more:
            known = len(self.names)
            found = self.input_code = InputCode(inputs, self.names)
            self.private = found.private - captured
            for label, callee in found.callees:
                self._add(Reach(label), callee)
            self._search()
            may_be_more = bool(found.classes) and len(self.names) > known  # a method names another
        for sentinel in found.sentinels:
            self._add(Reach("an input"), sentinel)

    def _add_subclasses(self) -> None:
        for cls in self.identities:  # which grows
            direct: list[type] = type.__subclasses__(cls) if isinstance(cls, type) else []
            self.subclasses += direct
            for subclass in direct:
                self._add(Reach(subclass.__name__), subclass)
            self._search()

    def _add_sql_tables(self) -> None:
        """DuckDB and pandasql look for a table among the variables of the code that calls them."""
        if not sys.modules.keys().isdisjoint(("duckdb", "pandasql")):
            texts = self.strings()
            texts += [found.value for found in self.variables if type(found.value) is str]
            tables = [name for text in texts for name in sql_tables(text)]
            self.sql_tables = set(tables) - self._quoted_names.keys()
            self._quoted_names.update(dict.fromkeys(tables))

    def _add_quoted_globals(self) -> None:
        homes = {id(function.__globals__): function for _, function in self.functions}
        for function in homes.values():
            for name in list(self._quoted_names):
                if name in function.__globals__:
                    self.quoted.append((function, name))
                    # A column may share its name with an unrelated variable: raise no alarm.
                    self._add(Reach(name, _NEVER), resolve(function.__globals__, name))
        self._search()

    def _visit(self, reach: Reach, value: Any) -> None:
        cls = type(value)
        if cls is FunctionType:
            self._visit_function(reach, value)
        elif cls is MethodType or cls is BuiltinMethodType:
            self._add(reach, getattr(value, "__func__", None))
            owner = value.__self__
            if global_generator_module(owner):
                self.draws_globally = True
            elif not isinstance(owner, ModuleType):
                self._add(reach, owner)
        elif issubclass(cls, type):
            self._visit_class(reach, value)
        elif issubclass(cls, ModuleType):
            if is_mirrored(value):
                resolve_all(vars(value))
                members = vars(value).items()
                self._add_members(reach, members)
                self.variables += (
                    Variable(k, v, vars(value)) for k, v in members if not k.startswith("__")
                )
        elif cls is LAZY_IMPORT:
            pass  # it has failed
        elif cls in SENTINELS:
            self.identities.append(value)
        elif is_generator(value):
            self.generators.append((reach, value))
        elif issubclass(cls, THREAD_STATE):
            self._visit_thread_state(reach, value)
        elif kind := handle_kind(value, reach.library_depth):
            self.handles.append((reach, kind))
        elif self._budget > 0 and reach.library_depth <= _DEPTH_IN_LIBRARY_OBJECTS:
            self._visit_data(reach, value)

    def _visit_function(self, reach: Reach, function: FunctionType) -> None:
        found = mentions(function.__code__)
        is_users = is_users_namespace(function.__globals__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            if cell == CellType():
                continue
            if is_users:
                for chain in found.free[name] or [(name,)]:
                    self._add_variable(reach, name, cell.cell_contents, None, chain[1:])
            else:  # a library's decorator around the user's function, perhaps
                self._add(reach._replace(library_depth=reach.library_depth + 1), cell.cell_contents)
        if not is_users:
            return
        self.functions.append((reach, function))
        self.identities.append(function)
        self.names |= found.names
        for namespace, name, attributes in used_globals(function):
            self._add_variable(reach, name, namespace[name], namespace, attributes)
        for module in imported_modules(function) if found.imports else ():
            self._add(Reach(module.__name__, reach.through), module)
        for name, value in defaults_of(function).items():
            self._add_variable(reach, name, value, None, ())
        is_code = not found.names.isdisjoint(("eval", "exec", "globals", "evaluate"))
        for text in found.strings:
            self._quoted_names.update(dict.fromkeys(quoted_names(text, is_code)))

    def _visit_thread_state(self, reach: Reach, state: Any) -> None:
        """It is where programs cache connections, which a lasting worker then makes anew."""
        self._add(reach, type(state))
        reach = reach._replace(is_thread_local=type(state) is not ContextVar)
        for generator in generators_in(in_this_thread(state), into_libraries=True):
            self._add(reach, generator)

    def _visit_class(self, reach: Reach, cls: type) -> None:
        if is_users_class(cls):
            self.identities.append(cls)
            for base in cls.__bases__:
                self._add_type(reach, base)
            members = self._members_of_class(cls)
            self._add_members(Reach(cls.__name__, reach.through), members.items())

    def _add_type(self, reach: Reach, cls: type) -> None:
        """That of an instance, or a base, as opposed to a class that code holds."""
        self._add(reach, cls)

    def _members_of_class(self, cls: type) -> Mapping[str, Any]:
        return vars(cls)

    def _add_members(self, reach: Reach, members: Iterable[tuple[Any, Any]]) -> None:
        for name, value in list(members):
            if type(value) is str or (type(value) not in ATOMS and name != "__builtins__"):
                inner = reach.to(f".{name}")
                through = inner.through if inner.library_depth else (*inner.through, str(name))
                self._add(inner._replace(through=through), value)

    def _visit_data(self, reach: Reach, value: Any) -> None:
        cls = type(value)
        if mapping := next((base for base in DICTS if issubclass(cls, base)), None):
            self._add_items(reach, mapping.items(value))
        for container in CONTAINERS:
            if issubclass(cls, container):
                self._add_items(reach, enumerate(container.__iter__(value)))
        if cls in PLAIN_CONTAINERS or library_of(cls) in OPAQUE_LIBRARIES:
            return
        if cls is partial:
            self._add(reach, value.func)
            for name, argument in (*enumerate(value.args), *value.keywords.items()):
                label = name if isinstance(name, str) else f"argument {name} of partial()"
                self._add_variable(reach, label, argument, None, ())
            return
        self._add_type(reach, cls)
        if not is_users_class(cls) and cls.__name__ != "SimpleNamespace":
            reach = reach._replace(library_depth=reach.library_depth or 1)
        members = members_of(value)
        self._budget -= 1 + len(members) // 4
        self._add_members(reach, islice(members.items(), _DATA_BUDGET))
        if (not members or cls is staticmethod) and not issubclass(cls, (*DICTS, *CONTAINERS)):
            for part in gc.get_referents(value)[:ITEMS_PER_CONTAINER]:  # a compiled class
                self._add(reach.to(""), part)

    def _add_items(self, reach: Reach, items: Iterable[tuple[Any, Any]]) -> None:
        self._budget -= 2
        for number, (key, item) in enumerate(items):
            if number > MOST_GENERATORS or (
                number >= ITEMS_PER_CONTAINER and not is_generator(item)
            ):
                break
            if type(item) is str:
                self._add(reach, item)
            elif type(item) not in ATOMS:
                self._budget -= 1
                self._add(reach.to(f"[{key if type(key) is int else brief(key)}]"), item)
        else:
            return
        self._budget -= ITEMS_PER_CONTAINER // 4


def defaults_of(function: FunctionType) -> dict[str, Any]:
    if not function.__defaults__ and not function.__kwdefaults__:
        return {}
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    by_position = zip(reversed(names), reversed(function.__defaults__ or ()))
    return dict(by_position) | (function.__kwdefaults__ or {})


def _has_plain_name(value: Any) -> bool:
    """Whether `value.name` is mere data, and no method or property that may reach further."""
    owners = (members_of(value), *map(vars, type(value).__mro__))
    name = next((owner["name"] for owner in owners if "name" in owner), value)
    return type(name) in ATOMS or issubclass(type(value), io.IOBase)
