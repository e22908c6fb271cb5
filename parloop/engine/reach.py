"""Where the search for captured objects starts: the body, and some of the inputs."""

from collections.abc import Iterator
from types import FunctionType
from typing import Any, Final

from parloop.core.binding import Binding, signature_of
from parloop.core.errors import CaptureError
from parloop.core.values import ATOMS, is_instance
from parloop.engine.plan import Plan
from parloop.engine.sources import Source
from parloop.transport.capture import MOST_GENERATORS, Capture
from parloop.transport.contents import contents_of, sampled_contents
from parloop.transport.generators import global_generator_module, is_generator

_SAMPLES: Final = 32
# A fitted model or a distribution may hold a generator that only these draw from.
_DRAWING_METHODS: Final = ("fit", "fit_predict", "fit_transform", "rvs", "sample", "split")


def capture_of(plan: Plan, body: Any) -> Capture:
    capture = Capture(_roots(plan, body), _bystanders(plan))
    into_libraries = not capture.names.isdisjoint(_DRAWING_METHODS)
    for level in plan.levels:
        for source in level.sources:
            if type(source.values) is not range:
                found = _recurring(source, len(plan.levels) > 1, into_libraries)
                capture.add_generators(source.label.strip("`"), found)
    return capture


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


def _recurring(source: Source, is_nested: bool, into_libraries: bool) -> Iterator[Any]:
    """The generators that several iterations get. If a sample has any, all items are searched."""
    for items in source.collections():
        if any(map(is_generator, sampled_contents(items, into_libraries))):
            fence = {id(item) for item in items if not is_generator(item)}  # they may be linked
            seen: set[int] = set()
            for item in items:
                for generator in filter(is_generator, contents_of(item, into_libraries, fence)):
                    is_again = is_nested or id(generator) in seen
                    if is_again and not global_generator_module(generator):
                        yield generator
                    seen.add(id(generator))


def _bystanders(plan: Plan) -> Iterator[Any]:
    """Inputs may be formulas or functions, which bring captured variables of their own."""
    yield from plan.setup.values()
    for level in plan.levels:
        for source in level.sources:
            if type(source.values) in (list, tuple):
                for value in source.values[:_SAMPLES]:
                    if type(value) in (str, FunctionType):
                        yield value
                    elif type(value) not in ATOMS:
                        yield type(value)


def first_inputs(plan: Plan, body: Any, binding: Binding) -> dict[str, Any]:
    """By parameter, an input that the caller holds on to and so could expect to see changed."""
    sources = [source.values for level in plan.levels for source in level.sources]
    if ATOMS.issuperset(map(type, sources)):
        return {}
    held = {
        number: values[0]
        for number, values in enumerate(sources)
        if (type(values) in (list, tuple) or is_instance(values, "numpy", "ndarray"))
        and len(values)
        and type(values[0]) not in ATOMS
    }
    signature = signature_of(body) if held and binding.unpack is None else None
    taken = [*zip(signature.positional, binding.positional), *binding.keywords] if signature else ()
    return {name: held[number] for name, number in taken if number in held}


def generators_in_use(capture: Capture) -> list[Any]:
    """A SciPy distribution holds NumPy's global generator even if only its density is wanted."""
    generators = [
        generator
        for reach, generator in capture.generators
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
