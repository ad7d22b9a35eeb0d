"""The box heads. Each stage classifies the regions and moves them, and the next starts from where they end up.

`heads.style` picks one of two published forms:

                                 detectron2                   mmdetection
    a later stage learns from    all the moved regions        a new sample of them and the objects' own boxes
    the stages' losses           count alike, but the         are weighted 1, 0.5 and 0.25
                                 features get the mean
                                 of their gradients
    inference averages           the probabilities            the logits
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import towerpack as tp
import tensorflow as tf

from ..config import Config, Heads
from . import boxes as box_ops
from .backbone import GLOROT
from .matching import Subset, Truth, best_objects, indices_of, match, sample
from .roi_align import PixelTable, roi_align

#: Later stages make smaller moves, so their offsets are scaled up more.
BOX_WEIGHTS = ((10.0, 10.0, 5.0, 5.0), (20.0, 20.0, 10.0, 10.0), (30.0, 30.0, 15.0, 15.0))
#: Each stage uses two random seeds to sample its regions, and one to sample the regions of its mask loss.
SEEDS_PER_STAGE = 3
_MMDETECTION_LOSS_WEIGHTS = (1.0, 0.5, 0.25)
_POOL = 7


class Regions(NamedTuple):
    #: [regions, 4]
    boxes: tf.Tensor
    #: [regions] int64, ascending: the image that each is in.
    images: tf.Tensor
    #: [images]: how many each image has.
    counts: tf.Tensor

    @classmethod
    def of(cls, per_image: list[tf.Tensor]) -> "Regions":
        counts = [tf.shape(boxes)[0] for boxes in per_image]
        images = [tf.fill([count], tf.constant(image, tf.int64)) for image, count in enumerate(counts)]
        return cls(tf.concat(per_image, 0), tf.concat(images, 0), tf.stack(counts))

    def per_image(self) -> list[tf.Tensor]:
        return tf.split(self.boxes, self.counts)


class Stage(NamedTuple):
    regions: Regions
    #: [regions, 1 + classes], the background first.
    logits: tf.Tensor
    #: [regions, classes, 4] with one stage, as in Faster R-CNN; [regions, 1, 4] in a cascade.
    offsets: tf.Tensor
    #: The same shape: the regions after the move. No gradient passes.
    moved: tf.Tensor


def sample_regions(proposals: list[tf.Tensor], truths: list[Truth], config: Heads, stage: int = 0) -> Regions:
    """The objects' own boxes are candidates too, so that the heads learn before the RPN has."""
    chosen = []
    for boxes, truth in zip(proposals, truths, strict=True):
        boxes = tf.concat([boxes, truth.boxes], 0)
        matches = match(boxes, truth, config.ious[stage], config.ious[stage])
        seed = truth.seed + (2 + SEEDS_PER_STAGE * stage)
        both = Subset.joined(sample(matches, config.rois_per_image, config.positive_share, seed))
        chosen.append(tf.gather(boxes, both.chosen()))
    return Regions.of(chosen)


def run_stages(
    table: PixelTable, regions: Regions, sizes: tf.Tensor, config: Config, truths: list[Truth] | None = None
) -> list[Stage]:
    """`truths` are given in training."""
    heads, classes = config.heads, len(config.class_names)
    stages: list[Stage] = []
    if heads.style == "detectron2":
        # The stages' gradients are averaged, so that the features learn as fast as under one head.
        table = table._replace(pixels=scale_gradient(table.pixels, 1 / heads.stages))
    for index in range(heads.stages):
        if index and truths and heads.style == "mmdetection":
            regions = sample_regions(_moved_proposals(stages[-1], truths), truths, heads, index)
        with tf.compat.v1.variable_scope(f"cascade/stage{index}"):
            pooled = roi_align(table, regions.boxes, regions.images, _POOL)
            logits, offsets = _head(pooled, classes, classes if heads.stages == 1 else 1, heads.width)
            moved = box_ops.decode(tf.stop_gradient(offsets), regions.boxes[:, None], BOX_WEIGHTS[index])
            moved = box_ops.clip(moved, tf.gather(sizes, regions.images)[:, None])
        stages.append(Stage(regions, logits, offsets, moved))
        regions = regions._replace(boxes=moved[:, 0])
    return stages


def weighted(loss: tf.Tensor, stage: int, config: Heads) -> tf.Tensor:
    return loss * _MMDETECTION_LOSS_WEIGHTS[stage] if config.style == "mmdetection" else loss


def losses(stages: list[Stage], truths: list[Truth], config: Heads) -> Iterator[tuple[str, tf.Tensor]]:
    for index, stage in enumerate(stages):
        labels, objects = _targets(stage.regions, truths, config.ious[index])
        is_counted = tf.cast(labels >= 0, stage.logits.dtype)
        count = tf.maximum(tf.reduce_sum(is_counted), 1)
        entropies = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.maximum(labels, 0), stage.logits)
        yield f"stage{index + 1}_class", weighted(tf.reduce_sum(entropies * is_counted) / count, index, config)

        box_sets = stage.offsets.shape[1]
        is_own = tf.one_hot(tf.minimum(labels, box_sets) - 1, box_sets)  # all zeros unless the region is positive
        wanted = box_ops.encode(objects, stage.regions.boxes, BOX_WEIGHTS[index])
        # Without keepdims, the gradient would compute a shape on the CPU, which a GPU would have to wait for.
        errors = tf.reduce_sum(is_own[..., None] * (stage.offsets - wanted[:, None]), axis=1, keepdims=True)
        yield f"stage{index + 1}_box", weighted(box_ops.smooth_l1(errors, config.smooth_l1) / count, index, config)


def detect(stages: list[Stage], config: Config) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """One image's boxes, scores and labels from 0, best first: the last stage's boxes with the stages' mean scores."""
    if config.heads.style == "mmdetection":
        scores = tf.nn.softmax(tf.add_n([stage.logits for stage in stages]) / len(stages))[:, 1:]
    else:
        scores = tf.add_n([tf.nn.softmax(stage.logits)[:, 1:] for stage in stages]) / len(stages)
    moved, test = stages[-1].moved, config.test
    scores = tf.where(box_ops.is_empty(moved), 0.0, scores)
    # The op fails if there are no regions, so one is added, with a score of 0 that is never reported.
    boxes, scores, labels, count = tf.image.combined_non_max_suppression(
        tf.pad(moved, [[0, 1], [0, 0], [0, 0]])[None],
        tf.pad(scores, [[0, 1], [0, 0]])[None],
        test.max_detections,
        test.max_detections,
        test.nms_iou,
        test.min_score,
        clip_boxes=False,
    )
    return boxes[0, : count[0]], scores[0, : count[0]], tf.cast(labels[0, : count[0]], tf.int32)


def scale_gradient(x: tf.Tensor, factor: float) -> tf.Tensor:
    @tf.custom_gradient
    def scaled(x: tf.Tensor) -> tuple[tf.Tensor, Any]:
        return tf.identity(x), lambda gradient: gradient * factor

    return x if factor == 1 else scaled(x)


def _moved_proposals(stage: Stage, truths: list[Truth]) -> list[tf.Tensor]:
    """Each image's regions after the move, without those that were objects' own boxes, which sampling adds again."""
    moved = tf.split(stage.moved[:, 0], stage.regions.counts)
    kept = []
    for before, after, truth in zip(stage.regions.per_image(), moved, truths, strict=True):
        is_object = tf.reduce_any(tf.reduce_all(tf.equal(before[:, None], truth.boxes), axis=2), axis=1)
        kept.append(tf.gather(after, indices_of(~is_object)))
    return kept


def _head(pooled: tf.Tensor, classes: int, box_sets: int, width: int) -> tuple[tf.Tensor, tf.Tensor]:
    with tp.argscope(tp.FullyConnected, activation=tf.nn.relu, kernel_initializer=GLOROT):
        hidden = tp.FullyConnected("fc1", tp.FullyConnected("fc0", pooled, width), width)
    logits = tp.FullyConnected("class", hidden, 1 + classes, kernel_initializer=tf.random_normal_initializer(0, 0.01))
    offsets = tp.FullyConnected("box", hidden, 4 * box_sets, kernel_initializer=tf.random_normal_initializer(0, 0.001))
    return logits, tf.reshape(offsets, [-1, box_sets, 4])


def _targets(regions: Regions, truths: list[Truth], iou: float) -> tuple[tf.Tensor, tf.Tensor]:
    """Each region's label, 0 for the background and -1 for none; and the box of its object."""
    labels, objects = [], []
    for boxes, truth in zip(regions.per_image(), truths, strict=True):
        matches, best = match(boxes, truth, iou, iou), best_objects(boxes, truth)
        labels.append(tf.where(matches.is_positive, best.labels, tf.cast(matches.is_negative, tf.int64) - 1))
        objects.append(best.boxes)
    return tf.concat(labels, 0), tf.concat(objects, 0)
