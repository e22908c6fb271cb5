"""Objects and classes that a library has made for the user, and that do not pickle as they should."""

import textwrap

import pytest

LIBRARY = """
    import functools, sys, threading
    class Template:
        def __new__(cls, text): return super().__new__(cls)
        def __init__(self, text): self.text = text
    class cached:
        def __init__(self, function):
            functools.update_wrapper(self, function)
            self.lock = threading.RLock()
        def __call__(self, x):
            with self.lock: return self.__wrapped__(x)
        def __reduce__(self): return self.__qualname__
    def find(module, name): return getattr(sys.modules[module], name)
    class curried(cached):
        def __reduce__(self): return find, (self.__module__, self.__name__)
"""
DEFINITIONS = {
    "an object that does not load": ("import lib\nmade = lib.Template('a')", "made.text"),
    "msgspec": ("import msgspec\nclass made(msgspec.Struct):\n    size: int = 1", "made(x)"),
    "ctypes": (
        "import ctypes\nclass made(ctypes.Structure):\n    _fields_ = [('size', ctypes.c_int)]",
        "made(x).size",
    ),
}
CHECK = """
from parloop import foreach
assert foreach([1, 2]).dopar(body, backend="cluster") == [body(1), body(2)]
"""


@pytest.fixture
def env(script):
    folder = script.folder / "site-packages"
    folder.mkdir()
    (folder / "lib.py").write_text(textwrap.dedent(LIBRARY))
    return {"PYTHONPATH": str(folder)}


@pytest.mark.parametrize("kind", DEFINITIONS)
def test_a_helper_module_makes_its_own(script, env, kind):
    definition, use = DEFINITIONS[kind]
    (script.folder / "helper.py").write_text(f"{definition}\ndef body(x): return {use}")
    script("from helper import body" + CHECK, env=env)


@pytest.mark.parametrize("kind", DEFINITIONS)
def test_in_a_script_it_is_named(script, env, kind):
    definition, use = DEFINITIONS[kind]
    process = script.start(f"{definition}\ndef body(x): return {use}{CHECK}", env=env)
    last_line = process.communicate(timeout=60)[1].splitlines()[-1]
    assert "TransferError: `made` cannot be sent" in last_line
    assert ("a module of yours" if "class" in definition else ".setup(made=") in last_line


@pytest.mark.parametrize("decorator", ["cached", "curried"])
def test_a_decorator_whose_object_pickles_as_its_name(script, env, decorator):
    source = f"""
        import lib
        FACTOR = 3
        @lib.{decorator}
        def scale(x): return x * FACTOR if x < 2 else scale(x - 1)
        def body(x): return scale(x)
    """
    script(textwrap.dedent(source) + CHECK, env=env)


def test_fitted_formulas_travel_both_ways_and_are_stored(script):
    source = """
        import numpy as np, pandas as pd, statsmodels.formula.api as smf
        from parloop import foreach
        frame = pd.DataFrame({"x": np.arange(1.0, 20), "y": np.arange(1.0, 20) ** 2})
        def cube(x): return x**3
        def fit(start): return smf.ols("y ~ cube(x) + np.log(x)", frame[start:]).fit()
        def predict(model): return model.predict(frame[:1]).round(6).tolist()
        expected = [predict(fit(0)), predict(fit(1))]
        for _ in "stored", "loaded":
            assert list(map(predict, foreach([0, 1]).checkpoint("c").dopar(fit))) == expected
        model = fit(0)
        assert foreach([0]).dopar(lambda _: predict(model)) == expected[:1]
    """
    script(source, backend="cluster")


def test_many_classes_whose_annotations_quote_each_other(script):
    fields = "".join(f"    f{n}: C{n}\n" for n in range(30))
    classes = "".join(f"class C{n}:\n{fields}" for n in range(30))
    body = "def body(x): return typing.get_type_hints(typing.get_type_hints(C0)['f29'])"
    script(f"from __future__ import annotations\nimport typing\n{classes}{body}{CHECK}", seconds=30)


def test_forked_workers_add_to_a_loguru_file_unless_it_rotates(script):
    source = """
        import pytest
        from loguru import logger
        from parloop import CaptureError, foreach
        logger.remove()
        logger.add("run.log", format="{message}")
        logger.info("-1")
        def body(x):
            logger.info("{}", x)
            return x
        foreach(range(3000)).dopar(body)
        print(sorted(map(int, open("run.log"))) == list(range(-1, 3000)))
        logger.add("other.log", rotation="1 MB")
        with pytest.raises(CaptureError, match="`logger` holds a rotating log file"):
            foreach(range(3)).dopar(body)
    """
    assert script(source) == "True"


def test_sympys_hidden_generator_does_not_repeat(backend, script):
    source = """
        import time, parloop, sympy
        def draw():
            time.sleep(0.02)
            return sympy.randprime(1, 10**12)
        print(len(set(parloop.times(8).chunksize(1).dopar(draw))))
    """
    assert script(source, backend=backend) == "8"
