"""Exceptions of any class, with their tracebacks and causes.

Pickle rebuilds an exception by calling its class with ``args``, which fails for most classes with
an ``__init__`` of their own, and gives up altogether over a single attribute such as a lock.
"""

from collections.abc import Callable, Collection
from functools import lru_cache
from types import MemberDescriptorType, MethodDescriptorType
from typing import Any, Final

from parloop.core.values import ATOMS
from parloop.transport.tracebacks import places_in, traceback_of

_CHAIN: Final = ("__cause__", "__context__", "__suppress_context__")


class Unsendable:
    """Stands for a part of an exception that could not be pickled."""

    def __init__(self, value: object) -> None:
        self._repr, self._str = repr(value), str(value)

    def __repr__(self) -> str:
        return self._repr

    def __str__(self) -> str:
        return self._str


def reduce_exception(error: BaseException, can_travel: Callable[[Any], bool]) -> tuple[Any, ...]:
    cls: type = type(error)
    base, slots = _base_and_slots(cls)
    _, arguments, *state = base.__reduce__(error)
    making = _own_way(error, base, can_travel) if _reduces_in_c(cls) else None
    attributes = dict(state[0] if state else {})
    for name in slots:
        # A built-in's slot reads as None while it is unset, and setting it would show in `str`.
        if hasattr(error, name) and not (getattr(error, name) is None and hasattr(base, name)):
            attributes[name] = getattr(error, name)
    # AttributeError.obj may be a whole data frame, and is only there for suggestions.
    if isinstance(error, AttributeError):
        attributes.pop("obj", None)
    if attributes:
        attributes = dict(zip(attributes, _sendable(attributes.values(), can_travel)))
    if isinstance(error, BaseExceptionGroup):
        arguments = (error.message, list(error.exceptions))
    elif not making:
        attributes["args"] = _sendable(error.args, can_travel)
        arguments = _sendable(arguments, can_travel)
    if error.__cause__ is not None or error.__context__ is not None or error.__suppress_context__:
        attributes |= {name: getattr(error, name) for name in _CHAIN}
    state = [attributes, places_in(error.__traceback__)]
    if Unsendable in map(type, attributes.values()):
        state.append(_text_of(error))
    return *(making or (_new_exception, (cls, base, arguments))), state, None, None, _fill_exception


@lru_cache(maxsize=64)
def _reduces_in_c(cls: type) -> bool:
    """Such a class, as pydantic's ValidationError, has contents that are not attributes."""
    method = cls.__reduce__
    return type(method) is MethodDescriptorType and not _is_builtin_exception(method.__objclass__)


def _own_way(error: BaseException, base: Any, can_travel: Callable[[Any], bool]) -> Any:
    """If that fails too, its built-in ancestor stands in for it, with its text."""
    cls: Any = type(error)
    try:
        base.__new__(cls)
    except TypeError:
        try:
            create, arguments = making = cls.__reduce__(error)[:2]
            if can_travel(making) and type(create(*arguments)) is cls:
                return making
        except Exception:
            pass
        return _new_exception, (base, base, (f"{cls.__name__}: {_text_of(error)}",))
    return None


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return type(error).__name__


def _sendable(values: Collection[Any], can_travel: Callable[[Any], bool]) -> tuple[Any, ...]:
    if ATOMS.issuperset(map(type, values)):
        return tuple(values)
    return tuple(
        value if isinstance(value, BaseException) or can_travel(value) else Unsendable(value)
        for value in values
    )


@lru_cache(maxsize=64)
def _base_and_slots(cls: type) -> tuple[Any, list[str]]:
    """The nearest built-in ancestor, and all slots. Unlike `slots_of`, compiled ones too."""
    slots = [
        name
        for ancestor in cls.__mro__
        if ancestor is not BaseExceptionGroup  # whose slots are read-only
        for name, slot in vars(ancestor).items()
        if isinstance(slot, MemberDescriptorType) and not name.startswith("__")
    ]
    return next(filter(_is_builtin_exception, cls.__mro__)), slots


def _is_builtin_exception(cls: type) -> bool:
    import builtins

    return issubclass(cls, BaseException) and getattr(builtins, cls.__name__, None) is cls


def _new_exception(cls: Any, base: Any, arguments: tuple[Any, ...]) -> Any:
    try:
        error = base.__new__(cls, *arguments)
    except TypeError:  # a compiled class with a layout of its own
        return cls(*arguments)
    base.__init__(error, *arguments)
    return error


def _fill_exception(error: BaseException, state: list[Any]) -> None:
    attributes, places, *texts = state
    for name, value in attributes.items():
        try:
            object.__setattr__(error, name, value)  # a frozen dataclass refuses setattr
        except AttributeError:
            vars(error)[name] = value
    error.with_traceback(traceback_of(places))
    for text in texts:
        try:
            str(error)
        except Exception:  # its `__str__` needs the attribute that stayed behind
            cls: type = type(error)
            object.__setattr__(error, "__class__", _with_fixed_text(cls))
            vars(error)["_text"] = text


@lru_cache(maxsize=64)
def _with_fixed_text(cls: Any) -> type:
    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "__slots__": ()}
    made: type = type(cls)(cls.__name__, (cls,), names | {"__str__": lambda error: error._text})
    return made
