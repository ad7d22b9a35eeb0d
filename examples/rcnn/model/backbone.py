"""A ResNet laid out as PyTorch's, so that its ImageNet weights fit, and the feature pyramid on top."""

from contextlib import nullcontext

import towerpack as tp
from towerpack.tfutils.varreplace import freeze_variables, remap_variables
import tensorflow as tf

from ..config import Backbone
from ..sizes import PIXEL_DEVIATION, PIXEL_MEAN

BLOCKS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}
#: Of the pyramid's levels. Regions are pooled from the first four.
STRIDES = (4, 8, 16, 32, 64)
GLOROT = tf.compat.v1.variance_scaling_initializer(1.0, distribution="uniform")


def normalize(images: tf.Tensor) -> tf.Tensor:
    """From RGB, 0 to 255."""
    return (tf.cast(images, tf.float32) - PIXEL_MEAN) / PIXEL_DEVIATION


def resnet(images: tf.Tensor, config: Backbone) -> list[tf.Tensor]:
    """The four stages' outputs, at strides 4 to 32."""
    x, outputs = images, []
    for stage in range(5):
        is_frozen = stage < config.frozen_stages
        freezing = freeze_variables(stop_gradient=False, skip_collection=True) if is_frozen else nullcontext()
        with tf.compat.v1.variable_scope(f"backbone/stage{stage}"), freezing:
            if stage == 0:
                x = tf.nn.relu(_conv("conv0", x, 64, 7, 2, config))
                x = tp.MaxPooling("pool", _pad(x, 1), 3, 2)  # zeros never win after a ReLU
            for block in range(BLOCKS[config.depth][stage - 1] if stage else 0):
                with tf.compat.v1.variable_scope(f"block{block}"):
                    x = _block(x, 32 * 2**stage, 2 if block == 0 and stage > 1 else 1, config)
        outputs.append(x)
    return outputs[1:]


def pyramid(stages: list[tf.Tensor], config: Backbone) -> list[tf.Tensor]:
    """One map for each of STRIDES. The image's sides must be multiples of 32."""
    levels: list[tf.Tensor] = []
    merged = None
    with tf.compat.v1.variable_scope("fpn"), tp.argscope(tp.Conv2D, kernel_initializer=GLOROT):
        for level, stage in reversed(list(enumerate(stages, 2))):
            lateral = tp.Conv2D(f"lateral{level}", stage, config.fpn_channels, 1)
            merged = lateral if merged is None else lateral + _doubled(merged)
            levels.insert(0, tp.Conv2D(f"output{level}", merged, config.fpn_channels, 3))
        # Unlike a slice, a pooling needs no transposes on a GPU.
        return [*levels, tp.MaxPooling("output6", levels[-1], 1, 2)]


def _block(x: tf.Tensor, width: int, stride: int, config: Backbone) -> tf.Tensor:
    if config.depth == 18:
        layers = [(width, 3, stride), (width, 3, 1)]
    else:
        layers = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
    y = x
    for index, layer in enumerate(layers[:-1]):
        y = tf.nn.relu(_conv(f"conv{index}", y, *layer, config))
    # Without trained weights, a small last gain keeps the sum of many blocks in range.
    y = _conv(f"conv{len(layers) - 1}", y, *layers[-1], config, first_gain=0.2)
    if stride > 1 or x.shape[-1] != y.shape[-1]:
        x = _conv("shortcut", x, y.shape[-1], 1, stride, config)
    return tf.nn.relu(y + x)


def _conv(
    name: str, x: tf.Tensor, filters: int, side: int, stride: int, config: Backbone, first_gain: float = 1.0
) -> tf.Tensor:
    """A convolution and its normalisation."""
    padding = "same"
    if stride > 1:  # PyTorch pads both ends alike, and 'same' does not
        x, padding = _pad(x, side // 2), "valid"
    gain = tf.constant_initializer(first_gain)
    if config.norm == "group":
        x = tp.Conv2D(name, x, filters, side, stride, padding, use_bias=False)
        return tp.GroupNorm(f"{name}/gn", x, gamma_initializer=gain)
    zeros, ones = tf.zeros_initializer(), tf.ones_initializer()
    learnt = ("gamma", "beta") if config.norm == "affine" else ()
    gamma, beta, mean, variance = (
        tf.compat.v1.get_variable(f"{name}/bn/{part}", [filters], initializer=initializer, trainable=part in learnt)
        for part, initializer in (("gamma", gain), ("beta", zeros), ("mean/EMA", zeros), ("variance/EMA", ones))
    )
    scale = gamma * tf.math.rsqrt(variance + 1e-5)
    # The scale can multiply the kernel or the output. Take the smaller: wide layers have more weights than outputs.
    if filters * side < 512:
        with remap_variables(lambda kernel: kernel * scale):
            x = tp.Conv2D(name, x, filters, side, stride, padding, use_bias=False)
    else:
        x = tp.Conv2D(name, x, filters, side, stride, padding, use_bias=False) * scale
    return tf.nn.bias_add(x, beta - mean * scale)


def _pad(x: tf.Tensor, border: int) -> tf.Tensor:
    return tf.pad(x, [[0, 0], [border, border], [border, border], [0, 0]]) if border else x


def _doubled(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.depth_to_space(tf.concat([x] * 4, axis=-1), 2)
