"""Tracebacks as plain data, and rebuilt from it. A rebuilt one keeps no variables alive."""

import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, TracebackType

from parloop.core.errors import from_users_frame

Place = tuple[str, str, int, int, str]  # file, function, its first line, the line, and module


def places_in(traceback: TracebackType | None) -> list[Place]:
    places = []
    traceback = from_users_frame(traceback)
    while traceback:
        code, module = traceback.tb_frame.f_code, traceback.tb_frame.f_globals.get("__name__")
        line = traceback.tb_lineno or code.co_firstlineno
        places.append((code.co_filename, code.co_name, code.co_firstlineno, line, str(module)))
        traceback = traceback.tb_next
    return places


def traceback_of(places: list[Place]) -> TracebackType | None:
    traceback = None
    for own, _ in map(_stand_in, reversed(places)):
        traceback = TracebackType(traceback, own.tb_frame, own.tb_lasti, own.tb_lineno)
    return traceback


def release_variables(error: BaseException | None) -> None:
    """For a failure that is kept while the loop goes on, with those that led to it."""
    seen = {id(None), id(sys.exception())}  # the caller may be handling one of its own
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        error.with_traceback(traceback_of(places_in(error.__traceback__)))
        error = error.__context__


@lru_cache(maxsize=1024)
def _stand_in(place: Place) -> tuple[TracebackType, object]:
    """Real frames are needed, so run some code that claims the file, name and line."""
    filename, name, first, line, module = place
    code = _raising_code(max(line - first, 0))
    code = code.replace(co_filename=filename, co_name=name, co_firstlineno=first)
    runner = _run(code, {"__name__": module, "__file__": filename})
    return next(runner), runner


def _run(code: CodeType, namespace: dict[str, str]) -> Iterator[TracebackType]:
    """A frame keeps its callers' frames alive. A paused generator has no caller."""
    try:
        exec(code, namespace)
    except LookupError as error:
        traceback = error.__traceback__ and error.__traceback__.tb_next
    assert traceback
    yield traceback


@lru_cache(maxsize=256)
def _raising_code(lines_before: int) -> CodeType:
    """It has no columns. tblib's has, and Python then underlines the wrong words of the line."""
    import ast

    tree = ast.parse("\n" * lines_before + "raise LookupError")
    for node in ast.walk(tree):
        vars(node).update(col_offset=-1, end_col_offset=-1)
    return compile(tree, "", "exec")
