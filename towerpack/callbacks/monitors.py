"""Where scalars, images, text and summaries go on their way to the terminal, stat.json and TensorBoard."""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from towerpack.callbacks.base import Callback, StopTraining
from towerpack.callbacks.board_summaries import as_summary
from towerpack.callbacks.scalar_names import scalar_names
from towerpack.callbacks.trainer_protocol import run_of
from towerpack.checkpoint.history import GROWING
from towerpack.graph.summary_ops import scalar_value
from towerpack.graph.tower_handle import UnknownNameError
from towerpack.utils.hparams import HParams
from towerpack.utils.interrupts import raise_unless_stopping
from towerpack.utils.names import list_names
from towerpack.utils.stat_file import COUNTERS
import tensorflow as tf

_POINT = struct.Struct("<qd")  # a step and a value


class MonitorBase(Callback):
    """A callback that receives what is put to `trainer.monitors`. Override the `process_*` methods that you need."""

    trigger_phase = "report"

    def process_scalar(self, name: str, val: float) -> None:
        """Every scalar, those from summaries too."""

    def process_image(self, name: str, val: np.ndarray) -> None:
        """uint8 images of shape (N, H, W, C)."""

    def process_text(self, name: str, val: str) -> None:
        """Plain text."""

    def process_hparams(self, values: HParams) -> None:
        """The run's settings and your `hparams`, as a flat dict. Called once in each launch, before its first step."""

    def process_summary(self, summary: tf.compat.v1.Summary) -> None:
        """What a summary holds besides scalars."""

    def process_event(self, evt: tf.compat.v1.Event) -> None:
        """A TensorBoard event."""

    def process(self, name: str, val: Any) -> None:
        """A value of any kind."""


class Monitors(Callback):
    """`trainer.monitors`: hands each value to every monitor, and keeps the history of scalars."""

    trigger_phase = "report"
    _chief_only = False

    def __init__(self, monitors: Sequence[MonitorBase]):
        for monitor in monitors:
            if not isinstance(monitor, MonitorBase):
                raise TypeError(
                    f"expected a monitor (a MonitorBase), not {monitor!r}; other callbacks go in callbacks="
                )
        self._monitors = list(monitors)
        self._history: dict[str, bytearray] = {}
        self._muted = False
        self.last_step_with_scalars = -1

    def put_scalar(self, name: str, val: Any) -> None:
        """Record a number at the current step. If another writer has the name, a warning gives this one a new one."""
        number = _as_number(name, val)
        if self._muted:
            return
        name = scalar_names(self.graph).name_for(name)
        self.last_step_with_scalars = self.global_step
        self._history.setdefault(name, bytearray()).extend(_POINT.pack(self.global_step, number))
        self._tell(lambda monitor: monitor.process_scalar(name, number))

    def put_image(self, name: str, val: Any) -> None:
        """Record grey, RGB or RGBA pictures with values from 0 to 255: (H, W), (H, W, C), (N, H, W) or (N, H, W, C)."""
        images = _as_images(name, val)
        self._tell(lambda monitor: monitor.process_image(name, images))

    def put_text(self, name: str, val: str | bytes) -> None:
        """Record plain text, such as a language model's sample. Bytes are read as UTF-8."""
        if not isinstance(val, str | bytes):
            raise TypeError(f"text {name!r} must be a string, not {val!r:.100}")
        text = (val.encode(errors="replace") if isinstance(val, str) else val).decode(errors="replace")
        self._tell(lambda monitor: monitor.process_text(name, text))

    def announce_hparams(self, values: HParams) -> None:
        self._tell(lambda monitor: monitor.process_hparams(dict(values)))

    def put_summary(self, summary: tf.compat.v1.Summary | bytes) -> None:
        """Record a Summary, serialized or not."""
        others = tf.compat.v1.Summary()
        for value in as_summary(summary).value:
            number = scalar_value(value)
            if number is None:
                others.value.append(value)
            elif value.tag not in COUNTERS:  # every row has these already
                self.put_scalar(value.tag, number)
        if others.value:
            self._tell(lambda monitor: monitor.process_summary(others))

    def put_event(self, evt: tf.compat.v1.Event) -> None:
        """Record a TensorBoard event at the current step."""
        self._tell(lambda monitor: monitor.process_event(evt))

    def put(self, name: str, val: Any) -> None:
        """Hand a value of any kind to monitors of your own."""
        self._tell(lambda monitor: monitor.process(name, val))

    def get_latest(self, name: str) -> float:
        """The scalar's last value. An unknown name raises a KeyError that lists the known ones."""
        return self._last_point(name)[1]

    def get_latest_step(self, name: str) -> int:
        """The global step at which the scalar was last put."""
        return self._last_point(name)[0]

    def get_history(self, name: str) -> list[tuple[int, float]]:
        """(global step, value) for each time that the scalar was put; empty if it never was."""
        return list(_POINT.iter_unpack(bytes(self._history.get(name, b""))))

    def knows(self, name: str) -> bool:
        return name in self._history

    def is_available(self, name: str) -> bool:
        """Whether a scalar that a callback depends on has been put. Raises if by now it should have been."""
        if not self.knows(name) and not run_of(self.trainer).awaits_a_first_report():
            self._last_point(name)
        return self.knows(name)

    def _last_point(self, name: str) -> tuple[int, float]:
        if name not in self._history:
            known = list_names(sorted(self._history), 100) or "none so far"
            raise UnknownNameError(f"no scalar named {name!r} has been recorded; the known ones: {known}")
        return _POINT.unpack(self._history[name][-_POINT.size :])

    def adopt_history(self, rows: Iterable[Mapping[str, Any]]) -> None:
        """Add an earlier run's stat.json rows to the history, but only those before each scalar's first known step."""
        known_from = {name: _POINT.unpack_from(points)[0] for name, points in self._history.items()}
        earlier: dict[str, bytearray] = defaultdict(bytearray)
        for row in rows:
            step = int(row.get("global_step") or 0)
            for name, value in row.items():
                is_scalar = name not in COUNTERS and (value is None or isinstance(value, int | float))
                if is_scalar and step < known_from.get(name, np.inf):
                    earlier[name] += _POINT.pack(step, np.nan if value is None else value)
        for name, points in earlier.items():
            self._history[name] = points + self._history.get(name, b"")

    def _tell(self, process: Callable[[MonitorBase], None]) -> None:
        for monitor in () if self._muted else self._monitors:
            try:
                process(monitor)
            except StopTraining:
                raise
            except Exception as error:
                raise_unless_stopping(error)

    @contextmanager
    def muting(self) -> Iterator[None]:
        self._muted = True
        try:
            yield
        finally:
            self._muted = False

    def _save_state(self) -> Any:
        return {GROWING: dict(self._history), "latest": {name: self._last_point(name) for name in self._history}}

    def _load_state(self, state: Any) -> None:
        if not isinstance(state.get("latest"), dict):  # format 1 has each scalar's steps and values
            history = {name: b"".join(map(_POINT.pack, *series)) for name, series in state.items()}
        else:
            history = state[GROWING] or {name: _POINT.pack(*point) for name, point in state["latest"].items()}
        self._history = {name: bytearray(points) for name, points in history.items()}


def _as_number(name: str, value: Any) -> float:
    if not isinstance(name, str) or name in COUNTERS:
        raise ValueError(f"a scalar's name must be a string other than {list_names(COUNTERS)}, not {name!r}")
    if type(value) in (float, int):
        return value
    converted = np.asarray(value) if not tf.is_symbolic_tensor(value) else np.asarray(None)
    if converted.size != 1 or converted.dtype.kind not in "fiubV":
        raise TypeError(f"scalar {name!r} must be one number, not {value!r:.100}")
    return int(converted.item()) if converted.dtype.kind in "iub" else float(converted.item())


def _as_images(name: str, value: Any) -> np.ndarray:
    images = np.asarray(value)
    if images.ndim == 2:
        images = images[None, :, :, None]
    elif images.ndim == 3:
        images = images[None] if images.shape[-1] in (1, 3, 4) else images[..., None]
    if images.ndim != 4 or images.shape[-1] not in (1, 3, 4) or not images.size:
        raise ValueError(f"image {name!r} has shape {np.shape(value)}; use (H, W) or ([N,] H, W, C), C being 1, 3 or 4")
    return np.clip(np.nan_to_num(images), 0, 255).astype(np.uint8)
