"""Older layers, and the helpers with which Tensorpack and its users wrote layers."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from towerpack.graph.variables import add_model_variable
from towerpack.models import layer_register
from towerpack.models.registry import registered_layers, resolve_training
from towerpack.models.variables import layer_output
from towerpack.tfutils.tower import get_current_tower_context
from towerpack.tfutils.varreplace import custom_getter_scope
from towerpack.utils.argtools import aliases, get_data_format
from towerpack.utils.extras import require
import tensorflow as tf

__all__ = [
    "BatchRenorm",
    "LeakyReLU",
    "StaticDynamicAxis",
    "StaticDynamicShape",
    "convert_to_tflayer_args",
    "get_registered_layer",
    "rename_get_variable",
    "rename_tflayer_get_variable",
]

_Function = Callable[..., Any]
_COMMON_KEYWORDS: dict[str, Any] = {
    "nl": ("activation", lambda nl: lambda x, name=None: nl(x, name="output")),
    "W_init": "kernel_initializer",
    "b_init": "bias_initializer",
}


@layer_register(use_scope=None)
def LeakyReLU(x: tf.Tensor, alpha: float, name: str | None = "output") -> tf.Tensor:
    return tf.maximum(x, alpha * x, name=name or "output")


@layer_register()
@aliases(use_bias="center", use_scale="scale", gamma_init="gamma_initializer", decay="momentum")
def BatchRenorm(
    x: tf.Tensor,
    rmax: Any,
    dmax: Any,
    *,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    gamma_initializer: Any = None,
    data_format: str = "channels_last",
) -> tf.Tensor:
    """Batch renormalisation, whose corrections of the spread and the mean are limited to `rmax` and `dmax`."""
    scope, updates = tf.compat.v1.get_variable_scope(), tf.compat.v1.get_collection_ref("update_ops")
    layer = require("tf_keras.src.legacy_tf_layers.normalization").BatchNormalization(
        axis=1 if get_data_format(data_format) == "channels_first" else -1,
        momentum=momentum,
        epsilon=epsilon,
        center=center,
        scale=scale,
        gamma_initializer=gamma_initializer or "ones",
        renorm=True,
        renorm_clipping={"rmin": 1 / rmax, "rmax": rmax, "dmax": dmax},
        _scope=scope,
        _reuse=scope.reuse,
    )
    tower, earlier_updates = get_current_tower_context(), len(updates)
    y = layer(x, training=resolve_training(None))
    if tower is not None and tower.is_main_training_tower:
        for variable in layer.non_trainable_variables:
            add_model_variable(variable)
    else:
        del updates[earlier_updates:]
    return layer_output(y, gamma=layer.gamma, beta=layer.beta)


def get_registered_layer(name: str) -> _Function | None:
    return registered_layers.get(name)


def convert_to_tflayer_args(args_names: Sequence[str], name_mapping: Mapping[str, str]) -> Callable[..., _Function]:
    """Decorate a layer so that it gets keywords only, spelled as in `tf.layers`.

    `args_names` names the positional arguments after the input; `name_mapping` maps old keywords to new ones.
    """

    def decorate(func: _Function) -> _Function:
        @aliases(**_COMMON_KEYWORDS | dict(name_mapping))
        @functools.wraps(func)
        def layer(inputs: Any, *args: Any, **kwargs: Any) -> Any:
            if len(args) > len(args_names):
                raise TypeError(f"{func.__name__} takes only {list(args_names)} by position; name the other arguments")
            if "data_format" in kwargs:
                kwargs["data_format"] = get_data_format(kwargs["data_format"])
            return func(inputs, **kwargs | dict(zip(args_names, args, strict=False)))

        return layer

    return decorate


def rename_get_variable(mapping: Mapping[str, str]) -> AbstractContextManager[None]:
    """Inside the block, `mapping` replaces the last part of each variable's name."""

    def renaming_getter(getter: _Function, name: str, *args: Any, **kwargs: Any) -> Any:
        scope, slash, last = name.rpartition("/")
        return getter(scope + slash + mapping.get(last, last), *args, **kwargs)

    return custom_getter_scope(renaming_getter)


def rename_tflayer_get_variable() -> AbstractContextManager[None]:
    """Give the variables of `tf.layers` the names that towerpack's layers use."""
    return rename_get_variable(
        {"kernel": "W", "bias": "b", "moving_mean": "mean/EMA", "moving_variance": "variance/EMA"}
    )


class StaticDynamicAxis:
    """An axis's size twice: `static` is an int or None, `dynamic` a tensor."""

    def __init__(self, static: int | None, dynamic: Any):
        self.static, self.dynamic = static, dynamic

    def apply(self, f: _Function) -> "StaticDynamicAxis":
        """The axis of size `f(size)`."""
        if self.static is None:
            return StaticDynamicAxis(None, f(self.dynamic))
        size = f(self.static)
        return StaticDynamicAxis(None if tf.is_tensor(size) else size, size)


class StaticDynamicShape:
    """A tensor's shape as StaticDynamicAxis objects."""

    def __init__(self, tensor: tf.Tensor):
        self._axes = [
            StaticDynamicAxis(size, tf.shape(tensor)[axis] if size is None else size)
            for axis, size in enumerate(tensor.shape.as_list())
        ]

    def __getitem__(self, axis: int) -> StaticDynamicAxis:
        return self._axes[axis]

    def apply(self, axis: int, f: _Function) -> None:
        self._axes[axis] = self._axes[axis].apply(f)

    def get_static(self) -> list[int | None]:
        return [axis.static for axis in self._axes]

    def get_dynamic(self, axis: int | None = None) -> Any:
        return [one.dynamic for one in self._axes] if axis is None else self._axes[axis].dynamic

    @property
    def ndims(self) -> int:
        return len(self._axes)
