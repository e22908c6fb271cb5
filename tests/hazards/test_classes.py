"""Classes as people write them. An instance acts the same in a worker, and after its way back."""

import abc
import dataclasses
import datetime
import enum
import functools
import shutil
import struct
import threading
import types
import typing
import weakref
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path, PurePosixPath

import numpy as np
import pytest

from parloop import TransferError, foreach
from parloop.transport.instances import reducer_of


@dataclasses.dataclass(slots=True)
class Point:
    x: int = 1
    tags: list = dataclasses.field(default_factory=list)


@dataclasses.dataclass(slots=True, weakref_slot=True, frozen=True)
class Pin:
    x: int = 1


class Secretive:
    __slots__ = ("__hidden", "shown", "unset")

    def __init__(self):
        self.shown, self.__hidden = 1, 2

    def parts(self):
        return self.shown, self.__hidden, hasattr(self, "unset"), hasattr(self, "__dict__")


class Shape(abc.ABC):
    __slots__ = ()

    @abc.abstractmethod
    def parts(self): ...


class Redeclared[T](Secretive, Shape):
    __slots__ = ("shown",)

    def __getattr__(self, name):
        raise AttributeError(name)


class Loose(Secretive):
    pass


class ReadOnly:
    __slots__ = "x"

    def __init__(self):
        object.__setattr__(self, "x", 1)

    def __setattr__(self, name, value):
        raise AttributeError("read-only")


class Wrapper:
    def __init__(self):
        self.inner = [1, 1]

    def __getattr__(self, name):
        return getattr(self.inner, name)


class Row(typing.NamedTuple):
    a: int = 1
    b: str = "x"


class Doubled(namedtuple("Doubled", "a b")):
    def __new__(cls, a):
        return super().__new__(cls, a, [2 * a])


class Vector(tuple):
    __slots__ = ()

    def __new__(cls, *parts):
        return super().__new__(cls, parts)


class Shout(str):
    def __new__(cls, text):
        return super().__new__(cls, text + "!")


class Length(float):
    def __new__(cls, value, unit):
        length = super().__new__(cls, value)
        length.unit = unit
        return length


class Doubling(dict):
    def __setitem__(self, key, value):
        super().__setitem__(key, 2 * value)


class Dotted(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Tally(defaultdict):
    def __init__(self):
        super().__init__(list)
        self["a"].append(1)


class Bounded(OrderedDict):
    def __init__(self, limit):
        self.limit = limit
        self.update(b=1, a=2)
        self.move_to_end("b")

    def __setitem__(self, key, value):
        assert len(self) < self.limit
        super().__setitem__(key, value)


class Shifting(list):
    def append(self, item):
        super().append(item + 1)


class Upto(set):
    def __init__(self, end):
        super().__init__(range(end))


class Measured(np.ndarray):
    @classmethod
    def of(cls, values, unit):
        array = np.array(values).view(cls)
        array.unit = unit
        return array


class Day(datetime.date):
    pass


class Price(Decimal):
    pass


class Votes(Counter):
    pass


class Place(PurePosixPath):
    pass


class OwnState:
    def __init__(self, content):
        self.content = content

    def __getstate__(self):
        return [self.content]

    def __setstate__(self, state):
        (self.content,) = state


class Planet(enum.Enum):
    EARTH = 6.0, 6.4
    MARS = 0.6, 3.4
    HOME = 6.0, 6.4

    def __init__(self, mass, radius):
        self.mass, self.radius = mass, radius


Planet.EARTH.next = Planet.MARS


class Code(str, enum.Enum):  # noqa: UP042
    def __new__(cls, text, number):
        member = str.__new__(cls, text)
        member._value_ = number
        member._add_value_alias_(text)
        return member

    OK = "fine", 200


class Access(enum.IntFlag):
    NONE = 0
    READ = 1
    WRITE = 2
    BOTH = 3


@dataclasses.dataclass
class Animal:
    legs: int


class Pet(Animal, enum.Enum):
    DOG = 4


class Holiday(datetime.date, enum.Enum):
    NEW_YEAR = 2020, 1, 1


class Corner(Row, enum.Enum):
    TOP = 0, "t"


class Plugin:
    known: typing.ClassVar = []

    def __init_subclass__(cls, order):
        cls.known.append((cls.title, order, cls))


class Reader(Plugin, order=1):
    title = "reader"


class Counted:
    made = 0

    def __init_subclass__(cls):
        cls.made = 0


class Widget(Counted):
    pass


class Titled(type):
    def __new__(cls, name, bases, namespace):
        return super().__new__(cls, name, bases, namespace | {"loud": namespace["title"].upper()})


class Book(metaclass=Titled):
    title = "book"


@Sequence.register
class Registered:
    pass


class Methods:
    def power(self, base, exponent):
        return base**exponent

    square = functools.partialmethod(power, exponent=2)


def doubling():
    made = Doubling()
    made["a"] = 1
    return made


def noted(value):
    value.note = ["kept"]
    return value


def in_foreign_objects():
    cells = np.empty(1, object)
    cells[0] = Vector(1, [2])
    return OwnState(doubling()), deque([Shifting([1])]), types.SimpleNamespace(a=Shout("a")), cells


CASES = {
    "date": (lambda: noted(Day(2020, 1, 2)), lambda x: (x, x.note)),
    "decimal": (lambda: noted(Price("1.50")), lambda x: (x, x.note)),
    "counter": (lambda: noted(Votes("aab")), lambda x: (x, x.note)),
    "path": (lambda: noted(Place("/a/b")), lambda x: (x, x.note)),
    "inside others": (in_foreign_objects, lambda x: (x[0].content, x[1:])),
    "module inside": (lambda: OwnState(np), lambda x: x.content.pi),
    "mapping proxy": (lambda: types.MappingProxyType({"a": [1]}), dict),
    "bound method": (lambda: Secretive().parts, lambda method: method()),
    "slots": (Point, lambda x: (x, dataclasses.replace(x, x=2), hasattr(x, "__dict__"))),
    "frozen slots": (Pin, lambda x: (x, weakref.ref(x)() is x)),
    "private slot": (Secretive, Secretive.parts),
    "slots twice": (Redeclared, lambda x: (x.parts(), isinstance(x, Shape))),
    "slots and dict": (Loose, Loose.parts),
    "read-only": (ReadOnly, lambda x: x.x),
    "wrapper": (Wrapper, lambda x: x.count(1)),
    "named tuple": (Row, lambda x: x._replace(a=2)),
    "named tuple with __new__": (lambda: Doubled(2), repr),
    "tuples": (lambda: [Vector([1], [2]), Vector([3], [4]), Vector(5)], repr),
    "string": (lambda: Shout("a"), repr),
    "float": (lambda: Length(1.5, "m"), lambda x: (x, x.unit)),
    "dict": (doubling, repr),
    "dict of attributes": (lambda: Dotted(a=[1]), lambda x: (x, vars(x) is x)),
    "defaultdict": (Tally, lambda x: (x["a"], x.default_factory)),
    "OrderedDict": (lambda: Bounded(3), lambda x: (list(x.items()), x.limit)),
    "list": (lambda: Shifting([1, 2]), repr),
    "set": (lambda: Upto(2), repr),
    "array": (lambda: Measured.of([1, 2], ["m"]), lambda x: (x, x.unit)),
    "enum": (lambda: Planet.HOME, lambda x: (x, x.mass, x.next, type(x).HOME, list(type(x)))),
    "enum with __new__": (lambda: Code.OK, lambda x: (x.upper(), x.value, type(x)("fine") is x)),
    "flag": (lambda: Access(11), lambda x: (x, ~Access.READ, Access.BOTH, Access.NONE)),
    "enum of dataclasses": (lambda: Pet.DOG, lambda x: (x, x.legs)),
    "enum of dates": (lambda: Holiday.NEW_YEAR, lambda x: (x, x.year)),
    "enum of named tuples": (lambda: Corner.TOP, lambda x: (x, x.b)),
    "__init_subclass__": (Reader, lambda x: [entry[:2] for entry in x.known]),
    "own attribute": (Widget, lambda x: "made" in vars(type(x))),
    "metaclass": (Book, lambda x: (x.loud, Titled("New", (), {"title": "new"}).loud)),
    "registered": (Registered, lambda x: isinstance(x, Sequence)),
    "partialmethod": (Methods, lambda x: x.square(3)),
}


@pytest.fixture(params=CASES)
def case(request):
    make, look = CASES[request.param]
    return make, lambda instance: repr(look(instance))


def test_captured(backend, case):
    make, look = case
    instance = make()
    assert foreach(range(3)).dopar(lambda _: look(instance)) == [look(make())] * 3


def test_from_an_iterator(backend, case):
    make, look = case
    assert foreach(make() for _ in range(9)).dopar(look) == [look(make())] * 9


def test_returned_and_stored(backend, case, tmp_path):
    make, look = case
    loop = foreach(range(2)).checkpoint(tmp_path / "stored", version="1")
    for body in lambda _: make(), lambda _: pytest.fail("ran again"):
        assert [look(result) for result in loop.dopar(body)] == [look(make())] * 2


def local_instances(_):
    """The sample checkpoint holds these. Without methods, they load on every Python."""

    class Level(enum.IntEnum):
        LOW = 1
        LEAST = 1

    @Sequence.register
    class Pair(list):
        __slots__ = ("__note",)

    class Array(np.ndarray):
        pass

    pair, array = Pair([1, 2]), np.arange(2).view(Array)
    pair._Pair__note = array.note = "kept"
    return Level.LOW, pair, array


def hooked_instance(_):
    """A second sample holds this, which has no code of its own either."""

    class Writer(Plugin, order=1):
        title = "stored"
        shout = functools.partialmethod(str.upper)

    return Writer()


def test_a_stored_checkpoint_with_a_hooked_class_still_opens(tmp_path):
    sample = Path(__file__).parent.parent / "data" / "format-1-hooks.checkpoint"
    loop = foreach([0]).checkpoint(shutil.copy(sample, tmp_path), version="sample")
    (writer,) = loop.do(lambda _: pytest.fail("ran again"))
    assert isinstance(writer, Plugin)
    assert (writer.title, type(writer).shout("a")) == ("stored", "A")


def test_a_stored_checkpoint_with_local_classes_still_opens(tmp_path):
    sample = Path(__file__).parent.parent / "data" / "format-1-classes.checkpoint"
    loop = foreach([0]).checkpoint(shutil.copy(sample, tmp_path), version="sample")
    ((level, pair, array),) = loop.do(lambda _: pytest.fail("ran again"))
    assert (level, type(level).LEAST, pair, array.tolist()) == (1, level, [1, 2], [0, 1])
    assert (pair._Pair__note, array.note) == ("kept", "kept")


def test_a_subclass_that_the_body_defines_still_meets_its_hook():
    def body(_):
        class Writer(Plugin, order=2):
            title = "writer"

        return Writer.known[-1][:2]

    assert foreach([0]).dopar(body, backend="cluster") == [("writer", 2)]


def test_ordinary_classes_keep_pickles_own_faster_way():
    assert not any(map(reducer_of, [Point, Row, Loose, Animal, dict, OrderedDict]))


def test_subclasses_that_no_code_names(backend):
    class Shape:
        @classmethod
        def kinds(cls):
            return [(kind.__name__, kind.kinds()) for kind in cls.__subclasses__()]

    class Polygon(Shape):
        pass

    class Circle(Shape):
        pass

    class Square(Polygon):
        pass

    found = foreach([0]).dopar(lambda _: (Circle.__name__, Shape.kinds(), Polygon.__subclasses__()))
    assert found == [("Circle", [("Polygon", [("Square", [])]), ("Circle", [])], [Square])]


def test_a_compiled_struct(backend):
    layout = struct.Struct("<h")
    assert foreach([1, 2]).dopar(layout.pack) == [b"\1\0", b"\2\0"]


def test_annotations_are_not_blamed_for_another_variable():
    class Shape(abc.ABC):
        sides: int

    lock = threading.Lock()
    with pytest.raises(TransferError, match="`lock`"):
        foreach([1]).dopar(lambda x: (lock, Shape), backend="cluster")
