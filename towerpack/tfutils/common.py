"""The global step, session defaults and finding tensors by name."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from towerpack.tfutils.graph_notes import root_graph
from towerpack.utils.names import suggest
import tensorflow as tf

__all__ = [
    "get_default_sess_config",
    "get_global_step_value",
    "get_global_step_var",
    "get_op_or_tensor_by_name",
    "get_op_tensor_name",
    "get_tensors_by_names",
    "get_tf_version_tuple",
]


def get_default_sess_config(mem_fraction: float = 0.99) -> tf.compat.v1.ConfigProto:
    """towerpack's session settings; `mem_fraction` caps the share of each GPU's memory."""
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    config.gpu_options.per_process_gpu_memory_fraction = mem_fraction
    config.gpu_options.allow_growth = True
    # It reorders sums according to what is fetched, so asking for a summary would change the weights.
    rewrites = config.graph_options.rewrite_options
    rewrites.arithmetic_optimization = rewrites.OFF
    return config


def get_global_step_var() -> tf.Variable:
    """The int64 variable that counts finished steps, shared by all towers."""
    graph = root_graph()
    step = tf.compat.v1.train.get_global_step(graph)
    if step is not None:
        return step
    keys = tf.compat.v1.GraphKeys
    return root_variable("global_step", 0, tf.int64, [keys.GLOBAL_VARIABLES, keys.GLOBAL_STEP])


def root_variable(name: str, value: Any, dtype: tf.DType, collections: list[str]) -> tf.Variable:
    """A non-trainable CPU variable whose name no scope, getter or tower affects."""
    graph = root_graph()
    with graph.as_default(), graph.name_scope(None), graph.control_dependencies(None):  # noqa: SIM117
        with graph.device(None), graph.device("/cpu:0"):
            return tf.compat.v1.Variable(
                value, name=name, dtype=dtype, trainable=False, collections=collections, use_resource=True
            )


def assign_value(session: tf.compat.v1.Session, variable: tf.Variable, value: Any) -> None:
    """Set a variable without adding an op to the graph."""
    # A copy, since the variable may go on using the array that is fed.
    session.run(variable.initializer, {variable.initializer.inputs[1]: np.array(value)})


def get_global_step_value() -> int:
    """The global step, read through the default session."""
    return int(tf.compat.v1.get_default_session().run(get_global_step_var()))


def get_op_tensor_name(name: str) -> tuple[str, str]:
    """('x', 'x:0'), from either."""
    op_name, colon, index = name.rpartition(":")
    return (op_name, name) if colon and index.isdigit() else (name, f"{name}:0")


def find_element(graph: tf.Graph, name: str) -> tf.Tensor | tf.Operation | None:
    try:
        return graph.as_graph_element(name)
    except (KeyError, ValueError):
        return None


def get_op_or_tensor_by_name(name: str | Iterable[str]) -> Any:
    """The default graph's op 'x' or tensor 'x:0'; a list for a list."""
    if not isinstance(name, str):
        return [get_op_or_tensor_by_name(one) for one in name]
    graph = tf.compat.v1.get_default_graph()
    found = find_element(graph, name)
    if found is None:
        known = (op.name for op in graph.get_operations())
        raise KeyError(f"the graph has nothing named {name!r}; {suggest(get_op_tensor_name(name)[0], known)}")
    return found


def get_tensors_by_names(names: Iterable[str]) -> list[tf.Tensor]:
    """The default graph's tensors; ':0' may be left out."""
    return [get_op_or_tensor_by_name(get_op_tensor_name(name)[1]) for name in names]


def get_tf_version_tuple() -> tuple[int, int]:
    """TensorFlow's (major, minor) version."""
    major, minor = tf.__version__.split(".")[:2]
    return int(major), int(minor)
