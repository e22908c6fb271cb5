"""Keeping the identity of containers, small arrays and NaN, which are copied without asking.

Only pickle's `persistent_id` sees them. That slows all pickling, so few loops use it.
"""

import io
import pickle
import sys
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from typing import Any, Final

from parloop.transport.bytecode import mentions
from parloop.transport.capture import Capture
from parloop.transport.contents import ITEMS_PER_CONTAINER, PLAIN_CONTAINERS
from parloop.transport.ledger import References, loading

_MARK: Final = pickle.NONE + pickle.POP  # begins a pickle that has references, and does nothing
_HOMES_OF_NAN: Final[tuple[str, ...]] = ("numpy", "math")


def references_to(inputs: dict[int, Any]) -> References:
    """None are needed if a pickler is asked about them all."""
    classes = {*PLAIN_CONTAINERS, getattr(sys.modules.get("numpy"), "ndarray", None)}
    return {} if classes.isdisjoint(map(type, inputs.values())) else dict(zip(inputs, inputs))


def references_to_nan(capture: Capture) -> References:
    """If code could ask `x is np.nan`, or `x in [np.nan, ""]`."""
    homes = sys.modules.keys() & _HOMES_OF_NAN
    nans: References = {id(sys.modules[home].nan): home for home in homes}
    values = [variable.value for variable in capture.variables]
    for value in values[:]:
        if type(value) in PLAIN_CONTAINERS and len(value) <= ITEMS_PER_CONTAINER:
            values += value
    is_tested = any(mentions(own.__code__).tests_nan for _, own in capture.functions)
    return nans if is_tested or not nans.keys().isdisjoint(map(id, values)) else {}


def use_references(pickler: Any, stream: io.BytesIO, references: References) -> None:
    stream.write(_MARK)
    pickler.persistent_id = lambda part: references.get(id(part))


def loader_of(data: Any, buffers: Iterable[Any]) -> Callable[[], Any]:
    if data[: len(_MARK)] != _MARK:
        return partial(pickle.loads, data, buffers=buffers)
    unpickler: Any = pickle.Unpickler(io.BytesIO(data), buffers=buffers)
    unpickler.persistent_load = _resolve
    return partial(unpickler.load)


def _resolve(reference: int | str) -> Any:
    if isinstance(reference, str):
        return import_module(reference).nan
    return loading.ledger.inputs[reference]
