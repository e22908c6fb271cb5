"""Methods and accessors that have been added to a frame's class, as by `tqdm.pandas()`.

Importing a plug-in may be all that it takes, so no statement shows them. The class does.
"""

import sys
from collections.abc import Container, Iterator
from functools import lru_cache
from types import FunctionType
from typing import Any, Final

from parloop.transport.instances import members_of
from parloop.transport.modules import is_users_module
from parloop.transport.places import Place

_HOSTS: Final = {
    "pandas": ("DataFrame", "Series", "Index"),
    "pandas.core.groupby": ("DataFrameGroupBy", "SeriesGroupBy"),
    "polars": ("DataFrame", "LazyFrame", "Series", "Expr"),
    "xarray": ("Dataset", "DataArray"),
}


def extensions(names: Container[str]) -> Iterator[tuple[Place, Any]]:
    """The user's own, and those of libraries if code names them: each may cost a slow import."""
    for module in filter(sys.modules.__contains__, _HOSTS):
        for host in _HOSTS[module]:
            cls = vars(sys.modules[module]).get(host, object)  # it may be half imported
            members = vars(cls)
            for name, is_users in _added_to(cls, len(members)):
                if (is_users or name in names) and name in members:
                    yield Place(module, (host, name)), members[name]


@lru_cache(maxsize=64)
def _added_to(cls: type, size: int) -> list[tuple[str, bool]]:
    native = (cls.__module__.partition(".")[0], "numpy", *sys.stdlib_module_names)
    added = []
    for name, value in list(vars(cls).items()):
        parts = value.fget if type(value) is property else value, *members_of(value).values()
        homes = filter(None, map(_home_of, parts))
        if foreign := [home for home in homes if home.partition(".")[0] not in native]:
            added.append((name, any(map(is_users_module, foreign))))
    return added


def _home_of(part: Any) -> str | None:
    if type(part) is FunctionType:
        return part.__globals__.get("__name__")
    return part.__module__ if isinstance(part, type) else None
