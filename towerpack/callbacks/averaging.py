"""A moving average of the weights, for evaluation and export."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from towerpack.callbacks.adapter import check_callback, hooks_of, walk
from towerpack.callbacks.arguments import check_number
from towerpack.callbacks.base import Callback, ProxyCallback
from towerpack.callbacks.group import Callbacks
from towerpack.callbacks.savers import MinSaver, ModelSaver, Saver
from towerpack.callbacks.wrappers import EnableCallbackIf, PeriodicTrigger
from towerpack.checkpoint.stored import STATE_SUFFIX, step_of
from towerpack.graph.variables import root_variable
from towerpack.utils import logger
import tensorflow as tf

_GLOBAL = [tf.compat.v1.GraphKeys.GLOBAL_VARIABLES]


class AveragedWeights(Saver):
    """Keeps an exponential moving average of the trainable variables, as the variables `NAME/...`.

    After n earlier updates the decay is `min(decay, n / (n + 9))`, so that the first weights are soon forgotten.
    With `save`, each trigger writes the checkpoint `NAME`, in which the averages stand in for the weights.
    """

    trigger_phase = "evaluate"
    checkpoint_dir = None
    _chief_only = False
    _is_applied = False

    def __init__(self, decay: float = 0.999, *, name: str = "averaged", save: bool = True):
        self._decay = check_number("decay", decay, 0, 1)
        if not re.fullmatch(r"[A-Za-z][\w.-]*", name, re.ASCII) or step_of(name) is not None:
            raise ValueError(f"name is {name!r}; use letters, digits, '_' and '-', unlike 'model-100'")
        self._name, self._saves = name, save

    def applied_to(self, callback: Callback) -> Callback:
        """`callback`, whose triggers see the averages as the model's weights. List this callback too."""
        if any(isinstance(one, ModelSaver) for one in walk([check_callback(callback)])):
            raise ValueError("a ModelSaver must save the weights that training continues from; list it unwrapped")
        if type(callback) is Callbacks:
            return Callbacks([self.applied_to(member) for member in callback.cbs])
        return _WithAverages(callback, self)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """For use in a callback: in the block, the model's weights are the averages."""
        if self._is_applied:
            yield
            return
        session = self.trainer.sess
        if not session.run(self._count):
            yield  # nothing has been averaged yet
            return
        weights = session.run(self._weights)
        try:
            self._is_applied = True
            session.run(self._apply)
            yield
        finally:
            self._is_applied = False
            session.run(self._put_back, dict(zip(self._held, weights, strict=True)))

    def _folders_written(self) -> Sequence[Path]:
        return super()._folders_written() if self._saves else ()

    def _setup_graph(self) -> None:
        if any(variable.op.name == f"{self._name}/updates" for variable in tf.compat.v1.global_variables()):
            raise ValueError(f"two AveragedWeights are called {self._name!r}; give one another name=")
        self._weights = [variable for variable in tf.compat.v1.trainable_variables() if variable.dtype.is_floating]
        self._count = root_variable(f"{self._name}/updates", 0, tf.int64, _GLOBAL)
        self._averages = [self._average_of(weight) for weight in self._weights]
        self._held = [tf.compat.v1.placeholder(weight.dtype.base_dtype, weight.shape) for weight in self._weights]
        self._apply, self._put_back = self._assign_weights(self._averages), self._assign_weights(self._held)
        # A custom step may make many session calls, so its update gets a call of its own.
        is_in_step = self.trainer.runs_train_op
        self._step_period = None if is_in_step else 1
        with tf.control_dependencies([tf.group(self.trainer.train_op)] if is_in_step else []):
            self._update = self._update_op()
        if is_in_step:
            self.trainer.add_step_op(self._update)

    def _average_of(self, weight: tf.Variable) -> tf.Variable:
        # In half precision the small updates would round to zero.
        dtype = tf.float64 if weight.dtype.base_dtype == tf.float64 else tf.float32
        with self.graph.name_scope(None), tf.device(weight.device):
            name = f"{self._name}/{weight.op.name}"
            return tf.compat.v1.Variable(lambda: tf.zeros(weight.shape, dtype), False, name=name, use_resource=True)

    def _assign_weights(self, values: Sequence[Any]) -> tf.Operation:
        assignments = []
        for weight, value in zip(self._weights, values, strict=True):
            with tf.device(weight.device):
                assignments.append(tf.compat.v1.assign(weight, tf.cast(value, weight.dtype.base_dtype)))
        return tf.group(assignments)

    def _update_op(self) -> tf.Operation:
        count = tf.cast(self._count.assign_add(1), tf.float64)
        share = tf.maximum(tf.constant(1 - self._decay, tf.float64), 9 / (count + 8))
        shares = {dtype: tf.cast(share, dtype) for dtype in {average.dtype for average in self._averages}}
        updates = []
        for weight, average in zip(self._weights, self._averages, strict=True):
            with tf.device(weight.device):
                gap = average.read_value() - tf.cast(weight.read_value(), average.dtype)
                updates.append(average.assign_sub(gap * shares[average.dtype], read_value=False))
        return tf.group(updates)

    def _before_train(self) -> None:
        if self._saves:
            super()._before_train()
            self._file_name = self._folder.claim(self._name, self)
            # A state file beside it means that a MinSaver or MaxSaver wrote it, so we must not overwrite it.
            is_a_best = (self._folder.path / f"{self._file_name}{STATE_SUFFIX}").exists()
            self._owns_file = self.trainer.is_resumed and not is_a_best

    def _trigger_step(self) -> None:
        if self._step_period:
            self.trainer.sess.run(self._update)

    def _trigger(self) -> None:
        if not self._saves:
            return
        with self.applied():
            if self._writer.is_worth_saving(self._file_name):
                if not self._owns_file:
                    self._folder.set_aside(self._file_name, "they are from an earlier run")
                    self._owns_file = True
                self._folder.save_as(self._file_name, self._writer)
                logger.info(f"Saved {self._folder.path / self._file_name}")


class _WithAverages(ProxyCallback):
    def __init__(self, cb: Callback, average: AveragedWeights):
        super().__init__(cb)
        self._average = average

    def _before_train(self) -> None:
        if getattr(self._average, "trainer", None) is not self.trainer:
            raise ValueError("applied_to() needs its AveragedWeights to be among the callbacks too; add it")
        triggers_now = any(isinstance(one, PeriodicTrigger) and one._at_start for one in walk([self.cb]))  # noqa: SLF001
        with self._average.applied() if triggers_now else nullcontext():
            self.cb.before_train()

    def _trigger_step(self) -> None:
        with self._average.applied() if _acts_after_this_step(self.cb) else nullcontext():
            self.cb.trigger_step()

    def _trigger_epoch(self) -> None:
        with self._average.applied():
            self.cb.trigger_epoch()

    def _trigger(self) -> None:
        with self._average.applied():
            self.cb.trigger()


def _acts_after_this_step(callback: Callback) -> bool:
    """Whether `trigger_step` may do anything now. If not, the averages are not swapped in, which is slow.

    A swap of all weights costs more than a step.
    """
    if isinstance(callback, PeriodicTrigger):
        return callback._is_due_step() or _acts_after_this_step(callback.cb)  # noqa: SLF001
    if isinstance(callback, EnableCallbackIf):
        return bool(callback._pred(callback)) and _acts_after_this_step(callback.cb)  # noqa: SLF001
    if isinstance(callback, MinSaver):
        monitors, name = callback.trainer.monitors, callback.monitor_stat
        return monitors.knows(name) and monitors.get_latest_step(name) == callback.global_step
    return "trigger_step" in hooks_of(callback)
