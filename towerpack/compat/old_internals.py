"""Names that programs took from TensorFlow's private modules, and that have since moved elsewhere in it."""

import functools
import importlib

from towerpack.compat.namespace import Namespace
from towerpack.utils.extras import require

# For each module of `tensorflow.python`, the names that it has lost, each as its path in `tf.compat.v1`. 'old=path' is
# one that was also renamed.
_MOVED = {
    "framework.graph_util": "graph_util.convert_variables_to_constants",
    "framework.graph_util_impl": "graph_util.convert_variables_to_constants",
    "framework.ops": "IndexedSlices Tensor convert_to_tensor_or_indexed_slices register_tensor_conversion_function",
    "ops.array_ops": "stack unstack",
    "ops.control_flow_ops": "Assert case cond switch_case while_loop",
    "ops.random_ops": "random_crop",
    "ops.variables": "VariableV1=Variable is_variable_initialized",
    "util.nest": "is_sequence=nest.is_nested",
}


@functools.cache
def restore() -> None:
    import tensorflow as tf

    for path, names in _MOVED.items():
        module = importlib.import_module(f"tensorflow.python.{path}")
        for old, _, place in (name.rpartition("=") for name in names.split()):
            value = functools.reduce(getattr, place.split("."), tf.compat.v1)
            vars(module).setdefault(old or place.rpartition(".")[2], value)
    # This one loads its layers lazily, from a place that tf-keras no longer has.
    layers = Namespace("tf.layers", lambda: require("tf_keras.src.legacy_tf_layers.normalization"))
    vars(importlib.import_module("tensorflow.python.layers.normalization"))["normalization"] = layers
