"""Which of the functions that a search has found could be called. Of a class, it finds all."""

from collections.abc import Iterable
from types import FunctionType

from parloop.transport.bytecode import CONSTRUCTORS, mentions
from parloop.transport.capture import Capture


def called_functions(capture: Capture, special_methods: Iterable[str] = ()) -> list[FunctionType]:
    """Python may call ``special_methods`` though no code names them."""
    names = {"", "__call__", *special_methods}
    called: list[FunctionType] = []
    while new := [
        own
        for way, own in capture.functions
        if own not in called and (names.issuperset(way.through) or called_as(own) in names)
    ]:
        called += new
        names.update(*(mentions(function.__code__).names for function in new))
    return called


def called_as(function: FunctionType) -> str:
    *owners, name = function.__qualname__.split(".")
    return owners[-1] if owners and name in CONSTRUCTORS else function.__name__
