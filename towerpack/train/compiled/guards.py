"""XLA drops users' assertions and the checks in TensorFlow's kernels. A compiled step evaluates these instead."""

import re
from collections.abc import Sequence

import tensorflow as tf

_BY_ROWS = re.compile(r"Gather(V2)?|ResourceGather|ResourceScatter(?!Nd).*")
_BY_COORDINATES = re.compile(r"(Resource)?GatherNd|ScatterNd|ResourceScatterNd.*|TensorScatter.*")
_ASSERT_IN_COND = re.compile(r".*/AssertGuard(_\d+)?")
_LABELLED = frozenset({"SparseSoftmaxCrossEntropyWithLogits", "InTopKV2"})


def is_assertion(op: tf.Operation) -> bool:
    """Whether `op` only checks its first input. `tf.debugging.Assert` builds a `tf.cond` unless its data are small."""
    is_wrapped = op.type == "If" and _ASSERT_IN_COND.fullmatch(op.name) is not None
    return is_wrapped or op.type in ("Assert", "CheckNumerics", "CheckNumericsV2")


def guard(op: tf.Operation, inputs: Sequence[tf.Tensor]) -> tf.Tensor | None:
    """A scalar that is false where `op`'s own kernel would refuse `inputs`, or XLA would treat them otherwise."""
    if is_assertion(op):
        return tf.reduce_all(inputs[0] if inputs[0].dtype == tf.bool else tf.math.is_finite(inputs[0]))
    if op.type in ("Max", "Min") and inputs[0].dtype.is_floating:  # XLA ignores a NaN here
        return ~tf.reduce_any(tf.math.is_nan(inputs[0]))
    if op.type == "SoftmaxCrossEntropyWithLogits":  # XLA ignores an infinite logit whose label is 0
        return tf.reduce_all(tf.math.is_finite(inputs[0]))
    if op.type == "Cast" and inputs[0].dtype.is_floating and (dtype := op.outputs[0].dtype).is_integer:
        value = tf.cast(inputs[0], tf.float64)
        return tf.reduce_all((value > float(dtype.min - 1)) & (value < float(dtype.max + 1)))
    if op.type in ("LeftShift", "RightShift"):
        return tf.reduce_all((inputs[1] >= 0) & (inputs[1] < 8 * inputs[1].dtype.size))
    if op.type.startswith("UnsortedSegment"):  # a negative id means no segment
        return tf.reduce_all(inputs[1] < tf.cast(inputs[2], inputs[1].dtype))
    if not (_BY_ROWS.fullmatch(op.type) or _BY_COORDINATES.fullmatch(op.type) or op.type in _LABELLED):
        return None
    indices, shape = (inputs[0], inputs[2]) if op.type == "ScatterNd" else (inputs[1], _shape_of(inputs[0]))
    if _BY_COORDINATES.fullmatch(op.type):
        limit = shape[: tf.shape(indices)[-1]]
    elif op.type == "GatherV2":
        limit = shape[tf.cast(inputs[2], tf.int32)]
    else:
        limit = shape[op.get_attr("batch_dims") if op.type == "ResourceGather" else int(op.type in _LABELLED)]
    indices = tf.cast(indices, tf.int64)
    return tf.reduce_all((indices >= 0) & (indices < tf.cast(limit, tf.int64)))


def _shape_of(tensor: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.VariableShape(input=tensor) if tensor.dtype == tf.resource else tf.shape(tensor)
