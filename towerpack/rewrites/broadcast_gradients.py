"""The gradient of an element-wise op on a GPU, without the reshape that changes nothing.

TensorFlow turns convolutions into NCHW, and would transpose each residual sum's gradient back for that reshape.
Grappler's arithmetic optimisation removes most of them, but is off so that runs repeat.
"""

from towerpack.graph.devices import runs_on_cpu
from towerpack.rewrites.base import Rewrite
import tensorflow as tf


def _without_reshape(op: tf.Operation) -> list[tf.Tensor] | None:
    """Skip the Reshape after a `keep_dims` sum over the broadcast axes, which has the operand's shape already."""
    total, shape = op.inputs
    if total.op.type != "Sum" or not total.op.get_attr("keep_dims") or runs_on_cpu(op):
        return None
    axes = total.op.inputs[1]
    if axes.op.type != "BroadcastGradientArgs" or axes.op.inputs[axes.value_index] is not shape:
        return None
    return [total] if total.shape.rank in (4, 5) and shape.shape == [total.shape.rank] else None


BROADCAST_GRADIENTS = Rewrite(
    "broadcast_gradients",
    "the gradients of element-wise ops skip a reshape, and so stay in the GPU's layout",
    is_for_speed=True,
    rules={"Reshape": _without_reshape},
    attributes=("T", "Tshape"),
    stage="gradients",
)
