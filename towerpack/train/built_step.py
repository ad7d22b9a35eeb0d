"""What a trainer has built, for the code that runs it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from towerpack.graph.private_api import group_unmarked, waiting_for
from towerpack.graph.variables import get_global_step_var
from towerpack.graph.walk import needed_ops, variable_writers
from towerpack.train.replicas import Replicas
import tensorflow as tf


@dataclass(frozen=True)
class BuiltStep:
    trainer_name: str
    towers: int
    costs: Sequence[tf.Tensor]
    replicas: Replicas
    train_op: Any
    step_ops: Sequence[tf.Operation]  # the callbacks', which every session call of a step runs
    is_one_call: bool  # False if the trainer has a `run_step` of its own
    run_step: Callable[[], None]
    is_replaced: Callable[[], bool]  # whether a callback has since changed what `run_step` does
    find: Callable[[str], Any]  # what a name means as a fetch

    @functools.cached_property
    def targets(self) -> list[tf.Operation]:
        """All that a step's session call runs; empty if the trainer has a `run_step` of its own.

        That is `train_op` and `step_ops`, then the copies to replicas of what `step_ops` wrote, and the increment of
        the global step unless `train_op` has one.
        """
        if not self.is_one_call:
            return []
        ops = [group_unmarked(self.train_op), *self.step_ops]
        in_train_op = needed_ops(ops[:1])
        by_callbacks = variable_writers(needed_ops(self.step_ops) - in_train_op)
        targets = list(ops)
        if copies := self.replicas.copy_after(ops, by_callbacks.keys() & self.replicas.names()):
            targets.append(copies)
        if get_global_step_var().op.name not in variable_writers(in_train_op):
            with waiting_for(ops):
                targets.append(tf.group(tf.compat.v1.assign_add(get_global_step_var(), 1)))
        return targets
