"""The parts of `tf.contrib` that have moved into TensorFlow itself, unchanged."""

from typing import Any

import tensorflow as tf

_v1 = tf.compat.v1

#: For each module of contrib that moved as a whole, the module that replaces it.
MODULES = {
    "autograph": _v1.autograph,
    "data": _v1.data.experimental,
    "distributions": _v1.distributions,
    "linalg": _v1.linalg,
    "lite": _v1.lite,
    "signal": _v1.signal,
}
#: For other modules of contrib, the single names that TensorFlow still has.
NAMES: dict[str, dict[str, Any]] = {
    "eager": {"custom_gradient": tf.custom_gradient, "py_func": tf.py_function},
    "framework": {
        "argsort": tf.argsort,
        "create_global_step": _v1.train.create_global_step,
        "init_from_checkpoint": _v1.train.init_from_checkpoint,
        "is_tensor": tf.is_tensor,
        "list_variables": tf.train.list_variables,
        "load_checkpoint": tf.train.load_checkpoint,
        "load_variable": tf.train.load_variable,
        "smart_cond": tf.__internal__.smart_cond.smart_cond,
        "sort": tf.sort,
    },
    "lookup": {
        "HashTable": _v1.lookup.StaticHashTable,
        "KeyValueTensorInitializer": tf.lookup.KeyValueTensorInitializer,
        "TextFileIndex": tf.lookup.TextFileIndex,
        "TextFileInitializer": tf.lookup.TextFileInitializer,
    },
    "training": {"checkpoints_iterator": tf.train.checkpoints_iterator},
    "util": {
        "constant_value": tf.get_static_value,
        "make_ndarray": tf.make_ndarray,
        "make_tensor_proto": tf.make_tensor_proto,
    },
}
