"""Variables that belong to no tower, and the names and collections of those that do."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from towerpack.graph.build_context import root_graph
from towerpack.graph.private_api import without_numerics_checks
import tensorflow as tf

_REPLICA_PREFIX = re.compile(r"^tower\d+/")


def get_global_step_var() -> tf.Variable:
    """The int64 variable that counts finished steps, shared by all towers."""
    graph = root_graph()
    step = tf.compat.v1.train.get_global_step(graph)
    if step is not None:
        return step
    keys = tf.compat.v1.GraphKeys
    return root_variable("global_step", 0, tf.int64, [keys.GLOBAL_VARIABLES, keys.GLOBAL_STEP])


def root_variable(name: str, value: Any, dtype: tf.DType, collections: list[str] | None = None) -> tf.Variable:
    """A non-trainable CPU variable whose name no scope, getter or tower affects; by default a global one."""
    graph = root_graph()
    with graph.as_default(), graph.name_scope(None), graph.control_dependencies(None):  # noqa: SIM117
        with graph.device(None), graph.device("/cpu:0"):
            return tf.compat.v1.Variable(
                value, name=name, dtype=dtype, trainable=False, collections=collections, use_resource=True
            )


def zeros_variable(name: str, shape: Iterable[int], dtype: tf.DType, device: str) -> tf.Variable:
    """An untrainable variable whose name no scope affects."""
    with tf.init_scope(), tf.compat.v1.get_default_graph().name_scope(None), tf.device(device):
        return tf.compat.v1.Variable(lambda: tf.zeros(shape, dtype), name=name, trainable=False, use_resource=True)


def assign_values(session: tf.compat.v1.Session, pairs: Iterable[tuple[tf.Variable, Any]]) -> None:
    """Assign by feeding each variable's initializer, which adds no ops and so works in a finalized graph."""
    pending = [(*_assign_op(variable), value) for variable, value in pairs]
    while pending:
        ops, feeds, later = [], {}, []
        for op, feed, value in pending:
            if feed.name in feeds:  # variables that share an initial value share a feed, so each needs a call
                later.append((op, feed, value))
            else:
                ops.append(op)
                feeds[feed.name] = np.array(value)  # a copy, or the variable may go on sharing the caller's memory
        session.run(ops, feeds)
        pending = later


def _assign_op(variable: tf.Variable) -> tuple[tf.Operation, tf.Tensor]:
    op = variable.initializer
    if getattr(op, "type", None) in ("AssignVariableOp", "Assign"):
        feed = op.inputs[1]
        if op.graph.is_feedable(feed) and variable.shape.is_subtype_of(feed.shape):
            return op, feed
    with variable.graph.as_default(), tf.name_scope("load"), tf.control_dependencies(None):
        feed = tf.compat.v1.placeholder(variable.dtype.base_dtype, variable.shape)
        return tf.group(variable.assign(feed, read_value=False)), feed


def without_replica_prefix(name: str) -> str:
    """'conv0/W' for 'tower1/conv0/W': the name that a variable has in the main tower."""
    return _REPLICA_PREFIX.sub("", name)


def replica_prefix(variable: tf.Variable) -> str:
    """'tower1/' for that tower's copy of a variable; '' for the original."""
    return variable.op.name.removesuffix(without_replica_prefix(variable.op.name))


def underlying_variable(value: Any, name: str) -> tf.Variable | None:
    """The variable behind `value`, which `get_variable` returned for the full `name` and a getter may have remapped."""
    if isinstance(value, tf.Variable):
        return value
    return next((variable for variable in tf.compat.v1.global_variables() if variable.op.name == name), None)


def add_model_variable(variable: tf.Variable | None) -> None:
    """List an untrainable variable in MODEL_VARIABLES, once, unless it is a replica's copy."""
    if variable is None or without_replica_prefix(variable.name) != variable.name:
        return
    listed = tf.compat.v1.get_collection_ref(tf.compat.v1.GraphKeys.MODEL_VARIABLES)
    if not any(other is variable for other in listed):
        listed.append(variable)


def making_unchecked_variables() -> AbstractContextManager[None]:
    """Make variables without `enable_check_numerics`, which replaces their reads so that a Saver refuses them."""

    def create_unchecked(create: Callable[..., tf.Variable], **kwargs: Any) -> tf.Variable:
        with without_numerics_checks():
            return create(**kwargs)

    return tf.variable_creator_scope(create_unchecked)


@contextmanager
def noting_new_variables(names: set[str]) -> Iterator[None]:
    """Add to `names` the global variables that the block makes."""
    before = set(map(id, tf.compat.v1.global_variables()))
    yield
    names.update(variable.op.name for variable in tf.compat.v1.global_variables() if id(variable) not in before)
