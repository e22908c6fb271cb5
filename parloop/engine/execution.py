"""One run of a loop from beginning to end."""

import atexit
from collections.abc import Callable, Generator
from typing import Any

from parloop.backends.registry import Choice
from parloop.core.errors import BackendError, from_users_frame, require_callable
from parloop.core.interrupts import DeferredCtrlC, interruptible, uninterruptible
from parloop.engine.dispatcher import Dispatcher
from parloop.engine.plan import Plan
from parloop.engine.record import Run, remember
from parloop.engine.serial import Serial
from parloop.engine.state import State


class Execution:
    """Making one raises all that can be known before work starts."""

    def __init__(
        self, plan: Plan, body: Callable[..., Any], choice: Choice, is_streamed: bool = False
    ) -> None:
        require_callable("The body", body)
        backend = choice.backend
        if plan.timeout and not backend.can_kill:
            raise BackendError(
                f"The {backend.name} backend cannot interrupt an iteration, so it cannot honour "
                '.timeout. Use .dopar with backend="auto", if need be with workers=1.'
            )
        if plan.retries and not (plan.retries.limit or backend.can_kill or backend.shares_memory):
            raise BackendError(
                f"The {backend.name} backend cannot tell which iterations a dead worker had run, "
                'so it cannot honour .retries(0). Leave that out, or use backend="auto".'
            )
        self._choice = choice
        self._run = Run(backend.name, choice.reason, choice.size)
        self._state = State(plan, body, backend, self._run, is_streamed)
        self._ctrl_c = DeferredCtrlC()
        self._driver: Dispatcher | Serial | None = None

    @uninterruptible
    def result(self) -> Any:
        with self._ctrl_c:
            try:
                self._start()
                while self._step():
                    pass
                self._stop(abort=False)
                result = self._state.collector.result()
            except BaseException as error:
                self._fail(error)
                raise
            self._finish(has_failed=False)
        return result

    def stream(self) -> Generator[Any]:
        outbox = self._state.collector.outbox()
        try:
            is_running = is_first = True
            while is_running:
                try:
                    is_running = self._fill_outbox()
                    if is_first:  # by the time that globals are collected, it would be too late
                        atexit.register(self._close_stream)
                        is_first = False
                except Exception:
                    while outbox:
                        yield outbox.popleft()
                    raise
                while outbox:
                    yield outbox.popleft()
        finally:
            atexit.unregister(self._close_stream)
            self._close_stream()

    @uninterruptible
    def _fill_outbox(self) -> bool:
        """Ctrl-C is only parloop's business in here: between calls the consumer runs."""
        with self._ctrl_c:
            try:
                if self._driver is None:
                    self._start()
                while self._step():
                    if self._state.collector.outbox():
                        return True
                self._stop(abort=False)
                self._state.collector.warn_of_removals()
            except BaseException as error:
                self._fail(error)
                raise
            self._finish(has_failed=False)
        return False

    @uninterruptible
    def _close_stream(self) -> None:
        if self._driver:
            with self._ctrl_c:
                self._fail(None)

    def _start(self) -> None:
        state, run = self._state, self._run
        remember(run)
        self._begin()
        session = self._choice.backend.start(state.work(), run.workers)
        if session is None:
            self._driver = Serial(state)
        else:
            self._driver = Dispatcher(state, session)
            state.progress.let_workers_start()
            run.backend, run.workers = session.name, session.size
            run.reason = session.reason or run.reason

    @interruptible
    def _begin(self) -> None:
        self._state.begin()

    def _step(self) -> bool:
        assert self._driver
        self._ctrl_c.deliver()
        self._state.progress.update()
        has_more = self._driver.step()
        if self._state.checkpoint:
            self._state.checkpoint.commit_if_due()
        return has_more

    def _stop(self, abort: bool) -> None:
        driver, self._driver = self._driver, None
        if driver:
            driver.stop(abort)
            if self._state.checkpoint and not abort:
                self._state.checkpoint.commit()
            if isinstance(driver, Dispatcher) and not abort:
                self._state.history.note_finished(self._run.body_seconds)

    def _fail(self, error: BaseException | None) -> None:
        collector = self._state.collector
        first = collector.first_failure
        try:
            self._stop(abort=True)
        finally:
            self._run.partial = collector.partial()
            self._finish(has_failed=True)
        if first and error is first.exception and (earliest := collector.first_failure):
            error.with_traceback(from_users_frame(error.__traceback__))
            if earliest is not first:
                raise earliest.exception from earliest.exception.__cause__

    def _finish(self, has_failed: bool) -> None:
        self._run.failures.sort(key=lambda failure: failure.index)
        self._run.note_time()
        remember(self._run)  # again, as loops may have run inside this one
        try:
            self._state.end(has_failed)
        finally:
            self._choice.close()
