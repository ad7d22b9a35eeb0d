"""The gradients of a ReLU and a bias before a max pooling, computed on the smaller, pooled tensor."""

from towerpack.graph.private_api import copy_op
from towerpack.rewrites.base import Rewrite
import tensorflow as tf


def _relu_before_unpooling(op: tf.Operation) -> list[tf.Tensor] | None:
    """A window's gradient passes a ReLU exactly when its maximum is positive, so mask the small tensor."""
    unpooling = op.inputs[0].op
    if unpooling.type != "MaxPoolGrad" or _origin(unpooling.inputs[0]) is not op.inputs[1]:
        return None
    x, pooled, dy = unpooling.inputs
    return copy_op(unpooling, [x, pooled, tf.raw_ops.ReluGrad(gradients=dy, features=pooled)]).outputs


def _origin(tensor: tf.Tensor) -> tf.Tensor:
    """`tensor` before any Identity ops, which layers add to name their outputs."""
    return _origin(tensor.op.inputs[0]) if tensor.op.type == "Identity" else tensor


def _bias_before_unpooling(op: tf.Operation) -> list[tf.Tensor] | None:
    """Unpooling only moves gradients within a channel, so the small tensor has the same sums."""
    unpooling, layout = op.inputs[0].op, op.get_attr("data_format")
    if unpooling.type != "MaxPoolGrad" or unpooling.get_attr("data_format") != layout:
        return None
    if unpooling.get_attr("ksize")[layout.index(b"C")] != 1:
        return None
    return [tf.raw_ops.BiasAddGrad(out_backprop=unpooling.inputs[2], data_format=layout)]


POOLED_GRADIENTS = Rewrite(
    "pooled_gradients",
    "gradients before a max pooling are computed on the pooled tensor",
    is_for_speed=True,
    rules={"ReluGrad": _relu_before_unpooling, "BiasAddGrad": _bias_before_unpooling},
    attributes=("T", "data_format"),
    stage="gradients",
)
