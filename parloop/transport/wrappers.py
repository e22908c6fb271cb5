"""What a library's decorator makes of the user's function, if that is an object with a name.

It may pickle as that name alone, under which a lasting worker has nothing yet.
"""

import threading
from typing import Any, Final

from parloop.transport.definitions import Lazy
from parloop.transport.instances import blank, fill, members_of
from parloop.transport.modules import is_users_module

_LOCKS: Final[dict[type, Any]] = {
    type(make()): make for make in (threading.Lock, threading.RLock, threading.Condition)
}


def may_be_wrapper(cls: type) -> bool:
    is_callable = any("__call__" in vars(ancestor) for ancestor in cls.__mro__)
    return is_callable and hasattr(cls.__reduce__, "__code__") and bool(cls.__dictoffset__)


def reduce_wrapper(wrapper: Any) -> Any:
    """By its attributes. Its locks only guard those, so the copy gets new ones."""
    home = getattr(wrapper, "__module__", None)
    if not (type(home) is str and is_users_module(home) and hasattr(wrapper, "__qualname__")):
        return NotImplemented
    own = wrapper.__reduce_ex__(5)
    if type(own) is not str and not any(type(part) is str and home in part for part in own[1]):
        return own
    members = members_of(wrapper)
    new = {id(old): Lazy(_LOCKS[type(old)]) for old in members.values() if type(old) in _LOCKS}
    members = {name: new.get(id(member), member) for name, member in members.items()}
    return blank, (type(wrapper), object, ()), (object, None, members), None, None, fill
