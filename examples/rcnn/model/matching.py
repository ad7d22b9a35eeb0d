"""Which anchors and regions of one image stand for which objects, and which of them enter the loss.

Indices and labels are int64, since TensorFlow does int32 arithmetic on the host. Masks stand in for lists of indices
where that wastes little work, since the host must wait for a GPU to learn a list's length.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import tensorflow as tf

from . import boxes as box_ops

_MOST_IGNORED_SHARE = 0.5
_BLOCK = 64


class Truth(NamedTuple):
    """One image's labels."""

    #: [objects, 4]
    boxes: tf.Tensor
    #: [objects] int64, from 1.
    labels: tf.Tensor
    #: [objects]: their rows in the image's padded labels, which is also the order of their masks.
    rows: tf.Tensor
    #: [regions, 4]: crowds, and slivers of cropped objects.
    ignored: tf.Tensor
    #: [2] integers: decides the sampling.
    seed: tf.Tensor


class Matches(NamedTuple):
    """For each candidate box. One that is neither positive nor negative is left out of the loss."""

    is_positive: tf.Tensor
    is_negative: tf.Tensor


def truth_of(boxes: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor) -> Truth:
    """From one image's padded rows of a batch."""
    labels = tf.cast(labels, tf.int64)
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
    boxes = _or_zeros(truth.boxes)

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
        (most, lead), (covered,) = maxima(box_ops.iou(boxes, candidates)), cover(truth.ignored)
    is_positive = most >= positive_iou
    if best_is_positive:
        is_positive |= lead >= 0
    is_ignored = covered > _MOST_IGNORED_SHARE * box_ops.area(candidates)
    return Matches(is_positive, (most < negative_iou) & ~is_positive & ~is_ignored)


def best_objects(candidates: tf.Tensor, truth: Truth) -> Truth:
    """The object that each candidate overlaps most; zeros if there are none."""
    boxes, labels, rows = map(_or_zeros, (truth.boxes, truth.labels, truth.rows))
    best = tf.argmax(box_ops.iou(boxes, candidates), axis=0)
    return truth._replace(boxes=tf.gather(boxes, best), labels=tf.gather(labels, best), rows=tf.gather(rows, best))


def _or_zeros(of_objects: tf.Tensor) -> tf.Tensor:
    """Adds a row of zeros if the image has no objects, since a maximum over no objects is undefined."""
    missing = tf.maximum(1 - tf.shape(of_objects)[0], 0)
    return tf.concat([of_objects, tf.zeros([missing, *of_objects.shape[1:]], of_objects.dtype)], 0)


def _most_of_blocks(measure: Callable[[tf.Tensor], tuple[tf.Tensor, ...]], boxes: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """The elementwise maxima of `measure` over blocks of the boxes. Most images have one block."""

    def add_block(start: tf.Tensor, *so_far: tf.Tensor) -> list[tf.Tensor]:
        return [start + _BLOCK, *map(tf.maximum, so_far, measure(boxes[start : start + _BLOCK]))]

    first = [tf.constant(_BLOCK), *measure(boxes[:_BLOCK])]
    last = tf.while_loop(lambda start, *_: start < tf.shape(boxes)[0], add_block, first, parallel_iterations=1)
    return tuple(map(tf.stop_gradient, last[1:]))


class Subset(NamedTuple):
    """Places in a list of candidates. Only those that are chosen count; the others pad the subset."""

    indices: tf.Tensor
    is_chosen: tf.Tensor

    @classmethod
    def joined(cls, subsets: Iterable["Subset"]) -> "Subset":
        return cls(*(tf.concat(parts, 0) for parts in zip(*subsets, strict=True)))

    def chosen(self) -> tf.Tensor:
        return tf.gather(self.indices, indices_of(self.is_chosen))


def sample(matches: Matches, count: int, positive_share: float, seed: tf.Tensor) -> tuple[Subset, Subset]:
    """Random positives, up to their share of `count`, and random negatives to fill it."""
    positives = random_subset(matches.is_positive, max(int(count * positive_share), 1), seed)
    indices, is_chosen = random_subset(matches.is_negative, count, seed + 1)
    room = count - tf.reduce_sum(tf.cast(positives.is_chosen, tf.int64))
    return positives, Subset(indices, is_chosen & (_places_among(is_chosen) < room))


def random_subset(is_eligible: tf.Tensor, most: int, seed: tf.Tensor) -> Subset:
    # The n-th eligible candidate gets the n-th draw, so the result does not depend on the ineligible ones.
    draws = tf.random.stateless_uniform(tf.shape(is_eligible), seed, alg="philox")
    draws, indices = top(tf.where(is_eligible, tf.gather(draws, _places_among(is_eligible)), -1.0), most)
    return Subset(tf.cast(indices, tf.int64), draws >= 0)


def top(values: tf.Tensor, most: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The largest values, and their indices."""
    return tf.math.top_k(values, tf.minimum(most, tf.size(values)))


def indices_of(condition: tf.Tensor) -> tf.Tensor:
    return tf.where(condition)[:, 0]


def _places_among(condition: tf.Tensor) -> tf.Tensor:
    return tf.cumsum(tf.cast(condition, tf.int64), exclusive=True)
