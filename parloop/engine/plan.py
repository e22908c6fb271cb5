"""A loop as data: all that the `Loop` methods have been told."""

from collections.abc import Callable
from typing import Any, NamedTuple

from parloop.core.binding import Name
from parloop.core.combiners import AS_LIST, Combiner
from parloop.engine.sources import Source
from parloop.workers.job import Retries


class Level(NamedTuple):
    sources: tuple[Source, ...]
    filters: tuple[Callable[..., Any], ...] = ()  # each takes all the variables so far, in order
    combiner: Combiner = AS_LIST
    final: Callable[[Any], Any] | None = None


class Plan(NamedTuple):
    levels: tuple[Level, ...]
    names: tuple[Name, ...]  # of all levels' variables, outermost first
    errors: str = "stop"
    is_labeled: bool = False
    is_ordered: bool = True
    is_pinned: bool = False  # iteration n runs on worker n
    seed: int | None = None
    setup: dict[str, Callable[[], Any]] = {}  # noqa: RUF012  # replaced, never changed
    exports: dict[str, Any] = {}  # noqa: RUF012
    retries: Retries | None = None
    timeout: float | None = None
    checkpoint: tuple[str, str | None] | None = None  # path and version
    chunksize: int | None = None
    progress: bool | str | None = None
