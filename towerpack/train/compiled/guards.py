"""The checks that XLA leaves out, users' and TensorFlow's own, as conditions for a compiled step to evaluate."""

import re
from collections.abc import Sequence

from towerpack.train.compiled.slices import SLICES, slice_guard
import tensorflow as tf

_BY_ROWS = re.compile(r"Gather(V2)?|ResourceGather|ResourceScatter(?!Nd).*")
_BY_COORDINATES = re.compile(r"(Resource)?GatherNd|ScatterNd|ResourceScatterNd.*|TensorScatter.*")
_ASSERT_IN_COND = re.compile(r".*/AssertGuard(_\d+)?")
_DIVISIONS = frozenset({"Div", "FloorDiv", "TruncateDiv", "Mod", "FloorMod", "TruncateMod"})
_LABELLED = frozenset({"SparseSoftmaxCrossEntropyWithLogits", "InTopKV2"})


def is_assertion(op: tf.Operation) -> bool:
    """Whether `op` only checks its first input. `tf.debugging.Assert` builds a `tf.cond` unless its data are small."""
    is_wrapped = op.type == "If" and _ASSERT_IN_COND.fullmatch(op.name) is not None
    return is_wrapped or op.type in ("Assert", "CheckNumerics", "CheckNumericsV2")


def checks_indices(kind: str) -> bool:
    """Whether ops of this type fail on an index out of range. XLA clamps or ignores it."""
    is_lookup = _BY_ROWS.fullmatch(kind) or _BY_COORDINATES.fullmatch(kind)
    return bool(is_lookup) or kind in _LABELLED or kind.startswith(("UnsortedSegment", "ReverseSequence"))


def checks_operand(kind: str, dtype: tf.DType) -> bool:
    """Whether such an op fails on some second operands: a divisor of 0, or a negative exponent."""
    return (kind in _DIVISIONS or kind == "Pow") and dtype.is_integer


def guard(op: tf.Operation, inputs: Sequence[tf.Tensor]) -> tf.Tensor | None:
    """A scalar that is false where `op`'s own kernel would refuse `inputs`. None if it refuses nothing."""
    if is_assertion(op):
        return tf.reduce_all(inputs[0] if inputs[0].dtype == tf.bool else tf.math.is_finite(inputs[0]))
    if op.outputs and checks_operand(op.type, op.outputs[0].dtype):
        return tf.reduce_all(inputs[1] >= 0 if op.type == "Pow" else tf.not_equal(inputs[1], 0))
    if op.type in SLICES:
        return slice_guard(op, inputs)
    if not checks_indices(op.type):
        return None
    if op.type.startswith("UnsortedSegment"):  # a negative id means no segment
        return tf.reduce_all(inputs[1] < tf.cast(inputs[2], inputs[1].dtype))
    indices, shape = (inputs[0], inputs[2]) if op.type == "ScatterNd" else (inputs[1], _shape_of(inputs[0]))
    if _BY_COORDINATES.fullmatch(op.type):
        limit = shape[: tf.shape(indices)[-1]]
    elif op.type == "ReverseSequence":
        limit = shape[op.get_attr("seq_dim")] + 1
    elif op.type == "GatherV2":
        limit = shape[tf.cast(inputs[2], tf.int32)]
    else:
        limit = shape[op.get_attr("batch_dims") if op.type == "ResourceGather" else int(op.type in _LABELLED)]
    indices = tf.cast(indices, tf.int64)
    return tf.reduce_all((indices >= 0) & (indices < tf.cast(limit, tf.int64)))


def _shape_of(tensor: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.VariableShape(input=tensor) if tensor.dtype == tf.resource else tf.shape(tensor)
