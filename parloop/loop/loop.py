"""`foreach`, `times`, and the options of the loops that they make."""

from __future__ import annotations  # or `inspect.signature` would need the checker's imports

import os
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any, Literal, overload

from parloop.backends.registry import SEQUENTIAL, Choice, resolve
from parloop.core.binding import Name, bind
from parloop.core.combiners import AS_LIST, combiner, multicombiner
from parloop.core.errors import require_callable, require_count
from parloop.core.values import MISSING
from parloop.engine.execution import Execution
from parloop.engine.plan import Level, Plan
from parloop.engine.sources import Source, common_length
from parloop.workers.job import Retries

if TYPE_CHECKING:
    from parloop.timing.table import Timings

# For type checkers: `Plain` while the result is a list of the body's values, and then `Shaped`.
type Plain = Literal["plain"]
type Shaped = Literal["shaped"]


def foreach(*iterables: Iterable[Any], **named: Iterable[Any]) -> Loop[Plain]:
    """A loop whose variables advance together. Run it with `.do`, `.dopar` or `.stream`."""
    return Loop(_with_level(Plan((), ()), iterables, named))


def times(n: int) -> Loop[Plain]:
    """A loop of ``n`` iterations, for a body without arguments."""
    source = Source("times()", range(require_count("The number of times", n, 0)))
    return Loop(Plan((Level((source,)),), (None,)))


class Loop[Shape]:
    """An immutable description of a loop: each option gives a new one."""

    __slots__ = ("_plan",)

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @overload
    def do[T](self: Loop[Plain], body: Callable[..., T]) -> list[T]: ...
    @overload
    def do(self, body: Callable[..., Any]) -> Any: ...
    def do(self, body: Callable[..., Any]) -> Any:
        """Run the loop in the calling thread."""
        return Execution(self._plan, body, Choice(SEQUENTIAL, None, ".do runs there")).result()

    @overload
    def dopar[T](
        self: Loop[Plain],
        body: Callable[..., T],
        *,
        backend: object = None,
        workers: int | None = None,
    ) -> list[T]: ...
    @overload
    def dopar(
        self, body: Callable[..., Any], *, backend: object = None, workers: int | None = None
    ) -> Any: ...
    def dopar(
        self, body: Callable[..., Any], *, backend: object = None, workers: int | None = None
    ) -> Any:
        """Run the loop in workers. As a decorator, it binds the function's name to the result."""
        return Execution(self._plan, body, resolve(backend, workers)).result()

    @overload
    def stream[T](
        self: Loop[Plain],
        body: Callable[..., T],
        *,
        backend: object = None,
        workers: int | None = None,
    ) -> Generator[T]: ...
    @overload
    def stream(
        self, body: Callable[..., Any], *, backend: object = None, workers: int | None = None
    ) -> Generator[Any]: ...
    def stream(
        self, body: Callable[..., Any], *, backend: object = None, workers: int | None = None
    ) -> Generator[Any]:
        """Yield results as workers deliver them. Closing the generator stops the work."""
        outermost = self._plan.levels[0]
        if outermost.combiner is not AS_LIST or outermost.final:
            raise TypeError(
                ".stream yields each result, so its outermost level cannot have .combine or "
                ".final. Leave them out, or use .dopar."
            )
        return Execution(self._plan, body, resolve(backend, workers), is_streamed=True).stream()

    def scaling(
        self,
        body: Callable[..., Any],
        workers: Iterable[int] | None = None,
        *,
        backend: object = None,
    ) -> Timings:
        """The speed-up over `.do` for each number of workers, by default 1, 2, 4 and so on."""
        from parloop.timing.scaling import scaling

        return scaling(self._with(checkpoint=None), body, workers, backend)

    def foreach(
        self,
        /,
        *iterables: Iterable[Any] | Callable[..., Any],
        **named: Iterable[Any] | Callable[..., Any],
    ) -> Loop[Shaped]:
        """Nest a level. In place of an iterable, a function of outer variables may give one."""
        return Loop(_with_level(self._plan, iterables, named))

    def when(self, predicate: Callable[..., object]) -> Loop[Shape]:
        """Keep only the items of the current level for which ``predicate`` is true."""
        require_callable("The argument of .when", predicate)
        test = bind(predicate, self._plan.names, role="The .when predicate").adapt(predicate)
        return self._with_level_options(filters=(*self._plan.levels[-1].filters, test))

    def combine(
        self, how: str | Callable[..., Any], *, init: Any = MISSING, associative: bool = False
    ) -> Loop[Shaped]:
        """Combine the current level's results.

        ``how`` is "c", "rbind", "cbind", "+", "*", "min" or "max"; a function of two arguments,
        folded from the left; or a function of one, which is given the list of results.
        """
        return self._with_level_options(combiner=combiner(how, init, associative))

    def multicombine(
        self, fn: str | Callable[..., Any], *, init: Any = MISSING, maxcombine: int = 100
    ) -> Loop[Shaped]:
        """Combine with ``fn(*results)``, at most ``maxcombine`` at a time, as R does."""
        limit = require_count("maxcombine", maxcombine, 2)
        return self._with_level_options(combiner=multicombiner(fn, init, limit))

    def final(self, fn: Callable[[Any], Any]) -> Loop[Shaped]:
        """Call ``fn`` once on the current level's combined result."""
        require_callable("The argument of .final", fn)
        bind(fn, (0,), role="The .final function")
        return self._with_level_options(final=fn)

    @overload
    def errors(self, policy: Literal["stop", "remove"]) -> Loop[Shape]: ...
    @overload
    def errors(self, policy: Literal["pass"]) -> Loop[Shaped]: ...
    def errors(self, policy: str) -> Loop[Any]:
        """Stop at a failure, remove its result, or pass the exception on in its place."""
        if policy not in ("stop", "remove", "pass"):
            raise ValueError(f'Unknown error policy {policy!r}. Use "stop", "remove" or "pass".')
        return self._with(errors=policy)

    def labeled(self) -> Loop[Shaped]:
        """Make each result a pair of the iteration's variables and its value."""
        return self._with(is_labeled=True)

    def seed(self, n: int) -> Loop[Shape]:
        """Give each iteration its own stream of `random`, `np.random` and `parloop.rng()`."""
        return self._with(seed=require_count("The seed", n, 0))

    def setup(self, /, **factories: Callable[[], Any]) -> Loop[Shape]:
        """Call each factory once per worker, and pass its value to the body by that name."""
        for name, factory in factories.items():
            require_callable(f"`{name}` in .setup", factory)
            bind(factory, (), role=f"The .setup factory for `{name}`")
        _require_distinct((*self._plan.names, *factories))
        return self._with(setup=self._plan.setup | factories)

    def export(self, /, **values: Any) -> Loop[Shape]:
        """Add globals that the body reaches only through a string that it computes."""
        return self._with(exports=self._plan.exports | values)

    def retries(
        self,
        n: int,
        *,
        wait: float = 0,
        on: type[Exception] | tuple[type[Exception], ...] = Exception,
    ) -> Loop[Shape]:
        """Run a failing iteration up to ``n`` more times, doubling ``wait`` each time.

        With ``n`` of 0, nothing runs twice, even after a crash.
        """
        classes = on if isinstance(on, tuple) else (on,)
        if not all(isinstance(cls, type) and issubclass(cls, Exception) for cls in classes):
            raise TypeError(f"on= takes an Exception class or a tuple of them, not {on!r}.")
        limit = require_count("The number of retries", n, 0)
        return self._with(retries=Retries(limit, _seconds("wait", wait, may_be_zero=True), on))

    def timeout(self, seconds: float) -> Loop[Shape]:
        """Fail an iteration with TimeoutError once it has run for this long."""
        return self._with(timeout=_seconds("The timeout", seconds, may_be_zero=False))

    def checkpoint(
        self, path: str | os.PathLike[str], *, version: str | None = None
    ) -> Loop[Shape]:
        """Store finished results in a file, so that a later run does only the rest.

        Results are kept for as long as the code, its captured data and the seed stay the same, or
        with ``version`` for as long as that string does.
        """
        if version is not None and not isinstance(version, str):
            raise TypeError(f"version must be a string: write version={str(version)!r}.")
        return self._with(checkpoint=(os.path.abspath(os.path.expanduser(path)), version))

    def unordered(self) -> Loop[Shape]:
        """Combine or stream results as they finish."""
        return self._with(is_ordered=False)

    def chunksize(self, n: int) -> Loop[Shape]:
        """Give workers ``n`` iterations at a time, in place of the automatic choice."""
        return self._with(chunksize=require_count("The chunk size", n, 1))

    def progress(self, show: bool | str = True) -> Loop[Shape]:
        """Force the progress bar on or off. A string is its label."""
        if not isinstance(show, bool | str):
            raise TypeError(f".progress takes True, False or a label, not {show!r}.")
        return self._with(progress=show)

    def _with(self, **options: Any) -> Loop[Any]:
        return Loop(self._plan._replace(**options))

    def _with_level_options(self, **options: Any) -> Loop[Any]:
        *outer, current = self._plan.levels
        return self._with(levels=(*outer, current._replace(**options)))

    def __iter__(self) -> Any:
        raise TypeError("A Loop only describes work. Run it with .do, .dopar or .stream(body).")

    def __repr__(self) -> str:
        levels = (", ".join(s.label.strip("`") for s in lv.sources) for lv in self._plan.levels)
        return f"<Loop over {' and then '.join(levels)}>"


def on_each_worker(loop: Loop[Plain]) -> Loop[Plain]:
    """For a loop with as many iterations as workers: run iteration n on worker n."""
    return loop._with(is_pinned=True, progress=False)


def _with_level(plan: Plan, iterables: tuple[Any, ...], named: dict[str, Any]) -> Plan:
    if not iterables and not named:
        raise TypeError("foreach needs a variable, as in foreach(x=xs). To repeat, use times(n).")
    first = sum(isinstance(name, int) for name in plan.names)
    variables: dict[Any, Any] = {**dict(enumerate(iterables, first)), **named}
    sources = []
    for name, values in variables.items():
        label = f"`{name}`" if isinstance(name, str) else f"Argument {name + 1} of foreach"
        compute = None
        if plan.levels and callable(values) and not isinstance(values, Iterable):
            compute = bind(values, plan.names, role=f"The function for {label}").adapt(values)
        sources.append(Source(label, values, bool(plan.levels), compute))
    if len(sources) > 1:
        common_length(sources, [source.length for source in sources])
    if plan.levels:
        _require_distinct((*plan.names, *plan.setup, *named))
    return Plan((*plan.levels, Level(tuple(sources))), (*plan.names, *variables), *plan[2:])


def _require_distinct(names: tuple[Name, ...]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"The loop already has a variable `{name}`. Choose another name.")


def _seconds(what: str, value: Any, may_be_zero: bool) -> float:
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError(f"{what} must be a number of seconds, not {value!r}.")
    if not (0 < value < 1e9 or (may_be_zero and value == 0)):
        raise ValueError(f"{what} must be a positive, finite number of seconds, not {value!r}.")
    return float(value)
