"""Which anchors and regions of one image stand for which objects, and which of them enter the loss."""

from collections.abc import Callable
from typing import NamedTuple

from examples.rcnn.model import boxes as box_ops
import tensorflow as tf

_MOST_IGNORED_SHARE = 0.5
_BLOCK = 64


class Truth(NamedTuple):
    """One image's labels."""

    #: [objects, 4]
    boxes: tf.Tensor
    #: [objects], from 1.
    labels: tf.Tensor
    #: [objects]: their rows in the batch, which their masks go by.
    rows: tf.Tensor
    #: [regions, 4]: crowds, and slivers of cropped objects.
    ignored: tf.Tensor
    #: [2] int64: decides the sampling.
    seed: tf.Tensor


class Matches(NamedTuple):
    """For each candidate box. One that is neither positive nor negative is left out of the loss."""

    #: The object that it overlaps most; 0 if there are none.
    objects: tf.Tensor
    is_positive: tf.Tensor
    is_negative: tf.Tensor


def truth_of(boxes: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor) -> Truth:
    """From one image's padded rows of a batch."""
    rows = indices_of(labels > 0)
    return Truth(tf.gather(boxes, rows), tf.gather(labels, rows), rows, tf.gather(boxes, indices_of(labels < 0)), seed)


def match(
    candidates: tf.Tensor,
    truth: Truth,
    positive_iou: float,
    negative_iou: float,
    *,
    best_is_positive: bool = False,
    in_blocks: bool = False,
) -> Matches:
    """With `best_is_positive`, an object's best candidates are positive however little they overlap it.

    `in_blocks` gives the same result without holding the overlaps of all objects with all candidates at once.
    """
    # An empty box stands in where there are no objects, since nothing has no maximum.
    boxes = tf.pad(truth.boxes, [[0, tf.maximum(1 - tf.size(truth.labels), 0)], [0, 0]])

    def maxima(overlaps: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each candidate's largest overlap, and a number that is not negative if it is some object's best."""
        # The margin keeps rounding from breaking ties.
        best = tf.maximum(tf.reduce_max(overlaps, axis=1, keepdims=True) * (1 - 1e-5), 1e-9)
        return tf.reduce_max(overlaps, axis=0), tf.reduce_max(overlaps - best, axis=0)

    def cover(ignored: tf.Tensor) -> tuple[tf.Tensor]:
        return (tf.reduce_max(box_ops.intersection(ignored, candidates), axis=0),)

    if in_blocks:
        most, lead = _most_of_blocks(lambda block: maxima(box_ops.iou(block, candidates)), boxes)
        (covered,) = _most_of_blocks(cover, truth.ignored)
    else:
        overlaps = box_ops.iou(boxes, candidates)
        (most, lead), (covered,) = maxima(overlaps), cover(truth.ignored)
    is_positive = most >= positive_iou
    if best_is_positive:
        is_positive |= lead >= 0
    is_ignored = covered > _MOST_IGNORED_SHARE * box_ops.area(candidates)
    # Only positives need their object, and argmax is slow.
    positives = indices_of(is_positive)
    theirs = (
        box_ops.iou(boxes, tf.gather(candidates, positives)) if in_blocks else tf.gather(overlaps, positives, axis=1)
    )
    objects = tf.scatter_nd(positives[:, None], tf.argmax(theirs, axis=0, output_type=tf.int32), tf.shape(most))
    return Matches(objects, is_positive, (most < negative_iou) & ~is_positive & ~is_ignored)


def _most_of_blocks(measure: Callable[[tf.Tensor], tuple[tf.Tensor, ...]], boxes: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """The elementwise maxima of `measure` over blocks of the boxes. Most images have one block."""

    def add_block(start: tf.Tensor, *so_far: tf.Tensor) -> list[tf.Tensor]:
        return [start + _BLOCK, *map(tf.maximum, so_far, measure(boxes[start : start + _BLOCK]))]

    first = [tf.constant(_BLOCK), *measure(boxes[:_BLOCK])]
    last = tf.while_loop(lambda start, *_: start < tf.shape(boxes)[0], add_block, first, parallel_iterations=1)
    return tuple(map(tf.stop_gradient, last[1:]))


def sample(matches: Matches, count: int, positive_share: float, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Indices of random positives, up to their share of `count`, and of random negatives to fill it."""
    positives = random_subset(indices_of(matches.is_positive), max(int(count * positive_share), 1), seed)
    return positives, random_subset(indices_of(matches.is_negative), count - tf.size(positives), seed + 1)


def random_subset(indices: tf.Tensor, most: tf.Tensor | int, seed: tf.Tensor) -> tf.Tensor:
    draws = tf.random.stateless_uniform(tf.shape(indices), seed, alg="philox")
    return tf.gather(indices, tf.math.top_k(draws, tf.minimum(most, tf.size(indices))).indices)


def indices_of(condition: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.where(condition)[:, 0], tf.int32)
