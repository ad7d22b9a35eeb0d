"""Getting datapoints into towers."""

from towerpack.input_source.base import InputSource, PlaceholderInput
from towerpack.input_source.feed import FeedInput, QueueInput, ZMQInput
from towerpack.input_source.in_graph import DummyConstantInput, TensorInput, TFDatasetInput
from towerpack.input_source.staging import StagingInput
from towerpack.input_source.step_runner import StepRunner as StepRunner

__all__ = [
    "DummyConstantInput",
    "FeedInput",
    "InputSource",
    "PlaceholderInput",
    "QueueInput",
    "StagingInput",
    "TFDatasetInput",
    "TensorInput",
    "ZMQInput",
]
