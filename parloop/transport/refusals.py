"""Saying by name what workers could not do as the plain loop does."""

from typing import Any

from parloop.core.errors import CaptureError, warn
from parloop.transport.capture import Capture
from parloop.transport.mutators import changed_input
from parloop.transport.writes import Writes


def check_captures(
    body: Any, capture: Capture, writes: Writes, samples: dict[str, Any]
) -> CaptureError | None:
    """Raise or warn before work starts. ``samples`` has an input for some of the parameters.

    An error that is returned applies if the body gives nothing but None.
    """
    _refuse_handles(capture)
    for label, _, kind in writes.found:
        if kind == "carried":
            raise CaptureError(
                f"The body changes `{label}`, which comes from outside the loop, so each result "
                "would depend on what the same worker ran before. Work on a copy made in the "
                "body: sklearn.clone(model), array.copy(), rng.permutation(array)."
            )
    lost = next((_lost_write(label) for label, _, kind in writes.found if kind != "cache"), None)
    if lost and writes.returns_nothing:
        raise lost
    if writes.found:
        labels = ", ".join(dict.fromkeys(f"`{write.label}`" for write in writes.found))
        warn(
            f"The body changes {labels}. Each worker changes its own copy, and yours stays as it "
            "is. That is fine for a cache; otherwise return the value from the body, or use "
            "parloop.shared for a NumPy array."
        )
    elif samples and writes.returns_nothing and (name := changed_input(body, samples)):
        raise CaptureError(
            f"The body changes its input `{name}` and returns nothing. A worker changes only its "
            f"own copy, so the work would be lost. End the body with `return {name}`."
        )
    return lost


def _lost_write(label: str) -> CaptureError:
    return CaptureError(
        f"The body writes to `{label}`, but a worker can only change its own copy, so the work "
        "would be lost. Return the value from the body instead, or for a NumPy array write "
        f"`{label} = parloop.shared({label})` before the loop."
    )


def _refuse_handles(capture: Capture) -> None:
    for reach, kind in capture.handles:
        if capture.is_used(reach):
            label = reach.label
            name = label if label.isidentifier() else "handle"
            remedy = (
                f"Make it a variable of the loop: foreach(..., item={label})."
                if kind == "an iterator"
                else f"Let each worker open its own with .setup({name}=lambda: ...) and add the "
                f"parameter `{name}` to the body, or return the data and write it after the loop."
            )
            raise CaptureError(
                f"`{label}` {'holds' if reach.library_depth else 'is'} {kind} from outside the "
                f"loop, which workers cannot share. {remedy}"
            )
