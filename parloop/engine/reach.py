"""Where the search for captured objects starts: the body, and some of the inputs."""

import sys
from collections.abc import Iterator
from itertools import chain
from types import FunctionType
from typing import Any, Final

from parloop.core.binding import Binding, signature_of
from parloop.core.errors import CaptureError
from parloop.core.regroup import Associative, Rule
from parloop.core.values import ATOMS, SENTINELS
from parloop.engine.input_generators import recurring_in
from parloop.engine.plan import Plan
from parloop.engine.sources import Source
from parloop.transport import lazy_imports
from parloop.transport.capture import MOST_GENERATORS, Capture
from parloop.transport.contents import parts_of, samples_of
from parloop.transport.generators import global_generator_module
from parloop.transport.input_code import Inputs
from parloop.transport.lost_work import may_return_nothing
from parloop.transport.writes import Writes

_SAMPLES: Final = 32


def rule_for_workers(plan: Plan) -> Rule | None:
    """None if the caller must combine: also for a function that draws, writes or uses a handle."""
    rule = None if plan.is_labeled or plan.checkpoint else plan.levels[-1].combiner.rule
    if type(rule) is Associative:
        capture = Capture([("self", rule.function)])
        if capture.generators or capture.handles or Writes(rule.function, capture).found:
            return None
    return rule


def capture_of(plan: Plan, body: Any, rule: Rule | None) -> Capture:
    lazy_imports.forget_failures()
    sources = [source for level in plan.levels for source in level.sources]
    collections = [(source.label, items) for source in sources for items in source.collections()]
    is_nested = len(plan.levels) > 1
    inputs = Inputs([_samples(items) for _, items in collections], are_repeated=is_nested)
    combiners = [rule.function] if type(rule) is Associative else []
    bystanders = chain(_bystanders(plan), _formulas(sources), combiners)
    capture = Capture(_roots(plan, body), bystanders, inputs)
    for label, items in collections:
        capture.add_generators(label.strip("`"), recurring_in(items, capture, is_nested))
    return capture


def capture_without_input_code(plan: Plan, body: Any) -> Capture:
    """For a checkpoint, which must not depend on a sample. That code is in each input's key."""
    return Capture(_roots(plan, body), _bystanders(plan))


def _samples(items: Any) -> list[Any]:
    """Functions are less alike than data is."""
    if type(items) in (list, tuple) and items and callable(items[0]):
        return [*items[:_SAMPLES], *samples_of(items[_SAMPLES:])]
    return samples_of(items)


def _roots(plan: Plan, body: Any) -> Iterator[tuple[str, Any]]:
    """An input that several iterations get is as good as captured."""
    yield "self", body
    yield from plan.exports.items()
    for level in plan.levels:
        for source in level.sources:
            name, values = source.label.strip("`"), source.values
            if type(values) is range:
                continue
            yield from ((name, value) for value in source.repeated_values())


def _bystanders(plan: Plan) -> Iterator[Any]:
    """Inputs may be formulas or functions, which bring captured variables of their own."""
    yield from plan.setup.values()
    for level in plan.levels:
        for source in level.sources:
            if type(source.values) in (list, tuple):
                for value in source.values[:_SAMPLES]:
                    if type(value) in (str, FunctionType) or type(value) in SENTINELS:
                        yield value
                    elif type(value) not in ATOMS:
                        yield type(value)


def _formulas(sources: list[Source]) -> Iterator[str]:
    """Those in a dict, a column or a record."""
    for source in sources if sys.modules.keys() & {"patsy", "formulaic"} else ():
        for item in source.first_items(_SAMPLES):
            parts = item, *parts_of(item, into_libraries=False)
            yield from (part for part in parts if type(part) is str and "~" in part)


def first_inputs(plan: Plan, body: Any, binding: Binding) -> dict[str, Any]:
    """By parameter, an input that the caller holds on to and so could expect to see changed."""
    sources = [source for level in plan.levels for source in level.sources]
    if ATOMS.issuperset(type(source.values) for source in sources) or not may_return_nothing(body):
        return {}
    row = [next(iter(source.first_items(1)), None) for source in sources]
    if ATOMS.issuperset(map(type, row)) or not (signature := signature_of(body)):
        return {}
    if binding.unpack is not None and type(row[binding.positional[binding.unpack]]) is not tuple:
        return {}  # unpacking it might use it up
    extras = [None] * len(plan.setup)
    given = binding.adapt(
        lambda *args, **named: dict(zip(signature.positional, args), **named), extras
    )
    return {name: value for name, value in given(*row).items() if type(value) not in ATOMS}


def generators_in_use(capture: Capture, is_threaded: bool) -> list[Any]:
    """A SciPy distribution holds NumPy's global generator even if only its density is wanted."""
    generators = [
        generator
        for reach, generator in capture.generators
        if not (is_threaded and reach.is_thread_local)
        if "rvs" in capture.names
        or not (reach.library_depth and global_generator_module(generator))
    ]
    if len(generators) > MOST_GENERATORS:
        raise CaptureError(
            f"The body can reach more than {MOST_GENERATORS} random generators, such as "
            f"`{capture.generators[-1][0].label}`. Give each iteration its own as a variable of "
            "the loop, foreach(rng=generators), or use .seed(n) and parloop.rng()."
        )
    return generators
