"""The caller's process-wide settings, kept current in a lasting worker."""

import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any, Final

from parloop.core.errors import TransferError, warning_filters
from parloop.workers.import_hook import ImportHook
from parloop.workers.setting_table import BEFORE_LOADING, OF_THIS_MACHINE, SETTINGS, Setting

_NAMES: Final = list(SETTINGS)
_ALL: Final = list(SETTINGS.values())

Snapshot = dict[str, bytes]


def _read(setting: Setting) -> Any:
    module = sys.modules.get(setting.module)
    try:
        return module and setting.read(module)
    except AttributeError:
        if getattr(getattr(module, "__spec__", None), "_initializing", False):
            return None  # another thread is importing it
        raise


_latest: tuple[list[Any], Snapshot] = ([], {})


def take_snapshot() -> Snapshot:
    """In the caller. It gives the very same object as last time if nothing has changed."""
    global _latest
    values = [_read(setting) if setting.module in sys.modules else None for setting in _ALL]
    latest = _latest
    if values != latest[0]:
        snapshot = {name: _dump(name, v) for name, v in zip(_NAMES, values) if v is not None}
        latest = _latest = (values, snapshot)
    return latest[1]


def portable_snapshot() -> Snapshot:
    """Without what belongs to this machine. An environment holds secrets, too."""
    return {name: value for name, value in take_snapshot().items() if name not in OF_THIS_MACHINE}


def _dump(name: str, value: Any) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise TransferError(f"The {name} cannot be sent to the workers: {error}.") from error


class Settings:
    """In a worker. They reach the libraries that a body imports as it runs, too."""

    def __init__(self) -> None:
        self.wanted: Mapping[str, bytes] = {}
        self._applied: dict[str, tuple[bytes, Any]] = {}
        self.has_seen_import = False  # which may have changed some since they were applied
        ImportHook(self._is_awaited, self._apply_to)

    @contextmanager
    def borrowed(self, wanted: Snapshot) -> Iterator[None]:
        """In a process that is someone else's, and must get its own settings back."""
        own, filters = portable_snapshot(), warning_filters()[:]
        self.wanted = wanted
        try:
            self.apply_before_loading()
            yield
        finally:
            self.wanted = own
            self.apply_before_loading()
            self.apply_after_loading()
            self.wanted, warning_filters()[:] = {}, filters

    def apply_before_loading(self) -> None:
        for name in _NAMES[:BEFORE_LOADING]:
            self._apply(name)

    def apply_after_loading(self) -> None:
        for name in _NAMES[BEFORE_LOADING:]:
            self._apply(name)
        self.has_seen_import = False

    def _apply(self, name: str) -> None:
        setting = SETTINGS[name]
        if name in self.wanted and setting.module in sys.modules:
            pickled = self.wanted[name]
            if self._applied.get(name) != (pickled, _read(setting)):  # a body may have changed it
                setting.apply(import_module(setting.module), pickle.loads(pickled))
                self._applied[name] = (pickled, _read(setting))

    def _is_awaited(self, module: str) -> bool:
        self.has_seen_import = True
        return any(SETTINGS[name].module == module for name in self.wanted)

    def _apply_to(self, module: str) -> None:
        for name in self.wanted:
            if SETTINGS[name].module == module:
                self._apply(name)
