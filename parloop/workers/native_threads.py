"""Dividing the cores among the workers' BLAS, OpenMP and similar thread pools."""

import ctypes
import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Final

_VARIABLES: Final = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
)


def capping_variables(cap: int, environment: Mapping[str, str]) -> dict[str, str]:
    """For libraries that are yet to be loaded. A lower limit of the user's stands."""
    limits = {name: environment.get(name, "") for name in _VARIABLES}
    if "numba" in sys.modules:  # it refuses to go on if this changes after its threads start
        del limits["NUMBA_NUM_THREADS"]
    return {
        name: limit if limit.isdigit() and 0 < int(limit) < cap else str(cap)
        for name, limit in limits.items()
    }


def loaded_pools() -> list[Any]:
    """threadpoolctl's controllers, on Linux. Libraries come with imports, which prompt a rescan."""
    return _scan(len(sys.modules))


@lru_cache(maxsize=1)
def _scan(module_count: int) -> list[Any]:
    with open("/proc/self/maps", "rb") as file:
        libraries = file.read()
    # Importing threadpoolctl would be a quarter of a small script's time.
    if not any(name in libraries for name in (b"blas", b"omp", b"mkl", b"blis")):
        return []
    from threadpoolctl import ThreadpoolController

    controllers: list[Any] = ThreadpoolController().lib_controllers
    return controllers


def pause_openmp(pools: list[Any]) -> None:
    """End GNU OpenMP's idle threads: a forked child would wait for them for ever."""
    for pool in pools:
        if pool.prefix == "libgomp" and hasattr(pool.dynlib, "omp_pause_resource_all"):
            pool.dynlib.omp_pause_resource_all(1)


def cap_after_fork(pools: list[Any], cap: int) -> None:
    for pool in pools:
        if (pool.get_num_threads() or 0) <= cap:
            continue
        is_plain_openblas = pool.internal_api == "openblas" and pool.threading_layer == "pthreads"
        if is_plain_openblas and hasattr(pool.dynlib, "blas_cpu_number"):
            # The public setter would first restart all of its threads, which then spin on a core.
            ctypes.c_int.in_dll(pool.dynlib, "blas_cpu_number").value = cap
        else:
            pool.set_num_threads(cap)
