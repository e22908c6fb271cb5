"""What the argument of `.combine` or `.multicombine` means."""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Set
from functools import partial
from typing import Any, Final, NamedTuple

from parloop.core.accumulators import (
    Accumulator,
    AsList,
    Batches,
    Collect,
    Fold,
    Runs,
    SumFold,
    flatten,
)
from parloop.core.arithmetic import LEAF, Extreme, builtin_rule
from parloop.core.binding import signature_of
from parloop.core.regroup import Associative, Rule
from parloop.core.stacking import bind, concatenate
from parloop.core.values import ATOMS, MISSING

_STACKING: Final[dict[str, Callable[[Runs], Any]]] = {
    "c": concatenate,
    "rbind": partial(bind, name="rbind"),
    "cbind": partial(bind, name="cbind"),
}
_PLAIN_NUMBERS: Final = frozenset({int, float, bool})
_NAMES: Final = (*_STACKING, "+", "*", "min", "max")


class Combiner(NamedTuple):
    accumulator: Callable[[Any], Accumulator]
    init: Any = MISSING
    rule: Rule | None = None  # how workers may reduce
    keeps_results: bool = False
    name: str | None = None
    hashes_results: bool = False

    def at_once(self, values: list[Any]) -> Any:
        """A short inner loop's result without an accumulator, or MISSING if it takes one."""
        if self is AS_LIST:
            return values
        is_sum = self.name == "+" and self.init is MISSING and len(values) < LEAF
        return sum(values) if is_sum and _PLAIN_NUMBERS.issuperset(map(type, values)) else MISSING

    def start(self) -> Accumulator:
        if self.init is MISSING or type(self.init) in ATOMS:
            return self.accumulator(self.init)
        from copy import deepcopy

        return self.accumulator(deepcopy(self.init))


AS_LIST: Final = Combiner(AsList, keeps_results=True)


def combiner(how: Any, init: Any, associative: bool) -> Combiner:
    if named := _by_name_or_whole_list(how, init):
        return named
    if _required_arguments(how) != 2:
        name = getattr(how, "__name__", "f")
        hint = f' For the built-in combiner, write .combine("{name}").' if name in _NAMES else ""
        raise TypeError(
            f"The signature of {name} does not tell how to combine with it. Use .final({name}) to "
            f"call it once with the list of results, .multicombine({name}) to pass results as "
            f"separate arguments, or .combine(lambda a, b: {name}(a, b)) to fold pairs.{hint}"
        )
    rule = Associative(how) if associative else None
    return Combiner(partial(Fold, how, rule=rule), init, rule)


def multicombiner(how: Any, init: Any, limit: int) -> Combiner:
    if named := _by_name_or_whole_list(how, init):
        return named
    signature = signature_of(how)
    if signature and not signature.takes_args and len(signature.positional) < limit:
        raise TypeError(
            f".multicombine passes up to {limit} results at once, but the function takes "
            f"{len(signature.positional)}. Write it as `lambda *results: ...`, or use .combine."
        )
    return Combiner(partial(Batches, how, limit=limit), init)


def _by_name_or_whole_list(how: Any, init: Any) -> Combiner | None:
    if isinstance(how, str) and how in _NAMES:
        return _by_name(how, init)._replace(name=how)
    if not callable(how):
        problem = ValueError if isinstance(how, str) else TypeError
        names = ", ".join(f'"{name}"' for name in _NAMES)
        raise problem(f"Unknown combiner {how!r}. Use a function, or one of {names}.")
    is_container = isinstance(how, type) and issubclass(how, Collection)
    if not is_container and _required_arguments(how) != 1:
        return None

    def finish(runs: Runs) -> Any:
        results = flatten(runs)
        if is_container and isinstance(init, how):
            results[:1] = results[0].items() if isinstance(init, Mapping) else results[0]
        return how(results)

    hashes = is_container and issubclass(how, Set | Counter)
    return Combiner(partial(Collect, finish), init, keeps_results=True, hashes_results=hashes)


def _by_name(name: str, init: Any) -> Combiner:
    if name in _STACKING:
        return Combiner(partial(Collect, _STACKING[name]), init, keeps_results=True)
    rule = builtin_rule(name, init)
    if name == "+":
        return Combiner(partial(SumFold, rule=rule), init, rule)
    if name == "*":
        return Combiner(partial(Fold, operator.mul, rule=None, empty=1), init)
    return Combiner(partial(Fold, Extreme(name).pick, rule=rule), init, rule)


def _required_arguments(function: Callable[..., Any]) -> int | None:
    if isinstance(inputs := getattr(function, "nin", None), int):  # a NumPy ufunc
        return inputs
    signature = signature_of(function)
    if signature is None or (signature.takes_args and len(signature.required) < 2):
        return None
    return len(signature.required)
