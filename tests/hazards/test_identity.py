"""Inputs that the body captures too must be the very same objects there."""

import heapq
import itertools
import logging
import math
import random
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter, methodcaller, or_
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from joblib import Parallel, delayed, parallel_config
from sklearn.dummy import DummyRegressor

import parloop
from parloop import foreach


class Node:
    def __init__(self, number):
        self.number, self.links, self.log = number, [], []

    def prepare(self):
        self.number += 100


@dataclass(slots=True)
class Point:
    number: int


@dataclass
class Task:
    node: object


class Graph:
    def __init__(self, nodes):
        self.degree = {node: number for number, node in enumerate(nodes)}

    def __iter__(self):
        return iter(self.degree)


def depth_first(nodes):
    stack = nodes[::-1]
    while stack:
        logging.getLogger("walk").debug("next")
        stack.extend(())
        yield stack.pop()


def through_joblib(nodes, body):
    parloop.register_joblib()
    with parallel_config(backend="parloop"):
        return Parallel(2)(delayed(body)(node) for node in nodes)


WAYS = {
    "list": lambda nodes, body: foreach(nodes).dopar(body),
    "enumerate": lambda nodes, body: foreach(enumerate(nodes)).dopar(lambda _, n: body(n)),
    "filtered": lambda nodes, body: foreach(x=nodes).when(lambda x: x is not None).dopar(body),
    "filtered stream": lambda nodes, body: list(
        foreach(x=nodes).when(lambda x: x is not None).stream(body)
    ),
}
WAYS_OF_OBJECTS = WAYS | {
    "pairs": lambda nodes, body: foreach([(n, 1) for n in nodes]).dopar(lambda n, _: body(n)),
    "generator": lambda nodes, body: foreach(node for node in nodes).dopar(body),
    "traversal": lambda nodes, body: foreach(depth_first(nodes)).dopar(body),
    "filter": lambda nodes, body: foreach(filter(None, nodes)).dopar(body),
    "stream": lambda nodes, body: list(foreach(iter(nodes)).stream(body)),
    "lazy pairs": lambda nodes, body: foreach((n, 1) for n in nodes).dopar(lambda n, _: body(n)),
    "tasks": lambda nodes, body: foreach(Task(n) for n in nodes).dopar(lambda t: body(t.node)),
    "mapped class": lambda nodes, body: foreach(map(Task, nodes)).dopar(lambda t: body(t.node)),
    "inner level": lambda nodes, body: (
        foreach(k=[0]).foreach(n=lambda k: iter(nodes[k:])).dopar(lambda n: body(n))[0]
    ),
    "joblib": through_joblib,
}


def each(ways):
    return pytest.mark.parametrize("run", ways.values(), ids=ways)


@each(WAYS_OF_OBJECTS)
@pytest.mark.parametrize("count", [3, 300])
def test_objects_as_keys_of_a_captured_dict(backend, run, count):
    nodes = list(map(Node, range(count)))
    weight = {node: -node.number for node in nodes}
    assert run(nodes, lambda node: weight.get(node)) == list(weight.values())


@each(WAYS_OF_OBJECTS)
def test_one_object_among_many(backend, run):
    points = [Point(0) for _ in range(200)]
    chosen = points[123]
    assert run(points, lambda point: point is chosen) == [n == 123 for n in range(200)]


@each(WAYS)
@pytest.mark.parametrize("make", [lambda: {"x": 1}, lambda: [1], lambda: np.ones(2)])
def test_all_the_others(backend, run, make):
    items = [make() for _ in range(100)]
    assert run(items, lambda item: sum(other is not item for other in items)) == [99] * 100


def test_two_levels_over_one_captured_list(backend):
    items = [{} for _ in range(20)]
    loop = foreach(a=items).foreach(b=items)

    def body(a, b):
        return a is b, a is items[3]

    assert loop.dopar(body) == loop.do(body)


@pytest.mark.parametrize("backend_name", ["auto", "cluster", "threads"])
def test_a_container_of_the_users(backend_name):
    graph = Graph(map(Node, range(100)))
    found = foreach(graph).dopar(lambda node: graph.degree.get(node), backend=backend_name)
    assert found == list(range(100))


@pytest.mark.parametrize("seed", range(5))
def test_random_graphs(backend, seed):
    draw = random.Random(seed)
    nodes = list(map(Node, range(draw.randrange(2, 90))))
    for node in nodes:
        node.links = draw.sample(nodes, 2)
    cost = {(a, b): draw.random() for a in nodes for b in a.links}
    loop = foreach(a=draw.sample(nodes, len(nodes))).foreach(b=lambda a: a.links)

    def body(a, b):
        return cost.get((a, b)), cost.get((b, a)), a in b.links

    assert loop.dopar(body) == loop.do(body)


def assigned(nodes):
    for node in nodes:
        node.number += 100
        yield node


def prepared(nodes):
    for node in nodes:
        node.prepare()
        yield node


def logged(nodes):
    for node in nodes:
        node.log.append(1)
        yield node


def by_alias(nodes):
    for node in nodes:
        log = node.log
        log[:] = [1]
        yield node


def by_index(nodes):
    def generate():
        for number in range(len(nodes)):
            nodes[number].number += 100
            yield nodes[number]

    return generate()


def by_library(nodes):
    return (node for node in nodes if not heapq.heappush(node.log, 1))


class Claim:
    def __init__(self, node):
        self.node = node
        node.number += 100


def by_constructor(nodes):
    return (Claim(node).node for node in nodes)


def by_mapped_constructor(nodes):
    return map(attrgetter("node"), map(Claim, nodes))


def by_callback(nodes):
    return itertools.filterfalse(methodcaller("prepare"), nodes)


@pytest.mark.parametrize(
    "source",
    [
        assigned,
        prepared,
        logged,
        by_alias,
        by_index,
        by_library,
        by_constructor,
        by_mapped_constructor,
        by_callback,
    ],
)
def test_objects_that_an_iterator_changes_arrive_changed(backend, source):
    def run(way):
        nodes = list(map(Node, range(50)))
        return way(foreach(source(nodes)), lambda node: (node.number, node.log, len(nodes)))

    assert run(parloop.Loop.dopar) == run(parloop.Loop.do)


def test_models_that_an_iterator_fits_arrive_fitted(backend):
    holders = [Node(DummyRegressor()) for _ in range(3)]
    fitted = ((holder, holder.number.fit([0], [5])) for holder in holders)
    found = foreach(fitted).dopar(lambda holder, _: holder.number.constant_.item() + len(holders))
    assert found == [8] * 3
    names = {DummyRegressor(): "a", DummyRegressor(): "b"}
    found = foreach(m.fit([0], [5]) for m in names).dopar(lambda m: m.constant_.item() + len(names))
    assert found == [7] * 2


class Ticket:
    @cached_property
    def code(self):
        return random.SystemRandom().random()


def test_what_an_iterator_makes_an_object_cache_arrives(backend):
    tickets = [Ticket() for _ in range(50)]
    pairs = ((ticket, ticket.code) for ticket in tickets)
    assert foreach(pairs).dopar(lambda t, code: t.code == code and len(tickets)) == [50] * 50


@dataclass
class Edge:
    dst: object


def test_code_that_only_looks_like_a_change_keeps_identity(backend):
    nodes = list(map(Node, range(50)))
    for node in nodes:
        node.counts, node.element = defaultdict(int), ElementTree.Element("a")
    weight = {node: node.number for node in nodes}
    loop = foreach(nodes).when(lambda node: node.element.find("b") is None)
    assert list(loop.stream(weight.get)) == list(range(50))
    edges = (Edge(dst=node) for node in nodes)
    assert foreach(edges).dopar(lambda edge: weight.get(edge.dst)) == list(range(50))


def test_a_captured_model_that_a_filter_fits_arrives_fitted(backend):
    models = [DummyRegressor() for _ in range(9)]
    loop = foreach(models).when(lambda model: model.fit([0], [5]))
    assert list(loop.stream(lambda model: model.constant_.item() + len(models))) == [14] * 9


def test_one_object_that_an_iterator_refills(backend):
    state = Node(0)

    def steps():
        for state.number in range(50):
            yield state

    found = foreach(steps()).dopar(lambda now: now.number + len(state.links))
    assert found == list(range(50))


def test_objects_that_a_filter_changes_arrive_changed(backend):
    def is_ready(node):
        node.number += 100
        return True

    def is_doubled(array):
        array *= 2
        return True

    def has_score(record):
        record["score"] = 1
        return True

    nodes = list(map(Node, range(50)))
    found = foreach(node=nodes).when(is_ready).dopar(lambda node: node.number)
    assert found == list(range(100, 150))
    for test in has_score, lambda record: record.setdefault("score", 1):
        assert foreach(record=[{}, {}]).when(test).dopar(dict) == [{"score": 1}] * 2
    assert foreach(array=[np.ones(1)]).when(is_doubled).dopar(np.sum) == [2]


class Registry:
    def __init__(self):
        self.busy = Node(threading.Lock())

    def __getstate__(self):
        return {"size": 1}


def test_an_object_that_its_holder_does_not_pickle(backend):
    registry = Registry()
    assert foreach([Node(1)]).dopar(lambda node: node.number if registry else None) == [1]


@pytest.mark.parametrize("table", [dict, Counter, lambda w: defaultdict(int, w)])
def test_a_librarys_objects_as_keys(backend, table):
    root = ElementTree.fromstring(f"<a>{'<b/>' * 100}</a>")
    position = table({element: number for number, element in enumerate(root)})
    for inputs in root.findall("b"), root.iter("b"):
        assert foreach(inputs).dopar(lambda b: position.get(b)) == list(range(100))


@pytest.mark.parametrize("make", [dict, lambda: Node(0), lambda: np.ones(1)])
def test_one_object_twice_in_an_item(backend, make):
    items = [make() for _ in range(9)]
    for pairs in itertools.product(items, items), ((a, b) for a in items for b in items):
        assert foreach(pairs).dopar(lambda a, b: a is b) == [n % 10 == 0 for n in range(81)]


BLANKS = [np.nan, ""]


@pytest.mark.parametrize(
    "is_blank",
    [lambda x: x is np.nan, lambda x: x in (np.nan, None, ""), lambda x: x in BLANKS],
)
def test_numpys_nan_stays_itself(backend, is_blank):
    values = ["a", np.nan, float("nan"), math.nan] * 300
    expected = [False, True, False, False] * 300
    assert foreach(values).dopar(is_blank) == expected
    assert foreach(value for value in values).dopar(is_blank) == expected
    assert foreach(enumerate(values)).dopar(lambda _, x: is_blank(x)) == expected
    assert foreach(pd.Series(values, dtype=object)).dopar(is_blank) == expected
    assert foreach({"x": value} for value in values).dopar(lambda r: is_blank(r["x"])) == expected
    assert foreach(range(1200)).dopar(lambda n: is_blank(values[n])) == expected


MERGES = {
    "a sum of counters": lambda loop, key: loop.combine("+").dopar(lambda x: Counter([key(x)])),
    "a counter": lambda loop, key: loop.combine(Counter).dopar(key),
    "a set": lambda loop, key: loop.combine(set).dopar(key),
    "a set of pairs": lambda loop, key: loop.combine(set).dopar(lambda x: (1, key(x))),
    "a fold": lambda loop, key: loop.combine(lambda a, b: a | b).dopar(lambda x: {key(x)}),
    "a tree": lambda loop, key: loop.combine(or_, associative=True).dopar(lambda x: {key(x): 1}),
    "mapreduce": lambda loop, key: parloop.mapreduce(loop, lambda x: [(key(x), 1)], "+"),
}


@each(MERGES)
def test_copies_are_not_merged_as_keys(backend, run):
    centres = list(map(Node, range(3)))
    tasks = [Task(centres[n % 3]) for n in range(300)]
    for inputs, key in [
        (range(300), lambda n: centres[n % 3]),
        (tasks, lambda task: task.node),
        ((task for task in tasks), lambda task: task.node),
        ((Task(n) for n in map(Node, range(3)) for _ in range(9)), lambda task: task.node),
    ]:
        with pytest.raises(parloop.TransferError, match="Node does not define equality"):
            run(foreach(inputs), key)
    assert len(run(foreach(tasks), lambda task: task.node.number)) == 3
    with parloop.register_backend("threads"):
        assert len(run(foreach(tasks), lambda task: task.node)) == 3


class Unit:
    def __init__(self, name):
        self.name = name

    def __reduce__(self):
        return self.name


METRE = Unit("METRE")


@each(MERGES)
def test_keys_that_are_new_or_come_back_as_themselves(backend, run):
    assert len(run(foreach(range(300)), Node)) == 300
    assert len(run(foreach(range(300)), lambda n: (Node, Point)[n % 2])) == 2
    assert len(run(foreach(range(300)), lambda n: METRE)) == 1
