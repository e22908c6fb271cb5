"""Doing in the caller what a body did in a worker: printing, displaying, logging and warning."""

import sys
import warnings
from typing import Any

from parloop.core.interrupts import interruptible
from parloop.core.messages import Output

_warnings_shown: dict[str, dict[Any, Any]] = {}  # by file, for modules that the caller lacks


@interruptible
def replay(output: Output) -> None:
    kind, content = output
    if kind in ("stdout", "stderr"):
        _write(kind, content)
    elif kind == "batch":
        for kind_of_run, run in content:
            for item in run if kind_of_run == "log" else ["".join(run)]:
                replay(Output(kind_of_run, item))
    elif kind == "warning":
        _warn(*content)
    elif kind == "log":
        _log(*content)
    elif (ipython := sys.modules.get("IPython")) and (shell := ipython.get_ipython()):
        arguments, keywords = content
        getattr(shell.display_pub, kind)(*arguments, **keywords)


def _write(name: str, text: str) -> None:
    if stream := getattr(sys, name):
        stream.write(text)
        if type(stream).__module__ == "_io":  # a kernel's stream flushes by itself, and slowly
            stream.flush()


def _warn(message: Any, category: Any, filename: str, line: int, module: str | None) -> None:
    """With the module's own registry, a warning shows as often as in the plain loop."""
    namespace = getattr(sys.modules.get(module or ""), "__dict__", None)
    if namespace is None:
        registry = _warnings_shown.setdefault(filename, {})
    else:
        registry = namespace.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, category, filename, line, module or filename, registry)


def _log(fields: dict[str, Any], console_text: str | None) -> None:
    import logging

    logger = logging.getLogger(fields["name"])
    if console_text is not None and not logger.hasHandlers():
        _write("stderr", console_text + "\n")
    elif logging.getLogRecordFactory() is logging.LogRecord:  # which would only make all anew
        record = object.__new__(logging.LogRecord)
        record.__dict__ = fields
        logger.handle(record)
    else:
        logger.handle(logging.makeLogRecord(fields))
