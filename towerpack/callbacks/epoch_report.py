"""The trainer's own lines in the log."""

import math
import time
from collections.abc import Sequence

from towerpack.callbacks.base import Callback
from towerpack.input_source.base import InputSource, unwrapped
from towerpack.input_source.feed import FeedInput
from towerpack.utils import logger
from towerpack.utils.utils import humanize_time_delta

_STARVED = 0.3


class EpochReport(Callback):
    """Logs the global batch, and each epoch's speed and wait for data.

    Timings stay out of stat.json, so that two identical runs write identical files.
    """

    trigger_phase = "evaluate"
    _chief_only = False
    _step_period = math.inf

    def __init__(self, sources: Sequence[InputSource]):
        self._fed = [source for source in map(unwrapped, sources) if isinstance(source, FeedInput)]
        self._announced = False
        self._growing_epochs = 0
        self._graph_size: int | None = None
        self.data_wait_share: float | None = None

    def _seconds_waited(self) -> float:
        return sum(source.seconds_waited for source in self._fed)

    def _before_epoch(self) -> None:
        self._start = (time.perf_counter(), self._seconds_waited(), self.global_step)

    def _trigger_step(self) -> None:
        if not self._announced:
            self._announced = True
            if (samples := self.trainer.global_batch_size) is not None:
                logger.info(f"The global batch is {samples} samples a step, over all towers.")

    def _after_epoch(self) -> None:
        began, waited_before, first_step = self._start
        seconds = max(time.perf_counter() - began, 1e-9)
        line = f"Epoch {self.epoch_num} (step {self.global_step}) took {humanize_time_delta(seconds)}"
        line += f", {(self.global_step - first_step) / seconds:.1f} steps/s"
        if self._fed:
            self.data_wait_share = (self._seconds_waited() - waited_before) / seconds
            line += f", {self.data_wait_share:.0%} of it waiting for data"
            if self.data_wait_share > _STARVED and seconds > 10:
                line += " (TestDataSpeed finds the slow stage)"
        logger.info(f"{line}.")
        self._watch_graph_size()

    def _watch_graph_size(self) -> None:
        grew = self._graph_size is not None and self.graph.version > self._graph_size
        self._growing_epochs = self._growing_epochs + 1 if grew else 0
        self._graph_size = self.graph.version
        if self._growing_epochs == 3:
            logger.warning("The graph grows with every epoch, which slows the run; make ops in _setup_graph instead.")
