"""A detector small enough for tests, and labelled images made in memory."""

import numpy as np
from PIL import Image

from examples.rcnn.config import Config
from examples.rcnn.data.masks import encode
from examples.rcnn.data.records import LabelledImage
from examples.rcnn.presets import PRESETS

TINY = {
    "backbone.weights": "none",
    "backbone.frozen_stages": 5,
    "backbone.fpn_channels": 16,
    "rpn.anchor_size": 16.0,
    "heads.rois_per_image": 24,
    "heads.width": 64,
    "heads.masks": True,
    "heads.mask_channels": 8,
    "heads.mask_pool": 4,
    "heads.masks_per_image": 4,
    "image.short_side": 64,
    "image.long_side": 64,
}


def tiny_config(**changes):
    settings = {key.replace("__", "."): value for key, value in changes.items()}
    return Config(("a", "b")).with_settings({**PRESETS["cpu"], **TINY, **settings})


def labelled(path, height, width, boxes, labels=None, crowds=(), *, write=True):
    """Object i fills the lower left half of its box, in channel i % 3."""
    boxes = np.array(boxes, np.float64).reshape(-1, 4)
    y, x = np.mgrid[:height, :width] + 0.5 if write else (0, 0)
    masks = [(x > a) & (y < d) & ((x - a) / (c - a) < (y - b) / (d - b)) for a, b, c, d in boxes] if write else []
    if write:
        pixels = np.zeros((height, width, 3), np.uint8)
        for index, mask in enumerate(masks):
            pixels[mask, index % 3] = 255
        Image.fromarray(pixels).save(path)
    return LabelledImage(
        path,
        height,
        width,
        boxes,
        np.array(labels or [0] * len(boxes), np.int32),
        np.isin(np.arange(len(boxes)), crowds),
        np.prod(boxes[:, 2:] - boxes[:, :2], axis=1),
        tuple(map(encode, masks)),
    )
