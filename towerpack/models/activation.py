"""What follows the product in a convolution or a dense layer, and the old keywords that those layers share."""

import functools
import inspect
from typing import Any

from towerpack.models.regularize import as_regularizer
import tensorflow as tf


def _from_nl(nl: Any) -> Any:
    """An `nl=` function may insist on a `name` argument, which `activation=` does not pass."""
    try:
        name = inspect.signature(nl).parameters.get("name")
    except (TypeError, ValueError):
        return nl
    return functools.partial(nl, name=None) if name and name.default is name.empty else nl


OLD_KEYWORDS: dict[str, Any] = {
    "nl": ("activation", _from_nl),
    "W_init": "kernel_initializer",
    "b_init": "bias_initializer",
}


def activate(x: tf.Tensor, activation: Any, activity_regularizer: Any) -> tf.Tensor:
    """Apply `activation`, a function or a Keras name, and collect the result's regularisation loss per sample."""
    if isinstance(activation, str):
        activation = tf.keras.activations.get(activation)
    if activation is not None:
        x = activation(x)
    if activity_regularizer is not None:
        with tf.compat.v1.name_scope("ActivityRegularizer"):
            wide = tf.cast(x, tf.float32) if x.dtype.size < 4 else x
            loss = as_regularizer(activity_regularizer)(wide)
            if loss is not None:
                loss = tf.math.divide_no_nan(loss, tf.cast(tf.shape(x)[0], wide.dtype))
                tf.compat.v1.add_to_collection(tf.compat.v1.GraphKeys.REGULARIZATION_LOSSES, loss)
    return x
