"""Pickling the objects of annotations, which Python evaluates late and cloudpickle cannot carry.

They may name what only a type checker imports, so one that cannot be evaluated goes without that.
"""

import re
from functools import partial
from types import GenericAlias, ModuleType
from typing import Any, Final, ParamSpec, TypeAliasType, TypeVar, TypeVarTuple

from parloop.transport.modules import is_users_namespace

_OPTIONS: Final = ("bound", "covariant", "contravariant", "infer_variance")


def evaluated(owner: Any, attribute: str, default: Any) -> Any:
    try:
        return getattr(owner, attribute)
    except Exception:
        return default


def quoted_types(cls: type, namespace: dict[str, Any]) -> list[str]:
    """The module's types and libraries that are named in annotations such as `list["Node"]`."""
    hints = evaluated(cls, "__annotations__", {}).values()
    texts = [repr(hint) for hint in hints if not isinstance(hint, type)]
    words = [word for text in texts if "'" in text for word in re.findall(r"(?<![\w.])\w+", text)]
    return [word for word in dict.fromkeys(words) if _is_hint(namespace.get(word))]


def _is_hint(value: Any) -> bool:
    cls: type = type(value)
    if cls is ModuleType:
        return not is_users_namespace(vars(value))
    return issubclass(cls, type | GenericAlias) or cls.__module__ == "typing"


def reduce_forward_reference(reference: Any) -> tuple[Any, ...]:
    """As text alone, since it holds all the globals of its module."""
    return type(reference), (reference.__forward_arg__,)


def reduce_parameter(parameter: Any) -> tuple[Any, ...]:
    options = {name: evaluated(parameter, f"__{name}__", None) for name in _OPTIONS}
    cls: Any = type(parameter)
    create = partial(cls, **{name: value for name, value in options.items() if value})
    return create, (parameter.__name__, *evaluated(parameter, "__constraints__", ()))


def reduce_alias(alias: TypeAliasType) -> tuple[Any, ...]:
    """Its value comes second, as that may refer to the alias."""
    stars = {TypeVar: "", TypeVarTuple: "*", ParamSpec: "**"}
    parameters = ", ".join(stars[type(found)] + found.__name__ for found in alias.__type_params__)
    head = f"{alias.__name__}[{parameters}]" if parameters else alias.__name__
    value = evaluated(alias, "__value__", Any)
    return _new_alias, (head, alias.__module__), (value,), None, None, _fill_alias


def _new_alias(head: str, module: str) -> Any:
    """Only the statement makes an alias whose value can wait."""
    made: dict[str, Any] = {}
    exec(f"type {head} = __value__", {"__name__": module}, made)
    return made.popitem()[1]


def _fill_alias(alias: Any, state: tuple[Any]) -> None:
    (alias.evaluate_value.__globals__["__value__"],) = state
