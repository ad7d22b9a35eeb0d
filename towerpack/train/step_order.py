"""Ordering a step, so that everything in it sees the weights from before the update."""

from collections.abc import Iterable
from typing import Any

from towerpack.tfutils.graph_walk import needed_ops
from towerpack.tfutils.private_api import is_conditional
import tensorflow as tf


def before_update(costs: Iterable[tf.Tensor], gradients: Iterable[Any]) -> tf.Operation:
    """An op for updates to wait for: the costs, the gradients, and every other read of a variable so far.

    Without the costs, an assertion that guards one would never run. Without the reads, a summary of a weight would
    show the old or the new value by chance.
    """
    parts = [*costs, *(getattr(gradient, "values", gradient) for gradient in gradients)]
    covered = needed_ops(parts)
    reads = [
        op
        for op in tf.compat.v1.get_default_graph().get_operations()
        if op.type == "ReadVariableOp" and op not in covered and _is_plain_read(op)
    ]
    return tf.group(parts, reads, name="before_update")


def _is_plain_read(op: tf.Operation) -> bool:
    is_used = bool(op.outputs[0].consumers())
    return is_used and op.inputs[0].op.type == "VarHandleOp" and not op.control_inputs and not is_conditional(op)


def with_update_ops(updates: Iterable[tf.Operation]) -> tf.Operation:
    """The weight updates together with UPDATE_OPS, which no choice of callbacks should be able to drop."""
    return tf.group(list(updates), tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.UPDATE_OPS), name="train_op")
