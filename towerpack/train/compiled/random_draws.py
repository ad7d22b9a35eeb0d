"""Stateless random ops that give the same numbers under XLA as outside it."""

from collections.abc import Sequence

import tensorflow as tf

_PHILOX, _AUTOMATIC = 1, 3  # TensorFlow's own kernels take Philox for both; XLA may not
_BITS, _UNIFORM = "StatelessRandomUniformFullIntV2", "StatelessRandomUniformV2"


def draws_alike(op: tf.Operation) -> bool:
    """Whether `op` is part of a draw that `redraw` can repeat exactly."""
    if op.type == "StatelessRandomGetKeyCounter":
        return True
    return is_redrawn(op) and tf.get_static_value(op.inputs[3]) in (_PHILOX, _AUTOMATIC)


def is_redrawn(op: tf.Operation) -> bool:
    return op.type in (_BITS, _UNIFORM) and op.outputs[0].dtype in (tf.uint32, tf.float32)


def redraw(op: tf.Operation, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
    """XLA makes a float from a draw's high bits, and TensorFlow from its low ones."""
    shape, key, counter, _ = inputs
    bits = tf.raw_ops.StatelessRandomUniformFullIntV2(
        shape=shape, key=key, counter=counter, alg=_PHILOX, dtype=tf.uint32
    )
    return bits if op.type == _BITS else tf.bitcast(bits & 0x7FFFFF | 0x3F800000, tf.float32) - 1
