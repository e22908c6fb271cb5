"""Which loop variable goes to which parameter of a function."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import itemgetter
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, Final, NamedTuple

# A variable is known by its name, by its position if it has none, or not at all (`times`).
Name = str | int | None

_HAS_ARGS: Final = 0x04
_HAS_KWARGS: Final = 0x08


class Signature(NamedTuple):
    positional: tuple[str, ...]
    keyword_only: tuple[str, ...]
    optional: frozenset[str]
    positional_only: int
    takes_args: bool
    takes_kwargs: bool

    @property
    def required(self) -> list[str]:
        return [name for name in self.positional + self.keyword_only if name not in self.optional]


def signature_of(function: Callable[..., Any]) -> Signature | None:
    """The function's parameters, or None for a built-in that does not tell."""
    if type(function) is FunctionType:
        code = function.__code__
        if not (code.co_flags & _HAS_ARGS and function.__dict__):  # not a decorator's wrapper
            # Importing `inspect` would take longer than a whole small loop.
            count = code.co_argcount
            positional = code.co_varnames[:count]
            defaulted = positional[count - len(function.__defaults__ or ()) :]
            return Signature(
                positional,
                code.co_varnames[count : count + code.co_kwonlyargcount],
                frozenset((*defaulted, *(function.__kwdefaults__ or ()))),
                code.co_posonlyargcount,
                bool(code.co_flags & _HAS_ARGS),
                bool(code.co_flags & _HAS_KWARGS),
            )
    if type(function) is BuiltinFunctionType and type(function.__self__) is ModuleType:
        return _inspected_once(function)
    return _inspected(function)


@lru_cache(maxsize=128)
def _inspected_once(function: Callable[..., Any]) -> Signature | None:
    """A built-in's signature is parsed from text, which takes longer than a small loop."""
    return _inspected(function)


def _inspected(function: Callable[..., Any]) -> Signature | None:
    import inspect
    from annotationlib import Format

    try:  # annotations may name what only a type checker imports
        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    except TypeError, ValueError:
        return None
    parameters = signature.parameters.values()
    return Signature(
        tuple(p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD),
        tuple(p.name for p in parameters if p.kind == p.KEYWORD_ONLY),
        frozenset(p.name for p in parameters if p.default is not p.empty),
        sum(p.kind == p.POSITIONAL_ONLY for p in parameters),
        any(p.kind == p.VAR_POSITIONAL for p in parameters),
        # Classes such as Path accept any keyword and ignore it.
        any(p.kind == p.VAR_KEYWORD for p in parameters) and not isinstance(function, type),
    )


class Binding(NamedTuple):
    """Numbers count through a row's values and then through the `.setup` values."""

    width: int
    positional: tuple[int, ...]
    keywords: tuple[tuple[str, int], ...] = ()
    unpack: int | None = None  # which of the positional arguments is spread over several

    def adapt(self, function: Callable[..., Any], extras: Sequence[Any] = ()) -> Callable[..., Any]:
        """A function of all the variables in order: in the usual case, ``function`` itself."""
        width, positional, keywords, unpack = self
        if not keywords and not extras:
            if unpack is not None and width == 1:
                return lambda value: function(*value)
            if unpack is None and positional == tuple(range(width)):
                return function
            if not positional:
                return (lambda _: function()) if width == 1 else (lambda *_: function())
            if unpack is None and len(positional) > 1:
                pick = itemgetter(*positional)
                return lambda *row: function(*pick(row))

        if not keywords and unpack is None and positional == tuple(range(width + len(extras))):
            return lambda *row: function(*row, *extras)

        def call(*row: Any) -> Any:
            values = (*row, *extras)
            arguments = [values[source] for source in positional]
            if unpack is not None:
                arguments[unpack : unpack + 1] = arguments[unpack]
            return function(*arguments, **{name: values[source] for name, source in keywords})

        return call


def bind(
    function: Callable[..., Any],
    names: Sequence[Name],
    extras: Sequence[str] = (),
    role: str = "The body",
) -> Binding:
    """Match variables to parameters, or raise a TypeError that says what to write."""
    width = len(names)
    signature = signature_of(function)
    if signature and signature.positional == names and not (extras or signature.keyword_only):
        return Binding(width, tuple(range(width)))
    if (
        signature
        and names == (0,)
        and len(signature.positional) == 1
        and not (extras or signature.keyword_only)
    ):
        return Binding(1, (0,))
    visible = [source for source, name in enumerate(names) if name is not None]
    from_setup = {name: width + offset for offset, name in enumerate(extras)}
    if signature is None:
        return Binding(width, tuple(visible), tuple(from_setup.items()))
    try:
        return _match(signature, names, visible, from_setup)
    except _Mismatch as mismatch:
        shown = [
            name if isinstance(name, str) else f"x{name}" for name in names if name is not None
        ]
        suggestion = f"lambda {', '.join([*shown, *extras])}".strip()
        raise TypeError(f"{role} {mismatch}. Write it as `{suggestion}: ...`.") from None


class _Mismatch(Exception):
    pass


def _match(
    signature: Signature, names: Sequence[Name], visible: list[int], from_setup: dict[str, int]
) -> Binding:
    parameters = signature.positional + signature.keyword_only
    named = {name: source for source, name in enumerate(names) if isinstance(name, str)}
    offered = named | from_setup
    filled = {name: offered[name] for name in parameters if name in offered}
    free = [name for name in signature.positional if name not in filled]
    needed = [name for name in free if name not in signature.optional]
    in_order = [source for source in visible if names[source] not in named]

    if named and filled.keys().isdisjoint(named):
        # A parameter without a public name, as in float(x=0, /), cannot be a misspelt variable.
        nameless = signature.positional[: signature.positional_only]
        room = [name for name in free if name in needed or name in nameless]
        spreads = signature.takes_args and not signature.takes_kwargs
        if spreads or (len(room) > len(in_order) and len(room) >= len(visible)):
            in_order = visible

    unpack = len(visible) == len(in_order) == 1 and len(needed) > 1
    filled |= dict.fromkeys(needed, in_order[0]) if unpack else dict(zip(free, in_order))
    surplus = in_order[len(free) :]
    if surplus and not signature.takes_args:
        raise _Mismatch(f"has room for {len(free)} of the {len(in_order)} positional variables")
    if missing := [name for name in signature.required if name not in filled]:
        raise _Mismatch(f"requires {_quote(missing)}, but the loop has no such variable")

    used = {*filled.values(), *surplus}
    left_out = {name: source for name, source in offered.items() if source not in used}
    defaulted = [name for name in parameters if name not in filled]
    if left_out and defaulted and not signature.takes_kwargs:
        raise _Mismatch(
            f"does not take {_quote(list(left_out))} and leaves {_quote(defaulted)} at its "
            "default, which looks like a typo"
        )

    positional = []
    for name in signature.positional:
        if name not in filled:
            break
        positional.append(filled.pop(name))
    if not filled.keys().isdisjoint(signature.positional[: signature.positional_only]):
        raise _Mismatch(f"cannot be given {_quote(list(filled))} by name")
    keywords = tuple((filled | left_out if signature.takes_kwargs else filled).items())
    if not unpack:
        return Binding(len(names), (*positional, *surplus), keywords)
    first = positional.index(in_order[0])
    if positional[first : first + len(needed)] != in_order * len(needed):
        raise _Mismatch("has a `.setup` value among the parameters that a variable unpacks into")
    del positional[first + 1 : first + len(needed)]
    return Binding(len(names), tuple(positional), keywords, first)


def _quote(names: list[str]) -> str:
    return ", ".join(map(repr, names))
