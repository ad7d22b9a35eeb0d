"""Work round what TensorFlow's CPU kernels lack, and leave GPU graphs native."""

from collections.abc import Callable

import tensorflow as tf


def building_for_gpu() -> bool:
    """Whether an op made now is placed on a GPU, explicitly or by default."""
    # A throwaway op is the public way to ask the device scopes, which may be functions. It never runs.
    device_type = tf.DeviceSpec.from_string(tf.no_op(name="device_probe").device).device_type
    return device_type == "GPU" if device_type else bool(tf.config.get_visible_devices("GPU"))


def in_supported_layout(op: Callable[[tf.Tensor, str], tf.Tensor], x: tf.Tensor, layout: str) -> tf.Tensor:
    """`op(x, layout)`, but through NHWC on a CPU, where NCHW needs oneDNN and works for only some dtypes."""
    if layout == "NHWC" or building_for_gpu():
        return op(x, layout)
    return tf.transpose(op(tf.transpose(x, [0, 2, 3, 1]), "NHWC"), [0, 3, 1, 2])
