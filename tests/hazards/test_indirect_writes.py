"""Writes by way of constructors, operators, callbacks, and methods of objects that a body makes."""

import pytest

from parloop import CaptureError, CheckpointError, foreach

pytestmark = pytest.mark.filterwarnings("error")

PROGRAM = """
import functools
from dataclasses import dataclass, field
import numpy as np
from parloop import shared

out, start, cells = [], np.ones(3), shared(shape=3)

def timed(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs): return function(*args, **kwargs)
    return wrapper

def recursive():
    def depth(*numbers): return depth(*numbers[1:]) + 1 if numbers else 0
    return depth

class Options(dict):
    __getattr__ = dict.__getitem__

class Simulation:
    finished = []
    def __init__(self, n): self.n = n
    @classmethod
    def of(cls, n): return cls(n)
    def run(self): out.append(self.n)
    def finish(self): self.finished.append(self.n)

class Registered:
    def __init__(self, n): out.append(n)

@dataclass
class Entry:
    n: int
    def __post_init__(self): out.append(self.n)

class Writer:
    def __init__(self, target): self.target = target
    def put(self, n): self.target[n:n + 1] = [n]

class Descent:
    def __init__(self, weights): self.weights = weights
    def step(self):
        self.weights *= 2
        return self.weights.sum()

class CarefulDescent(Descent):
    def __init__(self, weights, copy=True): self.weights = weights.copy() if copy else weights

@dataclass
class Builder:
    parts: list = field(default_factory=list)
    def add(self, n):
        self.parts.append(n)
        return self
    def __len__(self): return len(self.parts)

class Store:
    def __init__(self): self._lines, self.entered, self.squares = [], 0, {}
    @property
    def lines(self): return self._lines
    @property
    def copied(self): return list(self._lines)
    def __setitem__(self, key, value): self._lines.append(value)
    def __getitem__(self, key):
        if key not in self.squares: self.squares[key] = key * key
        return self.squares[key]
    def __iadd__(self, value):
        self._lines.append(value)
        return self
    def __enter__(self): self.entered += 1
    def __exit__(self, *_): pass
    def keep(self, n): self._lines.append(n)
    @timed
    def keep_timed(self, n): self._lines.append(n)

class Doubling(Store):
    def keep(self, n): super().keep(2 * n)

depth, options = recursive(), Options(resize=2, inner=Options(n=1))
model = Writer(options)
store, doubling, listeners = Store(), Doubling(), [Simulation(0)]

def body(n):
    STATEMENTS
"""


def body_with(statements):
    variables = {"__name__": __name__}
    exec(PROGRAM.replace("STATEMENTS", statements.replace("\n", "\n    ")), variables)
    return variables["body"], variables


WRITES = {
    "Simulation(n).run()": "out",
    "own = Simulation(n)\nown.run()": "out",
    "Simulation.of(n).run()": "out",
    "Simulation(n).finish()": "Simulation.finished",
    "Registered(n)": "out",
    "Entry(n)": "out",
    "Writer(out).put(n)": "out",
    "for each in listeners: each.run()": "out",
    "store[n] = n": "store._lines",
    "store.lines.append(n)": "store.lines",
    "doubling.keep(n)": "doubling._lines",
}


@pytest.mark.parametrize(("statements", "name"), WRITES.items())
def test_a_body_that_does_nothing_else_is_refused(backend, statements, name):
    with pytest.raises(CaptureError, match=f"writes to `{name}`"):
        foreach(range(3)).dopar(body_with(statements)[0])


@pytest.mark.parametrize(
    ("statements", "name"),
    [
        *WRITES.items(),
        ("own = store\nown += n", "store._lines"),
        ("with store: pass", "store.entered"),
        ("store.keep_timed(n)", "store._lines"),
        ("list(map(out.append, [n]))", "out"),
        ("sorted([n], key=store.keep)", "store._lines"),
        ("Descent(start).step()", "start"),
    ],
)
def test_a_body_that_returns_values_is_warned(backend, statements, name):
    body, _ = body_with(f"{statements}\nreturn n")
    with pytest.warns(match=f"changes `{name}`"):
        assert foreach(range(3)).dopar(body) == [0, 1, 2]


@pytest.mark.parametrize(
    "statements",
    [
        "return len(Builder().add(n).add(n))",
        "return CarefulDescent(start).step()",
        "return Descent(start.copy()).step()",
        "return Simulation(n).n",
        "return store[n]",
        "own = store.copied\nown.append(n)\nreturn own",
        "Writer([]).put(n)",
        "return depth(n, n)",
        "return max(n, options.resize) + len(options.inner) + len(model.target)",
    ],
)
def test_changes_to_its_own_objects_and_caches_pass(backend, statements):
    expected = list(map(body_with(statements)[0], range(3)))
    assert foreach(range(3)).dopar(body_with(statements)[0]) == expected


def test_a_new_object_may_write_to_shared_memory(backend):
    body, variables = body_with("Writer(cells).put(n)")
    foreach(range(3)).dopar(body)
    assert variables["cells"].tolist() == [0, 1, 2]


def test_a_body_that_also_saves_a_file_runs(backend, tmp_path):
    body, _ = body_with(f"Registered(n)\nopen({str(tmp_path)!r} + f'/{{n}}', 'w').close()")
    with pytest.warns(match="changes `out`"):
        foreach(range(3)).dopar(body)
    assert len(list(tmp_path.iterdir())) == 3


def test_an_input_that_a_new_object_changes_is_named(backend):
    with pytest.raises(CaptureError, match="changes its input `n`"):
        foreach([{}, {}]).dopar(body_with("Writer(n).put(0)")[0])


def test_a_version_does_not_depend_on_them(tmp_path):
    """Earlier releases did not see these writes, so such a list counts as captured data."""
    body, _ = body_with("Simulation(n).run()\nstore.lines.append(n)\nreturn n")
    loop = foreach(range(2)).checkpoint(tmp_path / "results")
    loop.do(body)
    with pytest.raises(CheckpointError, match="captured data has changed"):
        loop.do(body)


def test_many_classes_with_methods_of_one_name():
    variables = {"__name__": __name__}
    source = "class Layer{}:\n def run(self, rest): return [each.run([]) for each in rest]"
    exec("\n".join(map(source.format, range(280))), variables)
    layers = [variables[f"Layer{number}"]() for number in range(280)]
    groups = [layers[start : start + 40] for start in range(0, 280, 40)]
    assert foreach(range(2)).dopar(lambda n: [own[n].run([]) for own in groups]) == [[[]] * 7] * 2
