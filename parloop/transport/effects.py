"""What a function's code does to the objects that it did not create.

The bytecode is run once from top to bottom on a stack of symbols. An instruction that is not
modelled here yields "unknown", so a new Python version can hide an effect but not invent one.
"""

import dis
from functools import lru_cache
from types import CodeType
from typing import Any, Final, NamedTuple

from parloop.transport.bytecode import inner_code, instructions

ITEM: Final = "[]"
HELD_ITEM: Final = "[]="  # an item by way of a local variable, which for an array may be a copy
SUPER: Final = "super()."  # before the name of a method


class KnownItem(str):
    """An ITEM or HELD_ITEM whose key or position is known."""

    key: Any

    def __new__(cls, key: Any, kind: str = ITEM) -> KnownItem:
        step = super().__new__(cls, kind)
        step.key = key
        return step


class Path(NamedTuple):
    """A way to an object: ``totals[key].items`` is the name with the steps (ITEM, "items")."""

    is_global: bool  # or else a parameter or a variable of an enclosing function
    name: str
    steps: tuple[str, ...] = ()

    @property
    def owner(self) -> Path:
        return self._replace(steps=self.steps[:-1])

    def then(self, step: str) -> Path:
        return Path(self.is_global, self.name, (*self.steps, step))


class Constant(NamedTuple):
    value: Any


class Call(NamedTuple):
    target: Path | None
    name: str | None  # of the function or method
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


class Attribute(NamedTuple):
    """An attribute of an unknown object."""

    name: str


class Effects:
    def __init__(self) -> None:
        self.stores: list[Path] = []  # ends with the item or attribute; no steps: the variable
        self.assignments: list[tuple[Path, Any]] = []  # to attributes, each with its value
        self.updates: list[Path] = []  # the left sides of += and its like
        self.reads: list[Path] = []  # ends with the item or attribute that is looked up
        # Those that are read and not called, each with its owner, unless a call has given that.
        self.attributes: set[tuple[Path | None, str]] = set()
        self.tests: set[Path] = set()  # the right sides of `in`
        self.operands: list[tuple[Path | Call, str]] = []  # each with its instruction's name
        self.calls: list[Call] = []
        self.discarded: set[int] = set()  # the ids of calls whose value is dropped
        self.returns: list[Any] = []
        self.stores_elsewhere = self.updates_elsewhere = False  # in an object that no path leads to
        # What is done to such an object's attributes: "append" for `job.log.append`, and
        # "__setitem__" for any assignment.
        self.under_attributes: set[str] = set()


_NULL: Final = object()  # the spare slot beside a callable
_UPDATED: Final = object()  # what `+=` gives, which for an array is the same one
_ENDS_FLOW: Final = frozenset(
    {"RETURN_VALUE", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD"}
)
_ONLY_POPS: Final = ("POP_", "STORE_", "DELETE_", "JUMP", "END_", "LIST_", "SET_", "MAP_", "DICT_")
_NO_EFFECT: Final = frozenset({"NOP", "NOT_TAKEN", "RESUME", "MAKE_CELL"})
_OPERANDS: Final = {
    **dict.fromkeys(("BINARY_OP", "COMPARE_OP", "FORMAT_WITH_SPEC"), 2),
    **dict.fromkeys(("CONTAINS_OP", "GET_ITER", "UNPACK_SEQUENCE", "LOAD_SPECIAL"), 1),
    **dict.fromkeys(("FORMAT_SIMPLE", "CONVERT_VALUE"), 1),
}
_JUMPS: Final = frozenset(dis.hasjump)


@lru_cache(maxsize=4096)
def effects(code: CodeType) -> Effects:
    return Interpreter.effects_of(code)


class Interpreter:
    def __init__(self, found: Effects, variables: dict[str, Any], returns: list[Any]) -> None:
        self.found = found
        self.variables = variables
        self.returns = returns
        self.stack: list[Any] = []
        self.since_branches = 0  # instructions. Where they meet, the stack is that of only one.

    @classmethod
    def effects_of(cls, code: CodeType) -> Effects:
        count = code.co_argcount + code.co_kwonlyargcount
        outer = (*code.co_varnames[:count], *code.co_freevars)
        found = Effects()
        cls(found, {name: Path(False, name) for name in outer}, found.returns).run(code)
        return found

    def run(self, code: CodeType) -> None:
        at_jumps: dict[int, list[Any]] = {}
        flows_on = True
        for step in instructions(code):
            if not flows_on:
                self.stack = at_jumps.get(step.offset, [])
            self.since_branches = 0 if step.offset in at_jumps else self.since_branches + 1
            if step.opcode in _JUMPS:
                change = dis.stack_effect(step.opcode, step.arg, jump=True)
                at_jumps[step.argval] = self.stack[: len(self.stack) + change] + [None] * change
            if step.opname not in _NO_EFFECT:
                self.execute(step, code)
            flows_on = step.opname not in _ENDS_FLOW
        for inner in inner_code(code):
            variables = {name: self.variables.get(name) for name in inner.co_freevars}
            type(self)(self.found, variables, []).run(inner)

    def pop(self, count: int) -> list[Any]:
        """Exception handlers start with an unknown stack, so it may run dry."""
        keep = max(len(self.stack) - count, 0)
        taken = self.stack[keep:]
        del self.stack[keep:]
        return [None] * (count - len(taken)) + taken

    def execute(self, step: dis.Instruction, code: CodeType) -> None:
        name, value, found = step.opname, step.argval, self.found
        change = dis.stack_effect(step.opcode, step.arg, jump=False)
        if name in _OPERANDS and step.argrepr != ITEM:
            operands = self.stack[-_OPERANDS[name] :]
            found.operands += ((own, name) for own in operands if isinstance(own, Path | Call))
        if name == "LOAD_GLOBAL":
            self.stack += [*[_NULL] * (change - 1), Path(True, value)]
        elif name.startswith(("LOAD_FAST", "STORE_FAST")) or name in ("LOAD_DEREF", "STORE_DEREF"):
            self.move_variables(name, value, code)
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"):
            self.stack.append(Constant(value))
        elif name == "PUSH_NULL":
            self.stack.append(_NULL)
        elif name == "LOAD_ATTR":
            if isinstance(owner := self.pop(1)[0], Attribute):
                found.under_attributes.add(value)
            if not change and not isinstance(owner, Call):
                found.attributes.add((owner if isinstance(owner, Path) else None, value))
            self.stack += [*[_NULL] * change, self.read(owner, value) or Attribute(value)]
        elif name == "BINARY_SLICE" or (name, step.argrepr) == ("BINARY_OP", ITEM):
            owner, *keys = self.pop(1 - change)
            item = self.read(owner, self.item_at(keys))
            self.stack.append(Attribute(ITEM) if type(owner) is Attribute else item)
        elif name == "BINARY_OP" and step.argrepr.endswith("="):
            if isinstance(left := self.pop(2)[0], Path):
                found.updates.append(left)
            else:
                found.updates_elsewhere = True
            self.stack.append(_UPDATED)
        elif name == "CONTAINS_OP":
            if isinstance(container := self.pop(2)[1], Path):
                found.tests.add(container)
            self.stack.append(None)
        elif name in ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR"):
            owner, *keys = self.pop(-change)[name != "DELETE_SUBSCR" :]
            self.store(owner, self.item_at(keys))
        elif name in ("STORE_ATTR", "DELETE_ATTR"):
            *assigned, owner = self.pop(-change)
            self.store(owner, value)
            if isinstance(owner, Path) and assigned and assigned[0] is not _UPDATED:
                is_known = self.since_branches > 1  # the owner has been loaded after the value
                found.assignments.append((owner.then(value), assigned[0] if is_known else None))
        elif name == "LOAD_SUPER_ATTR":
            owner = self.pop(3)[-1]
            self.stack += [_NULL] * (change + 2)
            self.stack.append(owner.then(SUPER + value) if isinstance(owner, Path) else None)
        elif name == "STORE_GLOBAL":
            self.pop(1)
            found.stores.append(Path(True, value))
        elif name in ("CALL", "CALL_KW"):
            self.call(value, has_names=name == "CALL_KW")
        elif name == "CALL_FUNCTION_EX":
            self.pop(-1 - change)  # what the stars stand for is not known
            self.call(0, has_names=False)
        elif name == "POP_TOP":
            if isinstance(dropped := self.pop(1)[0], Call):
                found.discarded.add(id(dropped))
        elif name in ("RETURN_VALUE", "YIELD_VALUE"):
            self.returns += self.pop(1)
            self.stack += [None] * (name == "YIELD_VALUE")
        elif name == "BUILD_TUPLE":
            items = self.pop(value)
            self.stack.append(items)
        elif name in ("COPY", "SWAP"):
            top = self.pop(value)
            self.stack += [*top, top[0]] if name == "COPY" else [top[-1], *top[1:-1], top[0]]
        elif name.startswith(_ONLY_POPS) or (change > 0 and not name.startswith("UNPACK")):
            self.pop(max(-change, 0))
            self.stack += [None] * change
        else:
            self.pop(1 + max(-change, 0))
            self.stack += [None] * (1 + max(change, 0))

    def move_variables(self, opname: str, names: Any, code: CodeType) -> None:
        """One instruction may load or store two."""
        verbs = [word for word in opname.split("_") if word in ("LOAD", "STORE")]
        for verb, name in zip(verbs, names if isinstance(names, tuple) else (names,)):
            if verb == "LOAD":
                self.stack.append(self.variables.get(name))
                continue
            value = self.pop(1)[0]
            if name in code.co_freevars:
                if self.variables.get(name) == Path(False, name):
                    self.found.stores.append(Path(False, name))
            else:
                self.variables[name] = self.held(value)

    def item_at(self, keys: list[Any]) -> str:
        """A slice has two."""
        is_literal = len(keys) == 1 and type(keys[0]) is Constant and self.since_branches
        return KnownItem(keys[0].value) if is_literal and not is_slice(keys[0]) else ITEM

    def held(self, value: Any) -> Any:
        """What is known of a value once it is in a local variable."""
        if isinstance(value, Path):
            return value._replace(steps=tuple(map(_held_step, value.steps)))
        return value if isinstance(value, Call | Attribute) else None

    def read(self, owner: Any, step: str) -> Path | None:
        if not isinstance(owner, Path):
            return None
        self.found.reads.append(owner.then(step))
        return owner.then(step)

    def store(self, owner: Any, step: str) -> None:
        if isinstance(owner, Path):
            self.found.stores.append(owner.then(step))
            return
        self.found.stores_elsewhere = True
        if step != ITEM or isinstance(owner, Attribute):
            self.found.under_attributes.add("__setitem__")

    def call(self, count: int, has_names: bool) -> None:
        names = getattr(self.pop(1)[0], "value", ()) if has_names else ()
        first, second, *arguments = self.pop(count + 2)
        target = second if first is _NULL else first
        split = len(arguments) - len(names)
        path = target if isinstance(target, Path) else None
        name = (path.name, *path.steps)[-1] if path else None
        name = target.name if isinstance(target, Attribute) else name
        call = Call(path, name, tuple(arguments[:split]), dict(zip(names, arguments[split:])))
        self.found.calls.append(call)
        self.stack.append(call)


def is_slice(value: Any) -> bool:
    return type(value) is Constant and type(value.value) is slice


def _held_step(step: str) -> str:
    if type(step) is KnownItem:
        return KnownItem(step.key, HELD_ITEM)
    return HELD_ITEM if step == ITEM else step
