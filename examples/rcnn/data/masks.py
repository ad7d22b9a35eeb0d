"""Masks as arrays and as COCO's run-length encoding. Runs in data workers.

pycocotools trusts what it is given; `segmentations.py` checks what comes from files.
"""

import warnings

import numpy as np
from pycocotools import mask as coco_mask

from examples.rcnn.data.records import Rle, Segmentation

# pycocotools' decoder predates NumPy 2, and says so for each mask.
warnings.filterwarnings("ignore", "__array__ implementation", DeprecationWarning, "pycocotools")


def to_rle(segmentation: Segmentation, height: int, width: int) -> Rle:
    """The union of polygons, drawn in an image of this size; a run-length encoding is returned as it is."""
    if isinstance(segmentation, dict):
        if list(segmentation["size"]) != [height, width]:
            raise ValueError(f"the mask has size {segmentation['size']}, but its image has {[height, width]}")
        return segmentation
    # pycocotools would take a polygon of two points for a box.
    polygons = [np.ravel(polygon).tolist() for polygon in segmentation if np.size(polygon) >= 6]
    if not polygons:
        return from_runs([height * width], height, width)
    return coco_mask.merge(coco_mask.frPyObjects(polygons, height, width))


def from_runs(runs: list[int], height: int, width: int) -> Rle:
    """Compress the lengths of alternating runs of 0 and 1, which go down the columns."""
    return coco_mask.frPyObjects({"size": [height, width], "counts": runs}, height, width)


def decode(rle: Rle) -> np.ndarray:
    """[height, width] uint8 of 0 and 1, in column-major order."""
    return coco_mask.decode(rle)


def encode(mask: np.ndarray) -> Rle:
    """Encode a [height, width] array, in which all but 0 is the object."""
    if mask.ndim != 2:
        raise ValueError(f"a mask has shape [height, width], not {mask.shape}")
    return coco_mask.encode(np.asfortranarray(mask != 0).view(np.uint8))


def area(rle: Rle) -> float:
    """The number of the object's pixels."""
    return float(coco_mask.area(rle))


def bounding_box(segmentation: Segmentation) -> tuple[float, float, float, float]:
    """Left, top, right, bottom."""
    if isinstance(segmentation, dict):
        left, top, width, height = coco_mask.toBbox(segmentation).tolist()
        return left, top, left + width, top + height
    points = np.concatenate(segmentation).reshape(-1, 2)
    return (*points.min(axis=0).tolist(), *points.max(axis=0).tolist())
