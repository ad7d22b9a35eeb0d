"""From the mask head's small squares to masks of the whole image."""

import numpy as np

from .data import masks
from .data.records import Rle


def paste(probabilities: np.ndarray, box: np.ndarray, height: int, width: int) -> np.ndarray:
    """The mask of `paste_encoded` as an array: [height, width] uint8."""
    return masks.decode(paste_encoded(probabilities, box, height, width))


def paste_encoded(probabilities: np.ndarray, box: np.ndarray, height: int, width: int) -> Rle:
    """A pixel is set if its centre is in the box and `probabilities`, stretched over the box, are at least 0.5 there.

    Only the box's pixels are ever made, so the cost does not grow with the image.
    """
    top, down = _interpolation(box[1], box[3], height, probabilities.shape[0])
    left, across = _interpolation(box[0], box[2], width, probabilities.shape[1])
    return masks.encode_patch(down @ probabilities @ across.T >= 0.5, top, left, height, width)


def _interpolation(start: float, end: float, length: int, cells: int) -> tuple[int, np.ndarray]:
    """The first pixel that the box covers on one axis, and the weight [pixels, cells] of each cell from there on."""
    first, stop = np.clip(np.ceil(np.array([start, end]) - 0.5), 0, length).astype(int)
    places = (np.arange(first, stop) + 0.5 - start) / (end - start) * cells - 0.5
    return int(first), np.maximum(1 - np.abs(np.clip(places, 0, cells - 1)[:, None] - np.arange(cells)), 0)
