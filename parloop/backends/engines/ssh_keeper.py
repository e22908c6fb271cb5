"""Runs on each SSH host for as long as the cluster does, sent there as source.

It reads one line of JSON, reports on the host, and writes the keys. When its input ends, because
the cluster was stopped or the caller died, it ends the cluster's processes and removes the keys.
"""

import json
import os
import shutil
import signal
import sys
from importlib.util import find_spec


def keep() -> None:
    order = json.loads(sys.stdin.readline())
    folder = order["folder"]
    missing = [name for name in order["packages"] if find_spec(name) is None]
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)  # hosts may share a file system
        status = os.lstat(folder)
        if status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise PermissionError(f"{folder} is not private")
        os.umask(0o077)
        for name, text in order["files"].items():
            with open(os.path.join(folder, name), "w") as file:
                file.write(text)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        print(json.dumps({"python": sys.version_info[:2], "missing": missing}), flush=True)
        sys.stdin.read()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        if not missing:
            end_processes(folder)


def end_processes(folder: str) -> None:
    """Only this cluster's processes have the folder's random name on their command line."""
    import psutil

    ours = []
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        try:
            if "distributed.cli.dask_spec" in words and any(folder in word for word in words):
                ours += [process, *process.children(recursive=True)]
        except psutil.Error:
            pass
    for process in ours:
        try:
            process.kill()
        except psutil.Error:
            pass


if __name__ == "__main__":
    keep()
