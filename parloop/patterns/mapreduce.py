"""MapReduce, as in RHadoop."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sized
from itertools import chain, count, islice
from typing import Any, Final

from parloop import Loop, chunks, foreach

Groups = dict[Any, list[Any]]  # each key's values in input order, some perhaps already reduced
Pairs = Iterator[tuple[Hashable, Any]]

_BATCHES: Final = 256  # fixed, so that the rounding of sums does not depend on the workers
_PAIRS_BETWEEN_REDUCTIONS: Final = 1 << 18
_PLAIN_NUMBERS: Final = frozenset({int, float, bool})


def mapreduce(
    items: Iterable[Any] | Loop[Any],
    map: Callable[..., Any],
    reduce: str | Callable[[Any, list[Any]], Any],
) -> dict[Any, Any]:
    """Group the key and value pairs that ``map(item)`` yields, and reduce each key's values.

    ``reduce`` is a combiner's name or ``fn(key, values)``. Keys are in order of first appearance.
    """
    if not callable(map):
        raise TypeError(f"map must be a function that yields (key, value) pairs, not {map!r}.")
    if not callable(reduce):
        foreach(()).combine(reduce)  # an unknown name is refused before any work
    name = reduce if isinstance(reduce, str) else None

    if isinstance(items, Loop):
        loop = items

        @functools.wraps(map)
        def body(*positional: Any, **named: Any) -> Groups:
            return _grouped(name, _pairs(map(*positional, **named)))
    else:
        foreach(items)
        loop = foreach(
            items=chunks(items, count=_BATCHES)
            if isinstance(items, Sized)
            else _growing_batches(items)
        )

        def body(items: Iterable[Any]) -> Groups:  # type: ignore[misc]
            return _grouped(name, chain.from_iterable(_pairs(map(item)) for item in items))

    merged = loop.combine(functools.partial(_merged, name), associative=True).dopar(body)
    groups = _with_one_nan(_flattened(name, merged))
    if callable(reduce):
        return dict(zip(groups, foreach(list(groups), list(groups.values())).dopar(reduce)))
    return _finished(reduce, groups)


def _growing_batches(items: Iterable[Any]) -> Iterator[Any]:
    """A few items may each be slow, and want a worker of their own. Very many are not."""
    singles = (item for (item,) in chunks(items, size=1))
    for number in count():
        if not (batch := list(islice(singles, min(1 + number // 32, 2048)))):
            return
        yield batch


def _pairs(yielded: Any) -> Iterable[tuple[Hashable, Any]]:
    pairs: Iterable[tuple[Hashable, Any]]
    pairs = () if yielded is None else yielded.items() if isinstance(yielded, Mapping) else yielded
    if type(pairs) is tuple and len(pairs) == 2 and not all(type(pair) is tuple for pair in pairs):
        raise TypeError(f"map gave one pair, {pairs!r}. Yield it, or return a list of pairs.")
    return pairs


def _grouped(name: str | None, pairs: Iterable[tuple[Hashable, Any]]) -> Groups:
    counted, remaining = _leading_counts(iter(pairs)) if name == "+" else ({}, iter(pairs))
    groups = defaultdict(list, counted)
    is_spent = False
    while not is_spent:
        is_spent = True
        for key, value in islice(remaining, 1):
            groups[key].append(value)
            is_spent = False
        for key, value in islice(remaining, max(_PAIRS_BETWEEN_REDUCTIONS, 8 * len(groups))):
            groups[key].append(value)
        for values in groups.values() if name and not is_spent else ():
            if len(values) > 1:
                _shorten(name, values)
    return dict(groups)


def _leading_counts(pairs: Pairs) -> tuple[Groups, Pairs]:
    """The totals up to the first value that is no integer, and the rest. Lists would be slower."""
    counts: defaultdict[Hashable, int] = defaultdict(int)
    rest = pairs
    for key, value in pairs:
        if type(value) is not int:
            rest = chain([(key, value)], pairs)
            break
        counts[key] += value
    return {key: [total] for key, total in counts.items()}, rest


def _merged(name: str | None, left: Groups, right: Groups) -> Groups:
    for side in left, right:
        if isinstance(side, BaseException):
            raise side
    for key, values in right.items():
        if (earlier := left.setdefault(key, values)) is values:
            continue
        earlier += values
        if name and len(earlier) > 2:
            _shorten(name, earlier)
    return left


def _shorten(name: str | None, values: list[Any]) -> None:
    """Reduce early where the grouping changes no more than rounding. Other values wait."""
    first = values[0]
    if type(first) in _PLAIN_NUMBERS and type(values[-1]) in _PLAIN_NUMBERS:
        if name in ("+", "*", "min", "max") and _PLAIN_NUMBERS.issuperset(map(type, values)):
            values[:] = [_reduce_numbers(name, values)]
    elif (
        name in ("+", "min", "max")
        and len(values) > 16
        and str(getattr(first, "dtype", "")) in ("float64", "int64")
    ):
        kinds = {(type(value), getattr(value, "dtype", None)) for value in values}
        if len(kinds) == 1:
            values[:] = [_combine(name, values)]


def _reduce_numbers(name: str, values: list[Any]) -> Any:
    if name in ("+", "*"):
        return sum(values) if name == "+" else math.prod(values)
    return (
        [value for value in values if value != value] or [{"min": min, "max": max}[name](values)]
    )[0]


def _combine(name: str, values: list[Any]) -> Any:
    return foreach(values).combine(name).progress(False).do(lambda value: value)


def _finished(name: str, groups: Groups) -> dict[Any, Any]:
    totals: dict[Any, Any] = dict.fromkeys(groups)
    rest = {}
    for key, values in groups.items():
        if name in ("+", "*", "min", "max") and _PLAIN_NUMBERS.issuperset(map(type, values)):
            totals[key] = _reduce_numbers(name, values)
        else:
            rest[key] = values
    if rest:
        totals.update(
            zip(rest, foreach(list(rest.values())).dopar(functools.partial(_combine, name)))
        )
    return totals


def _flattened(name: str | None, result: Any) -> Groups:
    """The outer levels of a nested loop give lists of what their inner loops have merged."""
    if not isinstance(result, list):
        return _merged(name, result or {}, {})
    return functools.reduce(
        functools.partial(_merged, name), (_flattened(name, part) for part in result), {}
    )


def _with_one_nan(groups: Groups) -> Groups:
    """A missing key is one key, though no NaN equals another."""

    def canonical(key: Any) -> Any:
        if type(key) is tuple:
            return tuple(map(canonical, key))
        return math.nan if isinstance(key, float) and key != key else key

    if {str, int}.issuperset(map(type, groups)):
        return groups
    joined: Groups = {}
    for key, values in groups.items():
        joined.setdefault(canonical(key), []).extend(values)
    return joined
