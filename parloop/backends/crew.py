"""Lasting worker processes, started by loky, that serve one loop at a time."""

import atexit
import io
import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, Final

from parloop.backends import processes
from parloop.backends.contract import Work
from parloop.backends.cores import detect_cores
from parloop.backends.local import LocalSession
from parloop.backends.processes import Link, dismiss
from parloop.backends.quiet_loky import import_loky
from parloop.backends.shipment import Shipment
from parloop.core.garbage import Living
from parloop.transport.parcel import Parcel
from parloop.transport.patches import Patch, Sources
from parloop.transport.places import Place
from parloop.transport.shared import Segment
from parloop.workers import server
from parloop.workers.native_threads import capping_variables
from parloop.workers.settings import Snapshot, take_snapshot

_crews: Final[Living[Crew]] = Living()
_sources: Final = Sources()
# No process can be given the caller's own, but `hash(word) % n` must not depend on the worker.
_HASH_SEED: Final = str(int.from_bytes(os.urandom(4)))


class Crew:
    def __init__(self, size: int) -> None:
        self.pid = os.getpid()
        self._memory, self.boards = processes.new_boards(size, Segment.open)
        self.links: list[Link | None] = [None] * size
        self.settings: list[Snapshot | None] = [None] * size  # the last that each was sent
        self.exports: dict[str, Parcel] = {}
        self._exported: list[dict[str, Parcel]] = [{} for _ in range(size)]
        self._configured: set[str] = set()
        self._defaults: dict[Place, bytes] = {}
        _crews.add(self)

    def choose_patches(self, patches: dict[Place, Patch], work: Work) -> dict[Place, bytes]:
        """`cluster.call` may configure a library before the caller has imported it.

        The first value that the caller then has is the library's default, and no change.
        """
        if work.is_pinned:
            causes = _sources.causes(work.capture.names, work.capture.stored_names())
            self._configured |= causes - {patch.cause for patch in patches.values()}
        for place, (pickled, cause) in patches.items():
            if cause in self._configured and self._defaults.setdefault(place, pickled) != pickled:
                self._defaults[place] = b""  # from now on, even the default is a change
        return {at: value for at, (value, _) in patches.items() if self._defaults.get(at) != value}

    def post_exports(self, worker: int, link: Link) -> None:
        exported = self._exported[worker]
        for name, export in list(self.exports.items()):
            if exported.get(name) is not export:
                exported[name] = export
                link.channel.post(server.STORE, export)

    def discard(self, name: str) -> None:
        """Only between loops."""
        for exported, link in zip(self._exported, self.links):
            exported.pop(name, None)
            if link:
                link.channel.post(server.STORE, Parcel(pickle.dumps((name,))))
                try:
                    link.channel.flush()
                except ConnectionError:
                    link.channel.unsent.clear()

    def fill(self, count: int) -> None:
        for worker in range(count):
            if self.links[worker] is None:
                self.boards[worker].reset()
                self.links[worker] = self.launch(worker)

    def launch(self, worker: int) -> Link:
        from parloop.workers.lasting import main

        _stop_crews_at_exit()
        size = len(self.links)
        variables = capping_variables(max(1, detect_cores() // size), os.environ)
        flags = {"PYTHON_LAZY_IMPORTS": "normal"}  # loky relies on its imports' side effects
        if os.environ.get("PYTHONHASHSEED", "random") in ("", "random"):
            flags["PYTHONHASHSEED"] = _HASH_SEED
        if sys.flags.optimize:
            flags["PYTHONOPTIMIZE"] = str(sys.flags.optimize)
        with processes.launching:
            link = Link()
            process = import_loky().backend.process.LokyProcess(
                target=main, args=(link.far_socket,), daemon=True, env=variables | flags
            )
            with _standard_streams():
                _start_without_ctrl_c(process.start)
            handle = self._memory.handle
            name, files = (handle, []) if isinstance(handle, str) else (None, [handle])
            welcome = Parcel(pickle.dumps((name, variables)), (), files + link.far_lifeline)
            link.channel.post(server.WELCOME, welcome, worker, size)
            link.connect(process.pid, partial(_exit_code, process))
            try:
                link.channel.flush()
            except ConnectionError:
                pass  # the first loop finds it dead
        self.settings[worker], self._exported[worker] = None, {}
        return link

    def stop(self) -> None:
        if os.getpid() == self.pid:
            links, self.links = self.links, [None] * len(self.links)
            dismiss([link for link in links if link], wait=True)


def _exit_code(process: Any) -> int | None:
    """loky never notices an end if the program reaps all its children by itself."""
    code: int | None = process.exitcode
    if code is None and sys.platform != "win32":
        try:
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return process.exitcode or 0  # another thread may just have asked loky
    return code


@contextmanager
def _standard_streams() -> Iterator[None]:
    """loky flushes them, and in a program without a console they are None."""
    absent = [name for name in ("stdout", "stderr") if getattr(sys, name) is None]
    vars(sys).update({name: io.StringIO() for name in absent})
    try:
        yield
    finally:
        vars(sys).update(dict.fromkeys(absent))


def _start_without_ctrl_c(start: Callable[[], None]) -> None:
    """The child inherits the blocked signal, and unblocks it once it has a handler."""
    if sys.platform == "win32":
        start()
        return
    from multiprocessing import resource_tracker as standard_tracker

    # Starting one would unblock the signal.
    for tracker in standard_tracker, import_loky().backend.resource_tracker:
        tracker.ensure_running()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@cache
def _stop_crews_at_exit() -> None:
    """Registered after multiprocessing's own handler, which waits for children, to run first."""
    import multiprocessing.util  # noqa: F401  # it registers that, which would also kill them

    atexit.register(_stop_crews)


def _stop_crews() -> None:
    for crew in _crews.members():
        crew.stop()


class CrewSession(LocalSession):
    name = "cluster"

    def __init__(self, work: Work, workers: int, lease: Callable[[], Lease]) -> None:
        shipment = Shipment(work)
        self._job = shipment.pack_job()  # first, so that no worker starts for a body that fails
        patches = shipment.pack_patches(_sources.patches(work.capture.names))
        self._settings = take_snapshot()
        self._crew, self._give_back = lease()
        chosen = self._crew.choose_patches(patches, work)
        self._patches = Parcel(pickle.dumps(chosen)) if chosen else None
        super().__init__(work, shipment, self._crew.links, self._crew.boards[:workers])
        if work.job.is_quick and self.links[0]:  # it loads while its chunk is being cut
            self.enlist(0)
            self.flush(0)

    def launch(self, worker: int) -> Link:
        return self._crew.launch(worker)

    def brief(self, worker: int, link: Link) -> None:
        if self._crew.settings[worker] is not self._settings:
            self._crew.settings[worker] = self._settings
            link.channel.post(server.SETTINGS, Parcel(pickle.dumps(self._settings)))
        self._crew.post_exports(worker, link)
        if self._patches:
            link.channel.post(server.PATCHES, self._patches)
        link.channel.post(server.JOB, self._job, self.size, self.work.job.displays)

    def explain_failed_start(self) -> str:
        """A worker's first words go to the terminal, if there is one. Have them said again."""
        import subprocess

        code = f"import loky, sys; sys.path[:] = {sys.path!r}; import parloop.workers.lasting"
        try:
            run = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=30)
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
        return os.fsdecode(run.stdout + run.stderr)

    def release(self) -> None:
        self._give_back(self._crew)


Lease = tuple[Crew, Callable[[Crew], None]]
