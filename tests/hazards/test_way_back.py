"""Results, exceptions and output, on their way to the caller."""

import dataclasses
import json
import logging
import os
import subprocess
import sys
import threading
import traceback
import warnings

import numpy as np
import pydantic
import pydantic_core
import pytest

from parloop import TransferError, WorkerLost, foreach, shared, times


def test_the_callers_classes_are_untouched(backend, script):
    output = script(
        """
        from parloop import foreach
        SCALE = 1
        class Result:
            def scaled(self): return SCALE
        method = Result.scaled
        made = foreach(range(3)).dopar(lambda _: Result())
        echoed = foreach(Result() for _ in range(3)).dopar(lambda result: result)
        functions = foreach(range(3)).dopar(lambda n: lambda: n * SCALE)
        SCALE = 2
        print({(type(r) is Result, r.scaled()) for r in made + echoed}, Result.scaled is method)
        print([f() for f in functions])
        """,
        backend=backend,
    )
    assert output.splitlines() == ["{(True, 2)} True", "[0, 2, 4]"]


def test_identities_survive(backend):
    class Buried:
        pass

    nothing = object()
    far_away = [*range(5000), Buried]  # beyond any search of the captured data
    ((instance, sentinel),) = times(1).dopar(lambda: (far_away[-1](), nothing))
    assert type(instance) is Buried
    assert sentinel is nothing


def test_a_class_defined_in_the_body(backend):
    def body(n):
        @dataclasses.dataclass
        class Local:
            value: int

        return Local(n)

    assert [result.value for result in foreach(range(3)).dopar(body)] == [0, 1, 2]


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.arange(200_000)[::2],
        lambda: np.asfortranarray(np.arange(200_000).reshape(400, -1)),
        lambda: np.arange(100_000).astype("datetime64[s]"),
        lambda: np.ma.masked_less(np.arange(100_000), 5),
        lambda: np.zeros(50_000, [("a", "i4"), ("b", "f8")]),
        lambda: np.array([None, "a"] * 20_000),
    ],
)
def test_large_arrays_of_any_layout(backend, make):
    (result,) = foreach([make()]).dopar(lambda array: array)
    assert (repr(result), result.flags.writeable) == (repr(make()), True)
    assert result.tolist() == make().tolist()


class TwoArguments(Exception):
    def __init__(self, code, reason):
        super().__init__(f"{code} {reason}")
        self.code = code


class HoldsLock(Exception):
    def __init__(self):
        super().__init__("locked")
        self.lock = threading.Lock()


class Missing(FileNotFoundError):
    def __init__(self, *, name):
        super().__init__(2, "gone", name)


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Guarded(Exception):
    """Its text needs a part that cannot be pickled, as that of patsy's errors does."""

    def __init__(self):
        self.lock = threading.Lock()

    def __str__(self):
        return f"locked: {self.lock.locked()}"


def recurse():
    recurse()


def throw(error):
    raise error


@pytest.mark.parametrize(
    "fail",
    [
        lambda: throw(TwoArguments(1, "no")),
        lambda: throw(HoldsLock()),
        lambda: throw(Missing(name="x")),
        lambda: throw(Frozen(3)),
        lambda: throw(ExceptionGroup("both", [TwoArguments(1, "a"), HoldsLock()])),
        lambda: json.loads("{"),
        lambda: b"\xff".decode(),
        lambda: compile("1 +", "text", "eval"),
        lambda: np.zeros(2).sum(axis=3),
        lambda: np.zeros(1, int) + np.array(["a"]),
        lambda: subprocess.run("exit 3", shell=True, check=True),
        lambda: pydantic.TypeAdapter(list[int]).validate_python([1, "a"]),
        lambda: next(iter(())),
        lambda: sys.exit(3),
    ],
)
def test_exceptions_of_any_class(backend, fail):
    with pytest.raises(BaseException) as plain:
        fail()
    with pytest.raises(type(plain.value)) as caught:
        times(3).dopar(fail)
    assert (type(caught.value), str(caught.value)) == (type(plain.value), str(plain.value))
    for name in "code", "errno", "filename", "lineno", "returncode":
        assert getattr(caught.value, name, None) == getattr(plain.value, name, None)


def test_an_exception_whose_text_needs_what_stays_behind(backend):
    with pytest.raises(Guarded) as caught:
        times(1).dopar(lambda: throw(Guarded()))
    assert str(caught.value) == "locked: False"


def test_a_compiled_exception_that_cannot_be_rebuilt_keeps_its_text_and_ancestor(backend):
    def fail():
        problem = {"type": pydantic_core.PydanticCustomError("odd", "too odd"), "input": 1}
        raise pydantic.ValidationError.from_exception_data("Order", [problem])

    (error,) = times(1).errors("pass").dopar(fail)
    assert isinstance(error, ValueError)
    assert "too odd" in str(error)


def test_an_exceptions_cause_and_unpicklable_arguments(backend):
    def body():
        try:
            recurse()
        except RecursionError as error:
            raise ValueError("outer", threading.Lock()) from error

    with pytest.raises(ValueError, match=r"outer.*lock") as caught:
        times(1).dopar(body)
    assert traceback.extract_tb(caught.value.__cause__.__traceback__)[-1].name == "recurse"


def test_exit_is_not_an_error_to_pass_over(backend):
    with pytest.raises(SystemExit):
        times(3).errors("pass").dopar(lambda: sys.exit(3))


def test_stop_iteration_never_cuts_results_short(backend):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(foreach(range(4)).stream(lambda i: next(iter(())) if i == 2 else i))
    with pytest.raises(RuntimeError, match="StopIteration"):
        foreach(range(4)).when(lambda i: next(iter(()))).dopar(abs)


def test_a_lambdas_traceback_has_its_file_and_line(backend):
    with pytest.raises(ZeroDivisionError) as caught:
        foreach([0]).dopar(lambda x: 1 / x)
    frame = traceback.extract_tb(caught.tb)[-1]
    assert (frame.filename, frame.line) == (__file__, "foreach([0]).dopar(lambda x: 1 / x)")


def test_a_result_that_cannot_be_sent_fails_its_iteration(backend):
    def body(i):
        return (n for n in "ab") if i == 70 else i

    with pytest.raises(TransferError, match="from iteration 70"):
        foreach(range(100)).dopar(body)
    results = foreach(range(100)).errors("pass").dopar(body)
    assert type(results.pop(70)) is TransferError
    assert results == [i for i in range(100) if i != 70]


def test_a_result_that_cannot_be_loaded_is_an_error(backend):
    class Broken:
        def __reduce__(self):
            return int, ("not a number",)

    with pytest.raises(TransferError, match=r"iteration 0.*not a number"):
        times(1).dopar(Broken)


def test_prints_arrive_as_whole_lines_while_the_loop_runs(backend, script):
    process = script.start(
        """
        import os, sys, time
        from parloop import foreach
        print("before")
        def body(i):
            for word in "all", "of", "é":
                print(word, end=" ", flush=True)
                time.sleep(0.01)
            print(i)
            while not os.path.exists("seen"):
                time.sleep(0.01)
            sys.stderr.write("no newline")
        foreach(range(2)).dopar(body)
        """,
        backend=backend,
    )
    lines = [process.stdout.readline() for _ in range(3)]
    (script.folder / "seen").touch()
    assert sorted(lines) == ["all of é 0\n", "all of é 1\n", "before\n"]
    assert process.communicate(timeout=30) == ("", "no newline" * 2)


def test_a_flood_of_output_keeps_its_order_and_does_not_wait_for_a_slow_iteration(backend, script):
    process = script.start(
        """
        import logging, os, sys, time, warnings
        from parloop import foreach
        logging.basicConfig(stream=sys.stdout, format="%(message)s")
        warnings.showwarning = lambda message, *_, **__: print(message)
        def body(i):
            [print, print, logging.warning, warnings.warn][3 if i % 999 == 0 else i % 3](str(i))
            while i == 4990 and not os.path.exists("seen"):
                time.sleep(0.01)
        foreach(range(9000)).dopar(body, workers=1)
        print("after")
        """,
        backend=backend,
    )
    lines = [process.stdout.readline().strip() for _ in range(4991)]
    (script.folder / "seen").touch()
    assert lines + process.stdout.read().split() == [*map(str, range(9000)), "after"]


def test_the_last_words_of_a_crash_arrive_even_in_a_flood(backend, capsys):
    def body(i):
        print("reached", i)
        if i == 5000:
            print("about to crash")
            os._exit(1)

    with pytest.raises(WorkerLost), pytest.warns(match="will run again"):
        foreach(range(6000)).dopar(body)
    assert "about to crash" in capsys.readouterr().out


def test_many_failures_each_have_their_own_traceback_and_note(backend):
    def body(i):
        if i % 2:
            raise KeyError(i)
        return 1 / 0

    errors = foreach(i=range(400)).errors("pass").dopar(body)
    lines = [traceback.extract_tb(error.__traceback__)[-1].line for error in errors]
    assert lines == ["return 1 / 0", "raise KeyError(i)"] * 200
    assert [e.__notes__ for e in errors] == [
        [f"Raised in iteration {i} (i={i})."] for i in range(400)
    ]


def test_output_of_compiled_code_is_not_lost_or_doubled(backend, script):
    source = """
        import ctypes, parloop
        ctypes.CDLL(None).puts(b"caller")
        parloop.times(2).dopar(lambda: ctypes.CDLL(None).puts(b"worker"))
    """
    assert sorted(script(source, backend=backend).split()) == ["caller", "worker", "worker"]


def test_each_log_record_reaches_the_callers_handler_once(backend, tmp_path):
    logger = logging.getLogger("parloop_test.child")
    handler = logging.FileHandler(tmp_path / "log")
    handler.setFormatter(logging.Formatter("%(message)s %(tag)s"))
    logging.getLogger("parloop_test").addHandler(handler)
    logger.setLevel(logging.INFO)

    def body(i):
        logger.debug("hidden")
        logger.info("%s", i, extra={"tag": "t", "lock": threading.Lock()})
        if i == 0:
            logger.error("failed", exc_info=KeyError("k"), extra={"tag": "t"})

    try:
        foreach(range(3)).dopar(body)
    finally:
        logging.getLogger("parloop_test").removeHandler(handler)
        handler.close()
    lines = sorted((tmp_path / "log").read_text().splitlines())
    assert lines == ["0 t", "1 t", "2 t", "KeyError: 'k'", "failed t"]


def test_logging_that_the_body_sets_up(backend, script):
    script(
        """
        import logging, parloop
        def body(i):
            logging.basicConfig(level=logging.INFO, format="> %(message)s")
            handler = logging.FileHandler(f"{i}.log")
            logging.getLogger("run").addHandler(handler)
            logging.getLogger("run").info("step %d", i)
            logging.getLogger("run").removeHandler(handler)
        parloop.foreach(range(2)).dopar(body)
        """,
        backend=backend,
    )
    assert sorted(script.errors.splitlines()) == ["> step 0", "> step 1"]
    assert (script.folder / "1.log").read_text() == "step 1\n"


@pytest.mark.parametrize(("action", "count"), [("always", 6), ("default", 1), ("ignore", 0)])
def test_warnings_follow_the_callers_filters(backend, action, count):
    with warnings.catch_warnings(record=True, action=action) as caught:
        times(6).dopar(lambda: warnings.warn("careful", FutureWarning, stacklevel=1))
    assert [(found.category, found.filename) for found in caught] == [
        (FutureWarning, __file__)
    ] * count


class Label(str):
    pass


@pytest.mark.parametrize(
    ("usual", "odd_ones"),
    [
        (lambda n: 2**40 + n, [0, -1, True, 2**64 - 1, 2**64, 2.0**40, np.int64(7), None]),
        (lambda n: -(2**40) - n, [1, -(2**70)]),
        (lambda n: f"row {n}", ["", "\0", "a\0b", "é", "\udc80", "x" * 9999, Label("a"), b"a"]),
        (lambda n: (n, "a"), [(), ([1], 2), (range(2),), (Label("a"),), (-0.0, 1j, ...), [1]]),
    ],
    ids=["integers", "negative integers", "strings", "tuples"],
)
def test_an_odd_result_among_many_plain_ones_keeps_its_value_and_type(backend, usual, odd_ones):
    def described(value):
        parts = map(type, value) if type(value) is tuple else ()
        return repr(value), type(value), *parts

    for odd in usual(0), *odd_ones:
        values = [odd if n == 1500 else usual(n) for n in range(2000)]
        results = foreach(values).chunksize(1000).dopar(lambda value: value)
        assert list(map(described, results)) == list(map(described, values))


@pytest.mark.parametrize("size", [2**20 + 1, 2**21 - 9, 2**21, 2**21 + 1, 3 * 2**21 - 4097])
def test_arrays_around_the_size_of_a_huge_page_arrive_whole_and_apart(backend, size):
    def body(seed):
        return np.random.default_rng(seed).integers(1, 256, size, dtype="uint8")

    results = foreach(range(6)).dopar(body)
    results[0][:] = 0
    assert not results[0].any()
    assert all(np.array_equal(results[seed], body(seed)) for seed in range(1, 6))


NUMPY_VALUES = {
    "floats": lambda i: np.float64([-0.0, np.nan, np.inf, i][i % 4]),
    "narrow floats": lambda i: np.float32(i) / 3,
    "unsigned": lambda i: np.uint64(2**64 - 1 - i),
    "flags": lambda i: np.int64(i) > 500,
    "mixed scalars": lambda i: np.int64(i) if i % 50 else np.float64(i),
    "scalars and numbers": lambda i: i / 2 if i % 50 == 49 else np.float64(i),
    "dates": lambda i: np.datetime64(i, "D"),
    "pairs": lambda i: (np.int64(-(2**63) + i), np.float64(i) / 7),
    "vectors": lambda i: np.arange(3) * i,
    "other byte order": lambda i: np.array([i, 1], ">i4"),
    "matrices": lambda i: np.full((2, 3), i * 1j),
    "columns first": lambda i: np.array([[1, 2], [3, i]], order="F"),
    "uneven": lambda i: np.zeros(2 if i % 50 else 3),
    "changing type": lambda i: np.zeros(2, "f8" if i % 50 else "i8"),
    "no axes": np.array,
    "empty": lambda i: np.zeros((0, 2)),
    "masked": lambda i: np.ma.array([i, 1], mask=[0, 1]),
}


@pytest.mark.parametrize("kind", NUMPY_VALUES)
def test_many_small_numpy_values_arrive_as_they_were(kind, backend):
    def describe(value):
        is_array = isinstance(value, np.ndarray)
        flags = is_array and (value.flags.writeable, value.flags.f_contiguous)
        return type(value), repr(value), getattr(value, "dtype", None), np.shape(value), flags

    make = NUMPY_VALUES[kind]
    expected = [describe(make(i)) for i in range(1000)]
    results = foreach(range(1000)).dopar(make)
    assert list(map(describe, results)) == expected
    assert foreach(results).dopar(describe) == expected
    if kind == "vectors":
        assert not any(map(np.shares_memory, results, results[1:]))


@pytest.mark.parametrize("length", [2047, 2048, 5001])
def test_many_medium_arrays_go_both_ways_writable_and_apart(backend, length):
    arrays = foreach(np.full(length, n) for n in range(300)).dopar(lambda x: np.negative(x, out=x))
    for array in arrays:
        array *= 2
    assert np.array_equal(arrays, np.arange(0, -600, -2).repeat(length).reshape(300, -1))


def test_small_views_of_a_shared_array_are_still_written_through(backend):
    out = shared(shape=(500, 2))
    foreach(list(out), range(500)).dopar(lambda row, i: row.fill(i))
    assert out[:, 1].tolist() == list(range(500))


def changed_afterwards(error, **attributes):
    for name, value in attributes.items():
        setattr(error, name, value)
    return error


@pytest.mark.parametrize(
    "make",
    [
        lambda: NameError("unknown", name="typo"),
        lambda: changed_afterwards(OSError("failed"), errno=2, strerror="gone", filename="a"),
        lambda: changed_afterwards(SyntaxError("bad"), filename="a", lineno=3),
        lambda: OSError(2, "gone"),
        lambda: ExceptionGroup("both", [KeyError(1)]),
    ],
)
def test_an_exception_keeps_its_built_in_attributes(backend, make):
    def body(_):
        raise make()

    def describe(error):
        names = "name", "errno", "filename", "lineno", "message"
        return (
            str(error),
            [getattr(error, name, None) for name in names],
            vars(error).keys() & names,
        )

    (error,) = foreach([0]).errors("pass").dopar(body)
    assert describe(error) == describe(make())


@pytest.mark.parametrize("data", [b"", b"ab", np.arange(6.0).reshape(2, 3), np.arange(6)[::2]])
def test_a_memoryview_keeps_its_items(backend, data):
    views = foreach(memoryview(data) for _ in range(2)).dopar(lambda view: view)
    assert [view.tolist() for view in views] == [memoryview(data).tolist()] * 2
