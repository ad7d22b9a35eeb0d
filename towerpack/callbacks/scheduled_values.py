"""Reporting what schedules set."""

import math
import numbers
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from towerpack.callbacks.adapter import walk
from towerpack.callbacks.callback import Callback
from towerpack.callbacks.scalar_names import scalar_names
from towerpack.callbacks.setters import HyperParamSetter
from towerpack.utils.stat_file import COUNTERS
import tensorflow as tf


class ScheduledValues(Callback):
    """Puts each scheduled number at an epoch's end, and at any other step that has scalars.

    It gives way to any other writer of the name, such as the program's own summary of its learning rate.
    """

    trigger_phase = "report"
    # A callback that puts a scalar already keeps that step from being skipped.
    _step_period = math.inf

    def __init__(self, callbacks: Sequence[Callback], rate: tf.Tensor | None):
        setters = (one for one in walk(callbacks) if isinstance(one, HyperParamSetter))
        self.readers: dict[str, Callable[[], Any]] = {}
        if rate is not None:
            self.readers["learning_rate"] = partial(_evaluate, rate)
        self.readers |= {setter.param.readable_name: setter.param.get_value for setter in setters}
        self._at_end_of_epoch: dict[str, float] = {}

    def _trigger_step(self) -> None:
        is_last = self.trainer.loop.at_last_step_of_epoch
        if self.trainer.monitors.last_step_with_scalars == self.global_step and not is_last:
            self._put(self._read())

    def _after_epoch(self) -> None:
        self._at_end_of_epoch = self._read()  # before the setters choose the next epoch's

    def _trigger_epoch(self) -> None:
        values, self._at_end_of_epoch = self._at_end_of_epoch, {}
        self._put(values)

    def _read(self) -> dict[str, float]:
        values = {}
        for name in filter(self._is_free, self.readers):
            with suppress(AttributeError, NotImplementedError):  # a parameter need not be readable
                values[name] = self.readers[name]()
        return {name: float(value) for name, value in values.items() if isinstance(value, numbers.Real)}

    def _is_free(self, name: str) -> bool:
        return name not in COUNTERS and not scalar_names(self.graph).is_taken(name)

    def _put(self, values: dict[str, float]) -> None:
        for name in filter(self._is_free, values):
            self.trainer.monitors.put_scalar(name, values[name])
            scalar_names(self.graph).release(name)

    def _save_state(self) -> Any:
        return self._at_end_of_epoch or None

    def _load_state(self, state: Any) -> None:
        self._at_end_of_epoch = state


def _evaluate(tensor: tf.Tensor) -> Any:
    return tf.compat.v1.get_default_session().run(tensor)
