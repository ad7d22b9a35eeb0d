"""The smaller members that Tensorpack's classes had, and towerpack's do without."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from towerpack import callbacks, predict, train
from towerpack.checkpoint.assign import fit_value
from towerpack.compat.old.additions import adds_to
from towerpack.compat.old.inference import CallbackToHook
from towerpack.compat.old.system import NVMLContext
from towerpack.graph.tower_handle import TowerTensorHandle
from towerpack.tfutils.sessinit import SaverRestore
from towerpack.tfutils.varmanip import SessionUpdate
from towerpack.utils import logger
from towerpack.utils.checkpoint_paths import get_checkpoint_path
import tensorflow as tf

__all__: list[str] = []

_setup_graph, _get_collection = callbacks.Callback.setup_graph, TowerTensorHandle.get_collection


@adds_to(callbacks.Callback)
class _Callback:
    #: The scope of the ops that `_setup_graph` makes; by default the class's name.
    name_scope = ""

    @functools.wraps(_setup_graph)
    def setup_graph(self: Any, trainer: Any) -> None:
        if not self.name_scope:
            return _setup_graph(self, trainer)
        self.trainer, self.graph = trainer, tf.compat.v1.get_default_graph()
        with tf.name_scope(self.name_scope):
            self._setup_graph()


@adds_to(callbacks.Callbacks)
class _Callbacks:
    def get_hooks(self: Any) -> list[CallbackToHook]:
        return [CallbackToHook(callback) for callback in self.cbs]


@adds_to(callbacks.GPUUtilizationTracker)
class _GPUUtilizationTracker:
    @staticmethod
    def worker(evt: Any, rst_queue: Any, stop_evt: Any, devices: Sequence[int]) -> None:
        """Between two settings of `evt`, sample the GPUs' use; then queue its means. It ends with `stop_evt`."""
        with NVMLContext() as context:
            gpus = [context.device(number) for number in devices]
            while evt.wait() and not stop_evt.is_set():
                evt.clear()
                samples = [[gpu.utilization()["gpu"] for gpu in gpus]]
                while not evt.wait(1):
                    samples.append([gpu.utilization()["gpu"] for gpu in gpus])
                if not stop_evt.is_set():
                    evt.clear()
                    rst_queue.put(np.mean(samples, axis=0))


@adds_to(TowerTensorHandle)
class _TowerTensorHandle:
    @functools.wraps(_get_collection)
    def get_collection(self: Any, key: Any = None, name: Any = None) -> list[Any]:
        return _get_collection(self, key if name is None else name)


@adds_to(SessionUpdate)
class _SessionUpdate:
    @staticmethod
    def relaxed_value_for_var(value: Any, var: tf.Variable, ignore_mismatch: bool = False) -> np.ndarray | None:
        """`value` with the variable's shape and type. With `ignore_mismatch`, None if it does not fit."""
        try:
            return fit_value(np.asarray(value), var)
        except ValueError as error:
            if not ignore_mismatch:
                raise ValueError(f"cannot set {var.op.name!r}: {error}; ignore_mismatch=True skips it") from None
            logger.warning(f"Not setting {var.op.name!r}: {error}")
            return None


@adds_to(predict.OnlinePredictor)
class _OnlinePredictor:
    ACCEPT_OPTIONS = False  # has no effect: in Tensorpack it configured only a private member


@adds_to(train.AutoResumeTrainConfig)
class _AutoResumeTrainConfig:
    @staticmethod
    def get_sessinit_resume(dir: str | None = None) -> SaverRestore | None:
        """A loader of the newest checkpoint in `dir` or the log folder; None if there is none."""
        folder = dir or logger.get_logger_dir()
        try:
            return None if folder is None else SaverRestore(get_checkpoint_path(folder))
        except FileNotFoundError:
            return None
