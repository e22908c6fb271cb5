"""Whether some code leaves objects as they are. `writes` names the changes that are certain."""

import builtins
import math
from collections.abc import Iterable, Set
from types import CodeType
from typing import Any, Final

from parloop.transport.bytecode import CONSTRUCTORS
from parloop.transport.effects import HELD_ITEM, ITEM, Attribute, Effects, Path, effects
from parloop.transport.mutators import CHANGES_CONTAINER, TAKES_FROM_CONTAINER

_CHANGES: Final = CHANGES_CONTAINER | TAKES_FROM_CONTAINER | {"setdefault"}
_REPORTS: Final = frozenset("print debug info warning warn error".split())
_READS: Final = frozenset(
    {*dir(builtins), *dir(math), *dir(str), *dir(frozenset), "get", "items", "keys", "values"}
) - {"setattr", "delattr", "next", "exec", "eval"}


def may_change_arguments(code: CodeType) -> bool:
    """Or what it finds by iterating. It may fill its own lists and sets, and change its globals."""
    found = effects(code)
    is_direct = any(not p.is_global and p.name not in code.co_freevars for p in _changed(code))
    return is_direct or found.stores_elsewhere or _has_side_effects(found)


def may_change_attributes(code: CodeType, known: Set[str]) -> bool:
    """Of any object, or what they hold. Functions with ``known`` names are judged on their own."""
    found = effects(code)
    calls = [call for call in found.calls if call.name not in _READS | _REPORTS | known]
    for call in calls:
        given = () if call.name in _CHANGES else (*call.arguments, *call.keywords.values())
        if call.name in found.under_attributes or _has_attribute(given):
            return True
    owners = [call.target.owner for call in calls if call.target]
    return _has_attribute([*_changed(code), *owners]) or _has_side_effects(found)


def only_reads(code: CodeType, known: Set[str]) -> bool:
    """Beyond doubt. Functions with ``known`` names are judged on their own."""
    found = effects(code)
    calls = {call.name for call in found.calls}
    changes = _changed(code) or found.stores_elsewhere or found.updates_elsewhere
    return not changes and calls <= _READS | _REPORTS | known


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
    owners = [call.target.owner for call in found.calls if call.target and call.name in _CHANGES]
    return [*(path for path in found.stores if path.owner != new), *found.updates, *owners]


def _has_side_effects(found: Effects) -> bool:
    """A call whose value is dropped is there for some."""
    dropped = {call.name for call in found.calls if id(call) in found.discarded}
    return not (dropped <= _CHANGES | _REPORTS and found.under_attributes.isdisjoint(_CHANGES))
