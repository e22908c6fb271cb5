"""Bodies that use deferred annotations, type parameters, templates and newer library calls."""

import dataclasses
import functools
import heapq
import inspect
import typing
from concurrent.futures import InterpreterPoolExecutor
from functools import Placeholder, partial

import pytest

import parloop
from parloop import BackendError, CaptureError, foreach

if typing.TYPE_CHECKING:
    from numbers import Number


def double(x: Number, factor: Number = 2) -> Number:
    return x * factor


@dataclasses.dataclass
class Scale:
    factor: Number

    def __call__(self, x: Number) -> Number:
        return x * self.factor


class Point(typing.NamedTuple):
    x: Number


class Options(typing.TypedDict):
    factor: Number


@functools.wraps(double)
def decorated(*args, **kwargs):
    return double(*args, **kwargs)


@pytest.mark.parametrize(
    "body",
    [
        double,
        partial(double, factor=2),
        Scale(2),
        Scale(2).__call__,
        decorated,
        functools.cache(double),
        Point,
        lambda x: Options(factor=x),
    ],
)
@pytest.mark.filterwarnings("ignore::parloop.ParloopWarning")
def test_annotations_may_name_what_only_a_type_checker_imports(backend, body):
    assert foreach(x=range(3)).dopar(body) == [body(x) for x in range(3)]


@pytest.mark.parametrize("name", parloop.__all__)
def test_the_signatures_of_public_names_can_be_shown(name):
    public = getattr(parloop, name)
    members = vars(public).values() if isinstance(public, type) else [public]
    for function in filter(inspect.isfunction, members):
        assert str(inspect.signature(function)).startswith("(")


def test_type_parameters_and_aliases(script, backend):
    source = """
        from dataclasses import dataclass
        from parloop import foreach
        type Pair[T] = tuple[T, T]
        type Tree = int | list[Tree]
        @dataclass
        class Box[T: int]:
            content: Pair[T]
            rest: Tree = 0
        def pack[T: Unknown, *Ts, **P](x: T, tree: Tree = 0) -> Box[T]:
            return Box[int]((x, x)), str((pack.__type_params__, Tree.__value__, Pair[int])), Tree
        for loop in foreach(range(3)), foreach(range(3)).checkpoint("done"):
            print(loop.dopar(pack) == [pack(x) for x in range(3)])
    """
    assert script(source, backend=backend.name) == "True\nTrue"


def test_template_strings(backend):
    unit = "kg"
    results = foreach(text=(t"{n:3} {unit}" for n in range(3))).dopar(
        lambda text: t"{text.values[0] + 1} {text.interpolations[0].format_spec} {unit}"
    )
    assert [result.values for result in results] == [(n + 1, "3", "kg") for n in range(3)]


def test_a_partial_with_a_placeholder(backend):
    def put(value, into):
        into.append(value)

    def put_second(scale, into, value):
        into.append(value * scale)

    assert foreach(range(4)).dopar(partial(pow, Placeholder, 2)) == [0, 1, 4, 9]
    assert foreach(x=range(3)).dopar(partial(double, Placeholder, 3)) == [0, 3, 6]
    out, later = [], partial(put_second, Placeholder, Placeholder, 1)
    for body in partial(put, Placeholder, out), lambda i: later(i, out):
        with pytest.raises(CaptureError, match="writes to"):
            foreach(range(4)).dopar(body)


def test_writes_by_newer_calls_are_seen():
    heap, buffer = [], bytearray(4)
    for body in lambda i: heapq.heappush_max(heap, i), lambda i: buffer.resize(i):
        with pytest.raises(CaptureError, match=r"writes to `(heap|buffer)`"):
            foreach(range(4)).dopar(body)


def test_a_strict_map_reports_unequal_lengths(backend):
    with pytest.raises(ValueError, match="shorter"):
        foreach(map(pow, range(3), range(2), strict=True)).dopar(abs)


def test_a_pool_of_interpreters_is_refused():
    with InterpreterPoolExecutor(2) as pool, pytest.raises(BackendError, match='"cluster"'):
        foreach(range(4)).dopar(abs, backend=pool)
