"""The `segmentation` of a COCO annotation, checked so that pycocotools can neither crash nor hang on it."""

import struct
from typing import Any

import numpy as np

from ..errors import UsageError
from . import masks
from .images import MAX_PIXELS
from .records import Rle, Segmentation
from .values import number, shown, whole_number

_REMEDY = "export the masks again"


def parse_segmentation(value: Any) -> Segmentation | None:
    """None where there is no mask, and [] where it covers nothing."""
    if type(value) is list and len(value) == 1 and type(value[0]) is list and len(value[0]) >= 6:  # Most of COCO.
        return [parse_polygon(value[0])]
    if value is None or value in ("", {}):
        return None
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        value = value[0]
    if isinstance(value, dict):
        return _run_lengths(value)
    if not isinstance(value, list):
        raise UsageError(f"segmentation is {shown(value)}; write a list of polygons or an RLE with size and counts")
    if not all(isinstance(part, list) for part in value) or all(len(part) == 2 for part in value):
        value = [value]  # One polygon, as numbers or as points, without the list round it.
    polygons = [parse_polygon(part) for part in value if len(part)]
    return [polygon for polygon in polygons if len(polygon) >= 6] if polygons else None


def parse_polygon(values: list[Any]) -> np.ndarray:
    """x0, y0, x1, y1, ... from that or from a list of points."""
    try:
        polygon = np.frombuffer(struct.pack(f"{len(values)}d", *values))  # The quickest way that takes only numbers.
    except struct.error:
        if all(isinstance(point, list) and len(point) == 2 for point in values):
            values = [value for point in values for value in point]
        polygon = np.array([number(value, "a polygon's coordinate") for value in values])
    if len(polygon) % 2:
        raise UsageError(f"a polygon has {len(polygon)} coordinates; write pairs of x and y")
    return polygon


def _run_lengths(value: dict[str, Any]) -> Rle | list[np.ndarray]:
    size, counts = value.get("size"), value.get("counts")
    if not (isinstance(size, list) and len(size) == 2 and isinstance(counts, str | list)):
        raise UsageError(f"segmentation is {shown(value)}; an RLE needs size, as [height, width], and counts")
    height, width = (whole_number(side, "the RLE's size") for side in size)
    if not 0 < height * width <= MAX_PIXELS:
        raise UsageError(f"the RLE's size is {shown(size)}, not 1 to {MAX_PIXELS:,} pixels; {_REMEDY}")
    if isinstance(counts, str):
        if counts.startswith("b'") and counts.endswith("'"):  # Python's str() of bytes.
            counts = counts[2:-1].replace("\\\\", "\\")
        runs = decompress(counts)
    elif set(map(type, counts)) == {int} and max(map(abs, counts)) <= MAX_PIXELS:
        runs = np.array(counts)
    else:
        runs = np.array([whole_number(count, "a count of the RLE") for count in counts])
    if not len(runs) or runs.min() < 0 or runs.max() > height * width or runs.sum() != height * width:
        raise UsageError(f"the RLE's counts do not add up to its size of {width}x{height} pixels; {_REMEDY}")
    if not runs[1::2].any():
        return []
    if isinstance(counts, str):
        return {"size": [height, width], "counts": counts.encode()}
    return masks.from_runs(runs.astype(np.int64).tolist(), height, width)


def decompress(counts: str) -> np.ndarray:
    """The runs in COCO's string.

    A character's code, less 48, holds 5 bits of a signed number, lowest first, and a sixth bit that says that more
    follow. The first three numbers are runs; each later one is the difference from the run two before it.
    """
    codes = np.frombuffer(counts.encode(errors="backslashreplace"), np.uint8).astype(np.int64) - 48
    if counts and counts.isascii() and codes.min() >= 0 and codes.max() < 64 and codes[-1] < 32:
        ends = np.flatnonzero(codes < 32)
        lengths = np.diff(ends, prepend=-1)
        if lengths.max() <= 6:
            starts = ends + 1 - lengths
            places = np.arange(len(codes)) - np.repeat(starts, lengths)
            runs = np.add.reduceat((codes & 31) << (5 * places), starts) - ((codes[ends] >> 4) << (5 * lengths))
            runs[1::2] = np.cumsum(runs[1::2])
            runs[2::2] = np.cumsum(runs[2::2])
            return runs
    raise UsageError(f"the RLE's counts, {shown(counts)}, are not in COCO's compressed form; {_REMEDY}")
