"""The statements in a text that may change a library: assignments, additions and calls of setters.

Parsing would be much slower, and a false match only sends what is there anyway.
"""

import re
from typing import Final, Literal, NamedTuple

from parloop.transport.bytecode import Chain

_STATEMENT: Final = (
    r"(?m)(?:^|[;:])[ \t]*(?:@|with |return )?((?:\w+\.)*\w+)"
    r"(?=(\(|\[.{1,200}\][ \t]*[-+*/|]?=(?!=)|[ \t]*[-+*/|]?=(?!=)))"
)
_BY_NAME: Final = r"""(?:setattr|patch|patch\.object)\(\s*(?:([\w.]+),\s*)?["']([\w.]+)["']"""
_ADDITIONS: Final = ("append", "extend", "insert", "update", "add", "setdefault")
_SETTERS: Final = ("set_", "add_", "register", "configure", "enable", "disable")


class Change(NamedTuple):
    kind: Literal["assigns", "fills", "calls"]
    chain: Chain


def changes_in(source: str) -> list[Change]:
    changes = []
    for target, following in dict.fromkeys(re.findall(_STATEMENT, source)):
        chain = tuple(target.split("."))
        if following != "(":
            changes.append(Change("fills" if following[0] == "[" else "assigns", chain))
        elif chain[-1] in _ADDITIONS and len(chain) > 1:
            changes.append(Change("fills", chain[:-1]))
        elif chain[-1].lstrip("_").startswith(_SETTERS) and "seed" not in chain[-1]:
            changes.append(Change("calls", chain))  # with one seed, workers would draw alike
    for parts in re.findall(_BY_NAME, source):
        changes.append(Change("assigns", tuple(".".join(filter(None, parts)).split("."))))
    return list(dict.fromkeys(changes))
