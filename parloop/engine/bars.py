"""Progress bars, in tqdm's words and shape, that share their screen with a body's prints."""

import html
import shutil
import sys
from abc import ABC, abstractmethod
from typing import Any

from tqdm import tqdm


class Bar(ABC):
    def __init__(self, label: str | None, total: int | None) -> None:
        self.label = label
        self.total = total

    @abstractmethod
    def draw(self, finished: int, seconds: float) -> None: ...

    def clear(self) -> None:  # noqa: B027
        """Get out of the way of other output."""

    def close(self, finished: int, seconds: float) -> None:
        self.draw(finished, seconds)

    def _text(self, finished: int, seconds: float, **style: Any) -> str:
        is_long = max(finished, self.total or 0) >= 100_000
        return tqdm.format_meter(
            finished, self.total or 0, seconds, prefix=self.label or "", unit_scale=is_long, **style
        )


class TerminalBar(Bar):
    """While it is up, it stands between the program and its streams, to step aside for them."""

    def __init__(self, label: str | None, total: int | None) -> None:
        super().__init__(label, total)
        self.is_mid_line = False
        self._screen = sys.stderr
        self._drawn = 0
        self._guards = {
            name: _Guard(getattr(sys, name), self)
            for name in ("stdout", "stderr")
            if getattr(sys, name) and getattr(sys, name).isatty()
        }
        vars(sys).update(self._guards)

    def draw(self, finished: int, seconds: float) -> None:
        if not self.is_mid_line:
            is_plain = "utf" not in str(self._screen.encoding).lower()
            width = min(shutil.get_terminal_size().columns - 1, 100)
            text = self._text(finished, seconds, ncols=width, ascii=is_plain)
            self._put("\r" + text.ljust(self._drawn))
            self._drawn = len(text)

    def clear(self) -> None:
        if self._drawn and self._guards:
            self._put("\r" + " " * self._drawn + "\r")
            self._drawn = 0

    def close(self, finished: int, seconds: float) -> None:
        self._put("\n" * self.is_mid_line)
        self.is_mid_line = False
        self.draw(finished, seconds)
        self._put("\n")
        self._drawn = 0
        for name, guard in self._guards.items():
            if getattr(sys, name) is guard:
                setattr(sys, name, guard.stream)

    def _put(self, text: str) -> None:
        self._screen.write(text)
        self._screen.flush()


class _Guard:
    def __init__(self, stream: Any, bar: TerminalBar) -> None:
        self.stream = stream
        self._bar = bar

    def write(self, text: str) -> Any:
        if text:
            self._bar.clear()
            self._bar.is_mid_line = not text.endswith("\n") and "\r" not in text
        return self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


class NotebookBar(Bar):
    """An output that is updated in place. Unlike a widget, it needs no extension and is saved."""

    _handle: Any = None

    def draw(self, finished: int, seconds: float) -> None:
        from IPython.display import display

        text = self._text(finished, seconds, bar_format="{l_bar}\0{r_bar}" if self.total else None)
        left, _, right = text.rpartition("|\0|")
        extent = f' value="{finished}" max="{self.total}"' if self.total else ""
        bundle = {
            "text/plain": f"{left} {right.strip()}".strip(),
            "text/html": f'{html.escape(left)} <progress{extent} style="width:20em;'
            f'vertical-align:middle"></progress> {html.escape(right)}',
        }
        if self._handle is None:
            self._handle = display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)
