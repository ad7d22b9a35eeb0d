"""Callbacks of older Tensorpack releases, Tensorpack's order of calling callbacks, and its stats.json."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from towerpack import callbacks
from towerpack.callbacks.ordering import holds
from towerpack.callbacks.trainer_protocol import run_of
from towerpack.utils import logger
from towerpack.utils.fs import write_atomically
from towerpack.utils.stat_file import read_stats

__all__ = ["JSONWriter", "StatMonitorParamSetter", "StatPrinter"]


def phases_in_list_order(listed: Sequence[callbacks.Callback]) -> list[str]:
    """Validations and savers take their turn among the program's own callbacks, as in Tensorpack.

    A MinSaver that is listed before every validation stays last, since it would never see its value in time.
    """
    kinds: tuple[type, ...] = (callbacks.InferenceRunner, callbacks.ModelSaver)
    phases = []
    for callback in listed:
        phases.append("decide" if holds(callback, kinds) else callback.trigger_phase)
        if holds(callback, callbacks.InferenceRunner):
            kinds = (callbacks.InferenceRunner, callbacks.ModelSaver, callbacks.MinSaver)
    return phases


class StatMonitorParamSetter(callbacks.StatMonitorParamSetter):
    """Allows for being listed before the validation: it then sees each value an epoch late, and none in the first."""

    def _observe(self) -> float | None:
        is_early = self.epoch_num == self.trainer.starting_epoch and not self.trainer.monitors.knows(self.stat_name)
        return None if is_early else super()._observe()


class StatPrinter(callbacks.Callback):
    """Prints the scalars named in `print_tag`, or all. The trainer does so by adding `printer` to its monitors."""

    def __init__(self, print_tag: Sequence[str] | None = None):
        self.printer = callbacks.ScalarPrinter(whitelist=print_tag and [f"{re.escape(tag)}$" for tag in print_tag])


class JSONWriter(callbacks.JSONWriter):
    @staticmethod
    def load_existing_json(dir: str | None = None) -> list[dict[str, Any]] | None:
        """The rows of the history in `dir` or the log folder, or None."""
        folder = dir or logger.get_logger_dir()
        try:
            return None if folder is None else read_stats(folder)
        except FileNotFoundError:
            return None

    @staticmethod
    def load_existing_epoch_number(dir: str | None = None) -> int | None:
        rows = JSONWriter.load_existing_json(dir)
        return rows[-1].get("epoch_num") if rows else None


class StatsCopy(callbacks.MonitorBase):
    """Keeps stats.json, which old programs read, equal to stat.json after each epoch. It must follow the JSONWriter."""

    def __init__(self, folder: str):
        self._original = Path(folder, callbacks.JSONWriter.FILENAME)
        self._copy = Path(folder, "stats.json")

    def _setup_graph(self) -> None:
        # A stats.json that matches the start of stat.json is an outdated copy. Any other holds a different run.
        self._holds_other_history = self._copy.exists() and not (
            self._original.exists() and self._original.read_bytes().startswith(self._copy.read_bytes().rstrip(b"]\n"))
        )

    def _before_train(self) -> None:
        if self._holds_other_history:
            run_of(self.trainer).folders.set_aside([self._copy], "it is from an earlier run")
        self._trigger()

    def _trigger(self) -> None:
        if self._original.exists():
            write_atomically(self._copy, self._original.read_bytes(), durable=False)

    def _after_train(self) -> None:
        self._trigger()
