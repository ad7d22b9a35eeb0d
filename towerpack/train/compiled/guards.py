"""The checks that XLA leaves out, users' and TensorFlow's own, as conditions for a compiled step to evaluate."""

import re
from collections.abc import Sequence

import tensorflow as tf

_BY_ROWS = re.compile(r"Gather(V2)?|ResourceGather|ResourceScatter(?!Nd).*")
_BY_COORDINATES = re.compile(r"(Resource)?GatherNd|ScatterNd|ResourceScatterNd.*|TensorScatter.*")
_ASSERT_IN_COND = re.compile(r".*/AssertGuard(_\d+)?")
_DIVISIONS = frozenset({"Div", "FloorDiv", "TruncateDiv", "Mod", "FloorMod", "TruncateMod"})
_LABELLED = "SparseSoftmaxCrossEntropyWithLogits"


def is_assertion(op: tf.Operation) -> bool:
    """Whether `op` only checks its first input. `tf.debugging.Assert` builds a `tf.cond` unless its data are small."""
    is_wrapped = op.type == "If" and _ASSERT_IN_COND.fullmatch(op.name) is not None
    return is_wrapped or op.type in ("Assert", "CheckNumerics", "CheckNumericsV2")


def checks_indices(kind: str) -> bool:
    """Whether ops of this type fail on an index out of range. XLA clamps or ignores it."""
    is_lookup = _BY_ROWS.fullmatch(kind) or _BY_COORDINATES.fullmatch(kind)
    return bool(is_lookup) or kind == _LABELLED or kind.startswith("UnsortedSegment")


def guard(op: tf.Operation, inputs: Sequence[tf.Tensor]) -> tf.Tensor | None:
    """A scalar that is false where `op`'s own kernel would refuse `inputs`. None if it refuses nothing."""
    if is_assertion(op):
        return tf.reduce_all(inputs[0] if inputs[0].dtype == tf.bool else tf.math.is_finite(inputs[0]))
    if op.type in _DIVISIONS and op.outputs[0].dtype.is_integer:
        return tf.reduce_all(tf.not_equal(inputs[1], 0))
    if not checks_indices(op.type):
        return None
    if op.type.startswith("UnsortedSegment"):  # a negative id means no segment
        return tf.reduce_all(inputs[1] < tf.cast(inputs[2], inputs[1].dtype))
    indices, shape = (inputs[0], inputs[2]) if op.type == "ScatterNd" else (inputs[1], _shape_of(inputs[0]))
    if _BY_COORDINATES.fullmatch(op.type):
        limit = shape[: tf.shape(indices)[-1]]
    elif op.type == "GatherV2":
        limit = shape[tf.cast(inputs[2], tf.int32)]
    else:
        limit = shape[op.get_attr("batch_dims") if op.type == "ResourceGather" else int(op.type == _LABELLED)]
    indices = tf.cast(indices, tf.int64)
    return tf.reduce_all((indices >= 0) & (indices < tf.cast(limit, tf.int64)))


def _shape_of(tensor: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.VariableShape(input=tensor) if tensor.dtype == tf.resource else tf.shape(tensor)
