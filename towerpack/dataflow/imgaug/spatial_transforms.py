"""Transforms that move pixels."""

from collections.abc import Sequence

import numpy as np

from towerpack.dataflow.imgaug.arrays import (
    BORDER_CONSTANT,
    INTER_LINEAR,
    as_points,
    keep_channel_axis,
    opencv_shortcut,
)
from towerpack.dataflow.imgaug.transform import Transform
from towerpack.utils.extras import require


class _Rearrangement(Transform):
    """A transform that blends no pixels, so masks can be treated as images."""

    def apply_mask(self, mask: np.ndarray) -> np.ndarray:
        return self.apply_image(mask)


class CropTransform(_Rearrangement):
    """Cuts out `h` by `w` pixels, from row `y0` and column `x0`."""

    def __init__(self, y0: int, x0: int, h: int, w: int) -> None:
        self.y0, self.x0, self.h, self.w = y0, x0, h, w

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        return img[self.y0 : self.y0 + self.h, self.x0 : self.x0 + self.w]

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        points = as_points(coords)
        points -= (self.x0, self.y0)
        return points


class FlipTransform(_Rearrangement):
    """Mirrors an `h` by `w` image: left to right if `horiz`, else top to bottom."""

    def __init__(self, h: int, w: int, horiz: bool = True) -> None:
        self.h, self.w, self.horiz = h, w, horiz

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        if cv2 := opencv_shortcut(img):
            return keep_channel_axis(cv2.flip(img, 1 if self.horiz else 0), img)
        return (img[:, ::-1] if self.horiz else img[::-1]).copy()

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        points = as_points(coords)
        axis, length = (0, self.w) if self.horiz else (1, self.h)
        points[:, axis] = length - points[:, axis]
        return points


class TransposeTransform(_Rearrangement):
    """Swaps rows and columns."""

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        if cv2 := opencv_shortcut(img):
            return keep_channel_axis(cv2.transpose(img), img)
        return img.swapaxes(0, 1).copy()

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        return as_points(coords)[:, ::-1].copy()


class ResizeTransform(Transform):
    """Scales an `h` by `w` image to `new_h` by `new_w`, with the OpenCV interpolation `interp`."""

    def __init__(self, h: int, w: int, new_h: int, new_w: int, interp: int = INTER_LINEAR) -> None:
        self.h, self.w, self.new_h, self.new_w, self.interp = h, w, new_h, new_w, interp

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        self._check_size(img)
        resized = require("cv2").resize(img, (self.new_w, self.new_h), interpolation=self.interp)
        return keep_channel_axis(resized, img)

    def apply_mask(self, mask: np.ndarray) -> np.ndarray:
        # OpenCV's nearest neighbour is half a pixel off, and takes neither bool nor int64.
        self._check_size(mask)
        rows = (2 * np.arange(self.new_h) + 1) * self.h // (2 * self.new_h)
        columns = (2 * np.arange(self.new_w) + 1) * self.w // (2 * self.new_w)
        return mask.take(rows, axis=0).take(columns, axis=1)

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        points = as_points(coords)
        points *= (self.new_w / self.w, self.new_h / self.h)
        return points

    def _check_size(self, img: np.ndarray) -> None:
        if img.shape[:2] != (self.h, self.w):
            raise ValueError(
                f"this resize was drawn for an image of size {(self.h, self.w)}, but is applied to {img.shape[:2]}; "
                "arrays that share a transform must have one height and width"
            )


class WarpAffineTransform(Transform):
    """`cv2.warpAffine` onto `dsize` = (width, height). As there, the 2x3 `mat` puts pixel centres at whole numbers."""

    def __init__(
        self,
        mat: np.ndarray,
        dsize: Sequence[int],
        interp: int = INTER_LINEAR,
        borderMode: int = BORDER_CONSTANT,
        borderValue: float | Sequence[float] = 0,
    ) -> None:
        self.mat = np.asarray(mat, dtype=np.float64)
        self.dsize = tuple(dsize)
        self.interp, self.borderMode, self.borderValue = interp, borderMode, borderValue

    def apply_image(self, img: np.ndarray) -> np.ndarray:
        return keep_channel_axis(self._warp(img, self.interp, self.borderValue), img)

    def apply_mask(self, mask: np.ndarray) -> np.ndarray:
        # Warp an image of pixel indices and look the labels up, which works for any type and number of channels.
        h, w = mask.shape[:2]
        positions = np.arange(h * w, dtype=np.float32 if h * w <= 2**24 else np.float64).reshape(h, w)
        sources = self._warp(positions, require("cv2").INTER_NEAREST, -1).astype(np.intp)
        warped = mask.reshape(h * w, *mask.shape[2:]).take(sources, axis=0)
        warped[sources < 0] = 0
        return warped

    def apply_coords(self, coords: np.ndarray) -> np.ndarray:
        points = as_points(coords)
        return ((points - 0.5) @ self.mat[:, :2].T + self.mat[:, 2] + 0.5).astype(points.dtype)

    def _warp(self, img: np.ndarray, interp: int, fill: float | Sequence[float]) -> np.ndarray:
        # OpenCV would put a single number in the first channel only.
        colour = np.full(4, fill, dtype=float) if np.ndim(fill) == 0 else np.asarray(fill, dtype=float)
        return require("cv2").warpAffine(
            img, self.mat, self.dsize, flags=interp, borderMode=self.borderMode, borderValue=colour.tolist()
        )
