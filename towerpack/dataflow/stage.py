"""A dataflow as its pipeline sees it: what it declares, and how it is seeded, started, read and closed.

Users' subclasses may skip `__init__` and take any attribute name. So none of this is on DataFlow itself: a flow has
one `StageState`, and describes itself as a `Stage` when asked.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

from towerpack.dataflow import adapter
from towerpack.dataflow.positions import WHOLE, Position, Share, Stream
from towerpack.dataflow.randomness import Draws
from towerpack.dataflow.resources import DataFlowTerminated, Resource
from towerpack.dataflow.stray_draws import DrawWatcher
from towerpack.utils import logger
from towerpack.utils.seeds import derive_seed, fixed_seed, fresh_seed


@dataclass
class UserPass:
    """The latest pass of a flow whose `__iter__` a user wrote."""

    index: int = -1
    history: Any = ()  # the passes begun so far, this one included
    nested_passes: int = 0  # calls of `super().__iter__()`
    adoptions: int = 0  # flows that its code has made during the pass; the count sets their seeds apart


class StageState:
    """What a flow remembers from one call to the next."""

    def __init__(self) -> None:
        self.inputs: tuple[Any, ...] = ()  # the flows that it held when it was seeded
        self.draws = Draws()
        self.open_passes = 0
        # "ready" once reset_state() has run to its end, until close() or a new seed.
        self.phase: Literal["new", "started", "ready", "closed"] = "new"
        self.closing = False
        self.resource: Any = None
        self.timer: Callable[[Stream], Stream] | None = None  # set while TestDataSpeed runs
        self.rewind()

    def rewind(self) -> None:
        self.position: Position = None  # after the last datapoint that `iter(flow)` gave
        self.next_pass = 0
        self.resuming = False  # the next pass is the rest of the one that `position` lies in
        self.passes_run = 0
        self.user_pass = UserPass()
        self.kept: Any = None  # what the stage carries from one pass into the next
        self.restored = False  # to a position after the start
        self.inexact: str | None = None
        self.header: dict[str, Any] | None = None  # `state_dict()` without the position, cached

    def report_inexact(self, reason: str) -> None:
        """Record an inexact restore that shows only while reading.

        It is also logged, since a trainer has already asked for `inexact_reason()` by then.
        """
        if self.inexact is None:
            self.inexact = reason
            logger.warning(f"The data position is not restored exactly: {reason}.")

    def __getstate__(self) -> dict[str, Any]:
        local = dict.fromkeys(["resource", "kept", "timer"])
        return {**self.__dict__, **local, "phase": "new", "open_passes": 0}


class _Running(threading.local):
    state: StageState | None = None


# The flow whose user-written code this thread is running.
running = _Running()


def stage_of(flow: Any) -> Stage:
    return flow.__stage__()


@dataclass(slots=True)
class Stage:
    """What one dataflow declares, and what a pipeline does with that.

    It is made on demand. Storing it in the flow would form a reference cycle, so dropping the flow would not stop its
    workers.
    """

    flow: Any
    state: StageState
    user_objects: tuple[object, ...]  # the flow, and the iterable that it wraps, if any
    read: Callable[[int, Position, Share], Stream]  # makes the stream that `open` returns
    label: Callable[[], str]  # its name and the settings that a saved position depends on; checked on loading
    is_endless: Callable[[], bool]  # False if that is not known
    connect: Callable[[], Resource | None]  # starts its workers or opens its socket
    copies: Callable[[], int]  # how many workers each read a copy of its input; 0 if this process reads it
    would_wait: Callable[[], bool] | None  # only for a live source: whether it has nothing to give right now
    salt: str  # mixed into the random draws of this stage and those downstream, so that shards draw differently

    @property
    def name(self) -> str:
        return type(self.flow).__name__

    @property
    def inputs(self) -> list[Stage]:
        """The stages that this one reads. The list is fixed when the pipeline is seeded."""
        is_seeded = self.state.draws.seed is not None
        return [stage_of(flow) for flow in (self.state.inputs if is_seeded else adapter.flows_held_by(self.flow))]

    @property
    def is_live(self) -> bool:
        """Whether it is a source such as a queue or socket, whose datapoints are produced elsewhere during the run."""
        return self.would_wait is not None

    @property
    def is_tied_to_steps(self) -> bool:
        """Whether it is a callback too, so that reading ahead would change what it yields."""
        return any(map(adapter.is_callback, self.user_objects))

    @property
    def is_replayed(self) -> bool:
        """Whether restoring may run the flow's code again to get back to a position."""
        return self.flow.restore_by_replay and not adapter.is_callback(type(self.flow))

    def walk(self, *, here: bool = False, sources_first: bool = True) -> list[Stage]:
        """Every stage of the pipeline that ends in this one, each once. `here` omits those that only workers read."""
        return _walk(self, set(), here, sources_first)

    def live_waits(self) -> list[Callable[[], bool]]:
        """`would_wait` of each queue and socket that the pipeline reads in this process."""
        return [stage.would_wait for stage in self.walk(here=True) if stage.would_wait]

    def seeded(self) -> Stage:
        """This stage, after giving a default seed to those of its pipeline that have none."""
        draws, maker = self.state.draws, running.state
        if draws.seed is None:
            draws.adopted = maker is not None and maker is not self.state
            if maker is not None and draws.adopted:
                maker.user_pass.adoptions += 1
                seed: int | None = maker.draws.key("adopted", maker.user_pass.index, maker.user_pass.adoptions)
            else:
                seed = fixed_seed()
            self.seed_pipeline(fresh_seed() if seed is None else seed, overwrite=False, by_chance=seed is None)
        return self

    def seed_pipeline(
        self, seed: int, *, overwrite: bool = True, by_chance: bool = False, downstream: tuple[int, ...] = ()
    ) -> None:
        """Find the stages upstream of this one, seed them and rewind them.

        A stage is identified by what lies upstream of it, so adding a stage leaves the earlier ones' draws alone.
        """
        state = self.state
        if state.draws.seed is not None and not overwrite:
            return
        inputs = []
        for held in map(stage_of, adapter.flows_held_by(self.flow)):
            if id(held.flow) in downstream:
                continue
            if not held.state.draws.adopted or held.flow is adapter.own_attribute(self.flow, "ds"):
                inputs.append(held)
            elif overwrite:
                held.state.draws.seed = None
        for branch, upstream in enumerate(inputs):
            branch_seed = derive_seed(seed, "branch", branch) if branch else seed
            upstream.seed_pipeline(
                branch_seed, overwrite=overwrite, by_chance=by_chance, downstream=(*downstream, id(self.flow))
            )
        state.inputs = tuple(upstream.flow for upstream in inputs)
        state.draws.identity = derive_seed(self.salt, *(upstream.state.draws.identity for upstream in inputs))
        self.seed_alone(seed, by_chance)

    def seed_alone(self, seed: int, by_chance: bool = False) -> None:
        state = self.state
        if state.phase == "ready" and seed != state.draws.seed and self.is_replayed:
            state.phase = "started"  # its reset_state() may have drawn from the old seed
        state.draws.seed, state.draws.by_chance = seed, by_chance
        state.draws.reseed_generator()
        state.rewind()

    @property
    def is_running(self) -> bool:
        """Whether the caller is the flow's own code, reaching a method through `super()` or `self`."""
        return running.state is self.state

    def start(self, own_code: Callable[[], Any] | None = None) -> Any:
        """Run a user's `reset_state` (`own_code`), then start the inputs that it did not, and the workers or socket."""
        state = self.seeded().state
        if state.phase != "ready":
            state.phase = "started"
        outer, running.state = running.state, state
        try:
            result = own_code() if own_code else None
            for upstream in () if self.copies() else self.inputs:
                if upstream.state.phase != "ready":
                    upstream.flow.reset_state()
        finally:
            running.state = outer
        # In a call of super().reset_state(), workers must not start yet: they would miss the subclass's later changes.
        if outer is not state:
            self._connect_if_needed()
            if state.phase == "started":
                state.phase = "ready"
        return result

    def start_pipeline(self) -> None:
        """Call the `reset_state` of each stage that needs it, before a pass."""
        if running.state is not None and running.state.phase == "closed":
            raise DataFlowTerminated(f"the flow that reads {self.name} was closed")
        for stage in reversed(self.seeded().walk(here=True)):
            if not (stage.state.phase == "ready" or stage.is_running):
                stage.flow.reset_state()

    def resource(self) -> Any:
        """The stage's workers or socket, for a pass that begins. They are made anew if a fault has closed them."""
        self._check_open()
        self._connect_if_needed()
        return self.state.resource

    def _connect_if_needed(self) -> None:
        if self.state.resource is None or not self.state.resource.usable:
            self.state.resource = self.connect()

    def _check_open(self) -> None:
        """A reader that outlives `close()`, in another thread perhaps, must not start the workers again."""
        if self.state.phase == "closed":
            raise DataFlowTerminated(f"{self.name} was closed")

    def open(self, index: int, last: Position, share: Share = WHOLE) -> Stream:
        """The items of pass `index` that `share` holds. If the position `last` lies in that pass, they start after it.

        Stages read each other through this, and never through `iter`.
        """
        if self.state.phase != "ready":
            self._check_open()
            self.flow.reset_state()
        items = self.read(index, last, share)
        return items if self.state.timer is None else self.state.timer(items)

    def watched(self, func: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """The user's per-item `func`. In a restored flow it is wrapped, to report draws from generators not saved."""
        state, name = self.state, self.name
        if not state.restored:
            return func
        return DrawWatcher(
            func, lambda source: state.report_inexact(f"{name} draws from {source}, which is not saved; use item_rng()")
        )

    def next_pass(self) -> Iterator[Any]:
        """What `iter(flow)` returns."""
        self.start_pipeline()
        state = self.state
        index = state.position[0] if state.resuming else state.next_pass
        state.next_pass, state.resuming = index + 1, False
        state.open_passes += 1
        try:
            for item, position in self.open(index, state.position):
                state.position = position
                yield item
        finally:
            state.open_passes -= 1

    def close(self, own_code: Callable[[], Any] | None = None) -> Any:
        """Run a user's `close` (`own_code`), then close the workers or socket and the inputs, even after a failure."""
        state = self.state
        if state.closing:  # super().close(), or flows that hold each other
            return own_code() if own_code else None
        resource = state.resource
        state.resource = state.kept = None
        state.phase, state.closing = "closed", True
        with ExitStack() as afterwards:
            afterwards.callback(setattr, state, "closing", False)
            for held in map(stage_of, adapter.flows_held_by(self.flow)):
                if not held.state.closing:
                    # A user's close() may rely on reset_state(), which under a runner ran only in the workers.
                    afterwards.callback(held.flow.close if held.state.phase in ("started", "ready") else held.close)
            if resource is not None:
                afterwards.callback(resource.close)
            return own_code() if own_code else None


def _walk(stage: Stage, seen: set[int], here: bool, sources_first: bool) -> list[Stage]:
    if id(stage.flow) in seen:
        return []
    seen.add(id(stage.flow))
    inputs = [] if here and stage.copies() else stage.inputs
    behind = [found for upstream in inputs for found in _walk(upstream, seen, here, sources_first)]
    return [*behind, stage] if sources_first else [stage, *behind]
