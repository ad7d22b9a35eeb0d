"""The gradients of a float16 convolution in float32, since a CPU's float16 kernels for them take ten times as long."""

from towerpack.graph.devices import runs_on_cpu
from towerpack.rewrites.base import Rewrite
from towerpack.rewrites.single_sample import CONV_ATTRIBUTES
import tensorflow as tf

_GRADIENTS = ("Conv2DBackpropInput", "Conv2DBackpropFilter", "Conv3DBackpropInputV2", "Conv3DBackpropFilterV2")


def _in_float32(op: tf.Operation) -> list[tf.Tensor] | None:
    if op.outputs[0].dtype != tf.float16 or not runs_on_cpu(op):
        return None
    inputs = [tf.cast(tensor, tf.float32) if tensor.dtype == tf.float16 else tensor for tensor in op.inputs]
    attributes = {**op.node_def.attr, "T": tf.compat.v1.AttrValue(type=tf.float32.as_datatype_enum)}
    # Cast back to float16, so that a gradient overflows where it would on a GPU.
    return [tf.cast(op.graph.create_op(op.type, inputs, [tf.float32], attrs=attributes).outputs[0], tf.float16)]


HALF_GRADIENTS = Rewrite(
    "half_gradients",
    "gradients of float16 convolutions are computed in float32, which is faster on a CPU",
    is_for_speed=True,
    rules=dict.fromkeys(_GRADIENTS, _in_float32),
    attributes=(*CONV_ATTRIBUTES, "Tshape"),
    stage="gradients",
)
