"""Which stored results a loop may use, and storing the new ones."""

import json
import os
import stat
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from itertools import groupby
from types import CodeType
from typing import Any, Final

from parloop.core.errors import CheckpointError
from parloop.core.messages import RESULTS, Chunk, Piece
from parloop.core.values import ATOMS, MISSING
from parloop.engine.plan import Plan
from parloop.engine.reach import capture_without_input_code
from parloop.engine.store import Store
from parloop.transport.capture import Capture
from parloop.transport.contents import in_this_thread
from parloop.transport.definitions import ForeignCode
from parloop.transport.digest import Digest, indistinguishable, of_variable
from parloop.transport.effects import ITEM, Effects, Interpreter
from parloop.transport.ledger import Ledger
from parloop.transport.parcel import Parcel
from parloop.transport.pickling import To, pack
from parloop.transport.steady_digest import SteadyDigest
from parloop.transport.unpacking import unpack
from parloop.transport.writes import Writes
from parloop.workers.job import Job

_COMMIT_SECONDS: Final = 0.4
_COMMIT_BYTES: Final = 32 << 20
_PARTS: Final = ("code or captured data", "seed or captured random generator")
# They are apart from the version, which must stay what it is in checkpoints that lack them.
_EXTRAS: Final = {
    "context": "a context variable or thread-local data",
    "tables": "a variable that is named in SQL",
}

Stamps = dict[Any, list[float]]  # each file's size and time of change


class Checkpoint:
    def __init__(self, plan: Plan, job: Job, capture: Capture) -> None:
        assert plan.checkpoint
        path, version = plan.checkpoint
        self._names = plan.names
        self._outer_width = len(plan.names) - len(plan.levels[-1].sources)
        self.forget_outer_values()
        self._draws = job.streams is not None
        self._ledger = Ledger(is_forked=True, scope=capture.home())
        capture = capture_without_input_code(plan, job.body)
        self._ledger.note_inherited(capture.identities)
        self._seen: Counter[bytes] = Counter()
        self._left_out: dict[int, tuple[bytes, list[Any]]] = {}  # of each variable's last value
        self._ambiguous: type | None = None
        self._awaited: dict[int, tuple[bytes, str]] = {}
        self._unwritten: list[tuple[bytes, str, bytes]] = []
        self._unwritten_bytes = 0
        self._outdated: set[bytes] = set()  # keys whose stored results are being made anew
        self._committed_at = time.monotonic()
        self._pid = os.getpid()
        self._store = Store(path)
        self._digest = SteadyDigest if self._store.format > 1 else Digest
        try:
            found = (
                _fingerprint(job, capture, self._digest) if version is None else (version, {}, [])
            )
            version, extras, paths = found
            self._about = {"version": json.dumps(version)} | {k: v for k, v in extras.items() if v}
            self._captured_files = _stamps(p for p in paths if os.path.abspath(str(p)) != path)
            self._is_new = self._store.is_empty()
            if not self._is_new:
                self._require_current(version)
        except BaseException:
            self._store.close()
            raise

    def forget_outer_values(self) -> None:
        """For when the next may be the same object, refilled."""
        self._outer: list[tuple[Any, bytes, list[str]]] = [(MISSING, b"", [])] * len(self._names)

    def look_up(self, chunk: Chunk) -> Iterator[tuple[int, int, list[Any] | None]]:
        """Stretches of the chunk, each with its stored results or None."""
        rows = enumerate(chunk.rows(chunk.start, chunk.stop), chunk.start)
        found = [self._look_up(index, row) for index, row in rows]
        start = chunk.start
        for is_missing, group in groupby(found, lambda result: result is MISSING):
            results = list(group)
            yield start, start + len(results), None if is_missing else results
            start += len(results)

    def store(self, pieces: list[Piece]) -> None:
        for start, _, kind, values in pieces:
            if kind is not RESULTS:
                del self._awaited[start]
                continue
            for index, value in enumerate(values, start):
                try:
                    pickle = pack(value, self._ledger, To.DISK, in_one_piece=True).data
                except Exception as error:
                    raise CheckpointError(
                        f"The result of iteration {index} cannot be stored: {error}. Return "
                        "plain data, or leave out .checkpoint."
                    ) from error
                self._unwritten.append((*self._awaited.pop(index), pickle))
                self._unwritten_bytes += len(pickle)

    def commit_if_due(self) -> None:
        is_old = time.monotonic() - self._committed_at > _COMMIT_SECONDS
        if (is_old and self._unwritten) or self._unwritten_bytes > _COMMIT_BYTES:
            self.commit()

    def close(self) -> None:
        if os.getpid() == self._pid:
            try:
                self.commit()
            finally:
                self._store.close()

    def commit(self) -> None:
        # A captured file that changes while the loop runs is a log or an output, not an input.
        now = _stamps(self._captured_files)
        inputs = {
            path: stamp for path, stamp in self._captured_files.items() if now.get(path) == stamp
        }
        if self._unwritten or inputs != self._captured_files:
            results, self._unwritten, self._unwritten_bytes = self._unwritten, [], 0
            self._captured_files = inputs
            about = {**self._about, "files": json.dumps(_by_name(inputs))}
            self._store.write(results, about, replacing=self._outdated)
            self._committed_at = time.monotonic()

    def _require_current(self, version: str) -> None:
        about = self._store.about()
        try:
            stored, files = json.loads(about["version"]), json.loads(about["files"])
        except KeyError, ValueError:
            raise self._store.corrupt() from None
        if stored != version:
            if stored.startswith("auto:") and version.startswith("auto:"):
                pairs = zip(_PARTS, stored.split(":")[1:], version.split(":")[1:])
                change = " and ".join(f"the {part} has changed" for part, a, b in pairs if a != b)
            else:
                change = f"it was written with version={stored!r}"
        elif rows := [k for k in _EXTRAS if len({about.get(k), self._about.get(k)} - {None}) > 1]:
            change = f"{_EXTRAS[rows[0]]} has changed"
        elif edited := [k for k, v in self._captured_files.items() if files.get(str(k), v) != v]:
            change = f"the file {edited[0]} has changed"
        else:
            self._captured_files = {
                k: v for k, v in self._captured_files.items() if str(k) in files
            }
            return
        raise self._store.error(
            f"may be out of date: {change}",
            f"To keep its results, write .checkpoint(path, version={stored!r}). To redo them, "
            "delete the file or choose another path",
        )

    def _look_up(self, index: int, row: Any) -> Any:
        key, paths = self._key((row,) if len(self._names) == 1 else row, index)
        stamps = _by_name(_stamps(paths)) if paths else {}
        stored = None if self._is_new else self._store.get(key)
        # A path at which there was no file when the iteration ran is one of its outputs.
        if stored and (not stored[0] or _unchanged(json.loads(stored[0]), stamps)):
            try:
                return unpack(Parcel(stored[1]), self._ledger)
            except ForeignCode:
                pass  # it runs again
            except Exception as error:
                raise self._store.error(
                    f"holds a result for iteration {index} that cannot be loaded ({error!r})",
                    "Bring back the class or library that it needs, or delete the file",
                ) from error
        if self._ambiguous:  # what an earlier release has stored for such inputs still loads
            raise indistinguishable(self._ambiguous)
        if stored:
            self._outdated.add(key)
        self._awaited[index] = (key, json.dumps(stamps) if stamps else "")
        return MISSING

    def _key(self, values: tuple[Any, ...], index: int) -> tuple[bytes, list[str]]:
        """Equal rows are counted apart. Draws follow an iteration's number, so then that counts."""
        digests, paths = [], []
        for position, value in enumerate(values):
            last, digest, found = self._outer[position]
            if last is not value:  # an outer variable may be large, and is the same for long
                digest, found, left_out = of_variable(self._names[position], value, self._digest)
                if left_out:
                    self._note_left_out(position, digest, left_out)
                if position < self._outer_width or type(value) in ATOMS:
                    self._outer[position] = (value, digest, found)
            digests.append(digest)
            paths += found
        key = digests[0] if len(digests) == 1 else Digest().of(sorted(digests))
        if self._draws:
            return key + b"i" + index.to_bytes(6), paths
        self._seen[key] += 1
        return key + b"n" + self._seen[key].to_bytes(6), paths

    def _note_left_out(self, position: int, digest: bytes, left_out: list[Any]) -> None:
        """If neighbours differ only in what cannot be hashed, the loop is over just that."""
        last_digest, last_left_out = self._left_out.get(position, (b"", []))
        for part, other in zip(left_out, last_left_out) if digest == last_digest else ():
            if part is not other:
                self._ambiguous = type(part)
        self._left_out[position] = digest, left_out


class _DirectWrites(Writes):
    """What stored fingerprints rest on. A container's first item stands for `log["lines"]`."""

    sees_through = False

    class _Interpreter(Interpreter):
        def item_at(self, keys: list[Any]) -> str:
            return ITEM

    def _effects_of(self, code: CodeType) -> Effects:
        return self._Interpreter.effects_of(code)

    def _trace_indirectly(self, *_: Any) -> bool:
        return False


def _fingerprint(
    job: Job, capture: Capture, make: type[Digest]
) -> tuple[str, dict[str, str], list[str]]:
    """It leaves out the caches that the body fills and the lists that it only appends to."""
    writes = _DirectWrites(job.body, capture).found
    is_read = {write.label for write in writes if write.kind not in ("cache", "output")}
    unread = [write for write in writes if write.label not in is_read]
    digest = make(
        frozenset(id(write.target) for write in unread if type(write.target) not in ATOMS),
        frozenset(write.label.rpartition(".")[2] for write in unread if write.kind == "cache"),
    )
    quoted = {name: function.__globals__[name] for function, name in capture.quoted}
    tables = [(name, quoted.pop(name)) for name in sorted(capture.sql_tables & quoted.keys())]
    exports = {name: value for _, name, value in job.globals}
    code = digest.of(
        (job.body, job.setup, exports, sorted(quoted.items(), key=lambda item: item[0]))
    )
    streams = None
    if job.streams:
        streams = (job.streams.seed, [key for _, key in job.streams.captured])
    version = f"auto:{code.hex()[:20]}:{Digest().of(streams).hex()[:12]}"
    extras = {
        "context": _context_of(digest.thread_state, capture, make),
        "tables": make().of(tables).hex() if tables else "",
    }
    return version, extras, digest.paths


def _context_of(states: list[Any], capture: Capture, make: type[Digest]) -> str:
    if not states:
        return ""
    filled = capture.stored_names()  # what the body itself puts there is a cache
    values = [
        {name: value for name, value in in_this_thread(state).items() if name not in filled}
        for state in states
        if not (type(state) is ContextVar and "set" in capture.names)
    ]
    return make().of(values).hex()


def _stamps(paths: Iterable[Any]) -> Stamps:
    stamps = {}
    for path in dict.fromkeys(paths):
        try:
            status = os.stat(path) if isinstance(path, str) else path.stat()
        except OSError, ValueError:
            continue
        if stat.S_ISREG(status.st_mode):
            stamps[path] = [status.st_size, getattr(status, "st_mtime_ns", 0) or status.st_mtime]
    return stamps


def _by_name(stamps: Stamps) -> Stamps:
    return {str(path): stamp for path, stamp in stamps.items()}


def _unchanged(then: Stamps, now: Stamps) -> bool:
    return all(now.get(path) == stamp for path, stamp in then.items())
