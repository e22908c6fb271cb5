"""Arrays that pickle would copy into its stream, or should not copy at all."""

from collections.abc import Sequence
from typing import Any, Final

from parloop.transport.definitions import Lazy
from parloop.transport.ledger import loading
from parloop.transport.parcel import LARGE_BUFFER, File, Parcel
from parloop.transport.shared import Segment, mapping_under

_SMALL_ARRAY: Final = 4096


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


def reduce_to_parcel(array: Any, parcel: Parcel, files: list[File]) -> Any:
    """For a contiguous array whose bytes are in a parcel of their own."""
    files += parcel.files
    layout = (array.shape, array.dtype, 0, array.strides)
    return _view_of_parcel, (len(files) - 1, array.nbytes, layout, array.flags.writeable)


def stacked(values: Sequence[Any]) -> Lazy | None:
    """NumPy's scalars or small arrays, if all are alike, as one. That is ten times as fast."""
    import numpy

    first = values[0]
    if not isinstance(first, numpy.ndarray | numpy.generic) or first.dtype.kind not in "biufc":
        return None
    if set(map(type, values)) != {type(first)}:
        return None
    dtype, shape = first.dtype, first.shape
    if type(first) is dtype.type:
        return Lazy(_unstacked, numpy.array(values, dtype).tobytes(), dtype, None)
    if type(first) is not numpy.ndarray or not (shape and 0 < first.nbytes <= _SMALL_ARRAY):
        return None
    # A view may be of shared memory, and an array that is there twice must stay one object.
    are_alike = all(
        array.base is None and array.dtype is dtype and array.shape == shape and array.flags.carray
        for array in values
    )
    is_plain = are_alike and len(set(map(id, values))) == len(values)
    return Lazy(_unstacked, b"".join(values), dtype, shape) if is_plain else None


def _unstacked(data: bytes, dtype: Any, shape: tuple[int, ...] | None) -> list[Any]:
    import numpy

    flat = numpy.frombuffer(data, dtype)
    return list(flat if shape is None else map(numpy.ndarray.copy, flat.reshape(-1, *shape)))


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


def _view_of_parcel(file: int, size: int, layout: tuple[Any, ...], is_writable: bool) -> Any:
    memory, _ = Parcel(b"", [size], [loading.files[file]]).open()
    view = _view(memory, layout)
    view.flags.writeable = is_writable
    return view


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


def copy_of_view(view: Any) -> memoryview:
    data = memoryview(bytes(view) if view.readonly else bytearray(view))
    return data.cast(view.format, view.shape) if view.nbytes else data


def reduce_view(view: Any) -> tuple[Any, ...]:
    """cloudpickle would give bytes, whose items are not those of a view of floats."""
    data = copy_of_view(view).obj  # an odd format fails here, and not in the receiver
    cast = (memoryview.cast, (Lazy(memoryview, data), view.format, view.shape))
    return cast if view.nbytes else (memoryview, (data,))
