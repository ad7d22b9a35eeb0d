"""Callbacks built on TensorFlow's session hooks and run options."""

import math
from typing import Any

from towerpack.callbacks.arguments import check_number
from towerpack.callbacks.base import Callback
from towerpack.callbacks.wait_alarm import WaitAlarm
import tensorflow as tf


class HookToCallback(Callback):
    """Runs a `tf.compat.v1.train.SessionRunHook`. A checkpoint does not hold the hook's own state."""

    _chief_only = False

    def __init__(self, hook: tf.compat.v1.train.SessionRunHook):
        if isinstance(hook, type) or not hasattr(hook, "after_create_session"):
            raise TypeError(f"hook must be a tf.compat.v1.train.SessionRunHook, not {hook!r}")
        self._hook = hook

    def _setup_graph(self) -> None:
        with self.graph.name_scope(None):
            self._hook.begin()

    def _before_train(self) -> None:
        self._hook.after_create_session(self.trainer.sess, None)

    def _before_run(self, ctx: Any) -> Any:
        return self._hook.before_run(ctx)

    def _after_run(self, run_context: Any, run_values: Any) -> None:
        self._hook.after_run(run_context, run_values)

    def _after_train(self) -> None:
        self._hook.end(self.trainer.sess)


class SessionRunTimeout(Callback):
    """Ends the run with `tf.errors.DeadlineExceededError` if a step's session call takes longer than this.

    So does a wait for one step's data that takes as long. 0 means no limit.
    """

    _chief_only = False
    _alarm: WaitAlarm | None = None

    def __init__(self, timeout_in_ms: float):
        self._timeout = math.ceil(check_number("timeout_in_ms", timeout_in_ms, least=0))
        options = tf.compat.v1.RunOptions(timeout_in_ms=self._timeout)
        self._request = tf.compat.v1.train.SessionRunArgs([], options=options)

    def _before_epoch(self) -> None:
        if self._timeout and self._alarm is None:
            self._alarm = WaitAlarm(self._timeout / 1000, self._no_data_error)

    def _no_data_error(self) -> Exception:
        problem = f"no data came for {self._timeout} ms after step {self.global_step}"
        return tf.errors.DeadlineExceededError(None, None, f"{problem}; check the dataflow, or raise timeout_in_ms")

    def _before_run(self, ctx: Any) -> Any:
        return self._request

    def _after_epoch(self) -> None:
        if self._alarm is not None:
            self._alarm.stop()
            self._alarm = None

    _after_train = _after_epoch
