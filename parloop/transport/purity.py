"""Whether some code leaves objects as they are. `writes` names the changes that are certain."""

import builtins
import math
from collections.abc import Iterable, Set
from types import CodeType
from typing import Any, Final

from parloop.transport.bytecode import CONSTRUCTORS, mentions
from parloop.transport.effects import HELD_ITEM, ITEM, Attribute, Call, Effects, Path, effects
from parloop.transport.mutators import (
    CHANGES_ARGUMENT,
    CHANGES_ARRAY,
    CHANGES_CONTAINER,
    CHANGES_MODEL,
    NUMPY,
    NUMPYS_CHANGES,
    TAKES_FROM_CONTAINER,
    is_in_place,
    outputs_of,
)

_CHANGES: Final = CHANGES_CONTAINER | TAKES_FROM_CONTAINER | {"setdefault"}
_SPARES_A_COPY: Final = ("copy", "overwrite_input")
REPORTS: Final = frozenset("print debug info warning warn error".split())
_FUNCTIONS_THAT_READ: Final = frozenset({*dir(builtins), *dir(math)}).difference(
    "setattr delattr next exec eval".split()
)
# Those of a module count as methods. `element.set(...)` has nothing to do with the built-in.
_METHODS_THAT_READ: Final = frozenset({*dir(math), *dir(str), *dir(frozenset)}).union(
    "get items keys values abs all any max min round sum mean median std var norm isna notna "
    "nunique astype reshape tolist argmax argmin dot nonzero".split()
)


def may_change_arguments(code: CodeType) -> bool:
    """Or what it finds by iterating. It may fill its own lists and sets, and change its globals."""
    found = effects(code)
    is_direct = any(not p.is_global and p.name not in code.co_freevars for p in _changed(code))
    return is_direct or found.stores_elsewhere or has_side_effects(found)


def may_change_attributes(code: CodeType, known: Set[str]) -> bool:
    """Of any object, or what they hold. Functions with ``known`` names are judged on their own."""
    found = effects(code)
    calls = _doubtful_calls(found, known)
    for call in calls:
        given = () if call.name in _CHANGES else (*call.arguments, *call.keywords.values())
        if call.name in found.under_attributes or _has_attribute(given):
            return True
    owners = [call.target.owner for call in calls if call.target]
    return _has_attribute([*_changed(code), *owners]) or has_side_effects(found)


def only_reads(code: CodeType, known: Set[str]) -> bool:
    """Beyond doubt. Functions with ``known`` names are judged on their own."""
    found = effects(code)
    if assigns_or_fills(code):
        return False
    named = mentions(code).names - {call.name for call in found.calls if _is_numpys(call)}
    hands_one_on = named & (_CHANGES | CHANGES_ARRAY | CHANGES_ARGUMENT)  # to `map`
    return not (hands_one_on or _doubtful_calls(found, known) or has_side_effects(found))


def assigns_or_fills(code: CodeType) -> bool:
    """Perhaps only objects of its own, which cannot be told from a loop variable's."""
    found = effects(code)
    return bool(_changed(code)) or found.stores_elsewhere or found.updates_elsewhere


def _doubtful_calls(found: Effects, known: Set[str]) -> list[Call]:
    harmless = REPORTS | known
    return [
        call for call in found.calls if not (call.name in harmless or reads_its_arguments(call))
    ]


def reads_its_arguments(call: Call) -> bool:
    if _is_numpys(call):
        return call.name not in NUMPYS_CHANGES and call.keywords.keys().isdisjoint(_SPARES_A_COPY)
    return call.name in (_FUNCTIONS_THAT_READ if _is_plain_function(call) else _METHODS_THAT_READ)


def _is_numpys(call: Call) -> bool:
    """`np.sort(a)` and `np.append(a, b)` change nothing, unlike the methods with their names."""
    path = call.target
    return path is not None and path.name in NUMPY and path.steps[:1] not in ((), ("ndarray",))


def _has_attribute(operands: Iterable[Any]) -> bool:
    return any(
        type(operand) is Attribute
        or (type(operand) is Path and not {ITEM, HELD_ITEM}.issuperset(operand.steps))
        for operand in operands
    )


def _changed(code: CodeType) -> list[Path]:
    """Without the attributes that a constructor gives its new object."""
    found = effects(code)
    new = (
        Path(False, code.co_varnames[0])
        if code.co_name in CONSTRUCTORS and code.co_argcount
        else None
    )
    calls = [call for call in found.calls if call.name in _CHANGES and not _is_numpys(call)]
    owners = [call.target.owner for call in calls if call.target]
    return [*(path for path in found.stores if path.owner != new), *found.updates, *owners]


def _works_in_place(call: Call) -> bool:
    """A plain function's `dst=` is more likely that of `Edge(src=a, dst=b)` than an array."""
    if call.name in CHANGES_ARGUMENT or call.name in CHANGES_MODEL or is_in_place(call):
        return True
    return not _is_plain_function(call) and bool(outputs_of(call))


def _is_plain_function(call: Call) -> bool:
    return call.target is not None and not call.target.steps


def has_side_effects(found: Effects) -> bool:
    """A call whose value is dropped is there for some."""
    if any(map(_works_in_place, found.calls)):
        return True
    dropped = {call.name for call in found.calls if id(call) in found.discarded}
    return not (dropped <= _CHANGES | REPORTS and found.under_attributes.isdisjoint(_CHANGES))
