"""Saying by name, before work starts, what workers could not do as the plain loop does."""

from typing import Any

from parloop.core.errors import CaptureError, warn
from parloop.transport.capture import Capture
from parloop.transport.writes import Writes


def check_captures(body: Any, capture: Capture, shares_memory: bool) -> None:
    for reach, kind in capture.handles:
        if capture.is_used(reach) and not shares_memory:
            label = reach.label
            holds = "holds" if reach.library_depth else "is"
            name = label if label.isidentifier() else "handle"
            remedy = (
                f"Make it a variable of the loop: foreach(..., item={label})."
                if kind == "an iterator"
                else f"Let each worker open its own with .setup({name}=lambda: ...) and add the "
                f"parameter `{name}` to the body, or return the data and write it after the loop."
            )
            raise CaptureError(
                f"`{label}` {holds} {kind} from outside the loop, which workers cannot share. "
                + remedy
            )
    if shares_memory:
        return
    writes = Writes(body, capture)
    for label, _, kind in writes.found:
        if kind == "carried":
            raise CaptureError(
                f"The body changes `{label}`, which comes from outside the loop, so each result "
                "would depend on what the same worker ran before. Work on a copy made in the "
                "body: sklearn.clone(model), array.copy(), rng.permutation(array)."
            )
    for label, _, kind in writes.found:
        if writes.returns_nothing and kind != "cache":
            raise CaptureError(
                f"The body writes to `{label}`, but a worker can only change its own copy, so "
                "the work would be lost. Return the value from the body instead, or for a NumPy "
                f"array write `{label} = parloop.shared({label})` before the loop."
            )
    if writes.found:
        labels = ", ".join(dict.fromkeys(f"`{write.label}`" for write in writes.found))
        warn(
            f"The body changes {labels}. Each worker changes its own copy, and yours stays as it "
            "is. That is fine for a cache; otherwise return the value from the body, or use "
            "parloop.shared for a NumPy array."
        )
