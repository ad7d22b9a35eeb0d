"""Code that runs around training steps."""

from towerpack.callbacks.base import Callback, CallbackFactory, ProxyCallback, StopTraining
from towerpack.callbacks.event_writer import TFEventWriter
from towerpack.callbacks.hyper_params import GraphVarParam, HyperParam, ObjAttrParam
from towerpack.callbacks.inference_runner import DataParallelInferenceRunner, InferenceRunner
from towerpack.callbacks.inferencers import BinaryClassificationStats, ClassificationError, Inferencer, ScalarStats
from towerpack.callbacks.json_writer import JSONWriter
from towerpack.callbacks.monitors import MonitorBase, Monitors
from towerpack.callbacks.progress import ProgressBar
from towerpack.callbacks.savers import MaxSaver, MinSaver, ModelSaver
from towerpack.callbacks.scalar_printer import ScalarPrinter
from towerpack.callbacks.schedules import CosineHyperParamSetter, ScheduledHyperParamSetter, WarmupHyperParamSetter
from towerpack.callbacks.setters import HyperParamSetter, HyperParamSetterWithFunc
from towerpack.callbacks.summaries import MergeAllSummaries, MovingAverageSummary, RunUpdateOps
from towerpack.callbacks.wrappers import EnableCallbackIf, PeriodicCallback, PeriodicTrigger

__all__ = [
    "BinaryClassificationStats",
    "Callback",
    "CallbackFactory",
    "ClassificationError",
    "CosineHyperParamSetter",
    "DataParallelInferenceRunner",
    "EnableCallbackIf",
    "GraphVarParam",
    "HyperParam",
    "HyperParamSetter",
    "HyperParamSetterWithFunc",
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
    "ObjAttrParam",
    "PeriodicCallback",
    "PeriodicTrigger",
    "ProgressBar",
    "ProxyCallback",
    "RunUpdateOps",
    "ScalarPrinter",
    "ScalarStats",
    "ScheduledHyperParamSetter",
    "StopTraining",
    "TFEventWriter",
    "WarmupHyperParamSetter",
]
