"""What one run consists of, whether the caller runs the body or workers do."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from parloop.backends import Backend, Work
from parloop.core.binding import bind
from parloop.core.messages import RESULTS, Chunk, Output, Piece
from parloop.core.regroup import Associative
from parloop.engine.collector import Collector, RowsOf
from parloop.engine.feed import Feed
from parloop.engine.history import History, needs_every_worker
from parloop.engine.identity_keys import MergedKeys
from parloop.engine.labels import Labels
from parloop.engine.plan import Plan
from parloop.engine.progress import Progress
from parloop.engine.reach import capture_of, first_inputs, generators_in_use, rule_for_workers
from parloop.engine.record import Run
from parloop.engine.replay import replay
from parloop.transport.capture import Capture
from parloop.transport.refusals import Checks
from parloop.transport.sealing import seal_of
from parloop.transport.writes import Writes
from parloop.workers.buffers import Detacher
from parloop.workers.job import Job
from parloop.workers.random_streams import RandomStreams, SavedStates

if TYPE_CHECKING:
    from parloop.engine.checkpoint import Checkpoint


class State:
    """Making one checks the loop, and changes nothing. `begin` has the first effects."""

    def __init__(
        self, plan: Plan, body: Callable[..., Any], backend: Backend, run: Run, is_streamed: bool
    ) -> None:
        combiner = plan.levels[-1].combiner
        if plan.is_labeled and (name := combiner.name) in ("+", "*", "min", "max"):
            raise TypeError(
                f'.labeled() makes pairs, which "{name}" cannot combine. Leave one of them out, or '
                "write .final(lambda pairs: min(pairs, key=lambda pair: pair.result))."
            )
        self.plan = plan
        self.run = run
        self.is_streamed = is_streamed
        self._may_fork = backend.may_fork
        binding = bind(body, plan.names, tuple(plan.setup))
        workers_rule = rule_for_workers(plan)
        self.capture = capture_of(plan, body, workers_rule)
        self.checks = Checks(collects_failures=plan.errors != "stop")
        vet = None if backend.shares_memory else self.checks.check_input
        self.feed = Feed(plan, self.capture, backend != "sequential", is_streamed, vet)
        is_threaded = backend.shares_memory and backend != "sequential"
        self._generators = generators_in_use(self.capture, is_threaded)
        writes = None
        self._seal = None
        if not backend.shares_memory:
            self._seal, samples = seal_of(body, self.capture), first_inputs(plan, body, binding)
            if samples or not self._seal:
                writes = Writes(body, self.capture)
                self.checks.check_body(body, self.capture, writes, samples)
            self.checks.check_setup(body, plan.setup)
            if self.feed.suppliers:
                self.feed.suppliers.refuse_changes_read_by(body)
        self._merged_keys = None
        if not backend.shares_memory and (combiner.hashes_results or not combiner.keeps_results):
            self._merged_keys = MergedKeys(combiner.hashes_results, self.feed.callers_classes)
        labels = Labels(plan, body, binding)
        self.collector = Collector(plan, self.feed.marks, run, labels, is_streamed)
        self.progress = Progress(plan.progress, self.feed.count, run)
        self.checkpoint: Checkpoint | None = None
        self._before_keys: SavedStates | None = None
        rule, is_bounded = combiner.rule, not self.collector.keeps_results
        if backend.shares_memory and is_bounded:
            writes = Writes(body, self.capture)
        has_writes = bool(writes and writes.found)
        keeps_state = bool(plan.setup) or has_writes or "worker" in self.capture.names
        detacher = Detacher([]) if keeps_state and is_bounded and is_threaded else None
        if type(rule) is Associative:
            writes = writes or Writes(body, self.capture)
            detacher = Detacher.for_tree(rule.function, writes, keeps_state)
        is_awaited = is_streamed or plan.checkpoint is not None
        self.may_spare_workers = not needs_every_worker(plan, self.capture)
        self.history = History(
            body, self.feed, run.workers, self.may_spare_workers and not is_awaited
        )
        self.job = Job(
            body,
            binding,
            plan.setup,
            globals=_exports(plan, self.capture),
            streams=None,
            retries=plan.retries,
            timeout=plan.timeout,
            rule=workers_rule,
            stops_at_failure=plan.errors == "stop",
            is_awaited=is_awaited,
            is_bounded=is_bounded,
            keeps_state=keeps_state,
            detacher=detacher,
            displays="IPython" in sys.modules and _may_display(self.capture),
            may_keep_files=not self._seal and _may_write_files(self.capture),
            is_sealed=self._seal is not None,
            is_quick=self.history.was_quick,
        )

    def begin(self) -> None:
        plan = self.plan
        if self._generators or plan.seed is not None:
            if plan.checkpoint:
                self._before_keys = SavedStates(self._generators)
            modules: tuple[str, ...] = ()
            if plan.seed is not None:
                from parloop.engine.draws import global_generators_in_reach

                modules = global_generators_in_reach(plan, self.job.body, self.capture)
            streams = RandomStreams.derive(self._generators, plan.seed, modules)
            self.job = self.job._replace(streams=streams)
        if plan.checkpoint:
            from parloop.engine.checkpoint import Checkpoint

            self.checkpoint = Checkpoint(plan, self.job, self.capture)
        if self._may_fork:
            self.feed.prepare_to_fork(self.is_streamed)

    def end(self, has_failed: bool) -> None:
        self.progress.close(is_complete=not has_failed)
        self.feed.close(self.run.finished)
        if self._before_keys and has_failed:
            self._before_keys.restore()  # so that running the cell again resumes the same draws
        if self.checkpoint:
            self.checkpoint.close()

    def work(self) -> Work:
        plan, feed = self.plan, self.feed
        return Work(
            self.job,
            self.capture,
            self._seal,
            names=[source.label.strip("`") for level in plan.levels for source in level.sources],
            tables=feed.tables,
            is_indexed=feed.is_indexed,
            count=feed.count,
            has_steady_inputs=not any(s.compute for level in plan.levels for s in level.sources),
            captured_inputs=feed.captured_inputs,
            inherited_inputs=feed.inherited_inputs,
            has_fixed_chunks=plan.chunksize is not None,
            is_streamed=self.is_streamed,
            is_pinned=plan.is_pinned,
        )

    def accept(self, pieces: list[Piece], rows_of: RowsOf) -> None:
        if self.checks.lost_write and not all(map(_is_only_none, pieces)):
            self.checks.lost_write = None
        if self._merged_keys:
            self._merged_keys.refuse_copies(pieces)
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
                self.checks.lost_write = None
                self.collector.accept([(start, stop, RESULTS, results)], chunk.rows)
        return missing

    def show(self, output: Output) -> None:
        self.progress.make_room()
        replay(output)


def _is_only_none(piece: Piece) -> bool:
    return piece[2] is RESULTS and all(result is None for result in piece[3])


def _exports(plan: Plan, capture: Capture) -> list[tuple[Any, str, Any]]:
    """They go to the module of the first of the user's functions: the body, or what it wraps."""
    return [(home, *item) for _, home in capture.functions[:1] for item in plan.exports.items()]


def _may_write_files(capture: Capture) -> bool:
    if "open" not in capture.names:
        return False
    return any(text.strip("bt+") in ("w", "a", "x") for text in capture.strings())


def _may_display(capture: Capture) -> bool:
    shell = sys.modules["IPython"].get_ipython()
    return shell is not None and not capture.names.isdisjoint(("display", "show", "clear_output"))
