"""The global step, session defaults and finding tensors by name."""

from collections.abc import Iterable
from typing import Any

from towerpack.graph.session_config import get_default_sess_config
from towerpack.graph.variables import get_global_step_var
from towerpack.graph.walk import find_element, get_op_tensor_name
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


def get_global_step_value() -> int:
    """The global step, read through the default session."""
    return int(tf.compat.v1.get_default_session().run(get_global_step_var()))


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
