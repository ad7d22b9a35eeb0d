"""Starting, reading and closing a pipeline.

Stages do not call `iter` on each other. They call `stream(flow, pass, last position, share)`, which yields each
datapoint with the position after it. A position contains the positions upstream, so a stage that reads ahead or
buffers still reports what its consumer has seen, and saving the state is reading one attribute.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from towerpack.dataflow.replay import replayed_pass
from towerpack.dataflow.share import WHOLE, Share
from towerpack.dataflow.track import Position, Stream, flows_held_by, running, seeded_track, stages_of, track_of

if TYPE_CHECKING:
    from towerpack.dataflow.base import DataFlow

# Stages that make many passes over their input within one of their own number them `own * PASS_STRIDE + n`.
PASS_STRIDE = 2**32


class DataFlowTerminated(RuntimeError):
    """Raised in a consumer whose flow was closed while it was being read."""


def stream(flow: DataFlow, index: int, last: Position, share: Share = WHOLE) -> Stream:
    """Pass `index` of `flow`: the rest of it if `last`, the flow's latest position or None, lies in that pass."""
    track = track_of(flow)
    _check_open(flow)
    if not track.ready:
        flow.reset_state()
    if hasattr(type(flow).__iter__, "_flow_written_by_user"):
        items = replayed_pass(flow, partial(type(flow).__iter__, flow), index, last, share)
    else:
        track.reseed_rng(index, 0)
        items = flow._flow_pass(index, last, share)
    return items if track.clock is None else track.clock.timed(items)


def resource_of(flow: DataFlow) -> Any:
    """The workers or socket of a stage whose pass begins; new ones if a fault has ended the last pass."""
    _check_open(flow)
    flow._flow_start()
    return track_of(flow).resource


def _check_open(flow: DataFlow) -> None:
    """A reader that outlives `close()`, in another thread perhaps, must not start the workers again."""
    if track_of(flow).phase == "closed":
        raise DataFlowTerminated(f"{type(flow).__name__} was closed")


def _start_all(flow: DataFlow) -> None:
    if running.track is not None and running.track.phase == "closed":
        raise DataFlowTerminated(f"the flow that reads {type(flow).__name__} was closed")
    for stage in reversed(stages_of(flow, here=True)):
        if not (track_of(stage).ready or is_running(stage)):
            stage.reset_state()


def never_ends(flow: Any) -> bool:
    """Whether a pass is known to be endless. Of a flow with its own `__iter__` that is never known."""
    is_built_in = hasattr(flow, "_flow_never_ends") and not hasattr(type(flow).__iter__, "_flow_written_by_user")
    return is_built_in and flow._flow_never_ends()


def resumes(index: int, last: Position) -> bool:
    return last is not None and last[0] == index


def next_pass(flow: DataFlow) -> Iterator[Any]:
    """What `iter(flow)` returns."""
    _start_all(flow)
    track = track_of(flow)
    index = track.position[0] if track.resuming else track.next_pass
    track.next_pass, track.resuming = index + 1, False
    track.open_passes += 1
    try:
        for item, position in stream(flow, index, track.position):
            track.position = position
            yield item
    finally:
        track.open_passes -= 1


def nested_pass(flow: DataFlow) -> Iterator[Any]:
    """What `super().__iter__()` returns to a subclass of a built-in stage."""
    _start_all(flow)
    track = track_of(flow)
    index = track.current_pass + track.nested_passes * PASS_STRIDE
    track.nested_passes += 1
    return (item for item, _ in flow._flow_pass(index, None, WHOLE))


def is_running(flow: DataFlow) -> bool:
    """Whether the caller is the flow's own code, reaching a method through `super()` or `self`."""
    return running.track is track_of(flow)


def start(flow: DataFlow, own_code: Callable[[], Any] | None = None) -> Any:
    """Run a user's `reset_state`, then start whatever that left unstarted."""
    track = seeded_track(flow)
    track.phase = "started"
    outer, running.track = running.track, track
    try:
        result = own_code() if own_code else None
        if flow._flow_reads_inputs_here:
            for upstream in track.inputs:
                if not track_of(upstream).ready:
                    upstream.reset_state()
    finally:
        running.track = outer
    if outer is not track:  # else this is super().reset_state(), and workers must see what the subclass does next
        flow._flow_start()
        track.ready = True
    return result


def stop(flow: DataFlow, own_code: Callable[[], Any] | None = None) -> Any:
    """Run a user's `close`, then close whatever that left open. One failure does not keep the rest open."""
    track = track_of(flow)
    if track.closing:  # super().close(), or flows that hold each other
        return own_code() if own_code else None
    resource = track.resource
    track.resource = track.kept = None
    track.phase, track.ready, track.closing = "closed", False, True
    with ExitStack() as afterwards:
        afterwards.callback(setattr, track, "closing", False)
        for held in flows_held_by(flow):
            if not track_of(held).closing:
                # A user's close() may count on its reset_state(), which under a runner never ran in this process.
                afterwards.callback(held.close if track_of(held).phase == "started" else partial(stop, held))
        if resource is not None:
            afterwards.callback(resource.close)
        return own_code() if own_code else None
