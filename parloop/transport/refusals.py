"""Saying by name what workers could not do as the plain loop does."""

from typing import Any, NoReturn

from parloop.core.errors import CaptureError, warn
from parloop.transport.capture import Capture, Reach
from parloop.transport.idle_constructors import WithoutIdleConstructors
from parloop.transport.lost_work import LostWork
from parloop.transport.scopes import Found, given_by
from parloop.transport.writes import Writes


class Checks:
    """Those of one loop whose workers have their own memory."""

    def __init__(self, collects_failures: bool) -> None:
        self._collects_failures = collects_failures  # so raising is an effect, as in a validation
        self.lost_write: CaptureError | None = None  # it applies if all results are None
        self._named: set[str] = set()  # in a warning

    def check_body(
        self, body: Any, capture: Capture, writes: Writes, samples: dict[str, Any]
    ) -> None:
        """``samples`` has an input for some of the parameters."""
        self._refuse(capture, writes)
        if writes.returns_nothing or samples:
            self._check_work(body, capture, samples)
        self._warn(writes)

    def check_setup(self, body: Any, setup: dict[str, Any]) -> None:
        """With `.setup(out=lambda: out)`, the body's parameter is as good as captured."""
        outer = {name: found for name, factory in setup.items() if (found := given_by(factory))}
        if outer:
            capture = Capture(outer.values())
            self._check(capture, Writes(body, capture, outer))

    def check_input(self, capture: Capture) -> None:
        """For code that an iterator brings, which cannot be known before work starts."""
        self._check(capture, Writes(None, capture))

    def _check(self, capture: Capture, writes: Writes) -> None:
        self._refuse(capture, writes)
        self._warn(writes)

    def _refuse(self, capture: Capture, writes: Writes) -> None:
        if capture.handle_in_use() and (handle := WithoutIdleConstructors(capture).handle_in_use()):
            _refuse_handle(*handle)
        _refuse_carried(writes)
        if writes.returns_nothing and (lost := _first_lost(writes)):
            raise lost

    def _warn(self, writes: Writes) -> None:
        """Many classes keep a cache, which their users need not hear of."""
        if self._warn_of([w.label for w in writes.found if w.is_direct or w.kind != "cache"]):
            self.lost_write = self.lost_write or _first_lost(writes)

    def _check_work(self, body: Any, capture: Capture, samples: dict[str, Any]) -> None:
        """A body may well change its copy of an input in order to save or print it."""
        work = LostWork(body, capture, {name: Found(name, samples[name]) for name in samples})
        labels = [label for label, _, kind, _ in work.found if kind != "cache"]
        if not labels or not work.returns_nothing or work.has_other_effects:
            return
        variable = labels[0].partition(".")[0]
        if not (work.reports or self._collects_failures):
            raise _lost_input(variable) if variable in samples else _lost_write(labels[0])
        self._warn_of(labels)

    def _warn_of(self, labels: list[str]) -> bool:
        """Whether any was new."""
        if new := [label for label in dict.fromkeys(labels) if label not in self._named]:
            self._named.update(new)
            warn(
                f"The body changes {', '.join(f'`{label}`' for label in new)}. Each worker changes "
                "its own copy, and yours stays as it is. That is fine for a cache; otherwise "
                "return the value from the body, or use parloop.shared for a NumPy array."
            )
        return bool(new)


def _refuse_carried(writes: Writes) -> None:
    for label, _, kind, _ in writes.found:
        if kind == "carried":
            raise CaptureError(
                f"The body changes `{label}`, which comes from outside the loop, so each result "
                "would depend on what the same worker ran before. Work on a copy made in the "
                "body: sklearn.clone(model), array.copy(), rng.permutation(array)."
            )


def _first_lost(writes: Writes) -> CaptureError | None:
    """An indirect one may just count a class's instances, in a body that is there for its files."""
    lost = (write for write in writes.found if write.is_direct and write.kind != "cache")
    return next((_lost_write(write.label) for write in lost), None)


def _lost_write(label: str) -> CaptureError:
    return CaptureError(
        f"The body writes to `{label}`, but a worker can only change its own copy, so the work "
        "would be lost. Return the value from the body instead, or for a NumPy array write "
        f"`{label} = parloop.shared({label})` before the loop."
    )


def _lost_input(name: str) -> CaptureError:
    return CaptureError(
        f"The body changes its input `{name}` and returns nothing. A worker changes only its own "
        f"copy, so the work would be lost. End the body with `return {name}`."
    )


def _refuse_handle(reach: Reach, kind: str) -> NoReturn:
    label = reach.label
    name = label if label.isidentifier() else "handle"
    remedy = (
        f"Make it a variable of the loop: foreach(..., item={label})."
        if kind == "an iterator"
        else f"Open it inside the body, or once per worker with .setup({name}=lambda: ...) and a "
        f"parameter `{name}` on the body, or return the data and write it after the loop."
    )
    raise CaptureError(
        f"`{label}` {'holds' if reach.library_depth else 'is'} {kind} from outside the loop, "
        f"which workers cannot share. {remedy}"
    )
