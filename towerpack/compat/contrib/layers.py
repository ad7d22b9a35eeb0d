"""The layers of `tf.contrib.layers` and slim. Those with weights default to ReLU and Xavier's initializer."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from towerpack.compat.contrib.framework import add_arg_scope
from towerpack.compat.contrib.initializers import xavier_initializer
from towerpack.compat.contrib.parts import (
    channel_count,
    for_each_axis,
    is_channels_first,
    layer_result,
    layer_variable,
    through_channels_last,
)
from towerpack.compat.old.symbolic_functions import batch_flatten
import tensorflow as tf

__all__ = [
    "avg_pool2d",
    "conv1d",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "convolution",
    "convolution2d",
    "convolution2d_transpose",
    "dropout",
    "flatten",
    "fully_connected",
    "max_pool2d",
    "one_hot_encoding",
    "repeat",
    "separable_conv2d",
    "separable_convolution2d",
    "softmax",
    "stack",
]

_v1 = tf.compat.v1


@dataclass
class _Options:
    """The arguments that end the signature of every layer with weights, in their order."""

    activation_fn: Any = tf.nn.relu
    normalizer_fn: Any = None
    normalizer_params: Any = None
    weights_initializer: Any = xavier_initializer
    weights_regularizer: Any = None
    biases_initializer: Any = _v1.zeros_initializer
    biases_regularizer: Any = None
    reuse: Any = None
    variables_collections: Any = None
    outputs_collections: Any = None
    trainable: bool = True
    scope: Any = None

    def build(
        self, default_name: str, inputs: Any, apply: Callable[[tf.Tensor], tf.Tensor], data_format: str | None = None
    ) -> tf.Tensor:
        """`apply` gets and gives a tensor with its channels last. Bias or normaliser and activation follow."""

        def apply_with_bias(x: tf.Tensor) -> tf.Tensor:
            x = apply(x)
            if self.normalizer_fn is not None or self.biases_initializer is None:
                return x
            shape = [channel_count(x, -1)]
            return tf.nn.bias_add(x, self._get("biases", shape, x, self.biases_initializer, self.biases_regularizer))

        with _v1.variable_scope(self.scope, default_name, reuse=self.reuse) as scope:
            x = through_channels_last(apply_with_bias, tf.convert_to_tensor(inputs), is_channels_first(data_format))
            if self.normalizer_fn is not None:
                x = self.normalizer_fn(x, **(self.normalizer_params or {}))
            return layer_result(x, scope.name, self.outputs_collections, self.activation_fn)

    def weights(self, shape: list[int], x: tf.Tensor, name: str = "weights", initializer: Any = None) -> Any:
        return self._get(name, shape, x, initializer or self.weights_initializer, self.weights_regularizer)

    def _get(self, name: str, shape: list[int], x: tf.Tensor, initializer: Any, regularizer: Any) -> Any:
        if initializer is xavier_initializer or inspect.isclass(initializer):
            initializer = initializer()
        return layer_variable(
            name, shape, x.dtype, initializer, regularizer, self.trainable, self.variables_collections
        )


@add_arg_scope
def fully_connected(inputs: Any, num_outputs: int, *args: Any, **kwargs: Any) -> tf.Tensor:
    """Maps the last axis: [..., features] -> [..., num_outputs]."""
    options = _Options(*args, **kwargs)

    def multiply(x: tf.Tensor) -> tf.Tensor:
        weights = options.weights([channel_count(x, -1), int(num_outputs)], x)
        return tf.matmul(x, weights) if x.shape.rank == 2 else tf.tensordot(x, weights, [[x.shape.rank - 1], [0]])

    return options.build("fully_connected", inputs, multiply)


def _convolution_layer(name: str, dimensions: int | None) -> Callable[..., tf.Tensor]:
    """Make a separate function for each convolution, so that an arg_scope for one leaves the others alone."""

    def layer(
        inputs: Any,
        num_outputs: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: str = "SAME",
        data_format: str | None = None,
        rate: Any = 1,
        *args: Any,
        **kwargs: Any,
    ) -> tf.Tensor:
        options = _Options(*args, **kwargs)

        def convolve(x: tf.Tensor) -> tf.Tensor:
            count = x.shape.rank - 2
            if dimensions not in (None, count):
                raise ValueError(f"{name} takes an input of rank {dimensions} + 2, but got shape {x.shape}")
            weights = options.weights([*for_each_axis(kernel_size, count), channel_count(x, -1), int(num_outputs)], x)
            strides, rates = for_each_axis(stride, count), for_each_axis(rate, count)
            return _v1.nn.convolution(x, weights, padding.upper(), strides, rates)

        return options.build("Conv", inputs, convolve, data_format)

    layer.__name__ = layer.__qualname__ = name
    return add_arg_scope(layer)


convolution = _convolution_layer("convolution", None)
conv1d = _convolution_layer("conv1d", 1)
conv2d = convolution2d = _convolution_layer("conv2d", 2)
conv3d = _convolution_layer("conv3d", 3)


@add_arg_scope
def conv2d_transpose(
    inputs: Any,
    num_outputs: int,
    kernel_size: Any,
    stride: Any = 1,
    padding: str = "SAME",
    data_format: str = "NHWC",
    *args: Any,
    **kwargs: Any,
) -> tf.Tensor:
    options = _Options(*args, **kwargs)
    window, strides = for_each_axis(kernel_size, 2), for_each_axis(stride, 2)

    def convolve(x: tf.Tensor) -> tf.Tensor:
        weights = options.weights([*window, int(num_outputs), channel_count(x, -1)], x)
        shape = [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape.as_list())]
        borders = [
            max(side - step, 0) * (padding.upper() == "VALID") for side, step in zip(window, strides, strict=True)
        ]
        sides = [shape[axis + 1] * strides[axis] + borders[axis] for axis in (0, 1)]
        return tf.nn.conv2d_transpose(x, weights, [shape[0], *sides, int(num_outputs)], strides, padding.upper())

    return options.build("Conv2d_transpose", inputs, convolve, data_format)


@add_arg_scope
def separable_conv2d(
    inputs: Any,
    num_outputs: int | None,
    kernel_size: Any,
    depth_multiplier: int = 1,
    stride: Any = 1,
    padding: str = "SAME",
    data_format: str = "NHWC",
    rate: Any = 1,
    *,
    pointwise_initializer: Any = None,
    **kwargs: Any,
) -> tf.Tensor:
    """A depthwise convolution, and then a pointwise one unless `num_outputs` is None."""
    options = _Options(**kwargs)

    def convolve(x: tf.Tensor) -> tf.Tensor:
        shape = [*for_each_axis(kernel_size, 2), channel_count(x, -1), int(depth_multiplier)]
        depthwise, strides = options.weights(shape, x, "depthwise_weights"), [1, *for_each_axis(stride, 2), 1]
        x = tf.nn.depthwise_conv2d(x, depthwise, strides, padding.upper(), dilations=for_each_axis(rate, 2))
        if num_outputs is None:
            return x
        shape = [1, 1, shape[2] * shape[3], int(num_outputs)]
        return tf.nn.conv2d(x, options.weights(shape, x, "pointwise_weights", pointwise_initializer), 1, "VALID")

    return options.build("SeparableConv2d", inputs, convolve, data_format)


convolution2d_transpose = conv2d_transpose
separable_convolution2d = separable_conv2d


def _pooling_layer(name: str, default_scope: str, pool: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    def layer(
        inputs: Any,
        kernel_size: Any,
        stride: Any = 2,
        padding: str = "VALID",
        data_format: str = "NHWC",
        outputs_collections: Any = None,
        scope: str | None = None,
    ) -> tf.Tensor:
        arguments = for_each_axis(kernel_size, 2), for_each_axis(stride, 2), padding.upper()
        with _v1.name_scope(scope, default_scope) as scope_name:
            x = through_channels_last(lambda x: pool(x, *arguments), inputs, is_channels_first(data_format))
            return layer_result(x, scope_name, outputs_collections)

    layer.__name__ = layer.__qualname__ = name
    return add_arg_scope(layer)


max_pool2d = _pooling_layer("max_pool2d", "MaxPool2D", tf.nn.max_pool2d)
avg_pool2d = _pooling_layer("avg_pool2d", "AvgPool2D", tf.nn.avg_pool2d)


@add_arg_scope
def dropout(
    inputs: Any,
    keep_prob: Any = 0.5,
    noise_shape: Any = None,
    is_training: Any = True,
    outputs_collections: Any = None,
    scope: Any = None,
    seed: int | None = None,
) -> tf.Tensor:
    with _v1.variable_scope(scope, "Dropout") as entered:
        x = tf.convert_to_tensor(inputs)
        if tf.is_tensor(is_training):
            x = tf.nn.dropout(x, tf.cast(1 - keep_prob, x.dtype) * tf.cast(is_training, x.dtype), noise_shape, seed)
        elif is_training:
            x = tf.nn.dropout(x, 1 - keep_prob, noise_shape, seed)
        return layer_result(tf.identity(x), entered.name, outputs_collections)


@add_arg_scope
def flatten(inputs: Any, outputs_collections: Any = None, scope: str | None = None) -> tf.Tensor:
    with _v1.name_scope(scope, "Flatten") as scope_name:
        return layer_result(batch_flatten(inputs), scope_name, outputs_collections)


@add_arg_scope
def softmax(logits: Any, scope: Any = None) -> tf.Tensor:
    with _v1.variable_scope(scope, "softmax"):
        return tf.nn.softmax(logits)


@add_arg_scope
def one_hot_encoding(
    labels: Any,
    num_classes: Any,
    on_value: Any = 1.0,
    off_value: Any = 0.0,
    outputs_collections: Any = None,
    scope: str | None = None,
) -> tf.Tensor:
    with _v1.name_scope(scope, "OneHotEncoding") as scope_name:
        return layer_result(tf.one_hot(labels, num_classes, on_value, off_value), scope_name, outputs_collections)


def repeat(inputs: Any, repetitions: int, layer: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Apply `layer` several times, in the scopes 'SCOPE/SCOPE_1' and so on."""
    return _in_turn("Repeat", inputs, layer, [args] * repetitions, kwargs)


def stack(inputs: Any, layer: Callable[..., Any], stack_args: Any, **kwargs: Any) -> Any:
    """Apply `layer` once for each item of `stack_args`, which holds that call's arguments."""
    calls = [one if isinstance(one, list | tuple) else [one] for one in stack_args]
    return _in_turn("Stack", inputs, layer, calls, kwargs)


def _in_turn(default_scope: str, x: Any, layer: Callable[..., Any], calls: list[Any], kwargs: dict[str, Any]) -> Any:
    scope = kwargs.pop("scope", None)
    # contrib named these scopes after the long function names, such as convolution2d, and checkpoints have those.
    name = scope or getattr(getattr(layer, "func", layer), "__name__", "layer").replace("conv2d", "convolution2d")
    with _v1.variable_scope(scope, default_scope):
        for number, arguments in enumerate(calls, 1):
            x = layer(x, *arguments, scope=f"{name}_{number}", **kwargs)
    return x
