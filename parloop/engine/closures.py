"""Functions that an iterator makes. By the time that one runs, its variables have moved on."""

from collections.abc import Callable
from functools import WRAPPER_ASSIGNMENTS
from types import CellType, FunctionType
from typing import Any

from parloop.transport.effects import Path, effects
from parloop.transport.modules import is_users_function


def as_it_is_now(function: FunctionType, is_new: Callable[[FunctionType], bool]) -> Any:
    """A closure with variables of its own, but for those that it assigns. Values are not copied."""
    return _Freezer(is_new).frozen(function)


class _Freezer:
    def __init__(self, is_new: Callable[[FunctionType], bool]) -> None:
        self._is_new = is_new
        self._twins: dict[FunctionType, FunctionType] = {}

    def frozen(self, function: Any) -> Any:
        if type(function) is not FunctionType or not function.__closure__:
            return function
        if function not in self._twins and is_users_function(function) and self._is_new(function):
            self._copy(function)
        return self._twins.get(function, function)

    def _copy(self, function: FunctionType) -> None:
        code, cells = function.__code__, function.__closure__ or ()
        assigned = effects(code).stores
        own = tuple(
            cell if cell == CellType() or Path(False, name) in assigned else CellType()
            for name, cell in zip(code.co_freevars, cells)
        )
        twin = self._twins[function] = FunctionType(code, function.__globals__, closure=own)
        for name in *WRAPPER_ASSIGNMENTS, "__defaults__", "__kwdefaults__", "__dict__":
            setattr(twin, name, getattr(function, name))
        for cell, copy in zip(cells, own):  # last, as one may lead back to this function
            if copy is not cell:
                copy.cell_contents = self.frozen(cell.cell_contents)
