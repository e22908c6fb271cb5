"""Saying by name what workers could not do as the plain loop does."""

from typing import Any, NoReturn

from parloop.core.errors import CaptureError, warn
from parloop.transport.capture import Capture, Reach
from parloop.transport.idle_constructors import WithoutIdleConstructors
from parloop.transport.mutators import changed_input
from parloop.transport.scopes import given_by
from parloop.transport.writes import Writes


class Checks:
    """Those of one loop whose workers have their own memory."""

    def __init__(self) -> None:
        self.lost_write: CaptureError | None = None  # it applies if all results are None
        self._named: set[str] = set()  # in a warning

    def check_body(
        self, body: Any, capture: Capture, writes: Writes, samples: dict[str, Any]
    ) -> None:
        """``samples`` has an input for some of the parameters."""
        self._check(capture, writes)
        is_idle = samples and writes.returns_nothing and not writes.found
        if is_idle and (name := changed_input(body, samples)):
            raise CaptureError(
                f"The body changes its input `{name}` and returns nothing. A worker changes only "
                f"its own copy, so the work would be lost. End the body with `return {name}`."
            )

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
        if capture.handle_in_use() and (handle := WithoutIdleConstructors(capture).handle_in_use()):
            _refuse_handle(*handle)
        _refuse_carried(writes)
        lost = next(
            (_lost_write(write.label) for write in writes.found if write.kind != "cache"), None
        )
        if lost and writes.returns_nothing:
            raise lost
        if new := [write.label for write in writes.found if write.label not in self._named]:
            self.lost_write = self.lost_write or lost
            self._named.update(new)
            labels = ", ".join(f"`{label}`" for label in dict.fromkeys(new))
            warn(
                f"The body changes {labels}. Each worker changes its own copy, and yours stays as "
                "it is. That is fine for a cache; otherwise return the value from the body, or "
                "use parloop.shared for a NumPy array."
            )


def _refuse_carried(writes: Writes) -> None:
    for label, _, kind in writes.found:
        if kind == "carried":
            raise CaptureError(
                f"The body changes `{label}`, which comes from outside the loop, so each result "
                "would depend on what the same worker ran before. Work on a copy made in the "
                "body: sklearn.clone(model), array.copy(), rng.permutation(array)."
            )


def _lost_write(label: str) -> CaptureError:
    return CaptureError(
        f"The body writes to `{label}`, but a worker can only change its own copy, so the work "
        "would be lost. Return the value from the body instead, or for a NumPy array write "
        f"`{label} = parloop.shared({label})` before the loop."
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
