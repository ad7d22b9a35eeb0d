"""What gradient processors and optimizers share. A gradient is a tensor, a `tf.IndexedSlices` or None."""

from collections.abc import Callable, Iterable
from typing import Any

from towerpack.graph.variables import replica_prefix
from towerpack.utils import logger
from towerpack.utils.names import list_names
import tensorflow as tf

GradsAndVars = list[tuple[Any, tf.Variable]]


def merge_rows(grad: Any) -> Any:
    """A sparse gradient with its repeated rows summed, so that norms and clipping see the true values."""
    if not isinstance(grad, tf.IndexedSlices):
        return grad
    rows, positions = tf.unique(grad.indices)
    return tf.IndexedSlices(tf.math.unsorted_segment_sum(grad.values, positions, tf.size(rows)), rows, grad.dense_shape)


def map_values(grad: Any, func: Callable[[tf.Tensor], tf.Tensor]) -> Any:
    if isinstance(grad, tf.IndexedSlices):
        return tf.IndexedSlices(func(grad.values), grad.indices, grad.dense_shape)
    return None if grad is None else func(grad)


def are_of_replica(grads: GradsAndVars) -> bool:
    """Whether these are a replica's variables. Callers then skip messages that the main tower has given already."""
    return any(replica_prefix(variable) for _, variable in grads)


def without_missing(grads: GradsAndVars, verbose: bool = True) -> GradsAndVars:
    """The pairs that have a gradient. With `verbose`, the log names the others."""
    missing = [variable.op.name for grad, variable in grads if grad is None]
    if missing and verbose and not are_of_replica(grads):
        logger.warning(f"The cost has no gradient for {list_names(missing)}.")
    return [(grad, variable) for grad, variable in grads if grad is not None]


def gradients_to_apply(optimizer_name: str, grads: Iterable[tuple[Any, tf.Variable]]) -> GradsAndVars:
    present = without_missing(list(grads))
    if not present:
        raise ValueError(f"{optimizer_name} got no gradients; the cost must depend on a trainable variable")
    return present


def counting_step(update: Any, global_step: tf.Variable | None, name: str | None) -> tf.Operation:
    """What `apply_gradients` returns: `update`, and then adding 1 to `global_step` if there is one."""
    with tf.control_dependencies([update]):
        return tf.group(update if global_step is None else global_step.assign_add(1, read_value=False), name=name)
