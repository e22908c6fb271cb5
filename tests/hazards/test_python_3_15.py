"""Bodies that use lazy imports, `frozendict` and `sentinel`. They run as scripts, for the syntax."""

import sys

import pytest

pytestmark = pytest.mark.skipif(sys.version_info < (3, 15), reason="new in Python 3.15")

HELPER = """
lazy import colorsys
lazy from fractions import Fraction
lazy import not_installed
seen = []
def third(x):
    return Fraction(x, 3)
def note(x):
    seen.append(x)
"""


@pytest.fixture(params=["fork", "cluster"])
def run(request, script):
    (script.folder / "helper.py").write_text(HELPER)
    return lambda source: script(source, backend=request.param)


@pytest.mark.parametrize(
    ("imports", "expression"),
    [
        ("lazy import colorsys", "colorsys.rgb_to_hsv(x, 0, 1)"),
        ("lazy import colorsys", "eval('colorsys.ONE_THIRD')"),
        ("lazy from fractions import Fraction as F", "F(x, 3)"),
        ("lazy import xml.dom.minidom", "xml.dom.minidom.parseString('<a/>').toxml()"),
        ("import email; lazy import email.mime.text", "email.mime.text.MIMEText.__name__"),
        ("lazy import helper", "helper.third(x)"),
        ("lazy from helper import third", "third(x)"),
        ("import helper", "helper.colorsys.ONE_THIRD"),
        ("import helper", "getattr(helper, 'Fraction')(x)"),
        ("__lazy_modules__ = ['fractions']; import fractions", "fractions.Fraction(x)"),
    ],
)
def test_a_lazy_import_that_the_body_is_first_to_use(run, imports, expression):
    source = f"""
        from parloop import foreach
        {imports}
        body = lambda x: {expression}
        print(foreach(range(3)).dopar(body) == [body(x) for x in range(3)])
    """
    assert run(source) == "True"


@pytest.mark.parametrize(
    "statement",
    ["import absent as thing", "import absent.part as thing", "from math import absent as thing"],
)
def test_a_lazy_import_that_fails_does_so_where_it_is_used(run, statement):
    source = f"""
        from parloop import foreach
        lazy {statement}
        def body(x):
            try:
                return thing if x else "unused"
            except ImportError as error:
                return type(error), error.name
        print(foreach(range(3)).dopar(body) == [body(x) for x in range(3)])
    """
    assert run(source) == "True"


@pytest.mark.parametrize("module", ["fragile", "package.fragile"])
def test_a_lazy_import_that_fails_is_tried_once_in_each_loop(run, script, module):
    fragile = "import __main__\n__main__.tries += 1\nassert __main__.tries > 2\nVALUE = 7"
    (script.folder / "package").mkdir()
    (script.folder / "package/__init__.py").touch()
    (script.folder / f"{module.replace('.', '/')}.py").write_text(fragile)
    source = f"""
        from parloop import foreach
        import package
        lazy import {module}
        tries = 0
        def body(x):
            return {module}.VALUE if x else 0
        for number in range(2):
            foreach([0, 0]).checkpoint(f"stored{{number}}").dopar(body)
            print(tries)
        print(foreach([1]).do(body), tries)
    """
    assert run(source).split() == ["1", "2", "[7]", "3"]


def test_a_lazy_import_that_the_body_does_not_name_stays_lazy(run):
    source = """
        import sys
        from parloop import foreach
        import helper
        lazy import wave
        foreach(range(3)).dopar(lambda x: helper.third(x))
        print("wave" in sys.modules, "colorsys" in sys.modules)
    """
    assert run(source) == "False False"


@pytest.mark.parametrize(
    ("imports", "call"),
    [("import helper", "helper.note(x)"), ("from helper import seen", "seen.append(x)")],
)
def test_a_write_behind_a_lazy_import_is_refused(run, imports, call):
    source = f"""
        import pytest
        from parloop import CaptureError, foreach
        lazy {imports}
        with pytest.raises(CaptureError, match="seen`") as caught:
            foreach(range(3)).dopar(lambda x: {call})
        print(caught.typename)
    """
    assert run(source) == "CaptureError"


@pytest.mark.parametrize(
    ("imports", "draw"),
    [
        ("from random import random", "random()"),
        ("import numpy as np", "np.random.random()"),
        ("from dice import generator", "generator.random()"),
    ],
)
def test_draws_behind_a_lazy_import(run, script, imports, draw):
    (script.folder / "dice.py").write_text("import random\ngenerator = random.Random(1)")
    source = f"""
        from parloop import times
        lazy {imports}
        print(*times(40).seed(1).METHOD(lambda: {draw}))
    """
    draws = run(source.replace("METHOD", "dopar"))
    assert len(set(draws.split())) == 40
    assert draws == run(source.replace("METHOD", "do"))


def test_a_checkpoint_follows_a_lazy_import(run, script):
    source = """
        import time
        from parloop import CheckpointError, foreach
        lazy from helper import third
        loop = foreach(range(3)).checkpoint("done")
        try:
            print(len({*loop.dopar(lambda x: (third(x), time.time())) for _ in range(2)}))
        except CheckpointError:
            print("out of date")
    """
    assert run(source) == run(source) == "3"
    (script.folder / "helper.py").write_text(HELPER.replace("x, 3", "x, 30"))
    assert run(source) == "out of date"


def test_when_every_import_is_lazy(script, backend):
    source = """
        import numpy as np
        from parloop import foreach
        loop = foreach(x=range(50)).seed(1).combine("rbind")
        body = lambda x: np.random.random(2) * x
        print(np.array_equal(loop.dopar(body), loop.do(body)))
    """
    assert script(source, backend=backend.name, env={"PYTHON_LAZY_IMPORTS": "all"}) == "True"


def test_a_sentinel_stays_itself(run):
    source = """
        import dataclasses
        from parloop import foreach
        ABSENT = sentinel("ABSENT")
        def main():
            local = sentinel("local", repr="<local>")
            marks = [ABSENT, local, dataclasses.MISSING]
            assert foreach(range(3)).dopar(lambda i: marks[i]) == marks
            assert foreach(marks).dopar(lambda mark: mark) == marks
            assert foreach(m for m in marks).dopar(lambda m: m is ABSENT) == [True, False, False]
            for _ in range(2):
                assert foreach([0]).checkpoint("done").dopar(lambda _: ABSENT) == [ABSENT]
            print(*foreach(marks[:2]).dopar(repr))
        main()
    """
    assert run(source) == "ABSENT <local>"


def test_what_a_frozendict_holds_is_seen(run):
    source = """
        import random, threading, pytest
        from parloop import CaptureError, TransferError, foreach, times
        held = frozendict(out=[])
        with pytest.raises(CaptureError, match="writes to `held`"):
            times(3).dopar(lambda: held["out"].append(1))
        held = frozendict(numbers=iter(range(9)))
        with pytest.raises(CaptureError, match="'numbers'.*an iterator"):
            times(3).dopar(lambda: next(held["numbers"]))
        held = frozendict(lock=threading.Lock())
        with pytest.raises(TransferError, match="'lock'"):
            times(3).dopar(lambda: len(held), backend="cluster")
        generator = random.Random(1)
        options = [frozendict(generator=generator) for _ in range(40)]
        print(len({*foreach(options).dopar(lambda option: option["generator"].random())}))
    """
    assert run(source) == "40"


def test_a_frozendict_is_a_record(run):
    source = """
        import pandas as pd
        from parloop import foreach, par_apply
        def tables(record):
            yield foreach(a=range(3)).combine("rbind").dopar(lambda a: record(b=a))
            yield foreach(a=range(3)).labeled().combine("rbind").dopar(lambda a: record(b=a))
            nested = foreach(a=range(2)).combine("rbind").foreach(b=range(2))
            yield nested.dopar(lambda a, b: record(a=a, b=b))
            yield par_apply(lambda row: record(b=row.a), pd.DataFrame({"a": [1, 2]}), axis=1)
        print(*map(pd.DataFrame.equals, tables(frozendict), tables(dict)))
    """
    assert run(source) == "True True True True"


def test_unpacking_in_a_comprehension_hides_no_write(run):
    source = """
        import pytest
        from parloop import CaptureError, foreach
        out, buffer = [], bytearray(9)
        with pytest.raises(CaptureError, match="`out`"):
            foreach([[[1], [2]]]).dopar(lambda rows: out.extend([*row for row in rows]))
        with pytest.warns(match="`buffer`") as caught:
            foreach([1]).dopar(lambda n: buffer.take_bytes(n))
        print(len(caught))
    """
    assert run(source) == "1"
