"""Which steps of a compiled run are grouped, which are taken alone, and which are plain.

A step is plain if a callback that needs to see it adds a fetch, a feed or options to its session call. That choice
never depends on timing, and grouping does not change any result, so the same seed gives the same run.
"""

import math

from towerpack.callbacks.adapter import skippable_steps
from towerpack.callbacks.base import Callback
from towerpack.callbacks.callback_set import CallbackSet
from towerpack.callbacks.team import Team
from towerpack.train.built_step import BuiltStep
from towerpack.train.compiled.engine import Engine
from towerpack.train.compiled.schedules import Schedule
from towerpack.train.hooked_call import HookedCall
from towerpack.train.loop import TrainLoop
from towerpack.train.stepper import PlainStepper
from towerpack.train.watched_session import SessionWatcher
from towerpack.utils import logger

_LONE_STEPS_TO_MENTION = 2000


class CompiledStepper(PlainStepper):
    def __init__(
        self,
        step: BuiltStep,
        watcher: SessionWatcher,
        callbacks: CallbackSet,
        team: Team,
        loop: TrainLoop,
        engine: Engine,
    ):
        super().__init__(step, watcher, callbacks, team, loop)
        self._engine = engine
        self._not_asked = [one for one in self._after if not _is_among(one, self._before)]
        in_call = [*self._before, *self._not_asked]
        self._triggered = [one for one in callbacks.using("trigger_step") if not _is_among(one, in_call)]
        self._lone_steps, self._has_advised = 0, False

    def advance(self, limit: int) -> None:
        if not self._engine.takes_step_after(self._loop.global_step) or self._step.is_replaced():
            return super().advance(limit)
        most: float = limit - 1  # every callback sees an epoch's last step
        call, watching, idle = None, [], []
        for place, callback in enumerate(self._before):
            skippable = skippable_steps(callback) if limit > 1 else 0
            if skippable >= 1:
                most = min(most, skippable)
                idle.append(callback)
                continue
            call = call or self._begin_call(self._plan, self._arguments)
            call.ask([callback])
            if call.is_asked_for_more:
                call.ask(idle + self._before[place + 1 :])
                return self._finish(call)
            watching.append(callback)
        for callback in self._not_asked:
            most = min(most, skippable := skippable_steps(callback))
            watching += [callback] if skippable < 1 or limit == 1 else []
        if watching:
            return self._take_watched_step(call or self._begin_call(self._plan, self._arguments), watching, idle)
        steps, schedules = self._plan_group(int(most))
        if done := self._take_compiled(max(steps, 1), schedules):
            self._loop.count_steps(done)
        else:
            super().advance(limit)

    def _plan_group(self, most: int) -> tuple[int, list[Schedule]]:
        """How many steps no `_trigger_step` needs to see, and the values that setters would set between them."""
        schedules = []
        for callback in self._triggered:
            skippable = skippable_steps(callback)
            if skippable < 1 and (schedule := self._engine.scheduled.of(callback, most)):
                schedules.append(schedule)
                skippable = len(schedule.values)
            most = int(min(most, skippable))
            if most < 1:
                self._note_lone_step(callback)
                return 0, []
        self._lone_steps = 0
        return most, schedules

    def _take_watched_step(self, call: HookedCall, watching: list[Callback], idle: list[Callback]) -> None:
        """Take one step for `watching`, which must see it but fetch nothing. `idle` are asked only if it is plain."""
        if self._take_compiled(1, []):
            self._note_lone_step(watching[0])
            self._loop.count_steps(1)
            call.tell([callback for callback in self._after if _is_among(callback, watching)])
        else:
            call.ask(idle)
            self._finish(call)

    def _take_compiled(self, most: int, schedules: list[Schedule]) -> int:
        self._watcher.settle()
        if done := self._engine.run(most, schedules):
            self._loop.last_cost = self._engine.last_cost
        elif not math.isfinite(self._engine.last_cost or 0):
            self._next_copy = 0  # the step was undone, so a post-mortem can still copy the weights before it
        return done

    def _note_lone_step(self, callback: Callback) -> None:
        self._lone_steps += not self._loop.at_last_step_of_epoch
        if self._lone_steps == _LONE_STEPS_TO_MENTION and not self._has_advised:
            self._has_advised = True
            logger.info(
                f"{type(callback).__name__} sees every step, so compiled steps are not grouped; "
                "for a small model jit='off' may be faster."
            )


def _is_among(callback: Callback, callbacks: list[Callback]) -> bool:
    return id(callback) in map(id, callbacks)  # by identity, since two dataclass callbacks may compare equal
