"""The training loop. It knows nothing of models or data, and can say exactly where it is."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

from towerpack.callbacks.base import Callback, StopTraining
from towerpack.callbacks.callback_set import CallbackSet
from towerpack.callbacks.trainer_protocol import ENDLESS_EPOCHS
from towerpack.checkpoint.state import Position
from towerpack.dataflow import DataFlowTerminated
from towerpack.utils.arguments import whole_number
from towerpack.utils.interrupts import Interrupted, raise_if_interrupted, raise_unless_stopping
import tensorflow as tf

# An epoch's rounds of callbacks, in order. A trigger_step round follows each step.
_ROUNDS = ("before_epoch", "trigger_step", "after_epoch", "trigger_epoch")
#: In a run that counts steps, on data that has no length: how often it validates, reports and saves.
STEPS_IN_ENDLESS_EPOCH = 1000


class Epochs(NamedTuple):
    steps: int | None  # in each; None for one pass over the data
    first: int
    last: int


def check_epochs(steps_per_epoch: Any, starting_epoch: Any, max_epoch: Any) -> Epochs:
    """Check the epoch arguments. Fractions are rounded down, since old programs compute them with `/`."""
    return Epochs(
        None if steps_per_epoch is None else whole_number("steps_per_epoch", steps_per_epoch, round_down=True),
        whole_number("starting_epoch", starting_epoch, round_down=True),
        whole_number("max_epoch", max_epoch, 0, round_down=True),
    )


def check_max_steps(max_steps: Any) -> int | None:
    return None if max_steps is None else whole_number("max_steps", max_steps, 0)


class TrainLoop:
    def __init__(self) -> None:
        self.max_steps: int | None = None
        self.steps_per_epoch = self.starting_epoch = self.max_epoch = 0
        self.epoch_num = self.global_step = 0
        self.local_step = -1
        self.stop_request: StopTraining | None = None
        #: The last step's cost, averaged over this process's towers. None if the trainer has no cost.
        self.last_cost: float | None = None
        self._steps_in_epoch = 0
        # The round under way, its callbacks, and how many of them have been called.
        self._round = "trigger_epoch"
        self._queue: list[Callback] = []
        self._called = 0

    def prepare(self, callbacks: CallbackSet, steps_per_epoch: int, starting_epoch: int, max_epoch: int) -> None:
        self._callbacks = callbacks
        self._users = {name: callbacks.using(name) for name in _ROUNDS}
        self.steps_per_epoch, self.starting_epoch, self.max_epoch = steps_per_epoch, starting_epoch, max_epoch
        self.epoch_num = starting_epoch - 1
        if self.max_steps is not None and max_epoch >= ENDLESS_EPOCHS:  # the default must not end the run first
            self.max_epoch = max(max_epoch, starting_epoch + self.max_steps)

    @property
    def epoch_length(self) -> int:
        """The steps in the current epoch. `max_steps` may cut the last one short."""
        if self.max_steps is None:
            return self.steps_per_epoch
        return min(self.steps_per_epoch, self.max_steps - self.global_step + self._steps_in_epoch)

    @property
    def at_last_step_of_epoch(self) -> bool:
        return self.local_step == self.epoch_length - 1

    @property
    def steps_left(self) -> int:
        in_epoch = 0 if self._round == "trigger_epoch" else max(self.steps_per_epoch - self._steps_in_epoch, 0)
        by_epochs = (self.max_epoch - self.epoch_num) * self.steps_per_epoch + in_epoch
        return by_epochs if self.max_steps is None else min(by_epochs, self.max_steps - self.global_step)

    @property
    def in_last_epoch(self) -> bool:
        return self.steps_left <= max(self.epoch_length - self._steps_in_epoch, 0)

    @property
    def has_reached_max_steps(self) -> bool:
        return self.max_steps is not None and self.global_step >= self.max_steps

    def already_told_of_epoch(self) -> list[Callback]:
        """The callbacks whose `before_epoch` has run for an epoch that is still under way."""
        if self._round == "trigger_epoch":
            return []
        waiting = set(map(id, self._queue[self._called :])) if self._round == "before_epoch" else ()
        return [user for user in self._users["before_epoch"] if id(user) not in waiting]

    def position(self, repeat_callback: bool = False) -> Position:
        """With `repeat_callback`, the callback that is running counts as not yet called."""
        called = max(self._called - repeat_callback, 0)
        return {
            "epoch_num": self.epoch_num,
            "global_step": self.global_step,
            "steps_in_epoch": self._steps_in_epoch,
            "round": self._round,
            "yet_to_call": [self._callbacks.key_of(callback) for callback in self._queue[called:]],
        }

    def seek(self, position: Position, step_scale: Fraction) -> None:
        """Go to a stored position. `step_scale` is how many of that run's steps one step is worth now."""
        self.epoch_num, self.global_step = position["epoch_num"], position["global_step"]
        self._steps_in_epoch, self._round = math.ceil(position["steps_in_epoch"] / step_scale), position["round"]
        self.local_step = self._steps_in_epoch - 1
        self.starting_epoch = self._next_epoch()
        waiting = position["yet_to_call"]
        self._queue = [user for user in self._users[self._round] if self._callbacks.key_of(user) in waiting]
        self._called = 0

    def count_steps(self, count: int) -> None:
        """Called as soon as steps have changed the variables. `trigger_step` then runs once, for the last of them."""
        self.global_step += count
        self._steps_in_epoch += count
        self.local_step = self._steps_in_epoch - 1
        self._begin("trigger_step")

    def run(self, advance: Callable[[int], None]) -> None:
        """Call `Stepper.advance` until the run ends or a callback asks to stop. A signal raises Interrupted."""
        while True:
            self._finish_round()
            if self._round in ("before_epoch", "trigger_step") and self._steps_in_epoch >= self.epoch_length:
                self._begin("after_epoch")
            elif self._round == "after_epoch":
                self._begin("trigger_epoch")
            elif self.stop_request is not None or self._next_epoch() > self.max_epoch or self.has_reached_max_steps:
                return
            elif self._round == "trigger_epoch":
                raise_if_interrupted()
                self.epoch_num, self._steps_in_epoch, self.local_step = self.epoch_num + 1, 0, -1
                self._begin("before_epoch")
            else:
                raise_if_interrupted()
                self._step(advance)

    def _next_epoch(self) -> int:
        """The epoch that the next step belongs to."""
        return self.epoch_num + (self._round == "trigger_epoch")

    def _step(self, advance: Callable[[int], None]) -> None:
        self.local_step, number = self._steps_in_epoch, self.global_step + 1
        try:
            advance(self.epoch_length - self._steps_in_epoch)
        except DataFlowTerminated as ending:
            self.stop_request = StopTraining(f"the dataflow ended ({ending})")
        except StopTraining as request:
            self.stop_request = request
        except tf.errors.OpError as error:
            error.add_note(f"This was in training step {number}.")
            raise

    def call_deferring_stop(self, hook: Callable[[], None]) -> None:
        """If the hook asks to stop, the loop does so once the other callbacks have had their turn."""
        try:
            hook()
        except StopTraining as request:
            self.stop_request = request
        except Exception as error:
            raise_unless_stopping(error)
            raise Interrupted from error  # so a resumed run calls the hook again

    def _begin(self, name: str) -> None:
        self._round, self._queue, self._called = name, self._users[name], 0

    def _finish_round(self) -> None:
        name, queue = self._round, self._queue
        while self._called < len(queue):
            # Counted first, so that a checkpoint does not list the callback that is writing it.
            self._called += 1
            try:
                self.call_deferring_stop(getattr(queue[self._called - 1], name))
            except Interrupted:
                self._called -= 1
                raise
