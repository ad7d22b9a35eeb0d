"""First values that are too large for a graph, which holds at most 2 GB and is copied into the event file."""

import numpy as np

from towerpack.graph.build_context import build_context, root_graph
import tensorflow as tf

_LARGEST_CONSTANT = 1024  # bytes
_FED = "fed_first_value"


def first_value(array: np.ndarray) -> tf.Tensor:
    """A tensor for a variable to start from. Python supplies a large one when needed, so the graph stays small.

    Unlike a placeholder, this also works in a session that the user initialises. `array` must never change: on a CPU
    the variable shares its memory until the first write, which saves a copy if the variable is restored anyway.
    """
    if array.size > 1 and np.all(array == array.flat[0]):
        return tf.fill(array.shape, tf.constant(array.flat[0], array.dtype))
    if array.nbytes <= _LARGEST_CONSTANT:
        return tf.constant(array)
    with root_graph().name_scope(None), tf.device("/cpu:0"):
        tensor = tf.numpy_function(lambda: array, [], tf.as_dtype(array.dtype), name=_FED)
    tensor.set_shape(array.shape)
    fed_first_values().append(tensor)
    return tensor


def fed_first_values(graph: tf.Graph | None = None) -> list[tf.Tensor]:
    """The tensors of `first_value` that only this process can compute."""
    return build_context(graph).memo(_FED, list)
