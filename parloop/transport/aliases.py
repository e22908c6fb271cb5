"""The effects of code, also by way of loop variables, unpacking, `get` and views.

`for row in table: row[0] = 1` is a store to `table[][]`. Unlike `effects`, this may invent one, as
an array's item may be a copy.
"""

import dis
from functools import lru_cache
from types import CodeType
from typing import Any, Final

from parloop.transport.effects import (
    ITEM,
    Call,
    Constant,
    Effects,
    Interpreter,
    KnownItem,
    Path,
    is_slice,
)

OWN: Final = Path(False, "<own>")  # an object that the function has made
_MAKERS: Final = frozenset(
    "list dict set bytearray Counter defaultdict deque copy deepcopy array zeros ones empty full "
    "zeros_like ones_like empty_like full_like arange linspace".split()
)
_VIEWS: Final = frozenset({"reshape", "ravel", "view", "transpose", "squeeze"})
_SAME_ITEMS: Final = frozenset({"reversed", "sorted", "list", "tuple", "iter", "tqdm"})


@lru_cache(maxsize=1024)
def effects_through_aliases(code: CodeType) -> Effects:
    return _AliasInterpreter.effects_of(code)


class _AliasInterpreter(Interpreter):
    def execute(self, step: dis.Instruction, code: CodeType) -> None:
        name, top = step.opname, self.stack[-1] if self.stack else None
        change = dis.stack_effect(step.opcode, step.arg, jump=False)
        is_subscript = (name, step.argrepr) == ("BINARY_OP", ITEM)
        if name == "GET_ITER":  # from Python 3.15, an index lies beside the iterator
            self.stack += [_item_of(self.pop(1)[0])] * (1 + change)
        elif name == "FOR_ITER":
            self.stack.append(top)
        elif name == "UNPACK_SEQUENCE":
            self.stack += reversed(_parts_of(self.pop(1)[0], step.argval))
        elif name == "BINARY_SLICE" or (is_subscript and is_slice(top)):
            self.stack.append(Call(None, "[:]", (self.pop(1 - change)[0],), {}))
        elif name in ("BUILD_LIST", "BUILD_MAP", "BUILD_SET") or (
            name == "BINARY_OP" and not (is_subscript or step.argrepr.endswith("="))
        ):
            self.pop(1 - change)
            self.stack.append(OWN)
        else:
            super().execute(step, code)

    def held(self, value: Any) -> Any:
        return value

    def read(self, owner: Any, step: str) -> Path | None:
        return super().read(_behind(owner), step)

    def store(self, owner: Any, step: str) -> None:
        super().store(_behind(owner), step)


def _behind(value: Any) -> Any:
    """The way to a call's result, if there is one."""
    if type(value) is not Call:
        return value
    if value.name == "[:]":
        return _behind(value.arguments[0])
    if value.target and value.target.steps:
        if value.name in ("get", "setdefault"):
            keys = [KnownItem(key.value) for key in value.arguments[:1] if type(key) is Constant]
            return value.target.owner.then(keys[0] if keys else ITEM)
        if value.name in _VIEWS:
            return value.target.owner
    return OWN if value.name in _MAKERS else value


def _item_of(value: Any) -> Any:
    if type(value) is list:  # a tuple that the code has built
        return value[0] if value else None
    if type(value) is Call and value.target:
        items = list(map(_item_of, value.arguments))
        if value.name == "zip":
            return items
        if items and value.name == "enumerate":
            return [None, items[0]]
        if items and value.name in _SAME_ITEMS:
            return items[0]
        if value.name in ("values", "items") and value.target.steps:
            item = value.target.owner.then(ITEM)
            return item if value.name == "values" else [None, item]
    return _inside(value, ITEM)


def _parts_of(value: Any, count: int) -> list[Any]:
    if type(value) is list and len(value) == count:
        return value
    return [_inside(value, KnownItem(number)) for number in range(count)]


def _inside(value: Any, step: str) -> Path | None:
    """A function's own list may hold anything."""
    way = _behind(value)
    return way.then(step) if type(way) is Path and way.name != OWN.name else None
