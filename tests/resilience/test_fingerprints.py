"""A checkpoint resumes unless something that matters has changed, also in libraries' objects."""

import argparse
import dataclasses
import functools
import random
import re
import shutil
import sqlite3
import textwrap
import threading
from contextlib import closing
from itertools import count, pairwise
from pathlib import Path
from types import MappingProxyType

import pytest

from parloop import CheckpointError, foreach
from parloop.transport.steady_digest import SteadyDigest

DATA = Path(__file__).parent.parent / "data"
LIBRARY = """
    import functools
    class Graph:
        def __init__(self, edges): self.edges, self.__graph_cache__ = edges, {}
        @functools.cached_property
        def size(self): return self.__graph_cache__.setdefault("size", len(self.edges))
"""
# Each reads SETTING in a place that is close to what is left out.
PROGRAMS = {
    "pydantic": """
        from pydantic import BaseModel, Field, TypeAdapter, field_validator, validate_call
        class Line(BaseModel):
            size: int = Field(0, lt=SETTING + 9)
            @field_validator("size")
            @classmethod
            def double(cls, size): return 2 * size
        lines = TypeAdapter(list[Line])
        @validate_call
        def work(x: int): return lines.validate_python([{"size": x}])[0].size
    """,
    "singledispatch": """
        import functools
        @functools.singledispatch
        def work(x): return 0
        work.register(int, lambda x: x + SETTING)
    """,
    "a library's caches": """
        import lib
        graph = lib.Graph([1] * SETTING)
        def work(x): return graph.size
    """,
    "a web of objects": """
        import random
        class Node:
            def __init__(self, name): self.name = name
        def weave(draw=random.Random(0)):
            nodes = [Node(f"n{n}") for n in range(1000)]
            for node in nodes:
                node.near, node.far = draw.sample(nodes, 4), set(draw.sample(nodes, 4))
            nodes[-1].weight = SETTING
            return nodes[0]
        start = weave()
        def work(x): return start.name
    """,
}
RUN_TWICE = """
import parloop
def body(x):
    print("ran")
    return work(x)
try:
    for _ in range(2):
        parloop.foreach([1]).checkpoint("c").do(body)
except parloop.CheckpointError:
    print("changed")
"""


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_resumes_in_a_new_process_and_still_notices_a_change(script, name):
    folder = script.folder / "site-packages"
    folder.mkdir()
    (folder / "lib.py").write_text(textwrap.dedent(LIBRARY))
    source = textwrap.dedent(PROGRAMS[name]) + RUN_TWICE
    env = {"PYTHONPATH": str(folder)}
    outputs = [script(source.replace("SETTING", setting), env=env) for setting in "112"]
    assert outputs == ["ran", "", "changed"]


def test_a_set_of_objects_has_one_key_in_every_process(script):
    source = """
        import dataclasses, parloop
        @dataclasses.dataclass(frozen=True)
        class Town:
            name: str
        parloop.foreach([set(map(Town, "stuvwxyz"))]).checkpoint("c").do(lambda _: print("ran"))
    """
    assert [script(source, env={"PYTHONHASHSEED": seed}) for seed in "12"] == ["ran", ""]


@dataclasses.dataclass
class Own:
    cache: object


@pytest.mark.parametrize("record", [Own, argparse.Namespace])
def test_the_users_own_attribute_counts_whatever_its_name(record, tmp_path):
    settings = record(cache={"a": 1})
    loop = foreach([0]).checkpoint(tmp_path / "c")
    loop.do(lambda _: settings.cache["a"])
    settings.cache["a"] = 2
    with pytest.raises(CheckpointError):
        loop.do(lambda _: settings.cache["a"])


@pytest.mark.parametrize(
    "make",
    [
        lambda n: MappingProxyType({"a": n}),
        lambda n: {n: 0}.keys(),
        lambda n: memoryview(bytes([n])),
        lambda n: (n, threading.Lock()),
    ],
)
def test_inputs_that_pickle_refuses_count_by_their_contents(make, tmp_path):
    def run(numbers):
        loop = foreach(list(map(make, numbers))).checkpoint(tmp_path / "c", version="1")
        return loop.do(lambda _: random.random())

    first = run([1, 2])
    assert run([2, 1]) == first[::-1]


def test_inputs_that_cannot_be_told_apart_are_refused(tmp_path):
    with closing(sqlite3.connect(":memory:")) as database:
        with pytest.raises(CheckpointError, match=r"one sqlite3\.Connection from another"):
            foreach([(1, database)]).checkpoint(tmp_path / "c").do(lambda _: 1)
        assert foreach([Own(database)]).checkpoint(tmp_path / "c").do(lambda _: 1) == [1]


@pytest.mark.parametrize("seed", range(20))
def test_any_change_in_a_random_web_changes_its_digest(seed):
    def weave():
        draw = random.Random(seed)
        nodes = [[number] for number in range(draw.choice([3, 30, 300]))]
        for node, following in pairwise(nodes):
            node += following, {"others": draw.choices(nodes, k=draw.randrange(3))}
        return nodes

    digests = {SteadyDigest().of(weave()[0]) for _ in range(2)}
    assert len(digests) == 1
    for _ in range(3):
        nodes = weave()
        random.Random(len(digests)).choice(nodes)[0] = -len(digests)
        assert SteadyDigest().of(nodes[0]) not in digests
        digests.add(SteadyDigest().of(nodes[0]))


def sample_loop(path):
    """Its keys are of built-in values alone, so they hold for every Python."""
    large, deep = list(range(50)), functools.reduce(lambda inner, n: [n, inner], range(60), [])
    keys = [1, "é", (large, large), deep, {("a", 1), ("b", 2)}, {"x": {1.5, None}}]
    return foreach(key=keys).checkpoint(path, version="sample")


def test_format_2_still_opens(tmp_path):
    """The sample was written by `sample_loop(path).do(lambda key: len(repr(key)))`."""
    path = shutil.copy(DATA / "format-2.checkpoint", tmp_path)
    assert sample_loop(path).do(lambda key: pytest.fail("ran again")) == [1, 3, 384, 352, 20, 18]


def test_a_file_in_format_1_grows_in_that_format(tmp_path):
    path = shutil.copy(DATA / "format-1.checkpoint", tmp_path)
    first = sample_loop(path).do(lambda key: random.random())
    assert sample_loop(path).do(lambda key: pytest.fail("ran again")) == first
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)


@dataclasses.dataclass
class Hit:
    match: object
    number: int = 0


@pytest.mark.parametrize("wrap", [list, lambda hits: (hit for hit in hits)])
def test_inputs_that_differ_only_in_an_unpicklable_part_are_refused(tmp_path, wrap):
    for text in "ab", "cd":
        loop = foreach(wrap(map(Hit, re.finditer(".", text)))).checkpoint(tmp_path / "c")
        with pytest.raises(CheckpointError, match=r"one re\.Match from another"):
            loop.do(lambda hit: hit.match[0])


def test_inputs_with_unpicklable_machinery_are_taken(tmp_path):
    shared = re.match("a", "a")
    hits = [Hit(shared), Hit(shared), *(Hit(re.match("a", "a"), n) for n in (1, 2))]
    hits += [Hit(make()) for make in (count, count, threading.Lock, threading.Lock)]
    loop = foreach(hits).checkpoint(tmp_path / "c", version="1")
    numbers = loop.do(lambda hit: hit.number)
    assert loop.do(lambda hit: None) == numbers == [hit.number for hit in hits]


def test_a_version_leaves_out_the_same_lists_as_in_earlier_releases(tmp_path):
    """They took a dict's first value for the one that is appended to, whatever the key."""
    state = {"first": [], "log": []}

    def run():
        return foreach(range(2)).checkpoint(tmp_path / "c").do(lambda n: state["log"].append(n))

    run()
    state["first"].append(1)
    state["log"].clear()
    run()
    assert state["log"] == []
