"""What contrib's layers share."""

from collections.abc import Mapping
from typing import Any

from towerpack.compat.contrib.framework import model_variable
import tensorflow as tf


def layer_variable(
    name: str,
    shape: list[int],
    dtype: tf.DType,
    initializer: Any,
    regularizer: Any = None,
    trainable: bool = True,
    collections: Any = None,
) -> Any:
    """`collections` is a list, or a dict of lists by the variable's name."""
    if isinstance(collections, Mapping):
        collections = collections.get(name, collections.get("weights") if name.endswith("_weights") else None)
    return model_variable(name, shape, dtype.base_dtype, initializer, regularizer, trainable, collections)


def layer_result(outputs: tf.Tensor, scope_name: str, collections: Any, activation_fn: Any = None) -> tf.Tensor:
    if activation_fn is not None:
        outputs = activation_fn(outputs)
    if collections:
        outputs.aliases = [*getattr(outputs, "aliases", ()), scope_name.rstrip("/")]
        tf.compat.v1.add_to_collections(collections, outputs)
    return outputs


def is_channels_first(data_format: str | None) -> bool:
    if data_format not in (None, "NWC", "NCW", "NHWC", "NCHW", "NDHWC", "NCDHW"):
        raise ValueError(f"data_format is {data_format!r}; use 'NHWC' or 'NCHW', or their 1-D and 3-D forms")
    return data_format is not None and data_format.startswith("NC")


def channel_count(x: tf.Tensor, axis: int) -> int:
    count = x.shape.as_list()[axis] if x.shape.rank else None
    if count is None:
        layer = tf.compat.v1.get_variable_scope().name
        raise ValueError(f"layer {layer!r} needs to know axis {axis} of its input, of shape {x.shape}; use set_shape")
    return count


def for_each_axis(value: Any, count: int) -> list[int]:
    """`count` sizes, from one or from that many."""
    sizes = [int(size) for size in value] if hasattr(value, "__iter__") else [int(value)] * count
    if len(sizes) != count:
        raise ValueError(f"expected one size or {count} of them, not {value!r}")
    return sizes


def through_channels_last(operation: Any, x: tf.Tensor, channels_first: bool) -> tf.Tensor:
    """Few CPU kernels take channels first, and on a GPU TensorFlow's layout optimiser cancels the transposes."""
    if not channels_first:
        return operation(x)
    rank = x.shape.rank
    return tf.transpose(operation(tf.transpose(x, [0, *range(2, rank), 1])), [0, rank - 1, *range(1, rank - 1)])
