"""The progress bar."""

import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from towerpack.callbacks.arguments import as_names
from towerpack.callbacks.base import Callback
from towerpack.utils.notebook import bar_options
from towerpack.utils.utils import get_tqdm

_FETCHES_IN_AN_EPOCH, _MOST_STEPS_BETWEEN_FETCHES = 100, 20


class ProgressBar(Callback):
    """A bar for each epoch. It shows the cost, and the tensors called `names`, fetched at least every 20 steps."""

    trigger_phase = "evaluate"

    def __init__(self, names: Sequence[str] = ()):
        self._names = as_names(names)
        self._bar: Any = None

    def _setup_graph(self) -> None:
        self._tensors = self.get_tensors_maybe_in_tower(self._names)
        self._fetched: Sequence[Any] = ()
        self._in_notebook = bar_options()

    def _before_epoch(self) -> None:
        # Fetches are spaced by steps and not by time, so that runs repeat: a step with a fetch runs uncompiled, which
        # changes its rounding.
        steps = min(max(self.trainer.steps_per_epoch // _FETCHES_IN_AN_EPOCH, 1), _MOST_STEPS_BETWEEN_FETCHES)
        self._step_period = steps if self._names else math.inf

    def _before_run(self, ctx: Any) -> Any:
        is_due = self._names and (self.trainer.loop.at_last_step_of_epoch or self._skippable_steps() < 1)
        return self._tensors if is_due else None

    def _after_run(self, run_context: Any, run_values: Any) -> None:
        self._fetched = run_values.results or self._fetched

    def _trigger_step(self) -> None:
        done, total = self.local_step + 1, self.trainer.loop.epoch_length
        if self._bar is None:
            # After the first step rather than before it, so that the time to prepare that step is not in the rate.
            options = {"desc": f"epoch {self.epoch_num}", "postfix": self._values(), **self._in_notebook}
            self._bar = get_tqdm(total=total, initial=done, unit="step", miniters=1, **options)
        elif done == total or time.time() - self._bar.last_print_t >= self._bar.mininterval:
            self._bar.set_postfix_str(self._values(), refresh=False)
            self._bar.update(done - self._bar.n)
        self._done = done

    def _values(self) -> str:
        cost = self.trainer.loop.last_cost
        shown = {} if cost is None else {"cost": f"{cost:.4g}"}
        for name, value in zip(self._names, self._fetched, strict=False):
            shown[name.removesuffix(":0")] = np.array2string(np.asarray(value), precision=4, threshold=6)
        return ", ".join(f"{name}={value}" for name, value in shown.items())

    def _after_epoch(self) -> None:
        if self._bar is not None:
            self._bar.n = self._done  # an epoch may end early
            self._bar.close()
            self._bar = None

    _after_train = _after_epoch
