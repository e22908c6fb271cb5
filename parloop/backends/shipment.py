"""Packing a loop's body and inputs for workers, and naming whatever cannot be packed."""

from collections.abc import Iterator
from itertools import islice
from operator import getitem
from types import FunctionType
from typing import Any, NamedTuple

from parloop.backends.contract import Work
from parloop.core.errors import TransferError, warn
from parloop.core.interrupts import interruptible
from parloop.core.messages import Chunk, Event, Fatal, Report
from parloop.core.values import ATOMS, DICTS, brief, is_instance, name_range
from parloop.transport.capture import Variable
from parloop.transport.channel import EMPTY
from parloop.transport.compaction import compact
from parloop.transport.definitions import Lazy, is_mirrored
from parloop.transport.instances import members_of
from parloop.transport.ledger import Ledger
from parloop.transport.modules import is_importable, is_users_module, module_of
from parloop.transport.parcel import CAN_PASS_FILES, MOST_FILES, Parcel
from parloop.transport.pickling import To, pack, pickling_error, unpack
from parloop.transport.recurring import Recurring


class _Packed(NamedTuple):
    key: tuple[Any, ...]
    parcel: Parcel
    addresses: set[int]  # what packing entered into the ledger
    sent_globals: set[tuple[int, str]]


_latest: _Packed | None = None


class Shipment:
    def __init__(self, work: Work, is_forked: bool = False, is_remote: bool = False) -> None:
        self._work = work
        self._in_one_piece = is_remote
        self.ledger = Ledger(is_forked, is_remote)
        if CAN_PASS_FILES and work.has_steady_inputs:
            self.ledger.recurring = Recurring()
        self._has_tables = is_forked or {range}.issuperset(map(type, work.tables))
        if is_forked:
            self.ledger.note_inherited(work.capture.identities)
            for table in () if work.is_indexed else work.tables:
                if isinstance(table, list | tuple) and table and type(table[0]) not in ATOMS:
                    self.ledger.inputs.update(zip(map(id, table), table))
        # Each of these is seeded anew for each iteration, which a copy among the inputs is not.
        self._generators = {id(generator): generator for _, generator in work.capture.generators}
        if is_forked:
            self.ledger.inputs |= self._generators

    @interruptible
    def pack_job(self) -> Parcel:
        """An optimiser runs one short loop again and again, so the latest pickle may still do."""
        global _latest
        work, latest = self._work, _latest
        if not work.job.is_constant:
            return self._pack_job()
        key = work.seal, work.job[1:], self._has_tables and work.tables, self._in_one_piece
        if latest and latest.key == key:
            for _, function in work.capture.functions:
                if id(function) in latest.addresses:
                    self.ledger.note(function, id(function))
            self.ledger.sent_globals |= latest.sent_globals
            return latest.parcel
        parcel = self._pack_job()
        _latest = _Packed(key, parcel, set(self.ledger.objects), self.ledger.sent_globals.copy())
        return parcel

    def _pack_job(self) -> Parcel:
        job = self._work.job
        quoted = [
            (function, name, function.__globals__[name])
            for function, name in self._work.capture.quoted
            if not self._problem(function.__globals__[name])  # the string may mean a column
        ]
        job = job._replace(globals=quoted + job.globals) if quoted else job
        tables = self._work.tables if self._has_tables else ()
        fields: Any = (job.as_tuple(), tables, self._generators)
        if subclasses := self._work.capture.subclasses:  # first, so that they keep their order
            fields = Lazy(getitem, (subclasses, fields), 1)
        try:
            parcel = pack(fields, self.ledger, To.EVERY_WORKER, self._in_one_piece)
        except Exception:
            self._excuse_or_blame_variables()
            try:
                parcel = pack(fields, self.ledger, To.EVERY_WORKER, self._in_one_piece)
            except Exception as error:
                raise self._blame("the body", job.body, error) from error
        if len(parcel.files) > MOST_FILES:
            raise TransferError(
                f"The body uses more than {MOST_FILES - 1} shared arrays. Stack them into one."
            )
        self.ledger.inputs |= self._generators
        return parcel

    @interruptible
    def pack_patches(self, patches: dict[Any, Any]) -> dict[Any, bytes]:
        """After the job. Each is apart, as loading it may need a library that the body does not."""
        pickles = {}
        for place, value in patches.items():
            try:
                pickles[place] = pack(value, self.ledger, To.WORKER, in_one_piece=True).data
            except Exception as error:
                if place.path[-1] in self._work.capture.names and not self._work.job.setup:
                    warn(
                        f"Workers do not get what you have assigned to `{place}`: {error}. "
                        "Make that assignment in .setup."
                    )
        return pickles

    @interruptible
    def pack_chunk(self, chunk: Chunk) -> Parcel:
        is_there = self._has_tables and chunk.columns is self._work.tables
        if is_there and not (chunk.cuts or chunk.attempt or chunk.is_suspect):
            return EMPTY
        columns = [] if is_there else chunk.columns_of(chunk.start, chunk.stop)
        cuts = chunk.cuts_of(chunk.start, chunk.stop)
        contents = (list(map(compact, columns)), cuts, chunk.attempt, chunk.is_suspect)
        try:
            return pack(contents, self.ledger, To.WORKER, self._in_one_piece)
        except Exception as error:
            for name, column in zip(self._work.names, columns):
                for index, value in enumerate(column, chunk.start):
                    if problem := self._problem(value):
                        raise TransferError(
                            f"`{name}` cannot be sent to a worker for iteration {index}, where it "
                            f"is {brief(value)}: {problem}. Loop over plain data, such as paths "
                            "for open files, and build the object in the body."
                        ) from error
            raise

    def unpack_report(
        self, worker: int, start: int, stop: int, parcel: Parcel, packing: float = 0.0
    ) -> Event:
        may_keep_few = self._work.job.sends_results_to_use_up
        try:
            pieces, last, seconds, loading = unpack(parcel, self.ledger, apart=may_keep_few)
        except Exception as error:
            failure = TransferError(
                f"A result from {name_range(start, stop)} was pickled by the worker, but cannot be "
                f"unpickled by the caller: {error!r}. Return plain data instead."
            )
            failure.__cause__ = error
            return Fatal(failure)
        return Report(worker, stop, pieces, last, seconds, packing, parcel.size, loading)

    def _problem(self, value: Any) -> Exception | None:
        return pickling_error(value, self.ledger, To.WORKER)

    def _excuse_or_blame_variables(self) -> None:
        """A helper module can make its own lock or connection. Anything else is an error."""
        variables = list(self._variables())
        job = self._work.job
        variables += [Variable(name, value, None) for _, name, value in job.globals]
        culprits = [(found, error) for found in variables if (error := self._problem(found.value))]
        home = getattr(job.body, "__globals__", None)
        for found, _ in culprits:
            namespace = found.namespace or {}
            is_helper = module_of(namespace) not in (None, "__main__") and "__file__" in namespace
            if is_helper and (namespace is not home or is_importable(job.body)):
                self.ledger.unsendable_globals.add((id(namespace), found.name))
        for found, _ in culprits:
            is_excused = (id(found.namespace), found.name) in self.ledger.unsendable_globals
            if not is_excused and (error := self._problem(found.value)):
                raise self._blame(found.name, found.value, error) from error

    def _variables(self) -> Iterator[Variable]:
        """Those that hold data. A function or module fails only by way of one of these."""
        for found in reversed(self._work.capture.variables):
            if not isinstance(found.value, FunctionType) and not is_mirrored(found.value):
                yield found

    def _blame(self, label: str, value: Any, error: Exception) -> TransferError:
        name = label if label.isidentifier() else "value"
        seen = set()
        while id(value) not in seen:
            seen.add(id(value))
            for suffix, part in _parts(value):
                if id(part) not in seen and self._problem(part):
                    label, value = label + suffix, part
                    break
        if is_instance(value, "numpy", "ndarray") and not value.dtype.hasobject:
            return TransferError(f"`{label}` cannot be sent to the workers: {error}.")
        return TransferError(
            f"`{label}` cannot be sent to the workers: {error}. Create it inside the body, or once "
            f"per worker with .setup({name}=lambda: ...) and a parameter `{name}` on the body."
        )


def _parts(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, DICTS):
        return [(f"[{brief(key)}]", item) for key, item in islice(value.items(), 1000)]
    if isinstance(value, list | tuple):
        return [(f"[{index}]", item) for index, item in enumerate(value[:1000])]
    if hasattr(value, "__func__"):
        return [(".__self__", value.__self__)]
    is_users = is_users_module(type(value).__module__) or isinstance(value, type)
    members = members_of(value).items() if is_users else ()
    return [(f".{name}", part) for name, part in members if not name.startswith("__")]
