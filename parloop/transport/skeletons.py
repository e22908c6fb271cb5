"""What cloudpickle's classes lack. It makes an empty class first, and then fills it in.

Checkpoints name the functions that these calls run, which must go on taking the same arguments.
"""

import enum
import numbers
import threading
import typing
from collections import abc
from collections.abc import Callable
from typing import Any, Final

from parloop.core.values import ATOMS
from parloop.transport.instances import members_of, set_members, slots_of
from parloop.transport.modules import is_users_function

_METACLASS_HOOKS: Final = ("__prepare__", "__new__", "__init__")
_PROTOCOLS: Final[tuple[type, ...]] = (
    *(abc.Sequence, abc.MutableSequence, abc.Mapping, abc.MutableMapping, abc.Set, abc.MutableSet),
    *(numbers.Number, numbers.Complex, numbers.Real, numbers.Rational, numbers.Integral),
)
_IMMUTABLE: Final = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which only compiled classes have
_hooks_suspended: Final = threading.RLock()

_Call = tuple[Callable[..., Any], tuple[Any, ...]]


def skeleton_of(cls: Any) -> tuple[_Call, _Call]:
    """A call that makes the empty class, and a function and its argument that fill it in."""
    # The public way to this, register_pickle_by_value, would change every library's pickles.
    from cloudpickle.cloudpickle import _dynamic_class_reduce

    create, arguments, state, _, _, fill = _dynamic_class_reduce(cls)
    attributes, _ = state
    # cloudpickle leaves out what equals a base's, such as a counter at 0 that each class has.
    # Of special names, only flags: pydantic's metaclass will call the empty class complete.
    own = [(name, value) for name, value in vars(cls).items() if type(value) in ATOMS]
    attributes |= {k: v for k, v in own if not k.endswith("_") or type(v) is bool}
    making, filling = (create, arguments), (fill, state)
    if issubclass(cls, enum.Enum):
        making, filling = _with_members(cls, making, filling)
    elif "__slots__" in vars(cls) and typing.NamedTuple not in arguments[2]:
        _add_slots(cls, arguments[3], attributes)
    if protocols := _registered_with(cls):
        making = _register, (protocols, *making)
    if hooks := _users_hooks(cls):
        making = _without_hooks, (hooks, *making)
    return making, filling


def has_compiled_fields(cls: type) -> bool:
    """As those of msgspec and ctypes, which no empty class can be given later."""
    metaclasses = [meta for meta in type(cls).__mro__ if meta not in (type, object)]
    is_compiled = any(meta.__flags__ & _IMMUTABLE for meta in metaclasses)
    return is_compiled and not vars(cls).keys().isdisjoint(("__slots__", "_fields_"))


def _with_members(cls: Any, making: _Call, filling: _Call) -> tuple[_Call, _Call]:
    """Of an enum's, cloudpickle keeps only names and values, and leaves out aliases."""
    named = cls.__members__.items()
    _, (attributes, _) = filling
    for name, _ in named:
        attributes.pop(name, None)
    members = [(name, member.value, _contents_of(member)) for name, member in named]
    extras = {name: _extras(member) for name, member in named}
    # A value may have aliases too. In a flag, the same dict caches combinations.
    by_value = {} if issubclass(cls, enum.Flag) else cls._value2member_map_
    return (_new_enum, (*making, members)), (_fill_enum, (*filling, extras, by_value))


def _add_slots(cls: Any, namespace: dict[str, Any], attributes: dict[str, Any]) -> None:
    """cloudpickle drops them, and the real class could not load instances that have a dict."""
    slots = [name for name, slot in slots_of(cls).items() if slot.__objclass__ is cls]
    namespace["__slots__"] = (*slots, *vars(cls).keys() & {"__dict__", "__weakref__"})
    for name in slots:
        attributes.pop(name, None)


def _registered_with(cls: type) -> list[type]:
    """As by `Sequence.register`, which leaves no trace in the class itself."""
    kinds = [kind for kind in _PROTOCOLS if issubclass(cls, kind)]
    return [kind for kind in kinds if not any(issubclass(base, kind) for base in cls.__bases__)]


def _register(protocols: list[Any], create: Any, arguments: tuple[Any, ...]) -> Any:
    cls = create(*arguments)
    for protocol in protocols:
        protocol.register(cls)
    return cls


def _users_hooks(cls: Any) -> list[tuple[type, str]]:
    """They have run once, and would now meet a class without its attributes and keywords."""
    places = [(ancestor, "__init_subclass__") for ancestor in cls.__mro__[1:]]
    places += [(meta, name) for meta in type(cls).__mro__ for name in _METACLASS_HOOKS]
    return [(owner, name) for owner, name in places if is_users_function(vars(owner).get(name))]


def _without_hooks(places: list[tuple[type, str]], create: Any, arguments: tuple[Any, ...]) -> Any:
    with _hooks_suspended:
        # An ancestor that refers to this class is still empty itself.
        hooks = [(owner, name, vars(owner)[name]) for owner, name in places if name in vars(owner)]
        try:
            for owner, name, _ in hooks:
                type.__delattr__(owner, name)
            return create(*arguments)
        finally:
            for owner, name, hook in hooks:
                type.__setattr__(owner, name, hook)


def _contents_of(member: Any) -> tuple[Any, ...]:
    """What the type that is mixed into the enum, such as `str` or `date`, makes it from."""
    base = member._member_type_
    if base.__new__ is object.__new__:
        return ()
    if hasattr(base, "__getnewargs__"):
        return tuple(base.__getnewargs__(member))
    return tuple(base.__reduce__(member)[1])


def _extras(member: Any) -> dict[str, Any]:
    """Without names like `_value_`, which are the enum module's."""
    return {k: v for k, v in members_of(member).items() if k != f"_{k.strip('_')}_"}


def _new_enum(create: Any, arguments: tuple[Any, ...], members: list[tuple[str, Any, Any]]) -> Any:
    remaining = iter(members)

    def new(cls: Any, *_: object) -> Any:
        _name, value, contents = next(remaining)
        member = cls._member_type_.__new__(cls, *contents)
        member._value_ = value
        return member

    def init(*_: object) -> None:
        pass

    namespace: dict[str, Any] = {"__new__": new, "__init__": init} if members else {}
    namespace |= {name: enum.member(value) for name, value, _ in members}
    cls = create(*arguments[:3], namespace, *arguments[4:])
    if vars(cls).get("__init__") is init:  # it is not, if the class had come before
        del cls.__init__
    return cls


def _fill_enum(cls: Any, contents: tuple[Any, ...]) -> None:
    fill, state, extras, by_value = contents
    fill(cls, state)
    cls._value2member_map_.update(by_value)
    for name, members in extras.items():
        set_members(cls.__members__[name], members)
