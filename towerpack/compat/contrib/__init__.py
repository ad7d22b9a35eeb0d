"""The part of `tf.contrib` that programs built on Tensorpack use, with its defaults and variable names."""

from types import ModuleType
from typing import Any

from towerpack.compat.contrib import framework, initializers, layers, normalization, regularizers
from towerpack.compat.namespace import Namespace
import tensorflow as tf


def make_contrib(rnn_cell: ModuleType) -> Namespace:
    v1 = tf.compat.v1
    all_layers = _names(layers, normalization, initializers, regularizers)
    parts = {
        "layers": all_layers | _source_folders("layers", all_layers, "layers", ["initializers", "regularizers"]),
        "framework": _names(framework) | _source_folders("framework", _names(framework), "ops", ["variables"]),
        "slim": all_layers | _names(framework),
        "eager": {"custom_gradient": tf.custom_gradient},
    }
    return Namespace(
        "tf.contrib",
        rnn=Namespace(
            "tf.contrib.rnn",
            lambda: rnn_cell,
            static_rnn=v1.nn.static_rnn,
            static_bidirectional_rnn=v1.nn.static_bidirectional_rnn,
        ),
        signal=Namespace("tf.contrib.signal", lambda: v1.signal),
        **{name: Namespace(f"tf.contrib.{name}", **members) for name, members in parts.items()},
    )


def _names(*modules: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for module in modules for name in module.__all__}


def _source_folders(part: str, members: dict[str, Any], folder: str, files: list[str]) -> dict[str, Any]:
    """Programs also import by the source's path, as in `tf.contrib.layers.python.layers.initializers`."""
    python = f"tf.contrib.{part}.python"
    inner = {file: Namespace(f"{python}.{folder}.{file}", **members) for file in (folder, *files)}
    return {"python": Namespace(python, **{folder: Namespace(f"{python}.{folder}", **members, **inner)})}
