"""parloop's few background threads."""

import threading
from collections.abc import Callable
from typing import Any


class OwnThread(threading.Thread):
    """A thread that holds no lock which a forked worker could need."""

    def __init__(self, target: Callable[..., None], *arguments: Any, daemon: bool = True) -> None:
        super().__init__(target=target, args=arguments, name="parloop", daemon=daemon)
