import dataclasses
import math
import operator
import random
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import parloop
from parloop import chunks, foreach, rows, times


class Simulation:
    def __init__(self):
        self.parts = {"noise": np.random.default_rng(1)}

    def step(self):
        return self.parts["noise"].random()


def with_own_generator():
    distribution = scipy.stats.norm()
    distribution.random_state = np.random.default_rng(3)
    return lambda: distribution.rvs()


def with_global_generator():
    np.random.seed(4)
    distribution = scipy.stats.norm()
    return lambda: distribution.rvs()


def drawing(generator, method="random"):
    return lambda: getattr(generator, method)()


def through(function, generator):
    return lambda: function(generator)


BODIES = {
    "default_rng": lambda: drawing(np.random.default_rng(1)),
    "Philox": lambda: drawing(np.random.Generator(np.random.Philox(1))),
    "MT19937": lambda: drawing(np.random.Generator(np.random.MT19937(1))),
    "RandomState": lambda: drawing(np.random.RandomState(1), "randn"),
    "RandomState on PCG64": lambda: drawing(np.random.RandomState(np.random.PCG64(1)), "randn"),
    "Random": lambda: drawing(random.Random(1), "gauss"),
    "bound method": lambda: np.random.default_rng(1).random,
    "inside an object": lambda: Simulation().step,
    "SciPy, own generator": with_own_generator,
    "SciPy, global generator": with_global_generator,
    "spawned": lambda: through(lambda g: g.spawn(1)[0].random(), np.random.default_rng(1)),
    "SciPy spawns": lambda: through(
        lambda g: scipy.stats.qmc.Halton(1, rng=g).random().item(), np.random.default_rng(1)
    ),
}


@pytest.mark.parametrize("kind", BODIES)
def test_a_captured_generator_gives_each_iteration_its_own_stream(kind, backend):
    body = BODIES[kind]()
    draws = times(20).dopar(body) + times(20).dopar(body)
    assert len(set(draws)) == 40
    body = BODIES[kind]()
    assert times(20).do(body) + times(20).do(body) == draws


def test_a_generator_moves_on_alike_after_do_and_dopar(backend):
    first, second = np.random.default_rng(1), np.random.default_rng(1)
    times(5).do(lambda: first.random(9))
    times(5).dopar(lambda: second.random(9))
    assert first.random() == second.random() != np.random.default_rng(1).random()
    assert first.spawn(1)[0].random() == second.spawn(1)[0].random()


@pytest.mark.parametrize("many", [repeat, lambda generator: [generator] * 20])
def test_one_generator_given_to_every_iteration(backend, many):
    def loop():
        return foreach(i=range(20), generator=many(np.random.default_rng(1)))

    draws = loop().dopar(lambda generator: generator.random())
    assert len(set(draws)) == 20
    assert draws == loop().do(lambda generator: generator.random())


@pytest.mark.parametrize(
    "make",
    [
        lambda: times(20).setup(own=lambda: np.random.default_rng(1)),
        lambda: foreach(own=np.random.default_rng(1).spawn(2)).combine("c").foreach(j=range(10)),
        lambda: foreach(j=range(10)).combine("c").foreach(own=np.random.default_rng(1).spawn(2)),
    ],
)
def test_generators_that_several_iterations_get_by_other_ways(backend, make):
    draws = make().chunksize(3).dopar(lambda own: own.random())
    assert len(set(draws)) == 20
    assert draws == make().do(lambda own: own.random())


def test_one_generator_inside_every_input(backend):
    generator = np.random.default_rng(1)
    pairs = [(i, generator) for i in range(20)]
    assert len(set(foreach(pairs).chunksize(3).dopar(lambda i, own: own.random()))) == 20
    with pytest.raises(parloop.CaptureError, match="one random generator to several"):
        foreach(pair for pair in pairs).dopar(lambda i, own: own.random())


@pytest.mark.parametrize(
    "make", [lambda *items: list(items), lambda *items: dict(enumerate(items))]
)
def test_a_generator_in_every_record_of_the_inputs(backend, make):
    def draws(way):
        generator = np.random.default_rng(1)
        loop = foreach([make(i, generator) for i in range(100)])
        return getattr(loop, way)(lambda record: record[1].random())

    assert draws("dopar") == draws("do")
    assert len(set(draws("dopar"))) == 100


class Agent:
    def __init__(self, generator, others=()):
        self.parts = {"dice": [generator], "others": others}

    def roll(self, *_):
        return self.parts["dice"][0].random()


def agents(generators):
    world = []
    world += (Agent(generator, world) for generator in generators)
    return world


@pytest.mark.parametrize(
    ("make", "body"),
    [
        (lambda own: foreach(agents([own] * 100)), Agent.roll),
        (lambda own: foreach(agents(own.spawn(50) * 2)), Agent.roll),
        (lambda own: foreach(own.spawn(50) * 2), lambda own: own.random()),
        (lambda own: foreach(enumerate(agents([own] * 100))), lambda _, agent: agent.roll()),
        (lambda own: foreach(dict(enumerate(agents([own] * 100))).values()), Agent.roll),
        (lambda own: foreach(pd.Series(agents([own] * 100))), Agent.roll),
        (lambda own: foreach([Agent(own).roll for _ in range(100)]), lambda roll: roll()),
        (lambda own: foreach(agents(own.spawn(10))).combine("c").foreach(range(10)), Agent.roll),
        (lambda own: foreach([roller(each) for each in own.spawn(50)] * 2), lambda roll: roll()),
        (lambda own: times(100).setup(a=lambda: Agent(seeded())), lambda a: a.roll()),
        (lambda own: times(100).setup(a=lambda: Agent(own)), lambda a: a.roll()),
        (lambda own: foreach(chunks(agents([own] * 100), size=1)), lambda part: part[0].roll()),
        (
            lambda own: foreach(rows(pd.DataFrame({"n": 1, "agent": agents([own] * 100)}))),
            lambda row: row["agent"].roll(),
        ),
        (lambda own: foreach([normal(own) for _ in range(100)]), lambda law: law.rvs()),
    ],
)
def test_a_generator_that_objects_among_the_inputs_share(backend, make, body):
    draws = make(np.random.default_rng(1)).dopar(body)
    assert draws == make(np.random.default_rng(1)).do(body)
    assert len(set(draws)) == 100


def seeded():
    return np.random.default_rng(2)


def roller(generator):
    return lambda: generator.random()


def class_with(generator):
    class Die:
        def __init__(self):
            self.start = generator.random()

        def roll(self):
            return generator.random()

    return Die


@pytest.mark.parametrize(
    "make",
    [
        lambda own: foreach(n=range(9)).foreach(x=lambda n: [Agent(own)]),
        lambda own: foreach(n=range(9)).foreach(x=lambda n: iter([Agent(own)])),
        lambda own: foreach(x=map(Agent, own.spawn(2))).foreach(n=range(9)),
        lambda own: foreach(n=range(9)).foreach(x=map(Agent, own.spawn(2))),
        lambda own: foreach(x=(roller(own) for _ in range(9))),
        lambda own: foreach(x=(own.random for _ in range(9))),
        lambda own: foreach(x=(die() for die in [class_with(own)] * 9)),
    ],
)
def test_a_generator_that_comes_too_late_for_streams_is_refused(backend, make):
    with pytest.raises(parloop.CaptureError, match="one random generator to several"):
        make(seeded()).dopar(lambda x: x() if callable(x) else x.roll())


def test_an_iterators_items_may_hold_a_generator_that_the_body_uses_too(backend):
    def draws(way):
        own = seeded()
        return getattr(foreach(Agent(own) for _ in range(50)), way)(lambda x: own and x.roll())

    assert draws("dopar") == draws("do")
    assert len(set(draws("dopar"))) == 50


def test_a_generator_that_only_makes_the_items_is_left_alone(backend):
    die = class_with(seeded())
    assert foreach(die() for _ in range(9)).dopar(lambda x: x.start) == seeded().random(9).tolist()


def test_a_setup_value_that_outlasts_a_chunk_keeps_its_streams():
    loop = times(30).setup(a=lambda: Agent(seeded())).chunksize(4)
    with ThreadPoolExecutor(2) as executor:
        assert loop.dopar(lambda a: a.roll(), backend=executor) == loop.do(lambda a: a.roll())


def normal(generator=None):
    law = scipy.stats.norm()
    law.random_state = generator
    return law


def test_objects_with_a_generator_each_draw_as_in_the_plain_loop(backend):
    def make():
        return agents(np.random.default_rng(1).spawn(20))

    expected = [agent.roll() for agent in make()]
    assert foreach(make()).dopar(Agent.roll) == expected
    lone = (Agent(own) for own in np.random.default_rng(1).spawn(20))
    assert foreach(lone).dopar(Agent.roll) == expected


def test_a_generator_in_a_librarys_object_stays_put_unless_the_body_could_draw(backend):
    generator = np.random.default_rng(1)
    foreach([normal(generator)]).foreach(range(3)).dopar(lambda law, x: law.pdf(x))
    assert generator.random() == np.random.default_rng(1).random()


def test_copied_inputs_draw_from_the_workers_global_generator(backend):
    laws = (normal() for _ in range(20))
    assert len(set(foreach(laws).dopar(lambda law: law.rvs()))) == 20


def test_generators_as_inputs_are_left_alone(backend):
    draws = foreach(np.random.default_rng(1).spawn(5)).dopar(lambda own: own.random())
    assert draws == [own.random() for own in np.random.default_rng(1).spawn(5)]


def test_inputs_and_body_may_draw_from_one_generator(backend):
    def run(way):
        generator = np.random.default_rng(1)
        loop = foreach(generator.random() for _ in range(50))
        return getattr(loop, way)(lambda x: (x, generator.random()))

    assert run("dopar") == run("do")


def draw_everything():
    return np.random.rand(), random.random(), parloop.rng().random(), scipy.stats.norm.rvs()


def test_unseeded_draws_never_repeat(backend):
    np.random.seed(0)
    parloop.rng()
    times(2).chunksize(1).dopar(lambda: (np.random.seed(0), random.seed(0)))
    draws = times(20).dopar(draw_everything) + times(20).dopar(draw_everything)
    assert len({value for row in draws for value in row}) == 160


@dataclasses.dataclass
class Trial:
    number: int
    source: object


class SelfSampling(Trial):
    def __call__(self):
        return pd.Series(range(99)).sample(random_state=self.source).iloc[0]


def trials(cls):
    source = np.random.default_rng(1)
    return (cls(number, source) for number in range(50))


def by_pattern(trial):
    match trial:
        case Trial(_, found):
            return found.normal()


def test_an_iterator_may_share_a_generator_that_nothing_draws_from(backend):
    assert foreach(trials(Trial)).dopar(lambda trial: trial.number) == list(range(50))
    pairs = foreach(enumerate(trials(Trial))).foreach("a")
    assert pairs.dopar(lambda pair, _: pair[1].number) == [[n] for n in range(50)]


@pytest.mark.parametrize(
    ("cls", "body"),
    [
        (Trial, lambda trial: scipy.stats.norm.rvs(random_state=trial.source)),
        (Trial, lambda trial: scipy.stats.norm.rvs(random_state=vars(trial)["source"])),
        (Trial, by_pattern),
        (SelfSampling, operator.call),
    ],
)
def test_an_iterator_may_not_share_a_generator_that_code_can_get_at(cls, body):
    with pytest.raises(parloop.CaptureError, match="one random generator to several"):
        foreach(trials(cls)).dopar(body)


def test_functions_imported_from_the_global_generators(backend):
    from random import random as uniform

    from numpy.random import rand

    assert len(set(times(20).combine("c").dopar(lambda: (uniform(), rand())))) == 40
    assert times(9).seed(1).dopar(lambda: rand()) == times(9).seed(1).do(lambda: rand())


@pytest.mark.parametrize("workers", [1, 2, 5])
@pytest.mark.parametrize("chunksize", [None, 1, 7])
def test_seeded_draws_are_the_same_everywhere(workers, chunksize, five_workers):
    loop = times(30).seed(42)
    expected = loop.do(draw_everything)
    assert len({value for row in expected for value in row}) == 120
    assert expected != times(30).seed(43).do(draw_everything)
    loop = loop.chunksize(chunksize) if chunksize else loop
    for backend in "fork", five_workers:
        assert loop.dopar(draw_everything, backend=backend, workers=workers) == expected


def test_a_seed_leaves_the_callers_generators_untouched():
    def after(action):
        np.random.seed(1)
        random.seed(1)
        action()
        return np.random.rand(), random.random()

    assert after(lambda: times(3).seed(9).do(draw_everything)) == after(lambda: None)


def test_a_body_that_seeds_for_itself_matches_the_plain_loop(backend):
    def body(i):
        np.random.seed(i)
        return np.random.rand()

    assert foreach(range(5)).seed(1).dopar(body) == [body(i) for i in range(5)]


@pytest.mark.parametrize(
    ("body", "released"),
    [
        (lambda: random.random(), [0.720250009988307, 0.6941341134125883]),
        (lambda: np.random.rand(), [0.7900857844838163, 0.6744672000201701]),
        (lambda: parloop.rng().random(), [0.16972237798101597, 0.4381264424212854]),
    ],
)
def test_a_seed_gives_the_draws_that_it_always_has(backend, body, released):
    assert times(2).seed(1).dopar(body) == times(2).seed(1).do(body) == released


class Die:
    def __add__(self, other):
        return random.random() + np.random.rand()


def roll():
    return Die() + 1


def with_attribute():
    return with_attribute.draw()


with_attribute.draw = roll
DICE = {
    "list": [0] * 500 + [Die()],
    "array": np.array([Die()]),
    "frame": pd.Series(range(10**6)),
    "dispatcher": np.vectorize(lambda _: random.random()),
    "ufunc": np.frompyfunc(lambda _: random.random(), 1, 1),
}


@pytest.mark.parametrize(
    ("source", "inputs"),
    [
        ("gauss(0, 1) + math.sqrt(x)", range(4)),
        ("rand() + sqrt(x)", [1.0, 2.0]),
        ("np.random.permutation(10**6)[x]", np.arange(3)),
        ("(lambda module: module.random.rand())(np)", range(4)),
        ("(lambda module: module.random())(random)", range(4)),
        ("getattr(np, 'ran' + 'dom').rand()", range(4)),
        ("eval('ran' + 'dom').random()", range(4)),
        ("__import__('random').random()", range(4)),
        ("np.matlib.rand(1)[0, 0]", range(4)),
        ("roll()", range(4)),
        ("with_attribute()", range(4)),
        ("scipy.stats.norm.rvs()", range(4)),
        ("list[-1] + 1", range(4)),
        ("(array + 1)[0]", range(4)),
        ("frame.sample().iloc[0]", range(4)),
        ("float(dispatcher(1))", range(4)),
        ("ufunc(1)", range(4)),
        ("x + 1", [0] * 100 + [Die()]),
        ("x + 1", np.array([Die(), Die()])),
        ("x.sample().iloc[0]", [DICE["frame"]] * 2),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_seed_holds_however_a_global_generator_is_reached(source, inputs):
    import numpy.matlib  # noqa: F401

    names = {"gauss": random.gauss, "rand": np.random.rand, "sqrt": math.sqrt}
    body = eval(f"lambda x: {source}", {**globals(), **DICE, **names})
    loop = foreach(inputs).seed(3)
    with_both_seeded = loop.export(unknown=None).do(body)
    assert loop.do(body) == loop.dopar(body, backend="fork") == with_both_seeded


def test_a_seed_does_not_load_numpy_for_a_body_that_cannot_use_it(script):
    source = """
        import random, sys, parloop
        loop = parloop.times(4).seed(1)
        assert loop.dopar(lambda: random.random()) == loop.do(lambda: random.random())
        print("numpy" in sys.modules)
    """
    assert script(source) == "False"


@pytest.mark.parametrize(
    ("make", "draw"),
    [
        (seeded, lambda generator: generator.random()),
        (lambda: random.Random(1), lambda generator: generator.random()),
        (lambda: np.random.RandomState(1), lambda generator: generator.rand()),
        (Simulation, lambda simulation: simulation.step()),
        (lambda: normal(seeded()), lambda law: law.rvs()),
    ],
)
def test_an_exported_generator_gives_each_iteration_a_stream(make, draw):
    def body():
        return [draw(parloop.worker().store[name]) for name in "ab"]

    def draws(workers):
        with parloop.make_cluster(workers) as cluster:
            cluster.export(a=make(), b=make())
            return [times(10).dopar(body, backend=cluster) for _ in range(2)]

    found = draws(2)
    assert len(np.unique(found)) == 40
    assert found == draws(1)


def test_an_exported_generator_may_be_removed_and_a_workers_own_is_left_alone():
    with parloop.make_cluster(2) as cluster:
        cluster.export(shared=seeded())
        cluster.call(lambda: parloop.worker().store.clear())
        cluster.call(lambda: parloop.worker().store.update(own=random.Random(parloop.worker().id)))
        draws = cluster.call(lambda: parloop.worker().store["own"].random())
    assert draws == [random.Random(n).random() for n in range(2)]


def test_a_generator_in_a_private_slot(backend):
    class Die:
        __slots__ = ("__rng", "sides")

        def __init__(self):
            self.__rng, self.sides = np.random.default_rng(1), 6

        def roll(self):
            return self.__rng.random()

    one, other = Die(), Die()
    draws = foreach(range(40)).chunksize(10).dopar(lambda _: one.roll())
    assert len(set(draws)) == 40
    assert draws == foreach(range(40)).do(lambda _: other.roll())


class Inventor:
    def __init__(self):
        self.generator = random.Random(1)

    def name(self):
        return self.generator.random()


def test_a_generator_behind_a_method_that_is_called_name(backend):
    fake = Inventor()
    assert len(set(times(20).chunksize(5).dopar(lambda: fake.name()))) == 20


def test_a_plain_name_does_not_make_a_generator_move_on():
    fake = Inventor()
    fake.name, state = "plain", fake.generator.getstate()
    assert times(1).do(lambda: fake.name) == ["plain"]
    assert fake.generator.getstate() == state
