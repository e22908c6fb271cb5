"""Sending what a body prints, displays, logs and warns about to the caller."""

import io
import os
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any, Final

from parloop.core.values import ATOMS

Emit = Callable[[str, Any], None]
_LONGEST_LINE: Final = 1 << 20


class _Lines(io.BufferedIOBase):
    """Passes on whole lines, so that those of different workers do not mix."""

    def __init__(self, name: str, descriptor: int, emit: Emit) -> None:
        self.name = f"<{name}>"
        self._kind = name
        self._descriptor = descriptor
        self._emit = emit
        self._pid = os.getpid()
        self._pending = bytearray()
        self._lock = threading.RLock()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        """The stream outlives any wrapper that a body puts around it."""

    def write(self, data: Any) -> int:
        if os.getpid() != self._pid:  # a process that the body has forked
            return os.write(self._descriptor, data)
        data = bytes(data)
        with self._lock:
            self._pending += data
            if end := max(data.rfind(b"\n"), data.rfind(b"\r")) + 1:
                self.send(len(self._pending) - len(data) + end)
            elif len(self._pending) > _LONGEST_LINE:
                self.send()
        return len(data)

    def send(self, end: int | None = None) -> None:
        if self._pending:
            with self._lock:
                text = self._pending[:end].decode(errors="replace")
                del self._pending[:end]
                self._emit(self._kind, text)


class Relay:
    """Takes over this process's output. An engine's own threads can be left to log as before."""

    def __init__(self, emit: Emit, only_this_thread: bool = False) -> None:
        self._thread = threading.get_ident() if only_this_thread else None
        self._displaced = sys.stdout, sys.stderr, warnings.showwarning
        self._emit = emit
        self._lines = [_Lines("stdout", 1, emit), _Lines("stderr", 2, emit)]
        self._streams = [
            io.TextIOWrapper(lines, "utf-8", "backslashreplace", "\n", line_buffering=True)
            for lines in self._lines
        ]
        # The body may hold on to one of these, as after `from sys import stdout`.
        self._consoles = [s for s in (sys.stdout, sys.stderr) if type(s) is io.TextIOWrapper]
        self._inherited_handlers: set[int] | None = None
        self.attach()

    def attach(self) -> None:
        sys.stdout, sys.stderr = self._streams
        warnings.showwarning = self._show_warning
        # Where logging has not been imported, the caller has no handlers to reach.
        if self._inherited_handlers is None and "logging" in sys.modules:
            self._take_over_logging()

    def detach(self) -> None:
        self.flush()
        sys.stdout, sys.stderr, warnings.showwarning = self._displaced
        if self._inherited_handlers is not None:
            sys.modules["logging"].Logger.handle = self._handle_as_usual

    def flush(self) -> None:
        for stream, lines in zip(self._streams, self._lines):
            if stream.buffer is not None:  # the body may have detached it, for a wrapper of its own
                stream.flush()
            lines.send()
        for console in self._consoles:
            if not console.closed:
                console.flush()

    def take_over_display(self, start_shell: bool) -> None:
        if start_shell and not _shell():
            _start_shell()
            self.attach()
        if shell := _shell():
            publisher = shell.display_pub
            publisher.publish = lambda *args, **named: self._emit("publish", (args, named))
            publisher.clear_output = lambda wait=False: self._emit("clear_output", ((wait,), {}))

    def _show_warning(
        self, message: Any, category: Any, filename: str, lineno: int, *_: Any, **__: Any
    ) -> None:
        frame: Any = sys._getframe()
        while frame and frame.f_code.co_filename != filename:
            frame = frame.f_back
        module = frame.f_globals.get("__name__") if frame else None
        self._emit("warning", (message, category, filename, lineno, module))

    def _take_over_logging(self) -> None:
        import logging

        loggers = [logging.root, *logging.root.manager.loggerDict.values()]
        handlers = [handler for logger in loggers for handler in getattr(logger, "handlers", ())]
        self._inherited_handlers = set(map(id, handlers))
        self._keep_alive = handlers
        self._handle_as_usual = logging.Logger.handle
        logging.Logger.handle = lambda logger, record: self._log(logger, record)  # type: ignore[assignment, method-assign]

    def _log(self, logger: Any, record: Any) -> None:
        """The caller's handlers run in the caller. Those that the body adds run here."""
        import logging

        if self._thread not in (None, threading.get_ident()):
            self._handle_as_usual(logger, record)
            return
        console_text = None
        while logger:
            for handler in logger.handlers:
                if (
                    id(handler) in (self._inherited_handlers or ())
                    or record.levelno < handler.level
                ):
                    continue
                if getattr(handler, "stream", None) in self._streams:
                    console_text = handler.format(record)  # the caller may have its twin
                else:
                    handler.handle(record)
            logger = logger.parent if logger.propagate else None
        fields = {**vars(record), "msg": record.getMessage(), "args": None, "exc_info": None}
        if record.exc_info and record.exc_info[0]:
            fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
        try:
            self._emit("log", (fields, console_text))
        except Exception:  # something in `extra` cannot be pickled
            fields = {key: v if type(v) in ATOMS else repr(v) for key, v in fields.items()}
            self._emit("log", (fields, console_text))


def _shell() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


def _start_shell() -> None:
    """`display` only prints a repr unless there is a shell to find the rich forms."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    class Shell(InteractiveShell):  # type: ignore[misc]
        def enable_gui(self, gui: object = None) -> None:
            """Asked for by matplotlib. There is no event loop to run."""

    main, path = sys.modules["__main__"], sys.path[:]
    Shell.instance(config=Config(HistoryManager={"enabled": False}))
    sys.modules["__main__"], sys.path[:] = main, path
