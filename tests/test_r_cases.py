"""Loops whose values were computed by R 4.2.2 with foreach 1.5.2."""

import json
import operator
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from parloop import foreach, last_run

CASES = json.loads((Path(__file__).parent / "data/r_foreach_cases.json").read_text())["loops"]
# In R the sum of no results is NULL. Here it is 0, so a `.final` that asks for None sees none.
DIFFERS_FROM_R = {"empty-08": False}


def fail(message):
    raise RuntimeError(message)


def show(value):
    if isinstance(value, Exception):
        return f"E({value})"
    return f"[{','.join(map(show, value))}]" if isinstance(value, list) else str(value)


FUNCTIONS = {
    "list": lambda *args: list(args),
    "trace": lambda *args: f"f({show(list(args))[1:-1]})",
}


def function(names, expression):
    return eval(f"lambda {', '.join(names)}: {expression}", {"count": count, "fail": fail})


def build(case):
    loop, names = None, []
    for level in case["levels"]:
        variables = {
            name: function(names, values["expr"]) if isinstance(values, dict) else values
            for name, values in level["vars"].items()
        }
        if loop is None:
            loop = foreach(**{name: v() if callable(v) else v for name, v in variables.items()})
        else:
            loop = loop.foreach(**variables)
        names += variables
        if "when" in level:
            loop = loop.when(function(names, level["when"]))
        options = {key: level[key] for key in ("init", "maxcombine") if key in level}
        how = level.get("combine")
        if level.get("multicombine"):
            loop = loop.multicombine(FUNCTIONS.get(how, how), **options)
        elif how:
            pairwise = {"minus": operator.sub, "trace": lambda a, b: FUNCTIONS["trace"](a, b)}
            loop = loop.combine(pairwise.get(how, how), **options)
        if "final" in level:
            loop = loop.final(function(["x"], level["final"]))
    return loop.errors(case["errors"]), function(names, case["body"])


def as_json(value):
    if isinstance(value, Exception):
        return {"exception": str(value)}
    if isinstance(value, np.ndarray):
        return value.tolist()
    return list(map(as_json, value)) if isinstance(value, list) else value


@pytest.mark.filterwarnings("ignore:.*were removed")
@pytest.mark.parametrize("way", ["do", "fork", "cluster"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_r_case(case, way):
    loop, body = build(case)

    def run():
        return loop.do(body) if way == "do" else loop.dopar(body, backend=way, workers=2)

    if "raises" not in case:
        expected = DIFFERS_FROM_R.get(case["id"], case["expect"])
        assert json.dumps(as_json(run())) == json.dumps(expected)
        return
    with pytest.raises(RuntimeError) as caught:
        run()
    failures = last_run().failures
    if way != "do" and case.get("several_may_fail"):
        assert failures[0].index >= case["index"]
        assert caught.value is failures[0].exception
    else:
        assert str(caught.value) == case["raises"]
        assert (failures[0].index if failures else None) == case["index"]
