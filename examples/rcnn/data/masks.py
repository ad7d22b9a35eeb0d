"""Masks as arrays and as COCO's run-length encoding. Runs in data workers.

pycocotools trusts what it is given; `segmentations.py` and `cleaning.py` check what comes from files.
"""

import warnings
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from .records import Rle, Segmentation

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


def encode_patch(patch: np.ndarray, top: int, left: int, height: int, width: int) -> Rle:
    """Encode a mask of `height` and `width` that is empty but for the boolean `patch`, which must lie inside it."""
    columns, rows = np.nonzero(np.diff(patch.T, prepend=False, append=False))
    # A run that ends at the foot of one column and starts again at the head of the next is one run.
    edges, counts = np.unique((left + columns) * height + top + rows, return_counts=True)
    edges = edges[(counts == 1) & (edges < height * width)]
    return from_runs(np.diff(edges, prepend=0, append=height * width).tolist(), height, width)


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


class MaskStore:
    """The masks of many objects, by row. Polygons share one buffer, which spares the weight of an array for each."""

    def __init__(self) -> None:
        self._coordinates = bytearray()
        #: Where each polygon begins among the coordinates, and each row among the polygons. The last entry is the end.
        self._polygon_starts, self._row_starts = array("q", [0]), array("q", [0])
        #: Run-length encodings and empty masks.
        self.others: dict[int, Segmentation] = {}

    def append(self, segmentation: Segmentation | None) -> None:
        if segmentation and isinstance(segmentation, list):
            for polygon in segmentation:
                self._coordinates += polygon.data
                self._polygon_starts.append(len(self._coordinates) // 8)
        elif segmentation is not None:
            self.others[len(self._row_starts) - 1] = segmentation
        self._row_starts.append(len(self._polygon_starts) - 1)

    def __getitem__(self, row: int) -> Segmentation | None:
        starts = self._polygon_starts[self._row_starts[row] : self._row_starts[row + 1] + 1]
        polygons = [np.frombuffer(self._coordinates, float, end - start, 8 * start) for start, end in pairwise(starts)]
        return polygons or self.others.get(row)

    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """A view [points, 2] of all the polygons' points, and how many of them each row has."""
        starts = np.asarray(self._polygon_starts)[self._row_starts]
        return np.frombuffer(self._coordinates).reshape(-1, 2), np.diff(starts) // 2

    def bounding_boxes(self) -> np.ndarray:
        """[rows, 4], with zeros where there is no mask or an empty one."""
        points, counts = self.points()
        boxes, starts = np.zeros((len(counts), 4)), (np.cumsum(counts) - counts)[counts > 0]
        for side, (extreme, axis) in enumerate(product((np.minimum, np.maximum), (0, 1))):
            boxes[counts > 0, side] = extreme.reduceat(points[:, axis], starts)
        for row, mask in self.others.items():
            boxes[row] = bounding_box(mask) if mask else 0
        return boxes


@dataclass(frozen=True, slots=True, eq=False)
class StoredMasks(Sequence[Segmentation | None]):
    """One image's rows of a store."""

    store: MaskStore
    rows: np.ndarray
    #: For every row of the store.
    has_mask: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, place: Any) -> Any:
        return self.store[int(self.rows[place])] or None


def are_present(segmentations: Sequence[Segmentation | None]) -> np.ndarray:
    """[objects] bool: which objects have a mask. For `StoredMasks` this is known without building any polygon."""
    if isinstance(segmentations, StoredMasks):
        return segmentations.has_mask[segmentations.rows]
    return np.array([mask is not None for mask in segmentations], bool)
