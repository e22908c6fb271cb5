"""Acting on a library the moment that a body has imported it."""

import sys
from collections.abc import Callable
from typing import Any


class ImportHook:
    def __init__(self, is_awaited: Callable[[str], bool], act: Callable[[str], None]) -> None:
        self._is_awaited = is_awaited
        self._act = act
        self._importing: set[str] = set()
        sys.meta_path.insert(0, self)

    def find_spec(self, module: str, path: Any = None, target: Any = None) -> Any:
        if not self._is_awaited(module) or module in self._importing:
            return None
        from importlib.util import find_spec

        self._importing.add(module)
        try:
            spec: Any = find_spec(module)
        finally:
            self._importing.discard(module)
        if spec and spec.loader and not isinstance(spec.loader, type):
            execute = spec.loader.exec_module

            def execute_and_act(loaded: Any) -> None:
                execute(loaded)
                self._act(module)

            spec.loader.exec_module = execute_and_act
        return spec
