"""Code that arrives among the inputs: tasks, callbacks and the methods of objects."""

import itertools
import threading
import time
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import lru_cache, partial, singledispatch

import numpy as np
import pytest
from joblib import Parallel, delayed, parallel_config

import parloop
from parloop import CaptureError, ParloopError, ParloopWarning, TransferError, foreach

XS = range(6)
finished = []


@dataclass
class Task:
    function: object
    x: int

    def run(self):
        return self.function(self.x)


def through_joblib(function):
    parloop.register_joblib()
    with parallel_config(backend="parloop"):
        return Parallel(2)(delayed(function)(x) for x in XS)


def call(task):
    return task()


IN_MEMORY = {
    "partials": lambda f: foreach([partial(f, x) for x in XS]).dopar(call),
    "closures": lambda f: foreach([lambda x=x: f(x) for x in XS]).dopar(call),
    "objects": lambda f: foreach([Task(f, x) for x in XS]).dopar(lambda task: task.run()),
    "methods": lambda f: foreach([Task(f, x).run for x in XS]).dopar(call),
    "records": lambda f: foreach([{"f": f, "x": x} for x in XS]).dopar(lambda r: r["f"](r["x"])),
    "a dict": lambda f: foreach(dict.fromkeys(XS, f).items()).dopar(lambda x, g: g(x)),
    "joblib": through_joblib,
}
STREAMED = {
    "pairs": lambda f: foreach((f, x) for x in XS).dopar(lambda g, x: g(x)),
    "lazy objects": lambda f: foreach(Task(f, x) for x in XS).dopar(lambda task: task.run()),
}


def each(ways):
    return pytest.mark.parametrize("run", ways.values(), ids=ways)


class Simulation:
    def __init__(self):
        self.generator = np.random.default_rng(1)

    def draw(self):
        time.sleep(0.01)  # so that both workers have a turn
        return self.generator.random()


def drawing():
    simulation = Simulation()
    return lambda x: simulation.draw()


@each(IN_MEMORY)
def test_a_generator_behind_tasks_gives_each_its_own_stream(backend, run):
    draws = run(drawing())
    assert len(set(draws)) == len(XS)
    assert run(drawing()) == draws


@each(STREAMED)
def test_a_generator_behind_an_iterators_tasks_is_refused(backend, run):
    with pytest.raises(CaptureError, match="one random generator"):
        run(drawing())


def test_a_generator_that_is_an_argument_of_joblibs_tasks_does_not_repeat(backend):
    generator = np.random.default_rng(1)
    parloop.register_joblib()
    with parallel_config(backend="parloop"):
        draws = Parallel(2)(
            delayed(lambda g: (time.sleep(0.01), g.random()))(generator) for _ in XS
        )
    assert len(set(draws)) == len(XS)


@pytest.mark.parametrize("wrap", [lru_cache, singledispatch])
def test_a_function_inside_a_librarys_wrapper_does_not_repeat_its_draws(backend, wrap):
    assert len(set(IN_MEMORY["partials"](wrap(drawing())))) == len(XS)


def test_classes_as_inputs_do_not_repeat_their_draws(backend):
    generator = np.random.default_rng(1)

    class Model:
        def __init__(self):
            time.sleep(0.01)
            self.weight = generator.random()

    classes = [type(f"Model{x}", (Model,), {}) for x in XS]
    assert len(set(foreach(classes).dopar(lambda cls: cls().weight))) == len(XS)


@each(IN_MEMORY | STREAMED)
def test_a_lost_write_is_named(backend, run):
    def note(x):
        finished.append(x)

    is_refused, is_warned = run is not through_joblib, run in (through_joblib, *STREAMED.values())
    with (
        pytest.warns(ParloopWarning, match="`finished`")
        if is_warned
        else nullcontext([]) as caught,
        pytest.raises(CaptureError, match="`finished`") if is_refused else nullcontext(),
    ):
        run(note)
    assert len(caught) == is_warned


def test_a_cache_of_the_bodys_does_not_hide_a_tasks_lost_write(backend):
    cache = {}

    def body(task):
        cache.setdefault("key", abs(-1))
        return task()

    with pytest.warns(ParloopWarning), pytest.raises(CaptureError, match="`finished`"):
        foreach(lambda: finished.append(1) for _ in XS).dopar(body)


@each(IN_MEMORY | STREAMED)
def test_a_shared_file_or_iterator_is_refused(backend, run, tmp_path):
    numbers = iter(range(99))
    with pytest.raises(CaptureError, match="`numbers` is an iterator"):
        run(lambda x: next(numbers))
    with (
        open(tmp_path / "log", "w") as log,
        pytest.raises(ParloopError, match=r"`log` is an open|cannot pickle"),
    ):
        run(lambda x: log.write("lost"))


@pytest.mark.parametrize("wrap", [list, iter, lambda tasks: (task for task in tasks)])
@pytest.mark.parametrize("size", [1, 3, 70])
def test_what_each_task_has_to_itself_is_left_alone(backend, wrap, size):
    def make(seed):
        generator, numbers, deck = np.random.default_rng(seed), iter(range(seed, 99)), [1, 2, 3]

        def task():
            generator.shuffle(deck)
            return generator.random(), next(numbers), deck

        return task

    expected = [make(seed)() for seed in range(size)]
    assert foreach(wrap([make(seed) for seed in range(size)])).dopar(call) == expected


def test_a_callback_that_the_body_never_names_raises_no_alarm(backend):
    numbers = iter(range(99))
    tasks = [Task(lambda x: finished.append(next(numbers)), x) for x in XS]
    assert foreach(tasks).dopar(lambda task: task.x) == list(XS)


@each(IN_MEMORY)
def test_a_sentinel_comes_back_as_itself(backend, run):
    missing = object()
    assert all(result is missing for result in run(lambda x: missing))


class Weighed:
    pickles = 0

    def __reduce__(self):
        Weighed.pickles += 1
        return Weighed, ()


TABLE = Weighed()


class Reader:
    def read(self):
        time.sleep(0.002)
        return bool(TABLE)


@pytest.mark.parametrize(
    "make", [lambda: Reader().read, lambda: partial(Reader.read, None), lambda: lambda: bool(TABLE)]
)
def test_the_globals_of_tasks_are_sent_once_for_all_chunks(make, monkeypatch):
    monkeypatch.setattr(Weighed, "pickles", 0)
    loop = foreach([make() for _ in range(40)]).chunksize(1)
    assert loop.dopar(call, backend="cluster") == [True] * 40
    assert Weighed.pickles == 1


def test_an_unsendable_variable_of_a_task_is_named():
    lock = threading.Lock()
    with parloop.register_backend("cluster"), pytest.raises(TransferError, match="`lock`"):
        through_joblib(lambda x: lock.locked())


def test_an_unsendable_class_that_inputs_leave_behind_is_no_obstacle():
    class Client:
        lock = threading.Lock()

    class Job:
        def __getstate__(self):
            return {"client": None}

    jobs = [Job(), Job()]
    jobs[0].client = jobs[1].client = Client()
    assert foreach(jobs).dopar(lambda job: job.client, backend="cluster") == [None, None]


def test_a_changed_class_of_the_inputs_is_sent_anew():
    class Scaled:
        factor = 1

    def body(item):
        return item.factor

    for Scaled.factor in range(4):
        assert foreach([Scaled()]).dopar(body, backend="cluster") == [Scaled.factor]


def test_tasks_bring_what_strings_name_and_a_helpers_lock(script):
    (script.folder / "helper.py").write_text(
        "import threading\nlock = threading.Lock()\n"
        "def f(x):\n    with lock: return x\ndef g(x):\n    with lock: return -x\n"
    )
    source = """
        import joblib, pandas as pd, parloop, helper
        frame, limit = pd.DataFrame({"a": range(9)}), 4
        def below(x):
            return len(frame.query("a < @limit")) + x
        parloop.register_joblib()
        with joblib.parallel_config(backend="parloop"):
            for f in below, helper.f:
                print(joblib.Parallel(2)(joblib.delayed(f)(x) for x in range(3)))
        print(parloop.foreach([helper.f, helper.g]).dopar(lambda f: f(1)))
    """
    assert script(source, backend="cluster").splitlines() == ["[4, 5, 6]", "[0, 1, 2]", "[1, -1]"]


def test_formulas_in_any_collection_bring_their_functions(script):
    source = """
        import numpy as np, pandas as pd, patsy
        from parloop import foreach, rows
        def twice(v):
            return 2 * v
        named = {"a": "~ twice(x)", "b": "~ np.sign(x)"}
        def cell(formula):
            return int(patsy.dmatrix(formula, {"x": np.array([3])})[0, 1])
        print(foreach(named.items()).dopar(lambda name, formula: cell(formula)))
        print(foreach(enumerate(named.values())).dopar(lambda n, formula: cell(formula)))
        print(foreach(pd.Series(named)).dopar(cell))
        print(foreach(rows(pd.DataFrame({"f": named}))).dopar(lambda row: cell(row["f"])))
    """
    assert script(source, backend="cluster").splitlines() == ["[6, 1]"] * 4


ids = itertools.count()


class Agent:
    numbers = itertools.count()

    def __init__(self):
        self.number = next(Agent.numbers)

    def step(self, x):
        return x + 1


class Trader(Agent):
    __slots__ = ("cash",)

    def __init__(self):
        super().__init__()
        self.cash = next(ids)

    def step(self, x):
        return super().step(x)


@dataclass
class Order:
    number: int = field(default_factory=lambda: next(ids))

    def step(self, x):
        return x + 1


@pytest.mark.parametrize("cls", [Agent, Trader, Order])
def test_a_counter_that_only_the_constructor_uses_is_no_obstacle(backend, cls):
    agent, expected = cls(), [x + 1 for x in XS]
    assert foreach(XS).dopar(agent.step) == expected
    assert foreach(XS).dopar(lambda x: agent.step(x)) == expected
    assert foreach([partial(agent.step, x) for x in XS]).dopar(call) == expected
    assert foreach(XS, [cls() for _ in XS]).dopar(lambda x, own: own.step(x)) == expected


@pytest.mark.parametrize("cls", [Agent, Trader, Order])
def test_that_counter_is_refused_if_the_body_could_call_the_constructor(backend, cls):
    class Breeder(cls):
        @classmethod
        def another(cls):
            return cls()

    agent, breeder, kinds = cls(), Breeder(), {"kind": cls}
    for body in (
        lambda x: cls(),
        lambda x: type(agent)(),
        lambda x: agent.__class__(),
        lambda x: kinds["kind"](),
        lambda x: breeder.another(),
    ):
        with pytest.raises(CaptureError, match="is an iterator"):
            foreach(XS).dopar(body)


@pytest.mark.parametrize("wrap", [list, lambda items: (item for item in items)])
def test_an_objects_own_counter_travels_both_ways(backend, wrap):
    def advance(task):
        return next(task.function), task

    tasks = [Task(itertools.count(x, -0.5), x) for x in XS]
    results = foreach(wrap(tasks)).dopar(advance)
    assert [(first, next(task.function)) for first, task in results] == [(x, x - 0.5) for x in XS]
