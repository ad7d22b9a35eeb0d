"""Taking steps: by a trainer's own `run_step`, or as one plain session call."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from towerpack.callbacks.callback_set import CallbackSet
from towerpack.callbacks.ordering import LateWrites
from towerpack.callbacks.team import Team
from towerpack.graph.private_api import SessionCallable, make_callable
from towerpack.graph.variables import get_global_step_var
from towerpack.input_source.step_runner import Plan, flatten, unflatten
from towerpack.train.built_step import BuiltStep
from towerpack.train.hooked_call import HookedCall, RunArgs
from towerpack.train.loop import TrainLoop
from towerpack.train.post_mortem import PostMortem, name_datapoints
from towerpack.train.watched_session import SessionWatcher
from towerpack.utils import logger
from towerpack.utils.interrupts import wait_interruptibly
import tensorflow as tf

_STEPS_BETWEEN_COPIES = 1000  # of the weights, for a post-mortem


class Stepper:
    """Takes steps by calling the trainer's `run_step`. It is also the `trainer.hooked_sess` that `run_step` uses."""

    def __init__(self, step: BuiltStep, watcher: SessionWatcher, callbacks: CallbackSet, team: Team, loop: TrainLoop):
        self._step, self._watcher, self._team, self._loop = step, watcher, team, loop
        self._before, self._after = callbacks.using("before_run"), callbacks.using("after_run")
        watcher.on_write = LateWrites(callbacks.callbacks, callbacks.by_phase).note
        self._global_step = get_global_step_var()
        self._awaits_first_call = False

    def advance(self, limit: int) -> None:
        """Take from one to `limit` steps.

        The loop is told of them as soon as they have changed the variables, and not by a return value, since
        `_after_run` must see them counted.
        """
        self._awaits_first_call = True
        try:
            self._step.run_step()
            if self._awaits_first_call:
                self._loop.count_steps(1)
        finally:
            self._awaits_first_call = False
            # It is unknown which call of a custom step is its last, so `global_step` is set in a call of its own.
            self._set_global_step(np.array(self._loop.global_step, self._global_step.dtype.as_numpy_dtype))

    @functools.cached_property
    def _set_global_step(self) -> SessionCallable:
        assignment = self._global_step.initializer
        return make_callable(self._watcher.runner.session, [], [assignment.inputs[1]], [assignment])

    def run(
        self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None, options: Any = None, run_metadata: Any = None
    ) -> Any:
        """Like `Session.run`, but it feeds the inputs and calls the callbacks."""
        own, starts_step = flatten(fetches), self._awaits_first_call
        plan = self._watcher.runner.plan([*own, *self._step.step_ops], list(feed_dict or ()))
        call = self._begin_call(plan, RunArgs(fetches, feed_dict, options), starts_step, run_metadata)
        call.ask(self._before)
        results = call.run()
        if starts_step:
            self._awaits_first_call = False
            self._loop.count_steps(1)
        call.tell(self._after)
        return unflatten(fetches, results[: len(own)])

    def _begin_call(self, plan: Plan, arguments: Any, starts_step: bool = True, metadata: Any = None) -> HookedCall:
        # Waiting comes before the callbacks hear of the step, so that a signal can still call it off.
        for supply in plan.supplies:
            wait_interruptibly(supply.wait)
        if starts_step:
            self._team.before_step()
        return HookedCall(self._watcher, plan, arguments, starts_step, metadata)


class PlainStepper(Stepper):
    """Runs the step's targets in one session call."""

    _warned_in_epoch = 0
    _next_copy = 0  # the global step at which the weights are next copied, for a post-mortem
    _high_cost = 0.0  # the record cost, which only a cost over twice as large replaces
    _finding = ""  # what the run's one post-mortem found

    @functools.cached_property
    def _post_mortem(self) -> PostMortem:
        return PostMortem(self._step, self._watcher.runner)

    @functools.cached_property
    def _plan(self) -> Plan:
        return self._watcher.runner.plan([*self._step.costs, *self._step.targets])

    @functools.cached_property
    def _arguments(self) -> Any:
        return RunArgs(self._step.train_op)

    def advance(self, limit: int) -> None:
        if self._step.is_replaced():
            return super().advance(limit)
        call = self._begin_call(self._plan, self._arguments)
        call.ask(self._before)
        self._finish(call)

    def _finish(self, call: HookedCall) -> None:
        loop = self._loop
        if loop.global_step >= self._next_copy and self._step.costs and not self._finding:
            self._post_mortem.copy_weights(loop.global_step)
            self._next_copy = loop.global_step + _STEPS_BETWEEN_COPIES
        try:
            costs = call.run()[: len(self._step.costs)]
        except tf.errors.OpError as error:
            if fed := self._watcher.runner.consumed():
                error.add_note(f"The step was given {name_datapoints(fed)}.")
            raise
        loop.count_steps(1)
        cost = sum(map(float, costs))
        finding = "" if math.isfinite(cost) else self._warn_of_cost(costs)
        if abs(cost) > 2 * self._high_cost:  # the run may be diverging, and a post-mortem would need recent weights
            self._next_copy, self._high_cost = 0 if self._high_cost else self._next_copy, abs(cost)
        loop.last_cost = cost / len(costs) if costs else None
        try:
            call.tell(self._after)
        except FloatingPointError as error:
            if finding:
                error.add_note(finding)
            raise

    def _warn_of_cost(self, costs: list[Any]) -> str:
        """Warn of a cost that is not finite, once an epoch. The first warning has the cause, which is returned.

        A compiled step with such a cost is undone and run again as a plain one, so it gets here too.
        """
        loop, finding = self._loop, ""
        if not self._finding:
            finding = self._finding = self._post_mortem.explain(costs, loop.global_step, loop.last_cost)
        if self._warned_in_epoch != loop.epoch_num:
            self._warned_in_epoch = loop.epoch_num
            logger.warning(
                f"The cost is {', '.join(map(str, costs))} at step {loop.global_step}. The run goes on unless it "
                f"has a StopOnNonFiniteCost().\n{finding}".rstrip()
            )
        return finding
