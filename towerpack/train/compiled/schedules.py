"""Schedules that set a variable at every step, such as a cosine. A group of steps is fed their values as a table."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from towerpack.callbacks.adapter import planned_values
from towerpack.callbacks.base import Callback
from towerpack.train.compiled.batches import MOST_STEPS
from towerpack.train.compiled.step_graph import StepGraph
import tensorflow as tf

_MOST_VARIABLES = 16


class Schedule(NamedTuple):
    column: int
    values: np.ndarray  # what is set after each of the next steps


class ScheduledVariables:
    """The float scalars that a step only reads, each of which has a column in the table of scheduled values.

    Unscheduled ones have a column too, so that adding a schedule does not change the compiled code or its rounding.
    """

    def __init__(self, step: StepGraph, replicated: Collection[str]):
        left_out = {*step.written, *step.equal.originals, *replicated}
        read = {name: handle.op for name, handle in sorted(step.handles.items()) if name not in left_out}
        self._dtypes = {
            name: op.get_attr("dtype")
            for name, op in read.items()
            if op.get_attr("dtype") in (tf.float32, tf.float64) and tf.TensorShape(op.get_attr("shape")).rank == 0
        }
        self.names = list(self._dtypes)[:_MOST_VARIABLES]
        self.unchanged = np.full((MOST_STEPS, len(self.names)), np.nan)

    def of(self, callback: Callback, steps: int) -> Schedule | None:
        """What `callback` will do in up to `steps` steps, if that is known and a group can do it instead."""
        name, values = planned_values(callback, min(steps, MOST_STEPS))
        if name not in self.names or not values:
            return None
        with np.errstate(over="ignore"):
            try:
                rounded = np.array(values, self._dtypes[name].as_numpy_dtype)
            except (ArithmeticError, TypeError, ValueError):
                return None  # the setter itself reports the bad value, when its step comes
        return Schedule(self.names.index(name), rounded) if rounded.ndim == 1 and np.isfinite(rounded).all() else None

    def table(self, schedules: Sequence[Schedule]) -> np.ndarray:
        """A row for each step: what to set before it, or NaN to leave a variable as it is. Later schedules win."""
        table = self.unchanged.copy() if schedules else self.unchanged
        for column, values in schedules:
            table[1 : len(values), column] = values[:-1]
        return table
