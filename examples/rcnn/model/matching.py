"""Which anchors and regions of one image stand for which objects, and which of them enter the loss."""

from typing import NamedTuple

from examples.rcnn.model import boxes as box_ops
import tensorflow as tf

_MOST_IGNORED_SHARE = 0.5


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
    candidates: tf.Tensor, truth: Truth, positive_iou: float, negative_iou: float, *, best_is_positive: bool = False
) -> Matches:
    """With `best_is_positive`, an object's best candidates are positive however little they overlap it."""
    # An empty box stands in where there are no objects, since nothing has no maximum.
    overlaps = box_ops.iou(tf.pad(truth.boxes, [[0, tf.maximum(1 - tf.size(truth.labels), 0)], [0, 0]]), candidates)
    most = tf.reduce_max(overlaps, axis=0)
    is_positive = most >= positive_iou
    if best_is_positive:
        # The margin keeps rounding from breaking ties.
        best = tf.maximum(tf.reduce_max(overlaps, axis=1, keepdims=True) * (1 - 1e-5), 1e-9)
        is_positive |= tf.reduce_max(overlaps - best, axis=0) >= 0
    covered = tf.reduce_max(box_ops.intersection(truth.ignored, candidates), axis=0)
    is_ignored = covered > _MOST_IGNORED_SHARE * box_ops.area(candidates)
    # Only positives need their object, and argmax is slow.
    positives = indices_of(is_positive)
    objects = tf.argmax(tf.gather(overlaps, positives, axis=1), axis=0, output_type=tf.int32)
    objects = tf.scatter_nd(positives[:, None], objects, tf.shape(most))
    return Matches(objects, is_positive, (most < negative_iou) & ~is_positive & ~is_ignored)


def sample(matches: Matches, count: int, positive_share: float, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Indices of random positives, up to their share of `count`, and of random negatives to fill it."""
    positives = random_subset(indices_of(matches.is_positive), max(int(count * positive_share), 1), seed)
    return positives, random_subset(indices_of(matches.is_negative), count - tf.size(positives), seed + 1)


def random_subset(indices: tf.Tensor, most: tf.Tensor | int, seed: tf.Tensor) -> tf.Tensor:
    draws = tf.random.stateless_uniform(tf.shape(indices), seed, alg="philox")
    return tf.gather(indices, tf.math.top_k(draws, tf.minimum(most, tf.size(indices))).indices)


def indices_of(condition: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.where(condition)[:, 0], tf.int32)
