"""The region proposal network."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import towerpack as tp
from examples.rcnn.config import Rpn
from examples.rcnn.model import boxes as box_ops
from examples.rcnn.model.backbone import STRIDES
from examples.rcnn.model.matching import Truth, indices_of, match, sample
import tensorflow as tf

_UNWEIGHTED = (1.0, 1.0, 1.0, 1.0)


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
    small = tf.random_normal_initializer(stddev=0.01)
    for index, (feature, stride) in enumerate(zip(features, STRIDES, strict=True)):
        with (
            tf.compat.v1.variable_scope("rpn", reuse=index > 0 or None),
            tp.argscope(tp.Conv2D, kernel_initializer=small),
        ):
            hidden = tp.Conv2D("conv", feature, feature.shape[-1], 3, activation=tf.nn.relu)
            logits, offsets = tp.Conv2D("object", hidden, count, 1), tp.Conv2D("box", hidden, 4 * count, 1)
        images, rows, columns, _ = tf.unstack(tf.shape(feature))
        anchors = anchor_grid(rows, columns, stride, config.anchor_size * 2**index, config.anchor_ratios)
        levels.append(Level(anchors, tf.reshape(logits, [images, -1]), tf.reshape(offsets, [images, -1, 4])))
    return levels


def propose(levels: list[Level], image: int, size: tf.Tensor, config: Rpn, training: bool) -> tf.Tensor:
    """[proposals, 4] for one image, best first. No gradient passes."""
    top_k = config.train_top_k if training else config.test_top_k
    most = config.train_proposals if training else config.test_proposals
    all_boxes, all_logits = [], []
    for level in levels:
        logits, best = _top(level.logits[image], top_k)
        boxes = box_ops.decode(tf.gather(level.offsets[image], best), tf.gather(level.anchors, best), _UNWEIGHTED)
        boxes = box_ops.clip(boxes, size)
        usable = indices_of(~box_ops.is_empty(boxes))
        boxes, logits = tf.gather(boxes, usable), tf.gather(logits, usable)
        kept = tf.image.non_max_suppression(boxes, logits, most, config.nms_iou)
        all_boxes.append(tf.gather(boxes, kept))
        all_logits.append(tf.gather(logits, kept))
    return tf.stop_gradient(tf.gather(tf.concat(all_boxes, 0), _top(tf.concat(all_logits, 0), most)[1]))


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
        # The padding is trivial background.
        is_inside = (centres[:, 0] < sizes[image, 1]) & (centres[:, 1] < sizes[image, 0])
        matches = matches._replace(is_negative=matches.is_negative & is_inside)
        positive, negative = sample(matches, config.anchors_per_image, 0.5, truth.seed)
        objects = tf.gather(truth.boxes, tf.gather(matches.objects, positive))
        targets.append(box_ops.encode(objects, tf.gather(anchors, positive), _UNWEIGHTED))
        positives.append(positive + image * tf.shape(anchors)[0])
        negatives.append(negative + image * tf.shape(anchors)[0])

    logits = tf.reshape(tf.concat([level.logits for level in levels], 1), [-1])
    offsets = tf.reshape(tf.concat([level.offsets for level in levels], 1), [-1, 4])
    positive, negative = tf.concat(positives, 0)[:, None], tf.concat(negatives, 0)[:, None]
    wrongness = tf.concat([-tf.gather_nd(logits, positive), tf.gather_nd(logits, negative)], 0)
    count = config.anchors_per_image * len(truths)
    return {
        "rpn_object": tf.reduce_sum(tf.nn.softplus(wrongness)) / count,
        "rpn_box": box_ops.smooth_l1(tf.gather_nd(offsets, positive) - tf.concat(targets, 0), 1 / 9) / count,
    }


def _top(values: tf.Tensor, most: int) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.math.top_k(values, tf.minimum(most, tf.size(values)))
