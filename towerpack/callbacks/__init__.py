"""Code that runs around training steps."""

from towerpack.callbacks.base import Callback, CallbackFactory, ProxyCallback, StopTraining
from towerpack.callbacks.event_writer import TFEventWriter
from towerpack.callbacks.inference_runner import DataParallelInferenceRunner, InferenceRunner
from towerpack.callbacks.inferencers import BinaryClassificationStats, ClassificationError, Inferencer, ScalarStats
from towerpack.callbacks.json_writer import JSONWriter
from towerpack.callbacks.monitors import MonitorBase, Monitors
from towerpack.callbacks.progress import ProgressBar
from towerpack.callbacks.savers import MaxSaver, MinSaver, ModelSaver
from towerpack.callbacks.scalar_printer import ScalarPrinter
from towerpack.callbacks.summaries import MergeAllSummaries, MovingAverageSummary, RunUpdateOps

__all__ = [
    "BinaryClassificationStats",
    "Callback",
    "CallbackFactory",
    "ClassificationError",
    "DataParallelInferenceRunner",
    "InferenceRunner",
    "Inferencer",
    "JSONWriter",
    "MaxSaver",
    "MergeAllSummaries",
    "MinSaver",
    "ModelSaver",
    "MonitorBase",
    "Monitors",
    "MovingAverageSummary",
    "ProgressBar",
    "ProxyCallback",
    "RunUpdateOps",
    "ScalarPrinter",
    "ScalarStats",
    "StopTraining",
    "TFEventWriter",
]
