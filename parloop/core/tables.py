"""The combiners "rbind" and "cbind" for frames and records."""

from itertools import groupby
from typing import Any

from parloop.core.frames import has_default_index, wrap
from parloop.core.labeling import Renames, label_at_once, names_for_clashes, with_labels
from parloop.core.records import Numbered, frame_of_records, own_columns, records_of, value_of
from parloop.core.values import Labeled, is_frame, is_instance, library_of


def bind_table(results: Numbered, name: str) -> Any:
    if name == "cbind" and not isinstance(results[0][1], Labeled):
        return _side_by_side(results)
    if name == "rbind" and all(_is_labeled_pandas(result) for _, result in results):
        bare = [(source, result.result) for source, result in results]
        table = label_at_once([result for _, result in results], lambda: _one_below_another(bare))
        if table is not None:
            return table
    renames = _renames(results)
    frames: Numbered = []
    for are_frames, group in groupby(results, lambda pair: is_frame(value_of(pair[1]))):
        run = list(group)
        if are_frames:
            frames += ((source, with_labels(result, renames)) for source, result in run)
        else:
            frames.append((run[0][0], frame_of_records(run, name, renames)))
    table = _one_below_another(frames)
    return table if name == "rbind" else wrap(table).to_pandas().T


def _renames(results: Numbered) -> Renames:
    return names_for_clashes(own_columns(r) for _, r in results if isinstance(r, Labeled))


def _is_labeled_pandas(result: Any) -> bool:
    return isinstance(result, Labeled) and is_instance(result.result, "pandas", "DataFrame")


def _of_one_library(frames: Numbered, name: str) -> tuple[str, Numbered]:
    """Without the empty ones, whose columns and types would otherwise leak into the result."""
    filled = [(source, frame) for source, frame in frames if len(frame)]
    filled = filled or [max(frames, key=lambda pair: len(pair[1].columns))]
    libraries = {cls: _library(cls) for cls in {type(frame) for _, frame in filled}}
    library = libraries[type(filled[0][1])]
    for source, frame in filled if len(libraries) > 1 else ():
        if libraries[type(frame)] != library:
            raise TypeError(
                f'"{name}" needs {library} frames, like the first, but {source} gave '
                f"{libraries[type(frame)]}'s or a record. Return one kind throughout."
            )
    return library, filled


def _library(cls: type) -> str:
    return (
        "pandas" if any(library_of(base) == "pandas" for base in cls.__mro__) else library_of(cls)
    )


def _one_below_another(numbered: Numbered) -> Any:
    library, numbered = _of_one_library(numbered, "rbind")
    frames = [frame for _, frame in numbered]
    try:
        return _stack(library, frames)
    except Exception as error:
        for source, frame in numbered[1:]:
            try:
                _stack(library, [frames[0], frame])
            except Exception:
                raise ValueError(
                    f'"rbind" cannot put the frame of {source} below the first: {error}'
                ) from error
        raise


def _stack(library: str, frames: list[Any]) -> Any:
    """Each library's own function, as only those widen a column of integers to meet floats."""
    module = __import__(library)
    if library == "pandas":
        return module.concat(frames, ignore_index=all(map(has_default_index, frames)))
    if library == "polars":
        return module.concat(frames, how="diagonal_relaxed")
    if library == "pyarrow":
        return module.concat_tables(map(module.table, frames), promote_options="permissive")
    import narwhals

    return narwhals.concat(map(wrap, frames), how="diagonal").to_native()


def _side_by_side(results: Numbered) -> Any:
    parts = [(source, _as_column(source, value, n)) for n, (source, value) in enumerate(results)]
    library, parts = _of_one_library(parts, "cbind")
    first = parts[0][1]
    names: set[str] = set()
    are_records = all(not is_frame(value) for _, value in results)
    for source, part in parts:
        problem = None
        is_by_label = library == "pandas" and not (
            has_default_index(part) and has_default_index(first)
        )
        if is_by_label and not part.index.equals(first.index):
            is_unique = part.index.is_unique and first.index.is_unique
            if not (is_unique and (are_records or set(part.index) == set(first.index))):
                problem = "has another index than the first. To join by position, reset it"
        elif len(part) != len(first):
            problem = f"has {len(part)} rows, and the first has {len(first)}"
        if library != "pandas":
            if repeated := names.intersection(wrap(part).columns):
                problem = f"repeats the column {repeated.pop()!r}. Give each its own name"
            names.update(wrap(part).columns)
        if problem:
            raise ValueError(f'"cbind" cannot use the result of {source}: it {problem}.')
    if library == "pandas":
        import pandas

        return pandas.concat([part for _, part in parts], axis=1)
    import narwhals

    return narwhals.concat([wrap(part) for _, part in parts], how="horizontal").to_native()


def _as_column(source: Any, value: Any, number: int) -> Any:
    if is_frame(value):
        return value
    if hasattr(value, "to_frame"):
        is_unnamed = value.name is None or value.name == ""
        name = number if is_instance(value, "pandas", "Series") else str(number)
        return value.to_frame(name) if is_unnamed else value.to_frame()
    import pandas

    alone = [(source, value)]
    (record,) = records_of(alone, "cbind", _renames(alone)) or [{}]
    has_names = list(record) != list(range(len(record)))
    return pandas.Series(record if has_names else list(record.values())).to_frame(number)
