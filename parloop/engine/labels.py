"""A row's values by name, for failures and for `.labeled()`."""

from collections.abc import Iterable
from functools import cached_property
from operator import itemgetter
from typing import Any

from parloop.core.binding import Binding, Name, signature_of
from parloop.core.garbage import collector_paused
from parloop.core.values import Labeled, LabeledRun
from parloop.engine.plan import Plan


class Labels:
    """A positional variable goes by the name of the parameter that takes it, if it can."""

    def __init__(self, plan: Plan, body: Any, binding: Binding) -> None:
        self._plan = plan
        self._body = body
        self._binding = binding
        self._is_for_table = len(plan.levels) == 1 and plan.levels[0].combiner.name == "rbind"

    def of(self, row: Any) -> dict[Any, Any]:
        if self._unpacked and type(row) in (tuple, list) and len(row) == len(self._unpacked):
            return dict(zip(self._unpacked, row))
        values = (row,) if self._binding.width == 1 else row
        return {label: values[source] for source, label in self._labels}

    @collector_paused()
    def attach(self, rows: Iterable[Any], results: list[Any]) -> list[Labeled] | LabeledRun:
        rows = list(rows)
        if not (columns := self._columns(rows)):
            return list(map(Labeled, map(self.of, rows), results))
        run = LabeledRun(columns, results)
        return run if self._is_for_table else list(run)

    def _columns(self, rows: list[Any]) -> dict[Any, list[Any]]:
        """What `of` gives, for all rows at once. Empty if that depends on the row."""
        labels = self._labels
        if names := self._unpacked:
            if not (set(map(type, rows)) <= {tuple, list} and set(map(len, rows)) == {len(names)}):
                return {}
            labels = list(enumerate(names))
        elif self._binding.width == 1:
            return {label: rows for _, label in labels}
        return {label: list(map(itemgetter(source), rows)) for source, label in labels}

    @cached_property
    def _unpacked(self) -> list[str]:
        signature = signature_of(self._body) if self._binding.unpack is not None else None
        return (
            [name for name in signature.required if name not in self._plan.setup]
            if signature
            else []
        )

    @cached_property
    def _labels(self) -> list[tuple[int, Name]]:
        names, signature = self._plan.names, signature_of(self._body)
        parameters = signature.positional if signature and self._binding.unpack is None else ()
        pairs = zip(self._binding.positional, parameters)
        taken_by = {source: name for source, name in pairs if name not in names}
        return [
            (source, taken_by.get(source, name) if isinstance(name, int) else name)
            for source, name in enumerate(names)
            if name is not None
        ]
