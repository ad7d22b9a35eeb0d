"""The progress bar."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from towerpack.callbacks.base import Callback
from towerpack.utils.utils import get_tqdm

_SECONDS_BETWEEN_UPDATES = 0.1


class ProgressBar(Callback):
    """A bar for each epoch. It shows the tensors called `names`, which are fetched only when it is redrawn."""

    trigger_phase = "evaluate"

    def __init__(self, names: Sequence[str] = ()):
        self._names = [names] if isinstance(names, str) else list(names)
        self._bar: Any = None

    def _setup_graph(self) -> None:
        self._tensors = self.get_tensors_maybe_in_tower(self._names)

    def _uses_hook(self, hook: str) -> bool:
        return super()._uses_hook(hook) and (hook not in ("before_run", "after_run") or bool(self._names))

    def _before_epoch(self) -> None:
        self._next_fetch = self._next_update = 0.0

    def _before_run(self, ctx: Any) -> Any:
        last = self.local_step == self.trainer.steps_per_epoch - 1
        return self._tensors if last or time.monotonic() >= self._next_fetch else None

    def _after_run(self, run_context: Any, run_values: Any) -> None:
        if run_values.results:
            bar = self._open_bar()
            self._next_fetch = time.monotonic() + bar.mininterval
            values = (np.array2string(np.asarray(value), precision=4, threshold=6) for value in run_values.results)
            shown = (f"{name.removesuffix(':0')}={value}" for name, value in zip(self._names, values, strict=True))
            bar.set_postfix_str(", ".join(shown), refresh=False)

    def _open_bar(self) -> Any:
        if self._bar is None:
            # At the first step rather than before it, so that the time to prepare that step is not in the rate.
            self._bar = get_tqdm(
                desc=f"epoch {self.epoch_num}", total=self.trainer.steps_per_epoch, initial=self.local_step, unit="step"
            )
        return self._bar

    def _trigger_step(self) -> None:
        self._next_update = time.monotonic() + _SECONDS_BETWEEN_UPDATES
        bar = self._open_bar()
        bar.update(self.local_step + 1 - bar.n)

    def _skippable_steps(self) -> float:
        return math.inf if time.monotonic() < self._next_update else 0

    def _after_epoch(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    _after_train = _after_epoch
