"""Dividing the cores among the workers' BLAS, OpenMP and similar thread pools."""

import ctypes
import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Final, NamedTuple

from parloop.workers.symbols import address_of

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
_LIMIT: Final = "blas_cpu_number"


def capping_variables(cap: int, environment: Mapping[str, str]) -> dict[str, str]:
    """For libraries that are yet to be loaded. A lower limit of the user's stands."""
    limits = {name: environment.get(name, "") for name in _VARIABLES}
    if "numba" in sys.modules:  # it refuses to go on if this changes after its threads start
        del limits["NUMBA_NUM_THREADS"]
    return {
        name: limit if limit.isdigit() and 0 < int(limit) < cap else str(cap)
        for name, limit in limits.items()
    }


class Pool(NamedTuple):
    controller: Any  # threadpoolctl's
    variable: ctypes.c_int | None  # in which OpenBLAS keeps its limit


def loaded_pools() -> list[Pool]:
    """On Linux. Libraries come with imports, which prompt a rescan."""
    return _scan(len(sys.modules))


@lru_cache(maxsize=1)
def _scan(module_count: int) -> list[Pool]:
    with open("/proc/self/maps", "rb") as file:
        libraries = file.read()
    # Importing threadpoolctl would be a quarter of a small script's time.
    if not any(name in libraries for name in (b"blas", b"omp", b"mkl", b"blis")):
        return []
    from threadpoolctl import ThreadpoolController

    controllers = ThreadpoolController().lib_controllers
    return [Pool(found, _variable_of(found, libraries)) for found in controllers]


def _variable_of(controller: Any, memory_map: bytes) -> ctypes.c_int | None:
    """OpenBLAS's public setter would first restart its threads, which then spin on a core."""
    if controller.internal_api != "openblas" or controller.threading_layer != "pthreads":
        return None
    if hasattr(controller.dynlib, _LIMIT):
        return ctypes.c_int.in_dll(controller.dynlib, _LIMIT)
    address = address_of(_LIMIT.encode(), controller.filepath, memory_map)  # NumPy's hides it
    variable = ctypes.c_int.from_address(address) if address else None
    is_right = variable is not None and controller.get_num_threads() == variable.value
    return variable if is_right else None


def pause_openmp(pools: list[Pool]) -> None:
    """End GNU OpenMP's idle threads: a forked child would wait for them for ever."""
    for controller, _ in pools:
        if controller.prefix == "libgomp" and hasattr(controller.dynlib, "omp_pause_resource_all"):
            controller.dynlib.omp_pause_resource_all(1)


def cap_after_fork(pools: list[Pool], cap: int) -> None:
    for controller, variable in pools:
        if variable is not None:
            variable.value = min(variable.value, cap)
        elif (controller.get_num_threads() or 0) > cap:
            controller.set_num_threads(cap)
    if (numexpr := sys.modules.get("numexpr")) and numexpr.get_num_threads() > cap:
        numexpr.set_num_threads(cap)
