"""ROIAlign, as the product of one sparse matrix with all pixels of all levels of all images.

Each output bin is the mean of 2 x 2 bilinear samples. Pixel i covers [i, i + 1), so its value sits at i + 0.5. A sample
up to one pixel outside the map takes the border's value, and one farther out counts as 0.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import tensorflow as tf

_TAPS = 4  # pixels that a bin reads along one axis
# The FPN paper's rule: a box of this side goes to the level of this stride.
_CANONICAL_SIDE, _CANONICAL_STRIDE = 224, 16


class PixelTable(NamedTuple):
    #: [all pixels, channels], by level, image, row and column.
    pixels: tf.Tensor
    #: [levels, 3] int64: the level's first row in `pixels`, its height and its width.
    layout: tf.Tensor
    strides: Sequence[int]


def pixel_table(features: Sequence[tf.Tensor], strides: Sequence[int]) -> PixelTable:
    """From maps [images, height, width, channels] whose strides double."""
    flat = [tf.reshape(feature, [-1, feature.shape[-1]]) for feature in features]
    starts = itertools.accumulate((tf.shape(level)[0] for level in flat[:-1]), initial=0)
    layout = tf.stack([[start, *tf.unstack(tf.shape(one)[1:3])] for start, one in zip(starts, features, strict=True)])
    return PixelTable(tf.concat(flat, 0), tf.cast(layout, tf.int64), strides)


def level_of(boxes: tf.Tensor, strides: Sequence[int]) -> tf.Tensor:
    side = tf.sqrt(tf.reduce_prod(boxes[:, 2:] - boxes[:, :2], axis=1))
    thresholds = [_CANONICAL_SIDE * stride / _CANONICAL_STRIDE for stride in strides[1:]]
    return tf.reduce_sum(tf.cast(side[:, None] >= thresholds, tf.int64), axis=1)


def roi_align(table: PixelTable, boxes: tf.Tensor, images: tf.Tensor, size: int) -> tf.Tensor:
    """[regions, size, size, channels] for boxes [regions, 4] in `images`, int64. No gradient reaches the boxes."""
    # One region is added and later cut off, since TensorFlow crashes on a sparse matrix without rows.
    boxes, images = tf.pad(tf.stop_gradient(boxes), [[0, 1], [0, 0]]), tf.concat([images, [0]], 0)
    level = level_of(boxes, table.strides)
    layout = tf.gather(table.layout, level)
    start, height, width = layout[:, :1], layout[:, 1:2], layout[:, 2:]
    stride = tf.gather(tf.constant(table.strides, boxes.dtype), level)
    left, top, right, bottom = tf.split(boxes / stride[:, None], 4, axis=1)
    rows, row_weights = _taps(top, bottom, height, size)
    columns, column_weights = _taps(left, right, width, size)

    sources = _pair_up(tf.add, start + (images[:, None] * height + rows) * width, columns, size)
    weights = _pair_up(tf.multiply, row_weights, column_weights, size)
    used = tf.where(weights > 0)
    matrix = tf.raw_ops.SparseTensorToCSRSparseMatrix(
        indices=tf.concat([tf.truncatediv(used, _TAPS**2), tf.gather(sources, used)], 1),
        values=tf.cast(tf.gather(weights, used[:, 0]), table.pixels.dtype),
        dense_shape=tf.cast([tf.shape(boxes)[0] * size**2, tf.shape(table.pixels)[0]], tf.int64),
    )
    return tf.reshape(_product(matrix, table.pixels), [-1, size, size, table.pixels.shape[-1]])[:-1]


def _product(matrix: tf.Tensor, pixels: tf.Tensor) -> tf.Tensor:
    @tf.custom_gradient
    def product(pixels: tf.Tensor) -> tuple[tf.Tensor, Any]:
        # transpose_a=True would add up the threads' shares in no fixed order.
        def gradient(of_result: tf.Tensor) -> tf.Tensor:
            transposed = tf.raw_ops.SparseMatrixTranspose(input=matrix, type=pixels.dtype)
            return tf.raw_ops.SparseMatrixMatMul(a=transposed, b=of_result)

        return tf.raw_ops.SparseMatrixMatMul(a=matrix, b=pixels), gradient

    return product(pixels)


def _pair_up(combine: Callable[..., tf.Tensor], of_rows: tf.Tensor, of_columns: tf.Tensor, size: int) -> tf.Tensor:
    """Every tap of a row with every tap of a column, flat and with each bin's pairs together."""
    taps = np.arange(size * _TAPS).reshape(size, _TAPS)
    of_rows = tf.tile(tf.gather(of_rows, taps.repeat(_TAPS, axis=1), axis=1), [1, 1, size])
    return tf.reshape(combine(of_rows, tf.gather(of_columns, np.tile(taps, _TAPS).reshape(1, -1), axis=1)), [-1])


def _taps(start: tf.Tensor, end: tf.Tensor, length: tf.Tensor, size: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Along one axis, [regions, size * _TAPS]: the pixels round each bin's two samples, and their weights.

    A bin's pixels are distinct and ascending, as GPUs need them. One that lies outside the map has the weight 0.
    """
    places = start + (end - start) * (np.arange(0.5, 2 * size) / (2 * size)) - 0.5
    last = tf.cast(length - 1, places.dtype)
    shares = tf.cast((places >= -1) & (places <= last + 1), places.dtype) / 2
    places = tf.where(places > 0, tf.minimum(places, last), tf.zeros_like(places))  # also rids them of NaN
    first, second = (tf.floor(places[:, sample::2]) for sample in (0, 1))
    second = tf.maximum(second, first + 2)
    pixels = tf.stack([first, first + 1, second, second + 1], axis=2)
    weights = sum(shares[:, at::2, None] * tf.nn.relu(1 - tf.abs(places[:, at::2, None] - pixels)) for at in (0, 1))
    return tf.reshape(tf.cast(pixels, tf.int64), [-1, size * _TAPS]), tf.reshape(weights, [-1, size * _TAPS])
