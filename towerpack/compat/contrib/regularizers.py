"""`tf.contrib.layers`' regularisers."""

from collections.abc import Callable, Sequence
from typing import Any

from towerpack import models
import tensorflow as tf

__all__ = ["apply_regularization", "l1_l2_regularizer", "l1_regularizer", "l2_regularizer", "sum_regularizer"]

_Regularizer = Callable[[Any], Any]


def l1_regularizer(scale: Any, scope: str | None = None) -> _Regularizer:
    """The function `w -> scale * sum(|w|)`."""
    return _named(models.l1_regularizer(scale), scope or "l1_regularizer")


def l2_regularizer(scale: Any, scope: str | None = None) -> _Regularizer:
    """The function `w -> scale * sum(w ** 2) / 2`."""
    return _named(models.l2_regularizer(scale), scope or "l2_regularizer")


def l1_l2_regularizer(scale_l1: Any = 1.0, scale_l2: Any = 1.0, scope: str | None = None) -> _Regularizer:
    return sum_regularizer([l1_regularizer(scale_l1), l2_regularizer(scale_l2)], scope or "l1_l2_regularizer")


def sum_regularizer(regularizer_list: Sequence[_Regularizer | None], scope: str | None = None) -> _Regularizer:
    parts = [regularizer for regularizer in regularizer_list if regularizer is not None]
    return _named(lambda weights: _total([part(weights) for part in parts]), scope or "sum_regularizer")


def apply_regularization(regularizer: _Regularizer, weights_list: Sequence[Any] | None = None) -> tf.Tensor:
    """The sum of `regularizer` over the weights, by default the WEIGHTS collection. It is collected as a loss too."""
    keys = tf.compat.v1.GraphKeys
    weights_list = weights_list or tf.compat.v1.get_collection(keys.WEIGHTS)
    if not weights_list:
        raise ValueError("apply_regularization has no weights; pass weights_list=tf.trainable_variables()")
    total = _named(lambda weights: _total([regularizer(one) for one in weights]), "get_regularization_penalty")
    penalty = total(weights_list)
    tf.compat.v1.add_to_collection(keys.REGULARIZATION_LOSSES, penalty)
    return penalty


def _total(costs: Sequence[Any]) -> tf.Tensor:
    return tf.add_n([cost for cost in costs if cost is not None] or [tf.constant(0.0)])


def _named(regularizer: _Regularizer, default_name: str) -> _Regularizer:
    def regularize(weights: Any, name: str | None = None) -> tf.Tensor:
        with tf.compat.v1.name_scope(name or default_name) as scope:
            return tf.identity(regularizer(weights), name=scope)

    return regularize
