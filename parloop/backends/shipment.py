"""Packing a loop's body and inputs for workers."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from parloop.backends.contract import Work
from parloop.backends.culprits import Culprits
from parloop.core.errors import LOADING_NOTE, TransferError, warn
from parloop.core.garbage import Tenure
from parloop.core.interrupts import interruptible
from parloop.core.messages import Chunk, Event, Fatal, Report
from parloop.core.values import brief, name_range
from parloop.transport.channel import EMPTY
from parloop.transport.compaction import compact
from parloop.transport.definitions import Lazy, after, before
from parloop.transport.ledger import Ledger, add_to_scope
from parloop.transport.parcel import CAN_PASS_FILES, MOST_FILES, Parcel
from parloop.transport.patches import Patch
from parloop.transport.pickling import To, pack
from parloop.transport.places import Place
from parloop.transport.recurring import Recurring
from parloop.transport.references import references_to, references_to_nan
from parloop.transport.unpacking import unpack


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
        self.ledger = Ledger(is_forked, is_remote, work.capture.home())
        self._culprits = Culprits(work, self.ledger)
        self._tenure = None if work.job.is_bounded else Tenure()
        if CAN_PASS_FILES and work.has_steady_inputs:
            self.ledger.recurring = Recurring()
        self._has_tables = is_forked or {range}.issuperset(map(type, work.tables))
        # Each of these is seeded anew for each iteration, which a copy among the inputs is not.
        self._generators = {id(generator): generator for _, generator in work.capture.generators}
        if not (is_forked and work.is_indexed):
            self.ledger.references |= references_to_nan(work.capture)
        if is_forked:
            self.ledger.note_inherited(work.capture.identities)
            self._note_known(self._generators | work.inherited_inputs())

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
        quoted = [  # one that cannot be sent is left out, as the string may mean a column
            (function, name, function.__globals__[name])
            for function, name in self._work.capture.quoted
            if not self._culprits.problem(function.__globals__[name])
        ]
        job = job._replace(globals=quoted + job.globals) if quoted else job
        tables = self._work.tables if self._has_tables else ()
        known = dict(self._generators)
        fields: Any = (job.as_tuple(), tables, known)
        if quoted:
            fields = after(Lazy(add_to_scope, {name: value for _, name, value in quoted}), fields)
        if subclasses := self._work.capture.subclasses:  # first, so that they keep their order
            fields = after(subclasses, fields)
        self._culprits.excuse_what_would_not_load()
        try:
            parcel = self._pack_with_inputs_share(fields, known)
        except Exception as error:
            raise self._culprits.blame_for_packing(error) from error
        if len(parcel.files) > MOST_FILES:
            raise TransferError(
                f"The body uses more than {MOST_FILES - 1} shared arrays. Stack them into one."
            )
        self._note_known(known)
        return parcel

    @interruptible
    def pack_patches(self, patches: dict[Place, Patch]) -> dict[Place, Patch]:
        """After the job. Each is apart, as loading it may need a library that the body does not."""
        pickles, failed = {}, set()
        for place, (value, cause) in patches.items():
            try:
                pickled = pack(value, self.ledger, To.WORKER, in_one_piece=True).data
                pickles[place] = Patch(pickled, cause)
            except Exception as error:
                failed |= {cause} - {place.path[-1]}  # half of a setter's work is worse than none
                if place.path[-1] in self._work.capture.names and not self._work.job.setup:
                    warn(
                        f"Workers do not get what you have assigned to `{place}`: {error}. "
                        "Make that assignment in .setup."
                    )
        return {place: patch for place, patch in pickles.items() if patch.cause not in failed}

    @interruptible
    def pack_chunk(self, chunk: Chunk) -> Parcel:
        is_there = self._has_tables and chunk.columns is self._work.tables
        if is_there and not (chunk.cuts or chunk.attempt or chunk.is_suspect):
            return EMPTY
        columns = [] if is_there else chunk.columns_of(chunk.start, chunk.stop)
        is_slice = bool(columns) and columns[0] is not chunk.columns[0]
        if chunk.columns is self._work.tables and not is_slice:  # the user's own lists
            columns, is_slice = [column[:] for column in columns], True
        if self.ledger.references:  # which a table's own pickle, or a compact one, would hide
            compacted = [c if type(c) is range or hasattr(c, "ndim") else list(c) for c in columns]
        else:
            compacted = [compact(column, is_slice) for column in columns]
        cuts = chunk.cuts_of(chunk.start, chunk.stop)
        contents = (compacted, cuts, chunk.attempt, chunk.is_suspect)
        try:
            return self._pack(contents, To.WORKER)
        except Exception as error:
            if self._work.capture.input_code and (blame := self._culprits.blame_for_inputs(error)):
                raise blame from error
            for name, column in zip(self._work.names, columns):
                for index, value in enumerate(column, chunk.start):
                    if problem := self._culprits.problem(value):
                        raise TransferError(
                            f"`{name}` cannot be sent to a worker for iteration {index}, where it "
                            f"is {brief(value)}: {problem}. Loop over plain data, such as paths "
                            "for open files, and build the object in the body."
                        ) from error
            raise

    def _note_known(self, inputs: dict[int, Any]) -> None:
        self.ledger.inputs = inputs
        self.ledger.references |= references_to(inputs)

    def _pack_with_inputs_share(self, fields: Any, known: dict[int, Any]) -> Parcel:
        """With the objects and code that the inputs have in common with the body or each other."""
        input_code = None if self._work.is_pinned else self._work.capture.input_code
        common, residents = input_code.common if input_code else [], self._work.captured_inputs()
        if common or residents:
            known |= residents
            with suppress(Exception):  # their holders may have a way to be pickled without them
                return self._pack(before(fields, common), To.EVERY_WORKER)
            for address in residents.keys() - self._generators:
                del known[address]
        return self._pack(fields, To.EVERY_WORKER)

    def _pack(self, value: Any, to: To) -> Parcel:
        try:
            return pack(value, self.ledger, to, self._in_one_piece)
        except Exception:
            self._culprits.excuse_helpers_variables()
        return pack(value, self.ledger, to, self._in_one_piece)

    def fatal(self, error: BaseException) -> Fatal:
        """For an error of a worker's that is no iteration's."""
        has_not_loaded = LOADING_NOTE in getattr(error, "__notes__", ())
        return Fatal((has_not_loaded and self._culprits.blame_for_loading(error)) or error)

    def unpack_report(
        self, worker: int, start: int, stop: int, parcel: Parcel, packing: float = 0.0
    ) -> Event:
        load = partial(unpack, parcel, self.ledger, apart=self._work.job.sends_results_to_use_up)
        try:
            pieces, last, seconds, loading = self._tenure.load(load) if self._tenure else load()
        except Exception as error:
            failure = TransferError(
                f"A result from {name_range(start, stop)} was pickled by the worker, but cannot be "
                f"unpickled by the caller: {error!r}. Return plain data instead."
            )
            failure.__cause__ = error
            return Fatal(failure)
        return Report(worker, stop, pieces, last, seconds, packing, parcel.size, loading)
