"""The region proposal network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import towerpack as tp
import tensorflow as tf

from ..config import Rpn
from . import boxes as box_ops
from .backbone import STRIDES
from .matching import Subset, Truth, best_objects, match, sample, top

_UNWEIGHTED = (1.0, 1.0, 1.0, 1.0)
_SMALL = tf.random_normal_initializer(stddev=0.01)


class Level(NamedTuple):
    #: [anchors, 4], by row, then column, then ratio.
    anchors: tf.Tensor
    #: [images, anchors]
    logits: tf.Tensor
    #: [images, anchors, 4]
    offsets: tf.Tensor


def anchor_grid(rows: tf.Tensor, columns: tf.Tensor, stride: int, size: float, ratios: Sequence[float]) -> tf.Tensor:
    """Boxes of area size², centred on each cell."""
    half = size / 2 * np.sqrt(ratios)[:, None] ** [-1, 1]
    x, y = tf.meshgrid(*((tf.cast(tf.range(count), tf.float32) + 0.5) * stride for count in (columns, rows)))
    centres = tf.reshape(tf.stack([x, y] * 2 * len(ratios), axis=-1), [-1, 4 * len(ratios)])
    return tf.reshape(centres + np.hstack([-half, half]).ravel(), [-1, 4])


def predict_levels(features: list[tf.Tensor], config: Rpn) -> list[Level]:
    """The same small head on each level of the pyramid."""
    levels, count = [], len(config.anchor_ratios)
    with tf.compat.v1.variable_scope("rpn"), tp.argscope(tp.Conv2D, kernel_size=1, kernel_initializer=_SMALL):
        scorer, mover = (
            tp.Conv2D(name, features[0], n).variables for name, n in (("object", count), ("box", 4 * count))
        )
    # One convolution does the work of these two layers, which halves the passes over each map and a GPU's transposes.
    kernel, bias = tf.concat([scorer.W, mover.W], -1), tf.concat([scorer.b, mover.b], -1)
    for index, (feature, stride) in enumerate(zip(features, STRIDES, strict=True)):
        with tf.compat.v1.variable_scope("rpn", reuse=index > 0 or None):
            hidden = tp.Conv2D("conv", feature, feature.shape[-1], 3, activation=tf.nn.relu, kernel_initializer=_SMALL)
        images, rows, columns, _ = tf.unstack(tf.shape(feature))
        both = tf.nn.bias_add(tf.nn.conv2d(hidden, kernel, 1, "SAME"), bias)
        logits, offsets = tf.split(tf.reshape(both, [-1, 5 * count]), [count, 4 * count], axis=1)
        anchors = anchor_grid(rows, columns, stride, config.anchor_size * 2**index, config.anchor_ratios)
        levels.append(Level(anchors, tf.reshape(logits, [images, -1]), tf.reshape(offsets, [images, -1, 4])))
    return levels


def propose(levels: list[Level], image: int, size: tf.Tensor, config: Rpn, training: bool) -> tf.Tensor:
    """[proposals, 4] for one image, best first. No gradient passes."""
    top_k = config.train_top_k if training else config.test_top_k
    most = config.train_proposals if training else config.test_proposals
    parts = []
    for index, level in enumerate(levels):
        logits, best = top(level.logits[image], top_k)
        numbers = tf.fill(tf.shape(logits), float(index))
        parts.append((logits, tf.gather(level.offsets[image], best), tf.gather(level.anchors, best), numbers))
    logits, offsets, anchors, numbers = (tf.concat(part, 0) for part in zip(*parts, strict=True))
    boxes = box_ops.clip(box_ops.decode(offsets, anchors, _UNWEIGHTED), size)
    # Each NMS makes the host wait for a GPU, so a single one serves all levels. Each level's boxes are shifted, so that
    # they cannot overlap another level's.
    apart = boxes + numbers[:, None] * tf.reduce_max(size)
    kept = tf.image.non_max_suppression(apart, tf.where(box_ops.is_empty(boxes), -np.inf, logits), most, config.nms_iou)
    return tf.stop_gradient(tf.gather(boxes, kept))


def losses(
    levels: list[Level], truths: list[Truth], sizes: tf.Tensor, config: Rpn, *, in_blocks: bool = False
) -> dict[str, tf.Tensor]:
    anchors = tf.concat([level.anchors for level in levels], 0)
    centres = (anchors[:, :2] + anchors[:, 2:]) / 2
    positives, negatives, targets = [], [], []
    for image, truth in enumerate(truths):
        matches = match(
            anchors, truth, config.positive_iou, config.negative_iou, best_is_positive=True, in_blocks=in_blocks
        )
        # Anchors centred in the padding are not sampled as background, since they would teach nothing.
        is_inside = (centres[:, 0] < sizes[image, 1]) & (centres[:, 1] < sizes[image, 0])
        matches = matches._replace(is_negative=matches.is_negative & is_inside)
        positive, negative = sample(matches, config.anchors_per_image, 0.5, truth.seed)
        references = tf.gather(anchors, positive.indices)
        targets.append(box_ops.encode(best_objects(references, truth).boxes, references, _UNWEIGHTED))
        positives.append(_in_batch(positive, image))
        negatives.append(_in_batch(negative, image))

    logits = tf.concat([level.logits for level in levels], 1)
    offsets = tf.concat([level.offsets for level in levels], 1)
    positive, negative = Subset.joined(positives), Subset.joined(negatives)
    wrongness = tf.concat([-tf.gather_nd(logits, positive.indices), tf.gather_nd(logits, negative.indices)], 0)
    entropies = tf.where(Subset.joined([positive, negative]).is_chosen, tf.nn.softplus(wrongness), 0.0)
    errors = tf.where(positive.is_chosen[:, None], tf.gather_nd(offsets, positive.indices) - tf.concat(targets, 0), 0.0)
    count = config.anchors_per_image * len(truths)
    return {"rpn_object": tf.reduce_sum(entropies) / count, "rpn_box": box_ops.smooth_l1(errors, 1 / 9) / count}


def _in_batch(subset: Subset, image: int) -> Subset:
    """The subset with each anchor's index turned into a pair (image, anchor), for `tf.gather_nd` over the batch."""
    return subset._replace(indices=tf.stack([tf.zeros_like(subset.indices) + image, subset.indices], axis=1))
