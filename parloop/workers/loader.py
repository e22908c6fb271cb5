"""Loading jobs and exports into a lasting worker, under the caller's settings.

What can be done between two loops is done then, while the caller prepares the next.
"""

import importlib
import pickle
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from parloop.core.errors import LOADING_NOTE
from parloop.transport.ledger import Ledger
from parloop.transport.parcel import Parcel
from parloop.transport.places import Place
from parloop.transport.unpacking import unpack
from parloop.workers import identity
from parloop.workers.job import Job
from parloop.workers.patcher import Patcher
from parloop.workers.settings import Settings


class Loaded(NamedTuple):
    job: Job
    tables: Sequence[Any]
    ledger: Ledger


class Loader:
    def __init__(self) -> None:
        self.settings = Settings()
        self.patcher = Patcher()
        self._patches: dict[Place, bytes] = {}  # for the next job
        self._is_settled = False  # no code of the user's has run since the settings were applied
        self._expected: bytes | None = None  # the pickle of a job that is likely to come again
        self._spare: Loaded | None = None  # a fresh copy of that job

    def take_settings(self, parcel: Parcel) -> None:
        self.settings.wanted = pickle.loads(parcel.data)
        self._is_settled, self._spare = False, None
        importlib.invalidate_caches()

    def take_patches(self, parcel: Parcel) -> None:
        self._patches = pickle.loads(parcel.data)

    def load_export(self, store: dict[str, Any], parcel: Parcel) -> None:
        self._is_settled = False
        self.settings.apply_before_loading()
        identity.update_store(store, parcel)

    def load_job(self, parcel: Parcel) -> Loaded:
        spare = self._spare if parcel.data == self._expected else None
        was_settled = self._is_settled
        self._is_settled, self._expected, self._spare = False, None, None
        ledger = spare.ledger if spare else Ledger(is_forked=False)
        patches, self._patches = self._patches, {}
        try:
            ledger.mirrors.install()
            self.patcher.begin(patches, ledger)
            loaded = spare or _load(parcel, ledger)
            self.patcher.complete()
            if not was_settled or self.settings.has_seen_import:
                self.settings.apply_after_loading()
        except BaseException:
            ledger.mirrors.remove()
            raise
        if loaded.job.is_quick and loaded.job.is_constant and not parcel.files:
            self._expected = parcel.data
        return loaded

    def prepare_for_next(self) -> None:
        ledger = Ledger(is_forked=False)
        with suppress(Exception):  # the next loop tries again, and can report it
            self.settings.apply_after_loading()
            self._is_settled = True
            self._spare = _load(Parcel(self._expected), ledger) if self._expected else None
        ledger.mirrors.remove()


def _load(parcel: Parcel, ledger: Ledger) -> Loaded:
    try:
        fields, tables, ledger.inputs = unpack(parcel, ledger)
    except Exception as error:
        error.add_note(LOADING_NOTE)
        raise
    return Loaded(Job.from_tuple(fields), tables, ledger)
