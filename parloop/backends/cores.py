"""How many cores this process may use."""

import math
import os
import sys
from functools import cache

from parloop.backends.quiet_loky import import_loky


def detect_cores() -> int:
    """The cores that this process may use, given its affinity and its cgroup's quota."""
    if sys.platform != "linux":
        return int(import_loky().cpu_count())
    # loky takes longer to import than a small script to run, and sees only the topmost cgroup.
    return max(1, min(len(os.sched_getaffinity(0)), _own_quota() or sys.maxsize))


@cache
def _own_quota() -> int | None:
    return cgroup_quota(_read("/proc/self/cgroup"), "/sys/fs/cgroup")


def cgroup_quota(memberships: str, mount: str) -> int | None:
    """The tightest limit on the way from the process's own cgroup to the top, in whole cores."""
    quotas = []
    for line in memberships.splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        parts = path.rstrip("/").split("/")
        for depth in range(len(parts)):
            group = "/".join(parts[: depth + 1])
            if controllers:
                stem = f"{mount}/cpu{group}/cpu.cfs"
                limit = [_read(f"{stem}_quota_us"), _read(f"{stem}_period_us")]
            else:
                limit = _read(f"{mount}{group}/cpu.max").split()
            if len(limit) == 2 and limit[0].isdigit():
                quotas.append(math.ceil(int(limit[0]) / int(limit[1])))
    return min(quotas, default=None)


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read()).strip()
    except OSError:
        return ""
