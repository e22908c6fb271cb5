"""Long runs of alike records, which travel by column, against the plain loop."""

import pickle
import random
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import pytest

from parloop import foreach
from parloop.transport.compaction import compact

N = 700


@dataclass
class Point:
    x: object
    y: object = None


@dataclass(frozen=True, slots=True)
class Fixed:
    x: object
    y: object = None


class Mixed:
    __slots__ = ("__dict__", "__x")

    def __init__(self, x, y=None):
        self.__x, self.y = x, y


class Doubling:
    def __init__(self, x, y=None):
        self.x, self.y = x, y

    def __setattr__(self, name, value):
        super().__setattr__(name, (value, value))


class Managed:
    def __init__(self, x, y=None):
        vars(self).update(x=x, y=y)

    x = property(lambda self: vars(self)["x"])


class Forgetful(Point):
    def __getstate__(self):
        return {"x": self.x, "y": self.y}


class Empty:
    __slots__ = ()

    def __init__(self, x, y=None):
        pass


class Caching(Point):
    def __init__(self, x, y=None):
        super().__init__(x, y)
        self.first = self.kept if str(x).endswith("7") else None

    @cached_property
    def kept(self):
        return 1


MAKERS = {
    **{cls.__name__: cls for cls in (Point, Fixed, Mixed, Doubling, Managed, Forgetful, Empty)},
    "uneven attributes": Caching,
    "dict": lambda x, y: {"n": np.float32(1), "x": x, "y": y},
    "equal keys": lambda x, y: {"n": np.int8(1), str(x).endswith("7") or 1: y},
    "namespace": lambda x, y: SimpleNamespace(x=x, y=y),
    "with gaps": lambda x, y: None if "1" in str(x) else Point(x, y),
    "lists": lambda x, y: [Point(x, y) for _ in range(len(str(x)) % 4)],
    "tuple": lambda x, y: (np.float64(1), x, y),
    "uneven list": lambda x, y: [np.bool_(1), x, *[y] * str(x).endswith("7")],
}
FIELDS = [
    lambda n: n,
    lambda n: f"é {n}",
    lambda n: np.float64(n) if n % 50 else float(n),
    lambda n: np.uint8(n % 200),
    lambda n: np.arange(3) + n,
    lambda n: Point(n, np.float64(n)),
    lambda n: [n, {"a": n}],
    lambda n: 2**40 + n if n % 90 else None,
]


def described(value):
    """With each part's type, and the order of keys and attributes."""
    if isinstance(value, dict):
        return [(type(key), key, described(part)) for key, part in value.items()]
    if isinstance(value, list | tuple):
        return type(value), list(map(described, value))
    if type(value).__module__ in (__name__, "types"):
        return type(value), described(object.__getstate__(value))
    return repr(value)


@pytest.mark.parametrize("kind", MAKERS)
def test_records_arrive_as_they_were_both_ways(backend, kind):
    draw = random.Random(kind)
    for _ in range(3):
        first, second = draw.choices(FIELDS, k=2)

        def make(n, first=first, second=second):
            return MAKERS[kind](first(n), second(n))

        records = list(map(make, range(N)))
        expected = list(map(described, records))
        assert list(map(described, foreach(range(N)).chunksize(N).dopar(make))) == expected
        assert foreach(records).chunksize(200).dopar(described) == expected
        assert foreach(map(make, range(N))).chunksize(200).dopar(described) == expected


@pytest.mark.parametrize("kind", ["Point", "Fixed", "Mixed", "dict", "tuple"])
@pytest.mark.parametrize("is_slice", [False, True])
def test_they_do_go_by_column(kind, is_slice):
    records = [MAKERS[kind](n, np.float64(n)) for n in range(N)]
    held = records[5], records[-1]
    compacted = compact(records[:] if is_slice else records, is_slice)
    assert type(compacted) is not list
    copies, copies_of_held = pickle.loads(pickle.dumps((compacted, held)))
    assert described(copies) == described(records)
    assert (id(copies[5]), id(copies[-1])) == tuple(map(id, copies_of_held))


def test_a_record_or_list_that_is_there_twice_stays_one(backend):
    def make(n):
        point = Point(n)
        return [Point(n), point, point, *map(Point, range(40))]

    results = foreach(range(50)).chunksize(50).dopar(make)
    assert results == list(map(make, range(50)))
    assert all(result[1] is result[2] for result in results)
    twice = foreach(range(50)).chunksize(50).dopar(lambda n: Point(*[make(n)] * 2))
    assert all(point.x is point.y for point in twice)


def test_parts_that_are_one_object_stay_one(backend):
    def make(n):
        array, inner = np.zeros(2), Point(n)
        record = Point(array, array) if is_flat else Point(inner, inner)
        record.itself = record if n % 100 == 0 else None
        return record

    for is_flat in False, True:  # noqa: B007
        results = foreach(range(N)).chunksize(N).dopar(make)
        assert all(result.x is result.y for result in results)
        assert all(result.itself is result for result in results[::100])


@pytest.mark.parametrize("size", [100, N])
@pytest.mark.parametrize("cls", [list, tuple])
def test_an_input_is_still_the_object_that_others_refer_to(backend, size, cls):
    points = cls(map(Point, range(N)))
    for loop in (
        foreach(points, points),
        foreach(points, list(points)),
        foreach(zip(points, points)),
    ):
        assert all(loop.chunksize(size).dopar(lambda a, b: a is b))
    for point in points:
        point.y = points
    assert all(foreach(points).chunksize(size).dopar(lambda point: point.y[point.x] is point))
