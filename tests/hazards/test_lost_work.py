"""Bodies that return nothing, and whose changes would stay in the workers."""

import dbm.dumb
import json
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import indent

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.linear_model import Ridge

from parloop import CaptureError, chunks, foreach, shared

pytestmark = pytest.mark.filterwarnings("error")


@dataclass
class Simulation:
    score: int = 0
    log: list = field(default_factory=list)

    def run(self):
        steps = []
        steps.append(1)
        self.score = len(steps)

    def save(self, path):
        Path(path).write_text(str(self.score))


def body_of(parameters, statements, **variables):
    namespace = {**globals(), **variables}
    exec(f"def body({parameters}):\n{indent(statements, '    ')}", namespace)
    return namespace["body"]


def arrays():
    return [np.zeros(4), np.zeros(4)]


def simulations():
    return [Simulation() for _ in range(4)]


OUTER = {
    "for own in out: own[i] = 1": arrays,
    "for own, value in zip(out, (1, 2)): own[i] = value": arrays,
    "for n, own in enumerate(out): own[i] = n": arrays,
    "for own in reversed(out): own.fill(i)": arrays,
    "for _, own in out.items(): own[i] = 1": lambda: {"a": [0] * 4},
    "for own in out.values(): own.append(i)": lambda: {"a": []},
    "out.get('found').append(i)": lambda: {"name": "a", "found": []},
    "out['found'].append(i)": lambda: {"name": "a", "found": []},
    "_, found = out\nfound.append(i)": lambda: ("a", []),
    "for own in out[i : i + 1]: own.score = 1": simulations,
    "for own in out[1:]: own.run()": simulations,
    "row = out[i]\nrow[:] = 1": lambda: np.zeros((4, 4)),
    "row = out[i]\nrow += 1": lambda: np.zeros((4, 4)),
    "out.ravel()[i] = 1": lambda: np.zeros((4, 4)),
    "np.add.at(out, [i], 1)": lambda: np.zeros(4),
    "out[i, i] = 1": lambda: sparse.lil_array((4, 4)),
    "out.plot([i, i])": lambda: Figure().add_subplot(),
}


@pytest.mark.parametrize("statements", OUTER)
def test_an_indirect_write_to_an_outer_object_is_refused(backend, statements):
    with pytest.raises(CaptureError, match="writes to `out"):
        foreach(range(4)).dopar(body_of("i", statements, out=OUTER[statements]()))


def records():
    return [{"name": "a", "tags": []} for _ in range(4)]


INPUTS = {
    "a method": (simulations, "x", "x.run()"),
    "an attribute's list": (simulations, "x", "x.log.append(1)"),
    "a model": (lambda: [Ridge(), Ridge()], "x", "x.fit([[0], [1]], [0, 1])"),
    "enumerate": (lambda: enumerate(records()), "n, x", "x['n'] = n"),
    "pairs": (lambda: list(enumerate(records())), "n, x", "x['tags'].append(n)"),
    "values": (lambda: dict(enumerate(records())).values(), "x", "x['n'] = max(1, 2)"),
    "items": (lambda: dict(enumerate(records())).items(), "n, x", "x.update(n=n)"),
    "batches": (lambda: [records()] * 1, "x", "for own in x: own['n'] = 1"),
    "chunks of a list": (lambda: chunks(simulations(), size=2), "x", "for own in x: own.run()"),
    "chunks of an array": (lambda: chunks(np.ones(4), size=2), "x", "x *= 2"),
}


@pytest.mark.parametrize(("inputs", "parameters", "statements"), INPUTS.values(), ids=INPUTS)
def test_a_body_that_only_changes_its_input_is_refused(backend, inputs, parameters, statements):
    with pytest.raises(CaptureError, match="changes its input `x`"):
        foreach(inputs()).dopar(body_of(parameters, statements))
    assert foreach(inputs()).dopar(body_of(parameters, statements + "\nreturn x"))


def test_a_lambda_that_calls_a_method_is_refused(backend):
    with pytest.raises(CaptureError, match="changes its input `own`"):
        foreach(own=simulations()).dopar(lambda own: own.run())


def test_with_a_progress_message_it_is_a_warning(backend):
    with pytest.warns(UserWarning, match=r"changes `x\.score`"):
        foreach(simulations()).dopar(body_of("x", "x.run()\nprint('done')"))


class Archive:
    def __init__(self, path):
        self.path = path

    def keep(self, score):
        return self.path.write_text(str(score))


def upload(simulation, path):
    return Path(path).write_text(str(simulation.score))


@pytest.mark.parametrize(
    "saving",
    [
        "x.save(path)",
        "upload(x, path)",
        "status = upload(x, path)",
        "done = list(map(x.save, [path]))",
        "done = Archive(path).keep(x.score)",
        "with open(path, 'w') as file: json.dump(x.score, file)",
        "with open(path, 'w') as file: print(x.score, file=file)",
        "assert path.write_text(str(x.score))",
    ],
)
def test_an_input_may_be_changed_in_order_to_save_it(backend, tmp_path, saving):
    paths = [tmp_path / str(number) for number in range(4)]
    foreach(simulations(), paths).dopar(body_of("x, path", f"x.run()\n{saving}"))
    assert [json.loads(path.read_text()) for path in paths] == [1] * 4


def test_a_store_that_reaches_the_caller_or_a_file_is_an_effect(backend, tmp_path):
    out = shared(shape=4)
    tasks = [{"tags": [], "out": out, "n": n} for n in range(4)]
    foreach(tasks).dopar(body_of("x", "x['tags'].append(1)\nx['out'][x['n']] = len(x['tags'])"))
    foreach(range(4)).dopar(body_of("i", "for own in outs: own[i] += 1", outs=[out]))
    foreach(np.ones((1, 4)), [out]).dopar(body_of("x, total", "x *= 2\ntotal += x"))
    assert out.tolist() == [4] * 4
    path = str(tmp_path / "store")
    statements = "x.run()\nwith dbm.dumb.open(path) as store: store['score'] = str(x.score)"
    foreach(simulations()[:1]).dopar(body_of("x", statements, path=path))
    with dbm.dumb.open(path) as store:
        assert store["score"] == b"1"


def test_a_body_that_only_checks_is_allowed(backend):
    statements = "seen = set()\nfor tag in x['tags']: seen.add(tag)\nassert not seen"
    assert foreach(records()).dopar(body_of("x", statements)) == [None] * 4


def test_a_loop_that_collects_failures_is_only_warned(backend):
    loop = foreach(simulations()).errors("pass")
    with pytest.warns(UserWarning, match=r"changes `x\.score`"):
        found = loop.dopar(body_of("x", "x.run()\nassert not x.score"))
    assert list(map(type, found)) == [AssertionError] * 4


def test_each_key_of_a_dict_is_judged_by_its_own_value(backend):
    outputs = {"title": "run", "log": [], "squares": shared(shape=3, dtype=int)}

    def fill(i):
        squares = outputs["squares"]
        squares[i] = i * i

    def logged(i):
        outputs["log"].append(i)
        return i

    with pytest.warns(match="changes `outputs`"):
        foreach(range(3)).dopar(logged)
    del outputs["title"]
    foreach(range(3)).dopar(fill)
    assert outputs["squares"].tolist() == [0, 1, 4]
