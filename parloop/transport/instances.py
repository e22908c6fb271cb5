"""Rebuilding objects that are their attributes and built-in contents, without running their code.

Pickle runs some: it passes finished values through `__new__`, `__setitem__` and `__setattr__`
again, and asks an empty wrapper's `__getattr__` for `__setstate__`. Checkpoints name the functions
that rebuild, so these must go on taking the same arguments.
"""

import copyreg
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from functools import lru_cache
from types import MemberDescriptorType, SimpleNamespace
from typing import Any, Final

from parloop.core.values import ancestors_of, library_of
from parloop.transport.modules import is_users_class, is_users_function

_IMMUTABLE_BASES: Final = (int, float, complex, str, bytes, tuple)
_MUTABLE_BASES: Final = (defaultdict, OrderedDict, dict, list, set)
_PICKLE_HOOKS: Final = frozenset({"__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"})
_COPY_HOOKS: Final = _PICKLE_HOOKS.union(
    "__deepcopy__ __getnewargs__ __getnewargs_ex__ __getattribute__ __class__".split()
)
_HARMLESS_HOOKS_FROM: Final = ("dataclasses", "collections")  # for frozen slots and named tuples
# Their pickles leave out whatever attributes a subclass adds.
_FORGETFUL: Final = frozenset(
    tuple(name.split("."))
    for name in "numpy.ndarray datetime.date datetime.time datetime.timedelta decimal.Decimal "
    "fractions.Fraction collections.Counter pathlib.PurePath".split()
)

Reducer = Callable[[Any], tuple[Any, ...]]


@lru_cache(maxsize=256)
def base_of(cls: type) -> Any:
    """The built-in type that it extends. None if it is compiled or has its own way to be copied."""
    known = (*_IMMUTABLE_BASES, *_MUTABLE_BASES, object)
    base = next(base for base in known if issubclass(cls, base))
    for ancestor in set(cls.__mro__) - set(base.__mro__):
        own = vars(ancestor)
        authors = {getattr(own[name], "__module__", None) for name in _COPY_HOOKS & own.keys()}
        may_be_unique = "__new__" in own and base not in _IMMUTABLE_BASES
        is_compiled = "__dict__" not in dir(ancestor) and "__slots__" not in own
        if may_be_unique or is_compiled or not authors.issubset(_HARMLESS_HOOKS_FROM):
            return None
    return None if cls is base or cls in copyreg.dispatch_table else base


def is_plain_class(cls: type) -> bool:
    """Whether its instances are nothing but their attributes."""
    return cls is SimpleNamespace or base_of(cls) is object


@lru_cache(maxsize=256)
def slots_of(cls: type) -> dict[str, MemberDescriptorType]:
    """Inherited ones too. `__slots__` itself does not have the real names of private ones."""
    return {
        name: member
        for ancestor in reversed(cls.__mro__)
        if "__slots__" in vars(ancestor)
        for name, member in vars(ancestor).items()
        if type(member) is MemberDescriptorType and member.__objclass__ is ancestor
    }


def members_of(value: Any) -> dict[str, Any]:
    """Any object's own attributes."""
    members = {}
    cls: type = type(value)
    for name, slot in slots_of(cls).items():
        try:
            members[name] = slot.__get__(value)
        except AttributeError:
            pass  # it was never set
    return members | _own_dict(value) if members else _own_dict(value)


def _own_dict(value: Any) -> dict[str, Any]:
    try:
        return object.__getattribute__(value, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


@lru_cache(maxsize=256)
def reducer_of(cls: type) -> Reducer | None:
    """None where pickle's own way gives a true copy."""
    if _loses_attributes(cls):
        return _reduce_with_attributes
    return reduce_instance if _would_run_its_code(cls) else None


def _loses_attributes(cls: type) -> bool:
    ancestors = ancestors_of(cls)
    if ancestors.isdisjoint(_FORGETFUL) or ("numpy", "memmap") in ancestors:  # it holds a file
        return False
    own_ways = [base for base in cls.__mro__[:-1] if _PICKLE_HOOKS & vars(base).keys()]
    libraries = {library for library, _ in _FORGETFUL}
    is_extension = library_of(cls) not in libraries and cls not in copyreg.dispatch_table
    return is_extension and libraries.issuperset(map(library_of, own_ways))


def _reduce_with_attributes(value: Any) -> tuple[Any, ...]:
    create, arguments, *state = value.__reduce_ex__(4)
    return create, arguments, (state, _own_dict(value)), None, None, _fill_with_attributes


def _fill_with_attributes(value: Any, contents: tuple[list[Any], dict[str, Any]]) -> None:
    states, attributes = contents
    for state in states:
        value.__setstate__(state)
    set_members(value, attributes)


def _would_run_its_code(cls: type) -> bool:
    if (base := base_of(cls)) in _MUTABLE_BASES:
        return is_users_class(cls)
    guards_slots = bool(slots_of(cls)) and is_users_function(cls.__setattr__)
    maker = next(ancestor for ancestor in cls.__mro__ if "__new__" in vars(ancestor))
    converts = is_users_function(cls.__new__) and "_fields" not in vars(maker)  # no named tuple's
    return base is not None and (guards_slots or converts or hasattr(cls, "__getattr__"))


def reduce_instance(value: Any) -> tuple[Any, ...]:
    """Mutable contents come second, as they may refer to the object."""
    cls: type = type(value)
    base = base_of(cls)
    fixed = base.__getnewargs__(value) if base in _IMMUTABLE_BASES else ()
    contents: Any = None
    if base in (list, set):
        contents = list(base.__iter__(value))
    elif base in _MUTABLE_BASES:
        contents = dict(base.items(value)), value.default_factory if base is defaultdict else None
    return blank, (cls, base, fixed), (base, contents, members_of(value)), None, None, fill


def blank(cls: type, base: Any, fixed: tuple[Any, ...]) -> Any:
    return base.__new__(cls, *fixed)


def fill(value: Any, state: tuple[Any, Any, dict[str, Any]]) -> None:
    base, contents, members = state
    if base in (list, set):
        base.__init__(value, contents)
    elif contents:
        items, factory = contents
        if factory:
            base.__init__(value, factory)
        for key, item in items.items():
            base.__setitem__(value, key, item)
    set_members(value, members)


def set_members(value: Any, members: dict[str, Any]) -> None:
    if members is value:  # a dict whose keys are its attributes
        object.__setattr__(value, "__dict__", value)
        return
    cls: type = type(value)
    if not (slots := slots_of(cls)) and members:
        object.__getattribute__(value, "__dict__").update(members)
        return
    for name, member in members.items():
        if name in slots:
            slots[name].__set__(value, member)
        else:
            object.__getattribute__(value, "__dict__")[name] = member


def set_usual_state(value: Any, state: Any) -> None:
    """As pickle does when a reduction names no function for it."""
    if hasattr(type(value), "__setstate__"):
        value.__setstate__(state)
        return
    for members in state if isinstance(state, tuple) else [state]:  # the second has the slots
        set_members(value, members or {})


def reduce_count(counter: Any) -> tuple[Any, ...]:
    """Python does not pickle `itertools.count`, with which objects number things."""
    from ast import literal_eval

    return type(counter), literal_eval(f"({repr(counter).removeprefix('count(')[:-1]},)")
