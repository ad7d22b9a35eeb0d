"""Work round what TensorFlow's CPU kernels lack, and leave GPU graphs native."""

from collections.abc import Callable

from towerpack.graph.devices import current_gpu
import tensorflow as tf

_SELECTIONS = frozenset({"CropAndResize", "DynamicPartition", "GatherNd", "GatherV2"})


def building_for_gpu() -> bool:
    """Whether an op made now is placed on a GPU, explicitly or by default."""
    return current_gpu() is not None


def in_supported_layout(op: Callable[[tf.Tensor, str], tf.Tensor], x: tf.Tensor, layout: str) -> tf.Tensor:
    """`op(x, layout)`, but through NHWC on a CPU, where NCHW needs oneDNN and works for only some dtypes.

    oneDNN also fails on an empty batch. So if the rows of `x` were selected in the graph, as a detector's regions are,
    an empty batch is padded with one row of zeros, which is cut from the result.
    """
    is_selection = _may_have_no_rows(x)
    if (layout == "NHWC" and not is_selection) or building_for_gpu():
        return op(x, layout)
    if is_selection:
        rows = tf.shape(x)[0]
        x = _shaped_as(x, tf.pad(x, [[0, tf.maximum(1 - rows, 0)], [0, 0], [0, 0], [0, 0]]))
    y = op(x, layout) if layout == "NHWC" else tf.transpose(op(tf.transpose(x, [0, 2, 3, 1]), "NHWC"), [0, 3, 1, 2])
    return _shaped_as(y, tf.slice(y, [0, 0, 0, 0], [rows, -1, -1, -1])) if is_selection else y


def _shaped_as(old: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
    new.set_shape([None, *old.shape[1:]])
    return new


def _may_have_no_rows(x: tf.Tensor) -> bool:
    """Whether the rows of `x` were selected in the graph, and the model has not added any since."""
    pending = [x] if tf.is_symbolic_tensor(x) and x.shape[0] is None else []
    while pending:
        op = pending[0].op
        if op.type in _SELECTIONS:
            return True
        paddings = tf.get_static_value(op.inputs[1]) if op.type == "Pad" else None
        if op.type == "Merge" or (paddings is not None and paddings[0].any()):
            return False
        pending = [one for one in op.inputs if one.shape.rank != 0 and not one.shape[:1].is_fully_defined()]
    return False
