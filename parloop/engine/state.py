"""What one run consists of, whether the caller runs the body or workers do."""

import sys
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import TYPE_CHECKING, Any

from parloop.backends import Work
from parloop.core.binding import Binding, Name, bind, signature_of
from parloop.core.errors import CaptureError
from parloop.core.messages import RESULTS, Chunk, Output, Piece
from parloop.core.values import ATOMS
from parloop.engine.collector import Collector, RowsOf
from parloop.engine.feed import Feed
from parloop.engine.plan import Plan
from parloop.engine.progress import Progress
from parloop.engine.record import Run
from parloop.engine.replay import replay
from parloop.transport.capture import MOST_GENERATORS, Capture
from parloop.transport.generators import global_generator_module
from parloop.workers.job import Job
from parloop.workers.random_streams import RandomStreams, SavedStates

if TYPE_CHECKING:
    from parloop.engine.checkpoint import Checkpoint


class State:
    """Making one checks the loop, and changes nothing. `begin` has the first effects."""

    def __init__(
        self, plan: Plan, body: Callable[..., Any], run: Run, is_streamed: bool, is_serial: bool
    ) -> None:
        self.plan = plan
        self.run = run
        self.is_streamed = is_streamed
        if plan.is_labeled and (name := plan.levels[-1].combiner.name) in ("+", "*", "min", "max"):
            raise TypeError(
                f'.labeled() makes pairs, which "{name}" cannot combine. Leave one of them out, or '
                "write .final(lambda pairs: min(pairs, key=lambda pair: pair.result))."
            )
        binding = bind(body, plan.names, tuple(plan.setup))
        self.feed = Feed(plan, reads_ahead=not is_serial)
        self.capture = Capture(_roots(plan, body), _input_samples(plan))
        self._generators = _drawn_from(self.capture)
        signature = signature_of(body) if binding.unpack is not None else None
        required = signature.required if signature else ()
        self._unpacked_into = [name for name in required if name not in plan.setup]
        self._labels: list[tuple[int, Name]] | None = None
        self.collector = Collector(plan, self.feed.marks, run, self.variables_of, is_streamed)
        self.progress = Progress(plan.progress, self.feed.count, run)
        self.checkpoint: Checkpoint | None = None
        self._before_keys: SavedStates | None = None
        needs_each_result = plan.is_labeled or plan.checkpoint
        self.job = Job(
            body,
            binding,
            plan.setup,
            _exports(plan, self.capture),
            None,
            plan.retries,
            plan.timeout,
            None if needs_each_result else plan.levels[-1].combiner.rule,
            plan.errors == "stop",
            is_streamed or plan.checkpoint is not None,
            not self.collector.keeps_results,
            "IPython" in sys.modules and _may_display(self.capture),
        )

    def begin(self) -> None:
        plan = self.plan
        if self._generators or plan.seed is not None:
            if plan.checkpoint:
                self._before_keys = SavedStates(self._generators)
            self.job = self.job._replace(streams=RandomStreams.derive(plan.seed, self._generators))
        if plan.checkpoint:
            from parloop.engine.checkpoint import Checkpoint

            self.checkpoint = Checkpoint(plan, self.job, self.capture)

    def end(self, has_failed: bool) -> None:
        self.progress.close(is_complete=not has_failed)
        if self._before_keys and has_failed:
            self._before_keys.restore()  # so that running the cell again resumes the same draws
        if self.checkpoint:
            self.checkpoint.close()

    def work(self, starts_alone: bool) -> Work:
        feed = self.feed
        labels = [source.label.strip("`") for level in self.plan.levels for source in level.sources]
        return Work(
            self.job,
            self.capture,
            labels,
            feed.tables,
            feed.is_indexed,
            feed.count,
            self.plan.chunksize is not None,
            self.is_streamed,
            self.plan.is_pinned,
            starts_alone,
        )

    def accept(self, pieces: list[Piece], rows_of: RowsOf) -> None:
        self.collector.accept(pieces, rows_of)
        if self.checkpoint:
            self.checkpoint.store(pieces)

    def sift(self, chunk: Chunk) -> list[Chunk]:
        """Accept the results that the checkpoint has, and give the rest of the chunk."""
        assert self.checkpoint
        missing = []
        for start, stop, results in self.checkpoint.look_up(chunk):
            if results is None:
                missing.append(chunk.part(start, stop))
            else:
                self.collector.accept([(start, stop, RESULTS, results)], chunk.rows)
        return missing

    def show(self, output: Output) -> None:
        self.progress.make_room()
        replay(output)

    def variables_of(self, row: Any) -> dict[Any, Any]:
        if self._labels is None:
            self._labels = _labels(self.plan.names, self.job.body, self.job.binding)
        values = (row,) if len(self.plan.names) == 1 else row
        if (
            self._unpacked_into
            and type(row) in (tuple, list)
            and len(row) == len(self._unpacked_into)
        ):
            return dict(zip(self._unpacked_into, row))
        return {label: values[source] for source, label in self._labels}


def _labels(names: tuple[Name, ...], body: Any, binding: Binding) -> list[tuple[int, Name]]:
    """A positional variable goes by the name of the parameter that takes it, if it can."""
    signature = signature_of(body)
    parameters = signature.positional if signature and binding.unpack is None else ()
    taken_by = {
        source: name for source, name in zip(binding.positional, parameters) if name not in names
    }
    return [
        (source, taken_by.get(source, name) if isinstance(name, int) else name)
        for source, name in enumerate(names)
        if name is not None
    ]


def _roots(plan: Plan, body: Any) -> list[tuple[str, Any]]:
    label = getattr(getattr(body, "__self__", None), "__class__", type(body)).__name__
    roots = [(f"the body's {label}", body), *plan.exports.items()]
    for level in plan.levels:
        roots += ((source.label.strip("`"), source.repeated_value()) for source in level.sources)
    return roots


def _input_samples(plan: Plan) -> Iterable[Any]:
    """Inputs may be formulas or functions, which bring captured variables of their own."""
    yield from plan.setup.values()
    for level in plan.levels:
        for source in level.sources:
            if type(source.values) in (list, tuple):
                for value in source.values[:32]:
                    if type(value) is str or type(value) not in ATOMS:
                        yield value if type(value) in (str, FunctionType) else type(value)


def _drawn_from(capture: Capture) -> list[Any]:
    """A SciPy distribution holds NumPy's global generator even if only its density is wanted."""
    generators = [
        generator
        for reach, generator in capture.generators
        if "rvs" in capture.names
        or not (reach.library_depth and global_generator_module(generator))
    ]
    if len(generators) > MOST_GENERATORS:
        raise CaptureError(
            f"The body can reach more than {MOST_GENERATORS} random generators, such as "
            f"`{capture.generators[-1][0].label}`. Give each iteration its own as a variable of "
            "the loop, foreach(rng=generators), or use .seed(n) and parloop.rng()."
        )
    return generators


def _exports(plan: Plan, capture: Capture) -> list[tuple[Any, str, Any]]:
    if not plan.exports:
        return []
    homes = {id(function.__globals__): function for _, function in capture.functions}
    return [(home, *item) for home in list(homes.values())[:1] for item in plan.exports.items()]


def _may_display(capture: Capture) -> bool:
    shell = sys.modules["IPython"].get_ipython()
    return shell is not None and not capture.names.isdisjoint(("display", "show", "clear_output"))
