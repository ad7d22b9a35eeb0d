"""TensorBoard's event files."""

import itertools
import os
import re
import secrets
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG

from towerpack.callbacks.board_summaries import hparams_summary, image_summary, text_summary
from towerpack.callbacks.monitors import MonitorBase
from towerpack.callbacks.trainer_protocol import run_of
from towerpack.utils import logger
from towerpack.utils.argtools import log_once
from towerpack.utils.hparams import HParams
import tensorflow as tf

_Event = tf.compat.v1.Event
_PREFIX = "events.out.tfevents."
_OUR_NAME = re.compile(re.escape(_PREFIX) + r"(\d+)\.(\d+)\.[0-9a-f]{8}")  # the time, a number and the run's token
_RECORD_FRAME = 16  # the bytes that a TFRecord file adds to each event


class TFEventWriter(MonitorBase):
    """Writes scalars, histograms, images, text, hyper-parameters and the graph to `logdir` or the log folder.

    Events reach the disk after each epoch and at least every `flush_secs`. `split_files` starts a file each epoch.
    `max_queue` is accepted for old programs; there is no queue.
    """

    def __init__(
        self,
        logdir: str | os.PathLike[str] | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        split_files: bool = False,
    ):
        self._logdir = logdir
        self._flush_secs = flush_secs
        self._split_files = split_files

    def _folders_written(self) -> Sequence[Path]:
        folder = self._logdir or logger.get_logger_dir()
        return () if folder is None else (Path(folder).absolute(),)

    def _setup_graph(self) -> None:
        self._folder = next(iter(self._folders_written()), None)
        if self._folder is not None:
            # TensorBoard follows only one file in a folder, so a second writer gets a subfolder.
            name = run_of(self.trainer).folders.checkpoints(self._folder).claim("events", self)
            self._folder = self._folder if name == "events" else self._folder / name
        self._file: Any = None
        self._has_hparams = False
        self._name, self._size = "", 0
        self._restored: dict[str, Any] | None = None
        self._run_token = secrets.token_hex(4)
        self._flushed_at = time.monotonic()
        self._begin_step()

    def _before_train(self) -> None:
        if self._folder is None:
            return
        self._folder.mkdir(exist_ok=True)
        existing, restored = sorted(self._folder.glob(f"{_PREFIX}*")), self._restored
        names = [*(path.name for path in existing), *(restored["sizes"] if restored else ())]
        self._name = max(names, key=_order, default="")
        if restored is not None:
            self._cut_back_to_checkpoint(existing, restored["sizes"])
        elif self.trainer.starting_epoch == 1:
            run_of(self.trainer).folders.set_aside(existing, "they are from an earlier run")
        self._open(self._folder)
        if restored is not None:
            # A checkpoint in format 1 has no "step", and its file sizes include its own step's events.
            self._announce_restart(restored.get("step", self.global_step + 1))
        elif self.global_step or self.trainer.starting_epoch == 1:
            self._announce_restart(self.global_step + 1 if self.trainer.starting_epoch > 1 else self.global_step)
        if restored is None:
            self._write_own(graph_def=self.graph.as_graph_def().SerializeToString())
        self._begin_step()
        if restored is not None and "step" in restored:
            for start, end in itertools.pairwise([0, *restored["ends"]]):
                self._write_serialized(restored["events"][start:end])
        self._flush()

    def _cut_back_to_checkpoint(self, existing: list[Path], sizes: dict[str, int]) -> None:
        """Drop this run's events from the checkpoint's step on: they will be written again."""
        last_number = max((_order(name)[0] for name in sizes), default=-1)
        for path in existing:
            if path.name in sizes:
                if path.stat().st_size > sizes[path.name]:
                    os.truncate(path, sizes[path.name])
            elif path.name.endswith(self._run_token) and _order(path.name)[0] > last_number:
                path.unlink()

    def _announce_restart(self, step: int) -> None:
        """Tell a TensorBoard that is watching to forget what it has read from `step` on."""
        # Twice, because TensorBoard takes the first START that it reads for the run's start, not for a restart.
        for _ in range(2):
            self._write_own(step=step, session_log=tf.compat.v1.SessionLog(status=tf.compat.v1.SessionLog.START))

    def _open(self, folder: Path) -> None:
        # TensorBoard moves on only to a file whose name comes later, even if the one that it was reading is gone.
        number, seconds = _order(self._name)
        self._name, self._size = f"{_PREFIX}{max(seconds, int(time.time()))}.{number + 1:05d}.{self._run_token}", 0
        self._file = self._with_os_errors(tf.io.TFRecordWriter, str(folder / self._name))
        self._write_own(file_version="brain.Event:2")

    def _begin_step(self) -> None:
        """Start collecting the current step's events, which a checkpoint stores and a resumed run writes again.

        That is needed because a running TensorBoard can be told to forget only whole steps.
        """
        self._step, self._sizes_before_step = self.global_step, {self._name: self._size}
        self._events_of_step: list[bytes] = []

    def _write(self, event: Any) -> None:
        if self._file is not None:
            if event.step != self._step:
                self._begin_step()
            event.wall_time = time.time()
            self._write_serialized(event.SerializeToString())
            if time.monotonic() - self._flushed_at >= self._flush_secs:
                self._flush()

    def _write_serialized(self, event: bytes) -> None:
        self._events_of_step.append(event)
        self._append(event)

    def _write_own(self, **fields: Any) -> None:
        """An event about the file or the launch, which a resumed run does not repeat."""
        self._append(_Event(wall_time=time.time(), **fields).SerializeToString())

    def _append(self, event: bytes) -> None:
        self._with_os_errors(self._file.write, event)
        self._size += len(event) + _RECORD_FRAME

    def _flush(self) -> None:
        if self._file is not None:
            self._with_os_errors(self._file.flush)
            self._flushed_at = time.monotonic()

    def _with_os_errors(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except tf.errors.OpError as error:
            raise OSError(f"could not write the events in {self._folder}: {error.message}") from error

    def process_scalar(self, name: str, val: float) -> None:
        event = _Event(step=self.global_step)
        event.summary.value.add(tag=name, simple_value=val)
        self._write(event)

    def process_image(self, name: str, val: np.ndarray) -> None:
        self.process_summary(image_summary(name, val))

    def process_text(self, name: str, val: str) -> None:
        self.process_summary(text_summary(name, val))

    def process_hparams(self, values: HParams) -> None:
        if self._folder is not None:
            # The trial's name includes the run's token, since TensorBoard merges trials that have the same name.
            self._write_own(summary=hparams_summary(values, f"{self._folder.name} {self._run_token}"))
            self._has_hparams = True
            self._flush()

    def process_summary(self, summary: Any) -> None:
        if self._has_hparams and any(value.tag == SESSION_START_INFO_TAG for value in summary.value):
            log_once("TensorBoard shows only a run's first hyper-parameters; give yours as hparams=.", "warning")
        self._write(_Event(step=self.global_step, summary=summary))

    def process_event(self, evt: Any) -> None:
        evt.step = self.global_step
        self._write(evt)

    def _trigger(self) -> None:
        self._flush()
        if self._split_files and self._folder is not None:
            self._with_os_errors(self._file.close)
            self._open(self._folder)

    def _after_train(self) -> None:
        if self._file is not None:
            file, self._file = self._file, None
            self._with_os_errors(file.close)

    def _save_state(self) -> Any:
        if self._folder is None:
            return None
        self._flush()
        if self._step != self.global_step:
            self._begin_step()
        return {
            "token": self._run_token,
            "sizes": self._sizes_before_step,
            "step": self._step,
            "events": b"".join(self._events_of_step),
            "ends": list(itertools.accumulate(map(len, self._events_of_step))),
        }

    def _load_state(self, state: Any) -> None:
        self._run_token, self._restored = state["token"], state


def _order(name: str) -> tuple[int, int]:
    """The number and the time in an event file's name, if it is one of ours."""
    match = _OUR_NAME.fullmatch(name)
    return (int(match[2]), int(match[1])) if match else (-1, 0)
