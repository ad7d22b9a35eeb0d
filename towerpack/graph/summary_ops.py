"""Reading summaries in TensorFlow 1's and 2's formats, and the names to report them under."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from towerpack.graph.build_context import build_context, users_name, without_towers
import tensorflow as tf

MOVING_SUMMARY_OPS_KEY = "MOVING_SUMMARY_OPS"
MOVING_SUMMARY_SCOPE = "EMA/"
_TAGGED_OPS = frozenset({"ScalarSummary", "HistogramSummary", "ImageSummary", "AudioSummaryV2", "TensorSummaryV2"})


@dataclass(frozen=True)
class NamedSummary:
    """A tensor that gives a serialized Summary, and the user's name for it."""

    tensor: tf.Tensor
    tag: str
    name: str

    def parse(self, serialized: bytes) -> tf.compat.v1.Summary:
        summary = tf.compat.v1.Summary.FromString(serialized)
        for value in summary.value:
            if self.tag and value.tag.startswith(self.tag):  # an image's tag goes on with '/image/0'
                value.tag = self.name + value.tag.removeprefix(self.tag)
            else:
                value.tag = without_towers(value.tag, self.tensor.graph)
        return summary


def name_summaries(tensors: Iterable[tf.Tensor]) -> list[NamedSummary]:
    """Name each summary as the user did. Only where two share a name does the later one get a number."""
    named, taken = [], set()
    for tensor in tensors:
        tag = name = _static_tag(tensor.op)
        if tag:
            wanted = name = (users_name if tag == tensor.op.name else without_towers)(tag, tensor.graph)
            repeats = 0
            while (name, _plugin(tensor.op)) in taken:
                repeats += 1
                name = f"{wanted}_{repeats}"
            taken.add((name, _plugin(tensor.op)))
        named.append(NamedSummary(tensor, tag, name))
    return named


def skipped_counts(graph: tf.Graph) -> dict[tf.Operation, tuple[str, tf.Variable, tf.Variable]]:
    """For each moving average's update: the scalar's name, its sums, and how many non-finite values it has left out."""
    return build_context(graph).memo(skipped_counts, dict)


def _static_tag(op: tf.Operation) -> str:
    return _static_bytes(op.inputs[0]).decode() if op.type in _TAGGED_OPS else ""


def _static_bytes(tensor: tf.Tensor) -> bytes:
    value = tf.get_static_value(tensor)
    return b"" if value is None or np.ndim(value) else np.asarray(value, object).item()


def _plugin(op: tf.Operation) -> str:
    """'scalars' for a scalar summary of TensorFlow 1 or 2; something else for other kinds."""
    if op.type != "TensorSummaryV2":
        return "scalars" if op.type == "ScalarSummary" else op.type
    return tf.compat.v1.SummaryMetadata.FromString(_static_bytes(op.inputs[2])).plugin_data.plugin_name


def scalar_source(summary: NamedSummary) -> tf.Tensor | None:
    """The tensor that a scalar summary reports; None for other kinds."""
    op = summary.tensor.op
    return op.inputs[1] if summary.tag and _plugin(op) == "scalars" else None


def scalar_value(value: tf.compat.v1.Summary.Value) -> float | None:
    """The number in a scalar Summary.Value of TensorFlow 1 or 2; None for other kinds."""
    if value.HasField("simple_value"):
        return value.simple_value
    if value.metadata.plugin_data.plugin_name == "scalars":
        return tf.make_ndarray(value.tensor).item()
    return None
