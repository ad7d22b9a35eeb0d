"""Overlaps of boxes, and boxes as offsets from other boxes."""

import math
from collections.abc import Sequence

import tensorflow as tf

#: Keeps exp() of a wild prediction finite.
MOST_LOG_GROWTH = math.log(1000 / 16)
_LEAST_SIDE = 1e-2


def area(boxes: tf.Tensor) -> tf.Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """[M, 4] and [N, 4] -> [M, N]. Faster with the longer list second."""
    left, top, right, bottom = tf.split(first, 4, axis=1)
    other_left, other_top, other_right, other_bottom = tf.unstack(second, 4, axis=1)
    width = tf.nn.relu(tf.minimum(right, other_right) - tf.maximum(left, other_left))
    height = tf.nn.relu(tf.minimum(bottom, other_bottom) - tf.maximum(top, other_top))
    return width * height


def iou(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """[M, 4] and [N, 4] -> [M, N]; 0 for two empty boxes."""
    shared = intersection(first, second)
    return shared / tf.maximum(area(first)[:, None] + area(second) - shared, 1e-12)


def clip(boxes: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """`size` is height and width, on a last axis that broadcasts against the boxes'."""
    return tf.minimum(tf.nn.relu(boxes), tf.gather(size, [1, 0, 1, 0], axis=-1))


def is_empty(boxes: tf.Tensor) -> tf.Tensor:
    """Also true of a box with a NaN."""
    return ~tf.reduce_all(boxes[..., 2:] - boxes[..., :2] > _LEAST_SIDE, axis=-1)


def encode(boxes: tf.Tensor, references: tf.Tensor, weights: Sequence[float]) -> tf.Tensor:
    """Shifts of the centre in units of the reference's sides, and logarithms of the growth, times `weights`."""
    (centre, sides), (reference_centre, reference_sides) = _centre_and_sides(boxes), _centre_and_sides(references)
    shift, growth = (centre - reference_centre) / reference_sides, tf.math.log(sides / reference_sides)
    return tf.concat([shift, growth], axis=-1) * weights


def decode(offsets: tf.Tensor, references: tf.Tensor, weights: Sequence[float]) -> tf.Tensor:
    """The inverse of `encode`."""
    shift, growth = tf.split(offsets / weights, 2, axis=-1)
    centre, sides = _centre_and_sides(references)
    centre, half = centre + shift * sides, sides * tf.exp(tf.minimum(growth, MOST_LOG_GROWTH)) / 2
    return tf.concat([centre - half, centre + half], axis=-1)


def smooth_l1(errors: tf.Tensor, linear_from: float) -> tf.Tensor:
    """The sum over all elements."""
    size = tf.abs(errors)
    curved = tf.minimum(size, linear_from)
    return tf.reduce_sum(curved * curved / (2 * linear_from) + size - curved)


def _centre_and_sides(boxes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    start, end = tf.split(boxes, 2, axis=-1)
    return (start + end) / 2, tf.maximum(end - start, _LEAST_SIDE)
