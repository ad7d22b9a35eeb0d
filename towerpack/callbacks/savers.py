"""Callbacks that write checkpoints."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from towerpack.callbacks.base import Callback
from towerpack.callbacks.trainer_protocol import run_of
from towerpack.checkpoint.retention import Keeper
from towerpack.checkpoint.stored import step_of
from towerpack.checkpoint.writer import VariableWriter, saved_tables
from towerpack.utils import logger
from towerpack.utils.names import as_file_name
import tensorflow as tf


class Saver(Callback):
    """Decides when to save. The run's CheckpointFolder does the saving."""

    trigger_phase = "save"
    checkpoint_dir: str | os.PathLike[str] | None
    _collections: Sequence[str] = (tf.compat.v1.GraphKeys.GLOBAL_VARIABLES,)

    def _folders_written(self) -> Sequence[Path]:
        folder = self.checkpoint_dir or logger.get_logger_dir()
        if folder is None:
            raise ValueError(
                f"{type(self).__name__} has nowhere to save; call logger.set_logger_dir(...) or pass checkpoint_dir="
            )
        return (Path(folder).expanduser().absolute(),)

    def _before_train(self) -> None:
        self._folder = run_of(self.trainer).folders.checkpoints(self._folders_written()[0])
        tables = saved_tables() if tf.compat.v1.GraphKeys.GLOBAL_VARIABLES in self._collections else []
        self._writer = VariableWriter(self.trainer.sess, self._saved_variables(), tables)

    def _saved_variables(self) -> list[tf.Variable]:
        """Not known in `_setup_graph`, since later callbacks may make variables there."""
        return list({v.op.name: v for key in self._collections for v in tf.compat.v1.get_collection(key)}.values())

    def _after_train(self) -> None:
        if hasattr(self, "_writer"):  # not if `_before_train` failed, or had nothing to save
            self._writer.raise_if_unsaved()


class ModelSaver(Saver):
    """Saves `model-STEP` at each epoch's end: the variables, and all else that resuming needs.

    It keeps the newest `max_to_keep` (None: all), and for good one in every `keep_checkpoint_every_n_hours`.
    """

    def __init__(
        self,
        max_to_keep: int | None = 10,
        keep_checkpoint_every_n_hours: float | None = 0.5,
        checkpoint_dir: str | os.PathLike[str] | None = None,
        var_collections: Sequence[str] | str | None = None,
    ):
        if max_to_keep is not None and max_to_keep < 0:
            raise ValueError(f"max_to_keep is {max_to_keep}; use a positive number, or None to keep all")
        self._max_to_keep = max_to_keep or math.inf
        self._preserve_every = 3600 * (keep_checkpoint_every_n_hours or math.inf)
        self.checkpoint_dir = checkpoint_dir
        if var_collections is not None:
            self._collections = [var_collections] if isinstance(var_collections, str) else var_collections

    def _before_train(self) -> None:
        super()._before_train()
        self._keeper = Keeper(self._writer, self._max_to_keep, self._preserve_every)
        self._folder.add_keeper(self._keeper, self.global_step, self.trainer.is_resumed)

    def _trigger(self) -> None:
        if self._writer.is_worth_saving(f"model-{self.global_step}"):
            self._folder.save(self._keeper, run_of(self.trainer).state())


class MinSaver(Saver):
    """Keeps the variables that gave the lowest value of a scalar, as `min-NAME` or `filename`.

    It looks at each epoch's end, and at any other step at which the scalar was put. It needs no ModelSaver.
    """

    # The callback that puts the scalar already keeps that step from being skipped.
    _step_period = math.inf

    def __init__(
        self,
        monitor_stat: str,
        reverse: bool = False,
        filename: str | None = None,
        checkpoint_dir: str | os.PathLike[str] | None = None,
    ):
        self.monitor_stat = monitor_stat
        self.reverse = reverse
        self.checkpoint_dir = checkpoint_dir
        self.filename = filename or ("max-" if reverse else "min-") + as_file_name(monitor_stat)
        if Path(self.filename).name != self.filename or step_of(self.filename) is not None:
            raise ValueError(f"filename {filename!r} must be a plain name unlike 'model-100'; see checkpoint_dir=")
        self.best: tuple[int, float] | None = None

    @property
    def _file_name(self) -> str:
        return self._folder.claim(self.filename, self)

    def _setup_graph(self) -> None:
        self.best, self._restored = None, False
        self._earlier_file: Any = None  # the checksums of a file that another run left under this name

    def _before_train(self) -> None:
        super()._before_train()
        self._folder.claim(self.filename, self)
        if self._restored:
            return
        history = self.trainer.monitors.get_history(self.monitor_stat)
        self.best = (max if self.reverse else min)(
            (point for point in history if math.isfinite(point[1])), key=lambda point: point[1], default=None
        )
        if (record := self._read_record()) is None:
            return
        step, value = record["best"]
        if history and ((step, value) in history or step > history[-1][0]):
            self.best = step, value
        else:
            self.best, self._earlier_file = None, record["checksums"]

    def _after_resume(self) -> None:
        # The file may have been written after the checkpoint, in steps that need not turn out the same again.
        record = self._read_record() if self._restored else None
        if record is not None and record["checksums"] != self._earlier_file and record["best"] != self.best:
            self.best = step, value = record["best"]
            logger.info(f"{self._file_name} is from step {step}, and stays until its {value:.5g} is beaten.")

    def _read_record(self) -> dict[str, Any] | None:
        """The record stored with the best checkpoint, if any. If that checkpoint is unusable, `best` is reset."""
        prefix = self._folder.path / self._file_name
        try:
            record = self._folder.record_of(self._file_name)
            if record is not None and record.get("goal") != (self.monitor_stat, self.reverse):
                raise ValueError("it was chosen by another measure")
        except ValueError as error:
            if self.best is not None:
                logger.warning(f"The next {self.monitor_stat} counts as the best, since {prefix} is unusable: {error}.")
            self.best = record = None
        return record

    def _trigger_step(self) -> None:
        if not self.trainer.loop.at_last_step_of_epoch and self.trainer.monitors.knows(self.monitor_stat):
            self._trigger()

    def _trigger(self) -> None:
        monitors = self.trainer.monitors
        if not monitors.is_available(self.monitor_stat):
            return
        value = monitors.get_latest(self.monitor_stat)
        # An older value says nothing about the present weights.
        if monitors.get_latest_step(self.monitor_stat) != self.global_step or not math.isfinite(value):
            return
        if self.best is not None and (value <= self.best[1] if self.reverse else value >= self.best[1]):
            return
        if self._writer.is_worth_saving(self._file_name):
            if self.best is None:
                self._folder.set_aside(self._file_name, "they are from an earlier run, or were damaged")
            best = (self.global_step, value)
            record = {"goal": (self.monitor_stat, self.reverse), "best": best}
            self._folder.save_as(self._file_name, self._writer, record)
            self.best, self._earlier_file = best, None
            prefix = self._folder.path / self._file_name
            logger.info(f"Saved {prefix}: the best {self.monitor_stat} so far, {value:.5g}")

    def _state_key(self) -> str:
        return f"{type(self).__name__}({self.monitor_stat}, {self.filename})"

    def _save_state(self) -> Any:
        return {"best": self.best, "earlier_file": self._earlier_file}

    def _load_state(self, state: Any) -> None:
        self.best, self._earlier_file, self._restored = state["best"], state.get("earlier_file"), True


class MaxSaver(MinSaver):
    """Keeps the variables that gave the highest value of a scalar, as `max-NAME` or `filename`."""

    def __init__(
        self, monitor_stat: str, filename: str | None = None, checkpoint_dir: str | os.PathLike[str] | None = None
    ):
        super().__init__(monitor_stat, True, filename, checkpoint_dir)
