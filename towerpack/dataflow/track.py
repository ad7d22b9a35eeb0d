"""The bookkeeping of one stage, and the seeding of a pipeline.

Users' subclasses may skip `__init__` and use any attribute name, so all of it lives in one lazily made object.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from towerpack.utils import logger
from towerpack.utils.seeds import derive_seed, fixed_seed, fresh_seed

if TYPE_CHECKING:
    from towerpack.dataflow.base import DataFlow

TRACK_ATTRIBUTE = "_towerpack_track"
_SCANNED_ELEMENTS = 16

# (pass, ordinal of the last item in that pass, whatever else the stage needs to go on). Immutable and JSON-able.
Position = Any
Stream = Iterator[tuple[Any, Position]]


class Track:
    """Seed, position and running resources of one stage."""

    def __init__(self) -> None:
        self.seed: int | None = None
        self.by_chance = False  # nobody chose the seed, so another process has another
        self.stage = 0
        self.inputs: tuple[DataFlow, ...] = ()
        self.adopted = False  # made by the code of another flow while that ran, so no part of its saved state
        self.phase: Literal["new", "started", "closed"] = "new"
        self.ready = False  # reset_state() has run to its end, and neither close() nor a new seed has come since
        self.closing = False
        self.resource: Any = None  # has close(); belongs to this process alone
        self.clock: Any = None  # set while TestDataSpeed runs
        self.rng: np.random.RandomState | None = None
        self.rng_labels: tuple[int | str, ...] = ()
        self.open_passes = 0
        self.rewind()

    def rewind(self) -> None:
        self.position: Position = None
        self.next_pass = 0
        self.resuming = False
        self.current_pass = -1
        self.passes_run = 0
        self.history: Any = ()  # which passes those were
        self.nested_passes = 0
        self.adoptions = 0
        self.inexact: str | None = None
        self.warnings: set[str] = set()
        self.kept: Any = None  # what the stage carries from one pass into the next
        self.header: dict[str, Any] | None = None

    def key(self, *labels: int | str) -> int:
        """A seed derived from the pipeline's seed, this stage and `labels`."""
        return derive_seed(self.seed or 0, self.stage, *labels)

    def random_state(self, *labels: int | str) -> np.random.RandomState:
        """A new generator for `key(*labels)`. RandomState, because NumPy promises that its streams never change."""
        return np.random.RandomState(divmod(self.key("draws", *labels), 2**32))

    def generator(self) -> np.random.RandomState:
        """What an RNGDataFlow sees as `self.rng`."""
        if self.rng is None:
            self.rng = np.random.RandomState(0)
            self.reseed_rng(*self.rng_labels)
        return self.rng

    def reseed_rng(self, *labels: int | str) -> None:
        """Reseed in place, because users' code hands `self.rng` to helpers that keep it."""
        self.rng_labels = labels
        if self.rng is not None:
            self.rng.seed(divmod(self.key("rng", *labels), 2**32))

    def warn_once(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.add(message)
            logger.warning(message)

    def __getstate__(self) -> dict[str, Any]:
        local = dict.fromkeys(["resource", "kept", "clock"])
        return {**vars(self), **local, "phase": "new", "ready": False, "open_passes": 0}


class _Running(threading.local):
    track: Track | None = None


# The stage whose user-written code this thread is running.
running = _Running()


def track_of(flow: DataFlow) -> Track:
    try:
        return flow.__dict__[TRACK_ATTRIBUTE]
    except KeyError:
        return flow.__dict__.setdefault(TRACK_ATTRIBUTE, Track())


def flows_held_by(flow: DataFlow) -> list[DataFlow]:
    """The flows in the attributes of `flow`, also inside lists, tuples and dicts."""
    found = {id(held): held for value in list(vars(flow).values()) for held in _flows_in(value, depth=2)}
    return [held for held in found.values() if held is not flow]


def _flows_in(value: Any, depth: int) -> Iterator[DataFlow]:
    if hasattr(type(value), "_flow_pass"):
        yield value
    elif depth and isinstance(value, list | tuple | dict):
        elements = value.values() if isinstance(value, dict) else value
        # A list of a million datapoints is not worth reading to its end.
        if any(True for element in islice(elements, _SCANNED_ELEMENTS) for _ in _flows_in(element, depth - 1)):
            for element in elements:
                yield from _flows_in(element, depth - 1)


def stages_of(flow: DataFlow, *, here: bool = False) -> list[DataFlow]:
    """Every stage of the pipeline that ends in `flow`, each once, sources first; `here` omits those in workers."""
    found: dict[int, DataFlow] = {}

    def visit(stage: DataFlow) -> None:
        if id(stage) not in found:
            for upstream in track_of(stage).inputs if stage._flow_reads_inputs_here or not here else ():
                visit(upstream)
            found[id(stage)] = stage

    seeded_track(flow)
    visit(flow)
    return list(found.values())


def live_sources_of(flow: DataFlow) -> list[Any]:
    """The queues and sockets that `flow` reads in this process. Each says whether reading it now would wait."""
    return [stage for stage in stages_of(flow, here=True) if hasattr(stage, "_flow_would_wait")]


def seeded_track(flow: DataFlow) -> Track:
    """The track of `flow`, after giving a default seed to the stages that have none."""
    track = track_of(flow)
    if track.seed is None:
        outer = running.track
        track.adopted = outer is not None and outer is not track
        if outer is not None and track.adopted:
            outer.adoptions += 1
            seed: int | None = outer.key("adopted", outer.current_pass, outer.adoptions)
        else:
            seed = fixed_seed()
        seed_pipeline(flow, fresh_seed() if seed is None else seed, overwrite=False, by_chance=seed is None)
    return track


def seed_pipeline(
    flow: DataFlow, seed: int, *, overwrite: bool, by_chance: bool = False, downstream: tuple[int, ...] = ()
) -> None:
    """Find the stages behind `flow`, seed them and rewind them.

    A stage is identified by what lies upstream of it, so adding a stage leaves the earlier ones' draws alone.
    """
    track = track_of(flow)
    if track.seed is not None and not overwrite:
        return
    inputs = []
    for held in flows_held_by(flow):
        if id(held) in downstream:
            continue
        if not track_of(held).adopted or held is vars(flow).get("ds"):
            inputs.append(held)
        elif overwrite:
            track_of(held).seed = None
    for branch, upstream in enumerate(inputs):
        branch_seed = derive_seed(seed, "branch", branch) if branch else seed
        seed_pipeline(
            upstream, branch_seed, overwrite=overwrite, by_chance=by_chance, downstream=(*downstream, id(flow))
        )
    track.inputs = tuple(inputs)
    track.stage = derive_seed(flow._flow_salt(), *(track_of(upstream).stage for upstream in inputs))
    seed_stage(flow, seed)
    track.by_chance = by_chance


def seed_stage(flow: DataFlow, seed: int) -> None:
    track = track_of(flow)
    if seed != track.seed and is_replayed(flow):
        track.ready = False  # its reset_state() may have drawn from the old seed
    track.seed, track.by_chance = seed, False
    track.rewind()
    track.reseed_rng()


def is_replayed(flow: DataFlow) -> bool:
    """Whether restoring may run the flow's code again to get back to a position."""
    return flow.restore_by_replay and not hasattr(type(flow), "_setup_graph")
