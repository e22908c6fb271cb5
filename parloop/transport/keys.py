"""Dicts that code uses as records, by literal keys alone, as in `config["scale"]`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from parloop.core.values import DICTS, by_address
from parloop.transport.contents import contents_of
from parloop.transport.effects import Constant, Effects, KnownItem, Path, effects
from parloop.transport.scopes import Scope, Spot

_Keys = dict[int, set[Any]]  # under each dict's address


class LiteralKeys:
    def __init__(self, scopes: Iterable[Scope]) -> None:
        self._read: _Keys = defaultdict(set)
        self._assigned: _Keys = defaultdict(set)
        used: list[Any] = []
        by_key = Counter[int]()
        for scope in scopes:
            found = effects(scope.code)
            used += (own.value for own in map(scope.resolve, found.loads + found.reads) if own)
            for path, key, table in self._accesses(found):
                if own := scope.resolve(path):
                    table[id(own.value)].add(key)
                    by_key[id(own.value)] += 1
                    if isinstance(own.value, defaultdict):
                        self._assigned[id(own.value)].add(key)
            # `counts["rows"] += 1` uses the dict once, to read and to assign.
            updated = (scope.resolve(path) for path, _ in _keyed(found.updates))
            by_key.subtract(id(own.value) for own in updated if own)
        uses = Counter(map(id, used))
        containers = [v for v in by_address(used).values() if isinstance(v, dict | list | tuple)]
        whole = [value for value in containers if uses[id(value)] != by_key[id(value)]]
        in_whole = {id(part) for value in whole for part in contents_of(value)}
        self.records: dict[int, Any] = {
            id(v): v for v in containers if type(v) in DICTS and id(v) not in in_whole
        }

    def may_read(self, address: int, key: Any) -> bool:
        return address not in self.records or key in self._read[address]

    def is_clear_of(self, writer: LiteralKeys, spot: Spot) -> bool:
        """Whether it is a record of which this code reads no key that the other assigns."""
        address, variable = spot
        is_record = not variable and address in self.records and address in writer.records
        return is_record and self._read[address].isdisjoint(writer._assigned[address])

    def _accesses(self, found: Effects) -> Iterator[tuple[Path, Any, _Keys]]:
        yield from ((path, key, self._read) for path, key in _keyed(found.reads))
        yield from ((path, key, self._assigned) for path, key in _keyed(found.stores))
        for target, name, arguments, _ in found.calls:
            if target and target.steps and name == "get":
                keys = [key.value for key in arguments[:1] if type(key) is Constant]
                yield from ((target.owner, key, self._read) for key in keys)


def _keyed(paths: Iterable[Path]) -> list[tuple[Path, Any]]:
    return [(p.owner, p.steps[-1].key) for p in paths if p.steps and type(p.steps[-1]) is KnownItem]
