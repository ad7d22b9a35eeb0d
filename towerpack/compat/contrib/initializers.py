"""`tf.contrib.layers`' initializers."""

from typing import Any

import tensorflow as tf

__all__ = ["variance_scaling_initializer", "xavier_initializer", "xavier_initializer_conv2d"]

_MODES = ("FAN_IN", "FAN_OUT", "FAN_AVG")
# To make up for truncation, contrib multiplied the variance by 1.3, whereas TensorFlow divides the deviation by about
# 0.88. This factor on the scale turns TensorFlow's correction into contrib's.
_TRUNCATION = 1.3 * 0.87962566103423978**2


def variance_scaling_initializer(
    factor: float = 2.0, mode: str = "FAN_IN", uniform: bool = False, seed: int | None = None, dtype: Any = tf.float32
) -> Any:
    """Values of variance `factor / fan`, from a uniform or a truncated normal distribution."""
    if mode not in _MODES:
        raise TypeError(f"mode is {mode!r}; use one of {_MODES}")
    if factor == 0:  # TensorFlow's own refuses it
        return tf.compat.v1.zeros_initializer(dtype)
    scale, distribution = (factor, "uniform") if uniform else (factor * _TRUNCATION, "truncated_normal")
    return tf.compat.v1.variance_scaling_initializer(scale, mode.lower(), distribution, seed, dtype)


def xavier_initializer(uniform: bool = True, seed: int | None = None, dtype: Any = tf.float32) -> Any:
    return variance_scaling_initializer(1.0, "FAN_AVG", uniform, seed, dtype)


xavier_initializer_conv2d = xavier_initializer
