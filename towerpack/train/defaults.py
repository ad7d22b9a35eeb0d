"""The callbacks and monitors that a run gets unless it asks for others."""

from towerpack.callbacks.base import Callback
from towerpack.callbacks.event_writer import TFEventWriter
from towerpack.callbacks.json_writer import JSONWriter
from towerpack.callbacks.monitors import MonitorBase
from towerpack.callbacks.progress import ProgressBar
from towerpack.callbacks.scalar_printer import ScalarPrinter
from towerpack.callbacks.summaries import MergeAllSummaries, MovingAverageSummary, RunUpdateOps


def DEFAULT_CALLBACKS() -> list[Callback]:
    """What `extra_callbacks` defaults to."""
    return [MovingAverageSummary(), ProgressBar(), MergeAllSummaries(), RunUpdateOps()]


def DEFAULT_MONITORS() -> list[MonitorBase]:
    """What `monitors` defaults to."""
    return [TFEventWriter(), JSONWriter(), ScalarPrinter()]
