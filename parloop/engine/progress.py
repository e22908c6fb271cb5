"""When a loop shows a progress bar. Until it does, nothing here costs more than a clock reading."""

import sys
from time import perf_counter
from typing import TYPE_CHECKING, Final

from parloop.engine.record import Run
from parloop.workers.identity import is_in_worker

if TYPE_CHECKING:
    from parloop.engine.bars import Bar

_SECONDS_BEFORE_UNASKED: Final = 2.0
_REDRAW_SECONDS: Final = 0.1


class Progress:
    def __init__(self, wish: bool | str | None, total: int | None, run: Run) -> None:
        self._wish = wish
        self._total = total
        self._run = run
        self._bar: Bar | None = None
        self._began = perf_counter()
        self._due = self._began + _SECONDS_BEFORE_UNASKED * (wish is None)
        if wish is False:
            self._due = float("inf")

    def let_workers_start(self) -> None:
        """The first drawing takes longest, and they should not have to wait for it."""
        self._due += _REDRAW_SECONDS

    def update(self) -> None:
        if (now := perf_counter()) < self._due:
            return
        self._due = now + _REDRAW_SECONDS
        if self._bar is None and self._wish is None and not _is_watched():
            self._due = float("inf")
            return
        self._bar = self._bar or self._new_bar()
        self._bar.draw(self._run.finished, now - self._began)

    def make_room(self) -> None:
        if self._bar:
            self._bar.clear()

    def close(self, is_complete: bool) -> None:
        if self._bar or (is_complete and self._wish not in (None, False)):
            bar, self._bar, self._wish = self._bar or self._new_bar(), None, False
            self._due = float("inf")
            bar.total = self._run.finished if is_complete else bar.total
            bar.close(self._run.finished, perf_counter() - self._began)

    def _new_bar(self) -> Bar:
        from parloop.engine.bars import NotebookBar, TerminalBar

        label = self._wish if isinstance(self._wish, str) else None
        return (NotebookBar if _is_in_notebook() else TerminalBar)(label, self._total)


def _is_watched() -> bool:
    return _is_in_notebook() or (sys.stderr is not None and sys.stderr.isatty())


def _is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel") and not is_in_worker()
