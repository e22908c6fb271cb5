"""Iterators, filters and inner levels' functions run in the caller, ahead of the body."""

import heapq
import math
import os
import threading
import weakref
from collections import defaultdict
from contextlib import chdir, closing
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from itertools import chain, cycle, islice
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from tqdm import tqdm

from parloop import CaptureError, foreach
from parloop.core.garbage import collector_paused

scale = 0
names = {}


def rescaled():
    global scale
    for scale in range(5):  # noqa: B007
        yield 1


def named():
    for key in range(5):
        names[key] = str(key)
        yield key


WRAPPERS = {
    "bare": lambda items: items,
    "map": lambda items: map(abs, items),
    "islice": lambda items: islice(items, 9),
    "zip": lambda items: (a for a, _ in zip(items, range(9))),
    "tqdm": lambda items: tqdm(items, disable=True),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_global_that_an_iterator_changes_is_refused(backend, wrap):
    with pytest.raises(CaptureError, match="reads `scale`"):
        foreach(wrap(rescaled())).dopar(lambda x: x * scale)
    keys = named()
    with pytest.raises(CaptureError, match="reads `names`"):
        foreach(wrap(keys)).dopar(lambda key: names.get(key))
    assert foreach(list(keys)).dopar(lambda key: names[key]) == list("01234")


class Survey:
    def __init__(self):
        self.current, self.count, self.factor = None, 0, 2

    def __iter__(self):
        for self.current in range(4):
            self.count += 1
            yield 1

    def uses_current(self, x):
        return x * self.current

    def uses_factor(self, x):
        return x * self.factor


def test_only_the_attribute_that_is_changed_is_refused(backend):
    survey = Survey()
    with pytest.raises(CaptureError, match=r"reads `self\.current`"):
        foreach(survey).dopar(survey.uses_current)
    assert foreach(survey).dopar(survey.uses_factor) == [2] * 4


def test_closures_arguments_filters_and_inner_levels(backend):
    step, seen, buffer, by_parity = 0, set(), np.zeros(2), defaultdict(list)

    def steps():
        nonlocal step
        step += 1
        yield 1

    def refilled(array):
        array[:] = 1
        yield 1

    def is_new(x):
        return x not in seen and not seen.add(x)

    def grouped(x):
        by_parity[x % 2].append(x)
        return [x]

    for name, loop, body in [
        ("step", foreach(steps()), lambda x: x + step),
        ("array", foreach(refilled(buffer)), lambda x: x + buffer.sum()),
        ("seen", foreach(x=[1, 1]).when(is_new), lambda x: x in seen),
        ("by_parity", foreach(x=[1]).foreach(y=grouped), lambda y: y + len(by_parity)),
    ]:
        with pytest.raises(CaptureError, match=f"reads `{name}`"):
            loop.dopar(body)
    assert foreach(x=[1, 1, 2]).when(is_new).dopar(lambda x: -x) == [-1, -2]


def test_a_model_that_an_iterator_changes_is_refused_unless_it_is_the_input(backend):
    model = Ridge()

    def assigned():
        for model.alpha in 1, 10:
            yield model

    def configured():
        for alpha in 1, 10:
            yield model.set_params(alpha=alpha)

    for models in assigned, configured:
        with pytest.raises(CaptureError, match="reads `model`"):
            foreach(models()).dopar(lambda _: model.get_params()["alpha"])
        assert foreach(models()).dopar(lambda own: own.alpha) == [1, 10]


@pytest.mark.filterwarnings("ignore:The body changes")
def test_a_cache_that_both_sides_fill_is_allowed(backend):
    squares = {}

    def square(x):
        if x not in squares:
            squares[x] = x * x
        return squares[x]

    cube = cache(lambda x: x**3)
    found = foreach(square(x) + cube(x) for x in range(3)).dopar(lambda y: square(y) + cube(y))
    assert found == [0, 12, 1872]


def test_threads_see_what_an_iterator_adds():
    names.clear()
    assert foreach(named()).dopar(lambda key: names[key], backend="threads") == list("01234")


def tasks():
    for number in range(200):

        def countdown(left):
            return countdown(left - 1) if left else number

        def task(extra=1, *, factor=2) -> int:
            return factor * countdown(2) + extra

        yield task


@pytest.mark.parametrize("backend_name", ["auto", "cluster", "threads"])
def test_a_closure_has_the_values_from_when_it_was_yielded(backend_name):
    def run(inputs, body):
        return foreach(inputs).dopar(body, backend=backend_name)

    assert run(((lambda: n) for n in range(200)), lambda f: f()) == list(range(200))
    assert run(tasks(), lambda f: (f(), f.__name__)) == [(2 * n + 1, "task") for n in range(200)]
    records = ({"get": lambda: n} for n in range(200))
    assert run(records, lambda record: record["get"]()) == list(range(200))


def test_a_function_from_before_the_loop_stays_itself(backend):
    offset = 1

    def shift(x):
        return x + offset

    assert foreach(shift for _ in range(9)).dopar(lambda f: f is shift) == [True] * 9


class Job:
    def __init__(self, number, generator=None):
        self.number, self.log, self.generator = number, [], generator


class Dataset:
    def __init__(self, items):
        self.items = items

    def __getitem__(self, index):
        return self.items[index]


def with_log(job):
    job.log.append(job.number)
    return job.log


READERS = {
    "tqdm": lambda items: tqdm(items, disable=True),
    "generator": lambda items: (item for item in items if item is not None),
    "islice": lambda items: islice(items, 999),
    "chain": lambda items: chain(items[:50], items[50:]),
    "dataset": Dataset,
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_lists_that_are_only_read(backend, read):
    jobs = list(map(Job, range(300)))
    assert foreach(read(jobs)).dopar(with_log) == [[n] for n in range(300)]
    assert list(foreach(read(jobs)).stream(with_log)) == [[n] for n in range(300)]
    records = [{"log": [n]} for n in range(300)]
    assert foreach(read(records)).dopar(lambda r: r.pop("log")) == [[n] for n in range(300)]
    own = np.random.default_rng(0)
    with pytest.raises(CaptureError, match="one random generator"):
        foreach(read([Job(n, own) for n in range(300)])).dopar(lambda job: job.generator.random())


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_a_fork_inherits_the_items_of_a_list_that_is_only_read(read):
    jobs = list(map(Job, range(300)))
    assert foreach(read(jobs)).dopar(id, backend="fork") == list(map(id, jobs))


def test_a_fork_inherits_arrays_that_a_filter_or_an_inner_level_gives_to_numpy():
    arrays = [np.ones(9) for _ in range(50)]
    loop = foreach(a=arrays).when(lambda a: np.sort(a).sum())
    assert list(loop.stream(id, backend="fork")) == list(map(id, arrays))
    loop = foreach(a=arrays).foreach(k=lambda a: np.unique(a))
    assert loop.dopar(lambda a: id(a), backend="fork") == [[id(a)] for a in arrays]


def test_a_fork_inherits_what_cannot_be_sent_though_a_library_is_called():
    jobs = [Job(number, threading.Lock()) for number in range(9)]
    loop = foreach(job=jobs).foreach(part=lambda job: os.path.splitext(f"{job.number}.a"))
    assert loop.dopar(lambda job: job.number, backend="fork") == [[n, n] for n in range(9)]


def test_an_item_that_comes_again_is_not_what_the_body_left(backend):
    jobs = list(map(Job, range(50)))
    assert foreach(islice(cycle(jobs), 500)).dopar(with_log) == [[n % 50] for n in range(500)]


def scaled(arrays):
    for array in arrays:
        yield array
        array *= 0


def cleared(arrays):
    for array in arrays:
        yield array
        array.fill(0)


def by_another_generator(arrays):
    inner = cleared(arrays)
    return (array for _ in [0] for array in inner)


def partitioned(arrays):
    for array in arrays:
        yield array
        array.partition(0)


def as_named_output(arrays):
    for array in arrays:
        yield array
        _ = array.round(-1, out=array)


def as_last_argument(arrays):
    for array in arrays:
        yield array
        _ = np.sqrt(array, array)


def without_a_copy(arrays):
    for array in arrays:
        yield array
        _ = np.median(array, overwrite_input=True)


def by_a_mapped_method(arrays):
    for array in arrays:
        yield array
        _ = list(map(np.ndarray.sort, [array]))


@pytest.mark.parametrize(
    "source",
    [
        scaled,
        cleared,
        by_another_generator,
        partitioned,
        as_named_output,
        as_last_argument,
        without_a_copy,
        by_a_mapped_method,
    ],
)
def test_items_of_a_list_that_change_after_they_were_yielded(backend, source):
    arrays = [np.array([4.0, 1.0]) for _ in range(300)]
    assert foreach(source(arrays)).dopar(list) == [[4, 1]] * 300


def test_a_method_with_the_name_of_a_built_in_function_is_no_read(backend):
    def marked(elements):
        for element in elements:
            yield element if element.set("seen", "yes") is None else None

    elements = [ElementTree.Element("a") for _ in range(300)]
    assert foreach(marked(elements)).dopar(lambda element: element.get("seen")) == ["yes"] * 300


def test_a_frame_that_an_iterator_changes_in_place_arrives_changed(backend):
    frames = [pd.DataFrame({"x": [1]}) for _ in range(40)]
    replaced = (frame for frame in frames if frame.replace(1, 2, inplace=True) is not False)
    assert foreach(replaced).dopar(lambda frame: frame["x"].sum()) == [2] * 40


class Tuned(Ridge):
    pass


class Lazy:
    @cached_property
    def pid(self):
        return os.getpid()


def is_good(model):
    return model.fit([[0], [1]], [0, 1]).score([[0], [1]], [0, 1]) > 0


FILTERS_THAT_CHANGE = {
    "a model": (Ridge, is_good, lambda x: hasattr(x, "coef_")),
    "an inherited method": (Tuned, is_good, lambda x: hasattr(x, "coef_")),
    "a model in a record": (
        lambda: {"model": Ridge()},
        lambda x: is_good(x["model"]),
        lambda x: hasattr(x["model"], "coef_"),
    ),
    "a heap": (lambda: [1, 2], lambda x: heapq.heappop(x), lambda x: x == [2]),
    "an iterator": (lambda: iter([1, 2]), lambda x: any(x), lambda x: list(x) == [2]),
    "a defaultdict": (lambda: defaultdict(int), lambda x: not x["n"], bool),
    "a compiled filter": (lambda: [1, 2], list.pop, lambda x: x == [1]),
    "a loop variable": (lambda: [[]], lambda x: [v.append(1) for v in x], lambda x: x == [[1]]),
    "a cached property": (Lazy, lambda x: x.pid, lambda x: "pid" in vars(x)),
    "a draw": (
        lambda: np.random.default_rng(0),
        lambda x: x.random(),
        lambda x: x.random() == np.random.default_rng(0).random(2)[1],
    ),
    "an output": (lambda: np.zeros(1), lambda x: np.add(x, 1, out=x).all(), np.all),
}


@pytest.mark.parametrize(
    ("make", "is_kept", "is_changed"), FILTERS_THAT_CHANGE.values(), ids=FILTERS_THAT_CHANGE
)
def test_what_a_filter_changes_unseen_arrives(backend, make, is_kept, is_changed):
    def loop():
        return foreach([make() for _ in range(40)]).when(is_kept)

    assert loop().dopar(is_changed) == [True] * 40
    assert list(loop().stream(is_changed)) == [True] * 40


def test_a_list_that_the_iterator_beside_it_changes(backend):
    records = [{} for _ in range(50)]

    def numbers():
        for number in range(50):
            records[number]["seen"] = True
            yield number

    assert foreach(numbers(), records).dopar(lambda _, record: len(record)) == [1] * 50


@dataclass
class Agent:
    x: int = 0

    def move(self):
        self.x += 1


class World:
    def __init__(self):
        self.agents, self.rows, self.fields = [Agent(), Agent()], [[0]], [np.zeros(999)]

    def __iter__(self):
        for step in range(5):
            for agent in self.agents:
                agent.move()
            for row, field in zip(self.rows, self.fields):
                row[0] += 1
                field += 1
            yield step


@pytest.mark.parametrize(
    "measure",
    [
        lambda world: sum(agent.x for agent in world.agents),
        lambda world: [row[0] for row in world.rows],
        lambda world: [field.sum() for field in world.fields],
    ],
)
def test_changes_that_name_no_variable_are_refused(backend, measure):
    world = World()
    with pytest.raises(CaptureError, match="reads `world`"):
        foreach(world).dopar(lambda _: measure(world))


def test_a_change_that_comes_late_or_is_read_through_a_library(backend):
    agent = Agent()

    def steps():
        for step in range(20_000):
            agent.x = step // 5_000
            yield step

    with pytest.raises(CaptureError, match="reads `agent`"):
        foreach(steps()).dopar(lambda _: asdict(agent))


def test_a_captured_input_that_a_filter_changes_is_never_stale(backend):
    heaps = [[1, 2] for _ in range(50)]
    loop = foreach(heaps).when(lambda heap: heapq.heappop(heap))
    assert list(loop.stream(lambda heap: len(heap) + len(heaps))) == [51] * 50
    tables = [[[]] for _ in range(50)]
    loop = foreach(tables).when(lambda table: [row.append(1) for row in table])
    with pytest.raises(CaptureError, match="reads `tables`"):
        list(loop.stream(lambda table: len(table[0]) + len(tables)))


class Reader:
    """Its own bookkeeping has the names of things that `process` reads elsewhere."""

    def __init__(self):
        self.name = self.path = ""
        self.count, self.number, self.items, self.scale = 0, 0, [], 2

    def __iter__(self):
        for self.number in range(50):
            self.name = self.path = str(self.number)
            self.count += 1
            self.items.append(self.number)
            yield Job(self.number)

    def process(self, job):
        nothing = os.path.join("a").count("b") + len({}.items()) + len(Path().name)
        return job.number * self.scale + nothing


def test_an_iterators_own_bookkeeping_is_allowed(backend):
    reader = Reader()
    assert foreach(reader).dopar(reader.process) == list(range(0, 100, 2))


@pytest.mark.filterwarnings("ignore:The body changes")
def test_a_table_that_a_helper_of_both_sides_fills_is_allowed(backend):
    memo = [[0] * 20 for _ in range(20)]

    def choose(n, k):
        row = memo[n]
        row[k] = row[k] or (1 if k in (0, n) else choose(n - 1, k) + choose(n - 1, k - 1))
        return row[k]

    sizes = (n for n in range(4, 20) if choose(n, 2))
    assert foreach(sizes).dopar(lambda n: choose(n, 3)) == [math.comb(n, 3) for n in range(4, 20)]


def test_an_inner_level_that_refills_its_arrays_in_a_loop(backend):
    buffers = [np.zeros(2), np.zeros(2)]

    def refilled(a):
        for buffer in buffers:
            buffer[:] = a
        return buffers

    found = foreach(a=range(50)).foreach(b=refilled).dopar(lambda b: b[0])
    assert found == [[a, a] for a in range(50)]


def test_a_watched_iterator_is_freed_with_its_loop(backend):
    sizes = [1]

    def numbers():
        for number in range(99):
            os.getpid()  # a call for its side effect, so that it is watched
            yield number

    inputs = numbers()
    reference = weakref.ref(inputs)
    with collector_paused():
        assert len(foreach(inputs).dopar(lambda n: n * sizes[0])) == 99
        del inputs
        assert reference() is None


def test_an_iterator_that_changes_the_folder_or_the_environment_is_refused(
    backend, tmp_path, monkeypatch
):
    monkeypatch.setenv("REGION", "none")
    monkeypatch.chdir(Path.cwd())
    folders = [tmp_path / name for name in "ab"]
    for folder in folders:
        folder.mkdir()

    def visited():
        for folder in folders:
            with chdir(folder):
                yield folder

    def listed():
        for folder in folders:
            with chdir(folder):
                found = os.getcwd(), os.environ["REGION"]
            yield found

    def selected(region):
        os.environ["REGION"] = region
        return region

    assert foreach(listed()).dopar(lambda found: found[0]) == list(map(str, folders))
    for loop in (
        foreach(map(selected, "ab")),
        foreach(region=["c", "d"]).when(selected),
        foreach(region=["e", "f"]).foreach(letter=selected),
    ):
        with pytest.raises(CaptureError, match=r"changes os\.environ"):
            loop.dopar(lambda region: os.environ["REGION"])
    with closing(visited()) as inputs, pytest.raises(CaptureError, match="working directory"):
        foreach(inputs).dopar(lambda _: os.getcwd())
