"""An iterator changes what the body reads, and one of the two does so by a roundabout way."""

import pytest

from parloop import CaptureError, foreach

PROGRAM = """
from contextvars import ContextVar
from dataclasses import dataclass
from types import SimpleNamespace

level, table, seen = 0, {}, set()
look_up, values, options, context = table.get, table.values(), SimpleNamespace(n=0), ContextVar("c")

@dataclass
class Settings:
    n: int = 0

class Gauge:
    def __init__(self): self.first = level
    def read(self): return level
    @property
    def now(self): return level
    def __mul__(self, factor): return level * factor

class Switch:
    def __init__(self, n): self.n = n
    def throw(self):
        global level
        level = self.n
    def __enter__(self): self.throw()
    def __exit__(self, *_): pass

class Counted:
    made = 0
    def __init__(self, n):
        Counted.made += 1
        self.n = n
    def doubled(self): return Counted(2 * self.n)

class Log:
    def __init__(self): self.lines, self.last, self.cursor, self.name = [], None, 0, "log"
    def __len__(self): return len(self.lines)
    def __iter__(self): return iter(self.lines)
    def __setitem__(self, key, value): self.last = value
    def __getitem__(self, key): return self.last
    def __str__(self): return f"at {self.cursor}"
    def position(self): return self.cursor

settings, gauge, gauges, log = Settings(), Gauge(), [Gauge()], Log()
switches = list(map(Switch, range(5)))

def inputs():
    global level
    for n in range(1, 5):
        CHANGE
        yield ITEM
"""


def program(change, item, body):
    variables = {"__name__": __name__}
    exec(PROGRAM.replace("CHANGE", change).replace("ITEM", item), variables)
    return foreach(variables["inputs"]()), eval(body, variables)


@pytest.mark.parametrize(
    ("change", "item", "body"),
    [
        ("level = n", "Gauge()", "lambda own: own.read()"),
        ("level = n", "gauge.read", "lambda read: read()"),
        ("level = n", "lambda: level", "lambda read: read()"),
        ("level = n", "n", "lambda n: Gauge().first"),
        ("level = n", "n", "lambda n: [own.read() for own in gauges]"),
        ("level = n", "n", "lambda n: gauge.now"),
        ("level = n", "n", "lambda n: gauge * n"),
        ("Switch(n).throw()", "n", "lambda n: level"),
        ("[own.throw() for own in switches[:n]]", "n", "lambda n: level"),
        ("with Switch(n): pass", "n", "lambda n: level"),
        ("Counted(n)", "n", "lambda n: Counted.made"),
        ("table[n] = n", "n", "lambda n: look_up(n)"),
        ("table[n] = n", "n", "table.get"),
        ("table[n] = n", "n", "lambda n: sum(values)"),
        ("[own.add(n) for own in [seen]]", "n", "lambda n: len(seen)"),
        ("log.lines.append(n)", "n", "lambda n: len(log)"),
        ("log.lines.append(n)", "n", "lambda n: sum(log)"),
        ("log['key'] = n", "n", "lambda n: log['key']"),
        ("log.cursor = n", "n", "lambda n: f'{log}'"),
        ("settings.n = n", "n", "lambda n: repr(settings)"),
        ("options.n = n", "n", "lambda n: str(options)"),
        ("options.n = n", "'n'", "lambda name: getattr(options, name)"),
        ("context.set(n)", "n", "lambda n: context.get(0)"),
    ],
)
def test_it_is_refused(backend, change, item, body):
    loop, function = program(change, item, body)
    assert len(set(map(str, loop.do(function)))) == 4
    loop, function = program(change, item, body)
    with pytest.raises(CaptureError, match="changed by the code that makes or filters"):
        loop.dopar(function)


@pytest.mark.parametrize(
    ("change", "item", "body"),
    [
        ("level = n", "lambda level=level: level", "lambda read: read()"),
        ("level = n", "Gauge()", "lambda own: own.first"),
        ("pass", "lambda: n", "lambda read: read()"),
        ("pass", "Counted(n)", "lambda own: own.doubled().n"),
        ("log.cursor = n", "n", "lambda n: n + len(log) + sum(log)"),
        ("log.cursor = n", "n", "lambda n: (n, getattr(log, 'name'), isinstance(log, Log))"),
        ("log.cursor = n", "log", "lambda own: own.position()"),
        ("log.cursor = n", "log.position", "lambda read: read()"),
        ("log.lines.append(n)", "n", "lambda n: f'{n} {log}'"),
    ],
)
@pytest.mark.filterwarnings("ignore:The body changes `Counted.made`")
def test_what_does_not_read_the_change_runs(backend, change, item, body):
    loop, function = program(change, item, body)
    expected = loop.do(function)
    loop, function = program(change, item, body)
    assert loop.dopar(function) == expected


def test_a_closure_may_read_a_variable_that_the_iterator_assigns(backend):
    step = 0

    def tasks():
        nonlocal step
        for step in range(4):
            yield lambda: step

    assert foreach(tasks()).dopar(lambda task: task()) == [0, 1, 2, 3]
