"""A way round oneDNN's slow convolution of one sample.

For a float32 batch of one, TensorFlow asks oneDNN for a filter layout that some CPUs have only reference code for,
about 70 times slower. A 3-D convolution of depth 1 gives the same result without that request. Predictors therefore
keep a copy of their ops that convolves so, and leave the model's own ops, which get exported, as they are.
"""

import functools
import timeit
from collections.abc import Sequence

import numpy as np

from towerpack.tfutils.common import get_default_sess_config
from towerpack.tfutils.graph_walk import needed_ops
import tensorflow as tf


def copy_with_3d_convolutions(feeds: Sequence[tf.Tensor], fetches: Sequence[tf.Tensor]) -> list[tf.Tensor] | None:
    """Tensors equal to `fetches`, on the same feeds and variables; None if there is nothing to replace."""
    graph, needed = fetches[0].graph, needed_ops(fetches, feeds)
    # Ops in TensorFlow 1's control flow cannot be copied one by one.
    if graph.finalized or not any(map(_is_affected, needed)) or any(op.type == "Switch" for op in needed):
        return None
    fed = {tensor.name for tensor in feeds}
    tensors: dict[str, tf.Tensor] = {}
    ops: dict[tf.Operation, tf.Operation] = {}
    with graph.as_default(), graph.name_scope("single_sample"), graph.control_dependencies(None), graph.device(None):
        for op in filter(needed.__contains__, graph.get_operations()):
            follows_copy = any(t.name in tensors for t in op.inputs) or any(c in ops for c in op.control_inputs)
            if not (follows_copy or _is_affected(op)):
                continue
            inputs = [tensors.get(tensor.name, tensor) for tensor in op.inputs]
            with graph.device(op.device), graph.control_dependencies([ops.get(c, c) for c in op.control_inputs]):
                ops[op] = _in_3d(op, *inputs).op if _is_affected(op) else _copy(op, inputs)
            for old, new in zip(op.outputs, ops[op].outputs, strict=True):
                if old.name not in fed:
                    tensors[old.name] = new
    return [tensors.get(tensor.name, tensor) for tensor in fetches]


def needs_3d_convolutions(session: tf.compat.v1.Session) -> bool:
    return all(device.device_type == "CPU" for device in session.list_devices()) and _single_sample_is_slow()


def _is_affected(op: tf.Operation) -> bool:
    if op.type != "Conv2D" or "GPU" in op.device or op.inputs[0].shape.rank != 4 or op.inputs[1].shape.rank != 4:
        return False
    x, kernel = op.inputs
    is_grouped = x.shape[op.get_attr("data_format").index(b"C")] != kernel.shape[2]
    return x.dtype == tf.float32 and x.shape[0] in (None, 1) and set(op.get_attr("dilations")) == {1} and not is_grouped


def _in_3d(op: tf.Operation, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    layout, padding = op.get_attr("data_format").decode(), op.get_attr("padding").decode()
    if padding == "EXPLICIT":
        x, padding = tf.pad(x, np.reshape(op.get_attr("explicit_paddings"), [4, 2])), "VALID"
    depth, strides = layout.index("H"), op.get_attr("strides")
    strides.insert(depth, 1)
    y = tf.nn.conv3d(tf.expand_dims(x, depth), tf.expand_dims(kernel, 0), strides, padding, layout.replace("H", "DH"))
    return tf.squeeze(y, depth)


def _copy(op: tf.Operation, inputs: list[tf.Tensor]) -> tf.Operation:
    dtypes = [tensor.dtype for tensor in op.outputs]
    return op.graph.create_op(op.type, inputs, dtypes, name=op.name, attrs=dict(op.node_def.attr), op_def=op.op_def)


@functools.cache
def _single_sample_is_slow() -> bool:
    """Timed, since it depends on the CPU and on TensorFlow's build. The gap is too wide for noise to decide."""
    with tf.Graph().as_default(), tf.device("/cpu:0"):
        feeds = {
            tf.compat.v1.placeholder(tf.float32, shape): np.ones(shape, np.float32)
            for shape in ([1, 12, 12, 32], [3, 3, 32, 32])
        }
        x, kernel = feeds
        plain = tf.nn.conv2d(x, kernel, 1, "SAME")
        with tf.compat.v1.Session(config=get_default_sess_config()) as session:
            in_2d, in_3d = (
                min(timeit.repeat(functools.partial(session.run, y, feeds), number=1, repeat=5))
                for y in (plain, _in_3d(plain.op, x, kernel))
            )
    return in_2d > 5 * in_3d
