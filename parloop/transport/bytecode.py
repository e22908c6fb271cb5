"""What a function's code mentions. Bytecode is read because source is often not to be had."""

import dis
import re
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Final, NamedTuple

_GLOBAL_USES: Final = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"})
_ASSIGNMENTS: Final = frozenset({"STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR"})
_TESTS: Final = frozenset({"IS_OP", "CONTAINS_OP"})
_LOOK_AHEAD: Final = 8  # past the rest of `[np.nan, None, ""]`

_BEFORE_RESUME: Final = bytes(
    dis.opmap[name]
    for name in ("MAKE_CELL", "COPY_FREE_VARS", "EXTENDED_ARG", "RETURN_GENERATOR", "POP_TOP")
)
_MARSHALLED_HEADER_BYTES: Final = 26
_LONGEST_QUOTE: Final = 10_000

CONSTRUCTORS: Final = ("__new__", "__init__", "__post_init__")
# They name an object's class and every field, and do nothing with them.
DESCRIBING_METHODS: Final = frozenset(f"__{name}__" for name in "repr eq hash lt le gt ge".split())

Chain = tuple[str, ...]  # config.paths.root is ("config", "paths", "root")


class Mentions(NamedTuple):
    """Inner functions and comprehensions count as part of the function around them."""

    globals: dict[str, list[Chain]]
    free: dict[str, list[Chain]]
    names: frozenset[str]  # of globals and attributes alike
    strings: tuple[str, ...]
    imports: tuple[tuple[str, int], ...]  # module, and the number of leading dots
    assigns_outside: bool  # to a global, or to an attribute, or to a variable of a closure
    stored: frozenset[str]  # the attributes that it assigns
    tests_nan: bool  # with `is` or `in`


def instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


def looks_native(marshalled: bytes) -> bool:
    """Whether this Python compiled it, for code that was stored without a version.

    Up to 3.15, versions differ in the number of RESUME, or in whether a cache entry follows it.
    """
    theirs = marshalled[_MARSHALLED_HEADER_BYTES::2].lstrip(_BEFORE_RESUME)
    ours = (lambda: None).__code__.co_code[::2]
    return theirs[0] == ours[0] and bool(theirs[1]) == bool(ours[1])


def inner_code(code: CodeType) -> Iterator[CodeType]:
    return (constant for constant in code.co_consts if isinstance(constant, CodeType))


@lru_cache(maxsize=4096)
def mentions(code: CodeType) -> Mentions:
    global_chains: dict[str, list[Chain]] = {}
    free_chains: dict[str, list[Chain]] = {}
    names = set(code.co_names)
    strings: list[str] = []
    imports = []
    steps = instructions(code)
    for number, step in enumerate(steps):
        if step.opname in _GLOBAL_USES or step.opname == "LOAD_DEREF":
            end = number + 1
            while steps[end].opname == "LOAD_ATTR":
                end += 1
            chains = free_chains if step.opname == "LOAD_DEREF" else global_chains
            chains.setdefault(step.argval, []).append(tuple(s.argval for s in steps[number:end]))
        elif step.opname == "IMPORT_NAME":
            imports.append((step.argval, steps[number - 2].argval))
        elif step.opname == "LOAD_CONST":
            constants = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            strings += (constant for constant in constants if isinstance(constant, str))
    assigns_outside = any(
        step.opname in _ASSIGNMENTS
        or (step.opname in ("STORE_DEREF", "DELETE_DEREF") and step.argval in code.co_freevars)
        for step in steps
    )
    stored = frozenset(step.argval for step in steps if step.opname == "STORE_ATTR")
    tests_nan = any(
        step.argval == "nan" and _TESTS.intersection(s.opname for s in steps[n : n + _LOOK_AHEAD])
        for n, step in enumerate(steps if "nan" in names else ())
    )
    for inner in map(mentions, inner_code(code)):
        stored |= inner.stored
        tests_nan |= inner.tests_nan
        assigns_outside |= inner.assigns_outside
        for ours, theirs in (global_chains, inner.globals), (free_chains, inner.free):
            for name, found in theirs.items():
                ours.setdefault(name, []).extend(found)
        names |= inner.names
        strings += inner.strings
        imports += inner.imports
    return Mentions(
        {name: list(dict.fromkeys(found)) for name, found in global_chains.items()},
        {name: list(dict.fromkeys(free_chains.get(name, ()))) for name in code.co_freevars},
        frozenset(names),
        tuple(strings),
        tuple(imports),
        assigns_outside,
        stored,
        tests_nan,
    )


def quoted_names(text: str, is_code: bool = False) -> list[str]:
    """The variables that a query ("x > @cutoff") or a formula ("y ~ np.log(x)") may refer to."""
    if len(text) > _LONGEST_QUOTE:
        return []
    if is_code or "~" in text:
        return re.findall(r"[^\W\d]\w*", text)
    return re.findall(r"@([^\W\d]\w*)", text) if "@" in text else []


def sql_tables(text: str) -> list[str]:
    """The names after FROM and JOIN, and the others in such a list: "from a x, b y"."""
    table = r'"?\w+"?(?:\s+(?:as\s+)?\w+)?'
    lists = re.findall(rf'(?i)\b(?:from|join)\s+((?:{table}\s*,\s*)*"?\w+)', text[:_LONGEST_QUOTE])
    return [name for found in lists for name in re.findall(r'(?:^|,)\s*"?(\w+)', found)]
