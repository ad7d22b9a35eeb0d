"""The mask head, and its targets, which are read straight from the run lengths of the original masks."""

from collections.abc import Iterator

import numpy as np

import towerpack as tp
import tensorflow as tf

from ..config import Config
from .cascade import SEEDS_PER_STAGE, Regions, Stage, weighted
from .matching import Truth, best_objects, match, random_subset
from .roi_align import PixelTable, roi_align


def mask_losses(
    table: PixelTable, stages: list[Stage], truths: list[Truth], edges: tf.Tensor, frames: tf.Tensor, config: Config
) -> Iterator[tuple[str, tf.Tensor]]:
    count = _head_count(config)
    # A single head learns on the last stage's regions, which are the most like the boxes of inference.
    for head, stage in enumerate(stages[-count:]):
        loss = mask_loss(table, stage.regions, truths, edges, frames, config, head)
        yield "mask" if count == 1 else f"stage{head + 1}_mask", weighted(loss, head, config.heads)


def find_masks(table: PixelTable, regions: Regions, labels: tf.Tensor, config: Config) -> tf.Tensor:
    """[regions, side, side]: the heads' mean probabilities."""
    count = _head_count(config)
    return tf.add_n([tf.sigmoid(mask_logits(table, regions, labels, config, head)) for head in range(count)]) / count


def _head_count(config: Config) -> int:
    return config.heads.stages if config.heads.style == "mmdetection" else 1


def mask_logits(table: PixelTable, regions: Regions, labels: tf.Tensor, config: Config, head: int = 0) -> tf.Tensor:
    """[regions, side, side] for each region's class, from 0."""
    heads = config.heads
    with tf.compat.v1.variable_scope(f"mask{head or ''}"):
        # Two regions of zeros are added, since oneDNN fails on an empty batch and is slow on a batch of one.
        x = tf.pad(roi_align(table, regions.boxes, regions.images, heads.mask_pool), [[0, 2], [0, 0], [0, 0], [0, 0]])
        for index in range(4):
            x = tp.Conv2D(f"conv{index}", x, heads.mask_channels, 3, activation=tf.nn.relu)
        # A transposed 2 x 2 convolution of stride 2, in its faster form.
        x = tf.nn.depth_to_space(tp.Conv2D("upsample", x, 4 * heads.mask_channels, 1, activation=tf.nn.relu), 2)
        small = tf.random_normal_initializer(0, 0.001)
        x = tp.Conv2D("class", x, len(config.class_names), 1, kernel_initializer=small)
        return tf.einsum("ryxc,rc->ryx", x[:-2], tf.one_hot(labels, len(config.class_names)))


def mask_loss(
    table: PixelTable,
    regions: Regions,
    truths: list[Truth],
    edges: tf.Tensor,
    frames: tf.Tensor,
    config: Config,
    head: int = 0,
) -> tf.Tensor:
    heads = config.heads
    chosen, labels, targets = [], [], []
    for image, (boxes, truth) in enumerate(zip(regions.per_image(), truths, strict=True)):
        matches = match(boxes, truth, heads.ious[head], heads.ious[head])
        positives = random_subset(matches.is_positive, heads.masks_per_image, truth.seed + (4 + SEEDS_PER_STAGE * head))
        chosen.append(tf.gather(boxes, positives.chosen()))
        objects = best_objects(chosen[-1], truth)
        labels.append(objects.labels - 1)
        targets.append(mask_targets(edges[image], frames[image], objects.rows, chosen[-1], 2 * heads.mask_pool))
    logits = mask_logits(table, Regions.of(chosen), tf.concat(labels, 0), config, head)
    entropies = tf.nn.sigmoid_cross_entropy_with_logits(tf.concat(targets, 0), logits)
    return tf.reduce_sum(entropies) / tf.maximum(tf.cast(tf.size(entropies), tf.float32), 1)


def mask_targets(edges: tf.Tensor, frame: tf.Tensor, rows: tf.Tensor, boxes: tf.Tensor, side: int) -> tf.Tensor:
    """[boxes, side, side] from 0 to 1: the masks numbered `rows`, interpolated at the centres of each box's cells.

    `edges` and `frame` are one image's `mask_edges` and `mask_frames`.
    """
    scale_x, scale_y, shift_x, shift_y, width, height = tf.unstack(frame, 6)
    columns, column_weights = _neighbours(boxes[:, :1], boxes[:, 2:3], scale_x, shift_x, width, side)
    lines, line_weights = _neighbours(boxes[:, 1:2], boxes[:, 3:], scale_y, shift_y, height, side)
    width, height = tf.cast(width, tf.int64), tf.cast(height, tf.int64)
    places = ((tf.cast(rows, tf.int64)[:, None] * width + columns) * height)[:, None, :] + lines[:, :, None]
    # A pixel is set if an odd number of edges lie at or before it.
    is_set = tf.searchsorted(edges, tf.reshape(places, [-1]), side="right", out_type=tf.int64) % 2
    weighted = tf.reshape(tf.cast(is_set, tf.float32), tf.shape(places))
    weighted *= line_weights[:, :, None] * column_weights[:, None, :]
    return tf.reduce_sum(tf.reshape(weighted, [-1, side, 2, side, 2]), [2, 4])


def _neighbours(
    start: tf.Tensor, end: tf.Tensor, scale: tf.Tensor, shift: tf.Tensor, length: tf.Tensor, side: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Along one axis, [boxes, side * 2]: the two original pixels round each cell's centre, and their weights."""
    places = (start + (end - start) * (np.arange(0.5, side) / side).repeat(2)) * scale + shift - 0.5
    pixels = tf.floor(places) + np.tile([0, 1], side)
    return tf.cast(tf.clip_by_value(pixels, 0, length - 1), tf.int64), 1 - tf.abs(places - pixels)
