"""A second search, before a loop is refused for a handle that only a constructor may use."""

from types import FunctionType, MemberDescriptorType
from typing import Any, Final

from parloop.transport.bytecode import CONSTRUCTORS, DESCRIBING_METHODS, mentions
from parloop.transport.capture import Capture, Reach

_WAYS_TO_A_CLASS: Final = frozenset({"type", "__class__", "replace"})  # from an instance


class WithoutIdleConstructors(Capture):
    """Many classes number their instances from a counter, which no existing instance needs."""

    def __init__(self, first: Capture) -> None:
        self._idle: set[type] = set()
        self._within_reach: set[type] = set()  # code could call these
        super().__init__(first.roots, inputs=first.inputs, names=first.given_names)

    def _add(self, reach: Reach, value: Any) -> None:
        if isinstance(value, type) and reach.label != "__class__":  # which only `super()` needs
            self._within_reach.update(value.__mro__)
        super()._add(reach, value)

    def _add_type(self, reach: Reach, cls: type) -> None:
        super()._add(reach, cls)

    def _members_of_class(self, cls: type) -> dict[str, Any]:
        self._idle.add(cls)
        return {
            name: member for name, member in vars(cls).items() if _serves_instances(name, member)
        }

    def _search(self) -> None:
        super()._search()
        while called := self._idle if self._may_call_any() else self._idle & self._within_reach:
            self._idle.remove(cls := next(iter(called)))
            self._add_members(Reach(cls.__name__), vars(cls).items())
            super()._search()

    def _may_call_any(self) -> bool:
        classes = [found for found in self.identities if isinstance(found, type)]
        members = [member for owner in classes for member in vars(owner).items()]
        has_factory = any(type(v) is classmethod and k in self.names for k, v in members)
        codes = [
            own.__code__ for _, own in self.functions if own.__name__ not in DESCRIBING_METHODS
        ]
        is_reflective = any(mentions(code).names & _WAYS_TO_A_CLASS for code in codes)
        return has_factory or is_reflective


def _serves_instances(name: str, member: Any) -> bool:
    """Special data, such as a dataclass's fields, and slots lead back to the constructors."""
    if name.startswith("__") and name.endswith("__"):
        return type(member) is FunctionType and name not in (*CONSTRUCTORS, "__annotate_func__")
    return type(member) is not MemberDescriptorType
