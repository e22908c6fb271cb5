"""Importing loky without harm to the copy of it that joblib has.

Both register the start method "loky", and the last import wins. joblib's workers would then report
to the wrong resource tracker: tracebacks, and a second's delay in each call with a large array.
"""

from functools import cache
from typing import Any

from parloop.transport.lazy_imports import resolve_all


@cache
def import_loky() -> Any:
    from multiprocessing import context

    registered: dict[str, Any] = vars(context)["_concrete_contexts"]
    earlier = registered.copy()
    import loky.backend.process
    import loky.backend.reduction
    import loky.backend.resource_tracker

    # It imports its way to send sockets for the side effect, which `-X lazy_imports=all` skips.
    resolve_all(vars(loky.backend.reduction))
    registered.update(earlier)
    return loky
