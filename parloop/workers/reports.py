"""Packing outcomes for the caller, including those that cannot be pickled."""

import pickle
from collections.abc import Iterator
from typing import Any, Final

from parloop.core.errors import TransferError
from parloop.core.messages import FAILED, RESULTS, Piece
from parloop.core.values import brief, name_range
from parloop.transport.compaction import compact
from parloop.transport.ledger import Ledger
from parloop.transport.parcel import Parcel
from parloop.transport.pickling import To, pack, pickling_error

_FEW: Final = 64
_NUMBERS: Final = frozenset({int, float, bool, type(None)})


def pack_report(
    pieces: list[Piece], details: tuple[Any, ...], ledger: Ledger, in_one_piece: bool = False
) -> Parcel:
    if len(pieces) == 1 and pieces[0][2] is RESULTS and _are_few_numbers(pieces[0][3]):
        return Parcel(pickle.dumps((pieces, *details)))  # setting up `pack` takes ten times as long
    try:
        compacted = [(*p[:3], compact(p[3])) if p[2] is RESULTS else p for p in pieces]
        return pack((compacted, *details), ledger, To.CALLER, in_one_piece)
    except Exception:
        pieces = [part for piece in pieces for part in _sendable(piece, ledger)]
        return pack((pieces, *details), ledger, To.CALLER, in_one_piece)


def _are_few_numbers(values: list[Any]) -> bool:
    return len(values) <= _FEW and _NUMBERS.issuperset(map(type, values))


def _sendable(piece: Piece, ledger: Ledger) -> Iterator[Piece]:
    start, stop, kind, value = piece
    problem = pickling_error(value, ledger, To.CALLER)
    if problem is None:
        yield piece
    elif kind is RESULTS and stop - start > 1:
        middle = (stop - start) // 2
        yield from _sendable((start, start + middle, kind, value[:middle]), ledger)
        yield from _sendable((start + middle, stop, kind, value[middle:]), ledger)
    else:
        error = TransferError(
            f"{brief(value[0] if kind is RESULTS else value)}, from {name_range(start, stop)}, "
            f"cannot be sent to the caller: {problem}. Return plain data instead, such as a list "
            "for a generator or a path for an open file."
        )
        if stop - start > 1:
            raise error
        yield start, stop, FAILED, error
