"""The saved state of a pipeline."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from towerpack.dataflow.track import seed_stage, stages_of, track_of

if TYPE_CHECKING:
    from towerpack.dataflow.base import DataFlow

VERSION = 1


def save(flow: DataFlow) -> dict[str, Any]:
    track = track_of(flow)
    if track.header is None:
        stages = stages_of(flow)
        track.header = {
            "version": VERSION,
            "seed": track.seed,
            "stages": tuple(stage._flow_label() for stage in stages),
            "seeds": tuple(track_of(stage).seed for stage in stages),
            "copies": tuple(stage._flow_copies() for stage in stages),
        }
    return {**track.header, "position": track.position}


def load(flow: DataFlow, state: Mapping[str, Any]) -> None:
    if not isinstance(state, Mapping) or not {"version", "stages", "seeds", "copies", "position"} <= state.keys():
        raise ValueError(f"{state!r:.200} is not the state of a dataflow; pass what state_dict() returned")
    if state["version"] != VERSION:
        raise ValueError(
            f"this dataflow state has format version {state['version']!r}, but only {VERSION} is known; "
            "upgrade towerpack"
        )
    stages = stages_of(flow)
    labels = [stage._flow_label() for stage in stages]
    for number, (saved, found) in enumerate(zip_longest(state["stages"], labels, fillvalue="missing"), 1):
        if saved != found:
            raise ValueError(
                f"the state belongs to another pipeline: stage {number} was {saved} and is now {found} "
                f"(saved: {' -> '.join(state['stages'])}; now: {' -> '.join(labels)}); "
                "rebuild the pipeline as it was, or start without the state"
            )
    position, seeds = _frozen(state["position"]), state["seeds"]
    begins_well = isinstance(position, tuple) and [type(field) for field in position[:2]] == [int, int]
    if not (position is None or begins_well) or [type(seed) for seed in seeds] != [int] * len(stages):
        raise ValueError(f"the dataflow state is damaged: position {position!r:.200}, seeds {seeds!r:.200}")
    for stage, seed, copies in zip(stages, seeds, state["copies"], strict=True):
        seed_stage(stage, seed)
        if position is not None and copies != stage._flow_copies():
            track_of(stage).inexact = (
                f"{type(stage).__name__} was saved with {copies} workers and now has {stage._flow_copies()}, "
                "so they start afresh"
            )
    track = track_of(flow)
    track.position, track.resuming = position, position is not None


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
