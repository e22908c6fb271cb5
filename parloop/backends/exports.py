"""What a cluster puts into every worker's store."""

from typing import Any

from parloop.core.errors import TransferError
from parloop.transport.definitions import Lazy
from parloop.transport.generators import generators_in
from parloop.transport.ledger import Ledger
from parloop.transport.parcel import Parcel
from parloop.transport.pickling import To, pack
from parloop.workers.generator_kinds import control_of, source_of
from parloop.workers.identity import stored_generator
from parloop.workers.job import Job
from parloop.workers.random_streams import RandomStreams


def pack_export(name: str, value: Any) -> Parcel:
    try:
        return pack((name, value), Ledger(is_forked=False), To.WORKER, in_one_piece=True)
    except Exception as error:
        raise TransferError(
            f"`{name}` cannot be sent to the workers: {error}. Have each make its own: "
            f"cluster.call(lambda: worker().store.update({name}=...))."
        ) from error


class ExportedGenerators:
    """Their copies would all draw alike, so each iteration gets a stream, as if they were captured.

    The keys come from one more copy, which moves on with every loop.
    """

    def __init__(self) -> None:
        self._sources: dict[str, list[Any]] = {}

    def note(self, name: str, value: Any) -> None:
        from copy import deepcopy

        found = generators_in(value, into_libraries=True)
        self._sources[name] = deepcopy(list(map(source_of, found)))

    def add_streams(self, job: Job) -> Job:
        keyed = [
            (Lazy(stored_generator, name, number), control_of(source).draw_key() + name.encode())
            for name, sources in list(self._sources.items())
            for number, source in enumerate(sources)
        ]
        if not keyed:
            return job
        streams = job.streams or RandomStreams(None, [], ())
        return job._replace(streams=streams._replace(captured=streams.captured + keyed))

    def forget(self, name: str) -> None:
        self._sources.pop(name, None)
