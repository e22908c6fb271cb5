"""Whether a copy of this process can be trusted to work. Each check gives a reason if not.

A fork copies only the calling thread. Locks that other threads hold stay locked in the child, and
thread pools wait there for threads that do not exist.
"""

import os
import re
import sys
import threading
import time
from typing import Final

from parloop.core import threads
from parloop.core.values import library_of

_HARMLESS_PYTHON_THREADS: Final = frozenset({"ipykernel", "IPython", "tqdm"})
_HARMLESS_NATIVE_THREADS: Final = ("ZMQbg/", "jemalloc_bg_thd")
_DEADLY_NATIVE_THREADS: Final = {
    r"polars-\d|async-executor": "polars",  # its pools; merely importing it starts another thread
    "rayon": "a Rust thread pool",
    "cuda": "CUDA",
}
_known_native_thread: tuple[str, str] | None = None  # found by an earlier fork


def hopeless() -> str | None:
    """Reasons for which even `backend="fork"` is refused."""
    if sys.platform != "linux":
        return "forking is only safe on Linux"
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return "CUDA has been started, and does not survive a fork"
    if (jax := sys.modules.get("jax._src.xla_bridge")) and jax.backends_are_initialized():
        return "JAX has been started, and does not survive a fork"
    if not sys.modules.keys().isdisjoint(("polars", "cupy", "numba", "tensorflow")):
        for name in map(_thread_name, _tasks()):
            for pattern, owner in _DEADLY_NATIVE_THREADS.items():
                if name and re.match(pattern, name):
                    return f"{owner} has started threads, and would hang in a forked worker"
    return None


def doubts_before_fork() -> str | None:
    """Reasons for which "auto" does not try."""
    current = threading.current_thread()
    for thread in threading.enumerate():
        if thread is not current and not _is_harmless(thread):
            return f"the thread {thread.name!r} is running, and may hold a lock"
    if _has_numba_on_openmp():
        return "Numba has run parallel code on GNU OpenMP, and would end a forked worker"
    if _known_native_thread and _thread_name(_known_native_thread[0]) == _known_native_thread[1]:
        return _blame(_known_native_thread[1])
    return None


def doubts_after_fork() -> str | None:
    """Only now can native threads be counted: OpenBLAS, which is safe, has just ended its own."""
    global _known_native_thread
    for pause in 0.0002, 0.001, 0.005, 0.02, 0:  # a thread is listed as it starts and ends, too
        tasks = _tasks()
        known = {*threads.native_ids, *(thread.native_id for thread in threading.enumerate())}
        strangers = [
            (task, name)
            for task in tasks
            if int(task) not in known
            and (name := _thread_name(task)) is not None
            and not name.startswith(_HARMLESS_NATIVE_THREADS)
        ]
        if len(strangers) == _numexpr_threads() or not strangers:
            return None
        time.sleep(pause)
    _known_native_thread = strangers[0]
    return _blame(strangers[0][1])


def _has_numba_on_openmp() -> bool:
    try:
        return "numba" in sys.modules and sys.modules["numba"].threading_layer() == "omp"
    except ValueError, AttributeError:  # nothing parallel has run, or it is still being imported
        return False


def _numexpr_threads() -> int:
    """pandas imports it wherever it is installed. It starts its threads anew after a fork."""
    count = getattr(sys.modules.get("numexpr"), "get_num_threads", int)()
    return count if count > 1 else 0


def _tasks() -> set[str]:
    """Linux may pass over a thread if another ends during the listing, so it is repeated."""
    found: set[str] = set()
    for _ in range(5):
        listed = set(os.listdir("/proc/self/task"))
        if listed == found:
            break
        found = listed
    return found


def _blame(name: str) -> str:
    return f"a compiled library is running a thread ({name!r}) that may not survive a fork"


def _is_harmless(thread: threading.Thread) -> bool:
    if library_of(type(thread)) in _HARMLESS_PYTHON_THREADS:
        return True
    # Two of the kernel's are plain threads, and only their target tells whose they are.
    target = getattr(thread, "_target", None)
    return str(getattr(target, "__module__", "")).startswith("ipykernel.")


def _thread_name(task: str) -> str | None:
    try:
        with open(f"/proc/self/task/{task}/comm", "rb") as file:
            return os.fsdecode(file.read()).strip()
    except OSError:
        return None
