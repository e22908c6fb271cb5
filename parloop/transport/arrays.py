"""Arrays that pickle would copy into its stream, or should not copy at all."""

from typing import Any

from parloop.transport.ledger import loading
from parloop.transport.parcel import LARGE_BUFFER, File
from parloop.transport.shared import Segment, mapping_under


def reduce_array(array: Any, files: list[File] | None) -> Any:
    """With ``files`` to add to, mapped memory is passed on rather than copied."""
    import numpy

    if files is not None and array.base is not None and (mapping := mapping_under(array)):
        source, offset = mapping
        layout = (array.shape, array.dtype, offset, array.strides)
        if not isinstance(source, Segment):
            mode = "r" if source.mode == "r" else "r+"
            return _view_of_file, (source.filename, mode, source.offset, source.nbytes, layout)
        if isinstance(source.handle, str):
            return _view_of_segment, (source.handle, len(source), layout)
        if source.handle not in files:
            files.append(source.handle)
        return _view_of_segment, (files.index(source.handle), len(source), layout)
    if array.nbytes < LARGE_BUFFER or array.dtype.hasobject:
        return NotImplemented
    plain = numpy.asarray(array)
    if not plain.flags.forc:
        plain = plain.copy(order="K")
    if plain.dtype.kind in "mM":
        return _view_as, (plain.view("int64"), plain.dtype)
    return plain.__reduce_ex__(5)


def reduce_arrow(data: Any) -> Any:
    """A slice would take the whole of its parent's buffers along."""
    import numpy

    if data.get_total_buffer_size() < 2 * data.nbytes + 4096:
        return NotImplemented
    return data.take(numpy.arange(len(data))).__reduce_ex__(5)


def reduce_masked(array: Any) -> Any:
    return _masked, (array.data, array.mask, array.fill_value, array.hardmask)


def _masked(data: Any, mask: Any, fill_value: Any, hard_mask: bool) -> Any:
    import numpy

    return numpy.ma.MaskedArray(data, mask, fill_value=fill_value, hard_mask=hard_mask)


def _view_as(array: Any, dtype: Any) -> Any:
    return array.view(dtype)


def _view_of_segment(handle: int | str, size: int, layout: tuple[Any, ...]) -> Any:
    return _view(
        Segment.open(size, handle if isinstance(handle, str) else loading.files[handle]), layout
    )


def _view_of_file(path: str, mode: Any, start: int, size: int, layout: tuple[Any, ...]) -> Any:
    import numpy

    return _view(numpy.memmap(path, "uint8", mode, start, size), layout, numpy.memmap)


def _view(memory: Any, layout: tuple[Any, ...], cls: Any = None) -> Any:
    import numpy

    shape, dtype, offset, strides = layout
    view = numpy.ndarray.__new__(cls or numpy.ndarray, shape, dtype, memory, offset, strides)
    if cls:
        view.__array_finalize__(memory)  # so that flush() and filename work
    return view
