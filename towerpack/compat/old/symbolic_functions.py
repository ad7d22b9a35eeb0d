"""Small graph functions that Tensorpack dropped."""

import math
from typing import Any

import tensorflow as tf

__all__ = [
    "batch_flatten",
    "flatten",
    "get_scalar_var",
    "huber_loss",
    "prediction_incorrect",
    "print_stat",
    "psnr",
    "rms",
]


def prediction_incorrect(logits: Any, label: Any, topk: int = 1, name: str = "incorrect_vector") -> tf.Tensor:
    """float32 [N]: 1 where the label is not among the `topk` largest of logits [N, classes]."""
    with tf.name_scope("prediction_incorrect"):
        is_wrong = tf.logical_not(tf.math.in_top_k(label, tf.cast(logits, tf.float32), topk))
    return tf.cast(is_wrong, tf.float32, name=name)


def flatten(x: Any) -> tf.Tensor:
    return tf.reshape(x, [-1])


def batch_flatten(x: Any) -> tf.Tensor:
    """[N, ...] -> [N, features]."""
    x = tf.convert_to_tensor(x)
    features = x.shape[1:].num_elements()
    return tf.reshape(x, [tf.shape(x)[0], -1] if features is None else [-1, features])


def huber_loss(x: Any, delta: float = 1, name: str = "huber_loss") -> tf.Tensor:
    """For each element, `x ** 2 / 2` up to `delta`, and linear beyond."""
    with tf.name_scope("huber"):
        size = tf.abs(x)
        is_small, small, large = size < delta, tf.square(x) / 2, delta * (size - delta / 2)
    return tf.where(is_small, small, large, name=name)


def get_scalar_var(name: str, init_value: float, summary: bool = False, trainable: bool = False) -> tf.Variable:
    """A float32 variable, such as a learning rate."""
    initializer = tf.compat.v1.constant_initializer(init_value)
    variable = tf.compat.v1.get_variable(name, [], initializer=initializer, trainable=trainable)
    if summary:
        tf.compat.v1.summary.scalar(f"{name}-summary", variable)
    return variable


def rms(x: Any, name: str | None = None) -> tf.Tensor:
    """The root of the mean square."""
    return tf.sqrt(tf.reduce_mean(tf.square(x)), name=name or f"{x.op.name}/rms")


def psnr(prediction: Any, ground_truth: Any, maxp: float | None = None, name: str = "psnr") -> tf.Tensor:
    """The peak signal-to-noise ratio in dB; `maxp` is the largest possible value, by default 1."""
    with tf.name_scope("decibels"):
        noise = 10 / math.log(10) * tf.math.log(tf.reduce_mean(tf.square(prediction - ground_truth)))
    return tf.subtract(tf.cast(20 * math.log10(maxp or 1), noise.dtype), noise, name=name)


def print_stat(x: tf.Tensor, message: str | None = None) -> tf.Tensor:
    """`x`, which prints its shape, mean, root mean square and first values when it is computed."""
    with tf.control_dependencies([tf.print(message or x.op.name, tf.shape(x), tf.reduce_mean(x), rms(x), x)]):
        return tf.identity(x)
