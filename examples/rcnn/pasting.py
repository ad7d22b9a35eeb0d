"""From the mask head's small squares to masks of the whole image."""

import numpy as np


def paste(probabilities: np.ndarray, box: np.ndarray, height: int, width: int) -> np.ndarray:
    """[height, width] uint8. A pixel is set if its centre is in the box and the square, stretched over it, says so."""
    mask = np.zeros((height, width), np.uint8, order="F")
    rows, down = _interpolation(box[1], box[3], height, probabilities.shape[0])
    columns, across = _interpolation(box[0], box[2], width, probabilities.shape[1])
    mask[rows, columns] = down @ probabilities @ across.T >= 0.5
    return mask


def _interpolation(start: float, end: float, length: int, cells: int) -> tuple[slice, np.ndarray]:
    """The pixels that the box covers on one axis, and the weight [pixels, cells] of each cell in each."""
    first, stop = np.clip(np.ceil(np.array([start, end]) - 0.5), 0, length).astype(int)
    places = (np.arange(first, stop) + 0.5 - start) / (end - start) * cells - 0.5
    return slice(first, stop), np.maximum(1 - np.abs(np.clip(places, 0, cells - 1)[:, None] - np.arange(cells)), 0)
