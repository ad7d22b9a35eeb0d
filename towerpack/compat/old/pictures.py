"""Old programs' ways of looking at pictures, which are BGR with levels from 0 to 255. No TensorFlow."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from towerpack.dataflow import RepeatedData
from towerpack.utils import viz as drawing
from towerpack.utils.argtools import shape2d
from towerpack.utils.extras import require
from towerpack.utils.fs import mkdir_p

__all__ = ["draw_text", "dump_dataflow_images", "gen_stack_patches"]


def draw_text(img: np.ndarray, pos: Sequence[float], text: str, color: Any, font_scale: float = 0.4) -> np.ndarray:
    """A uint8 copy with `text` on a tag of `color`, whose lower left corner is at (x, y)."""
    canvas = img.astype(np.uint8, order="C")
    drawing._draw_label(canvas, text, int(pos[0]), int(pos[1]), list(map(float, color)), font_scale)
    return canvas


def gen_stack_patches(
    patch_list: Any,
    nr_row: int | None = None,
    nr_col: int | None = None,
    border: int | None = None,
    max_width: int = 1000,
    max_height: int = 1000,
    bgcolor: Any = 255,
    viz: bool = False,
    lclick_cb: Callable[[np.ndarray, int], Any] | None = None,
) -> Iterator[np.ndarray]:
    """`stack_patches` for a long list, a grid at a time. By default a grid fills `max_width` by `max_height`."""
    height, width = np.shape(patch_list[0])[:2]
    gap = int(0.05 * min(height, width)) if border is None else border
    rows, columns = nr_row or max(max_height // (height + gap), 1), nr_col or max(max_width // (width + gap), 1)
    for first in range(0, len(patch_list), rows * columns):
        clicked = None if lclick_cb is None else functools.partial(_click, lclick_cb, first)
        patches = patch_list[first : first + rows * columns]
        yield drawing.stack_patches(patches, rows, columns, gap, False, bgcolor, viz, clicked)


def _click(callback: Callable[[np.ndarray, int], Any], first: int, patch: np.ndarray, index: int) -> None:
    callback(patch, first + index)


def dump_dataflow_images(
    df: Any,
    index: int = 0,
    batched: bool = True,
    number: int = 1000,
    output_dir: str | None = None,
    scale: float = 1,
    resize: Any = None,
    viz: Any = None,
    flipRGB: bool = False,
) -> None:
    """Write `number` pictures from component `index` as 001.jpg and so on, or show them in grids of `viz`."""
    cv2, grid = require("cv2"), None if viz is None else shape2d(viz)
    shown = []
    with RepeatedData(df, -1) as flow:
        images = (image for datapoint in flow for image in (datapoint[index] if batched else [datapoint[index]]))
        for count, image in enumerate(itertools.islice(images, number), 1):
            image = np.clip(image * float(scale), 0, 255).astype(np.uint8)
            image = image if resize is None else cv2.resize(image, shape2d(resize))
            image = image[:, :, ::-1] if flipRGB else image
            if output_dir:
                mkdir_p(output_dir)
                Path(output_dir, f"{count:03d}.jpg").write_bytes(cv2.imencode(".jpg", image)[1])
            if grid:
                shown.append(image)
                if len(shown) == grid[0] * grid[1]:
                    drawing.stack_patches(shown, grid[0], grid[1], viz=True)
                    shown.clear()
