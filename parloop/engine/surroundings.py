"""Noticing that an iterator or filter changes the folder or environment that the body runs in."""

import os
from collections.abc import Iterator, Set
from typing import Any, Final

from parloop.core.errors import CaptureError

_CHANGES: Final = {"chdir": "the working directory", "environ": "os.environ"}


def surroundings_among(names: Set[str]) -> list[str]:
    """Only what the user's code names is watched: what a library sets is its own affair."""
    return [name for name in _CHANGES if name in names]


def unless_changed(name: str, rows: Iterator[Any]) -> Iterator[Any]:
    """A change that is undone before the next row, as by a `with` block, does no harm."""
    from parloop.workers.setting_table import read_directory, read_environment

    read = read_directory if name == "chdir" else read_environment
    before = read(os)
    for row in rows:
        if read(os) != before:
            raise CaptureError(
                f"The code that makes or filters the inputs changes {_CHANGES[name]}, which "
                "workers would not see. Make that change in the body, or before the loop."
            )
        yield row
        before = read(os)  # a combiner or a stream's consumer has run
