"""What is known of a loop's inputs before any is read: how many, and which are in memory."""

import sys
from math import prod
from typing import Any, NamedTuple

from parloop.engine.plan import Level
from parloop.engine.sources import Source, common_length
from parloop.engine.tables import Repeated
from parloop.engine.unwrapping import pools_behind, table_behind


class Layout(NamedTuple):
    length: int | None
    tables: list[Any]
    is_indexed: bool = False  # each variable has a table, with its value for every iteration
    spans: tuple[int, ...] = ()  # if so, the iterations in one loop of each inner level
    passed_over: Source | None = None  # an iterator, for which its table stands in


def lay_out(levels: tuple[Level, ...], reads_ahead: bool, is_streamed: bool) -> Layout:
    sources = [source for level in levels for source in level.sources]
    lengths = [common_length(lv.sources, [s.length for s in lv.sources]) for lv in levels]
    is_filtered = any(level.filters for level in levels)
    length = None if is_filtered or None in lengths else prod(n or 0 for n in lengths)
    if not reads_ahead:
        return Layout(length, [])
    by_level = [[source.table() for source in level.sources] for level in levels]
    tables = [table for own in by_level for table in own if table is not None]
    if not is_filtered and len(tables) == len(sources):
        return _indexed(levels, by_level) or Layout(length, tables)
    # A stream's consumer may add to the list behind an iterator, or take items from it.
    is_alone = len(sources) == 1 and not (is_filtered or is_streamed)
    if is_alone and (table := table_behind(sources[0].values)) is not None:
        return Layout(len(table), [table], is_indexed=True, passed_over=sources[0])
    pools = [pool for source in sources for pool in pools_behind(source.values) or ()]
    return Layout(length, tables + pools)


def _indexed(levels: tuple[Level, ...], by_level: list[list[Any]]) -> Layout | None:
    # A grouped frame may have more groups than it says, or fewer.
    lengths = [
        common_length(level.sources, list(map(len, tables))) or 0
        for level, tables in zip(levels, by_level)
    ]
    length, *spans = (prod(lengths[depth:]) for depth in range(len(levels)))
    if not spans:
        return Layout(length, by_level[0], is_indexed=True)
    if not 0 < length <= sys.maxsize:  # an empty inner loop still gives a result
        return None
    tables = [Repeated(t, each, length) for own, each in zip(by_level, [*spans, 1]) for t in own]
    return Layout(length, tables, is_indexed=True, spans=tuple(spans))
