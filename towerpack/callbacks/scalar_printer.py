"""Scalars in the terminal."""

import math
import re
from collections.abc import Sequence

from towerpack.callbacks.arguments import as_names
from towerpack.callbacks.monitors import MonitorBase
from towerpack.utils import logger


class ScalarPrinter(MonitorBase):
    """Logs the latest scalars after each epoch and, with `enable_step`, after each step that put any.

    A name is printed if it matches a regex of `whitelist` (by default any) and none of `blacklist`.
    """

    def __init__(
        self,
        enable_step: bool = False,
        enable_epoch: bool = True,
        whitelist: Sequence[str] | None = None,
        blacklist: Sequence[str] | None = None,
    ):
        self._each_step, self._each_epoch = enable_step, enable_epoch
        # A callback that puts a scalar already keeps that step from being skipped.
        self._step_period = math.inf if enable_step else None
        self._wanted = _compile([""] if whitelist is None else whitelist)
        self._unwanted = _compile(blacklist or [])
        self._latest: dict[str, float] = {}

    def process_scalar(self, name: str, val: float) -> None:
        self._latest[name] = val

    def _trigger_step(self) -> None:
        joins_the_epoch = self._each_epoch and self.trainer.loop.at_last_step_of_epoch
        if self._each_step and not joins_the_epoch:
            self._trigger()

    def _trigger_epoch(self) -> None:
        if self._each_epoch:
            self._trigger()

    def _trigger(self) -> None:
        for name, value in sorted(self._latest.items()):
            if any(p.search(name) for p in self._wanted) and not any(p.search(name) for p in self._unwanted):
                logger.info(f"{name}: {value:.5g}")
        self._latest.clear()


def _compile(patterns: Sequence[str]) -> list[re.Pattern[str]]:
    return [re.compile(pattern) for pattern in as_names(patterns)]
