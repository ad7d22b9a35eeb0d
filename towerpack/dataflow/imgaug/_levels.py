"""Arithmetic on pixel values that keeps an image's type."""

import numpy as np

from towerpack.dataflow.imgaug.arrays import keep_channel_axis, opencv_shortcut
from towerpack.dataflow.imgaug.transform import ArrayFunc
from towerpack.utils.extras import require

_ALL_LEVELS = np.arange(256, dtype=np.float32).reshape(1, 256, 1)
_LEAST_SIZE_FOR_TABLE = 8192  # below this, making the table costs more than it saves


def white(dtype: np.dtype) -> int:
    return 65535 if dtype == np.uint16 else 255


def as_float(img: np.ndarray) -> np.ndarray:
    return img if img.dtype == np.float64 else img.astype(np.float32, copy=False)


def restore_type(values: np.ndarray, dtype: np.dtype, clip: bool) -> np.ndarray:
    """Casts `values`, which it may overwrite. Unsigned types are always clipped, as they would wrap around."""
    if clip or dtype.kind == "u":
        values.clip(0, white(dtype), out=values)
    return values.astype(dtype, copy=False)


def map_levels(img: np.ndarray, func: ArrayFunc, clip: bool) -> np.ndarray:
    """Applies `func` in floating point. It may become a lookup table, so must depend only on level and channel."""
    if img.size >= _LEAST_SIZE_FOR_TABLE and (cv2 := opencv_shortcut(img)):
        return keep_channel_axis(cv2.LUT(img, restore_type(func(_ALL_LEVELS), img.dtype, clip)), img)
    return restore_type(func(as_float(img)), img.dtype, clip)


def is_grey(img: np.ndarray) -> bool:
    return img.ndim == 2 or img.shape[2] == 1


def check_colour(augmentor: object, img: np.ndarray) -> None:
    if img.ndim != 3 or img.shape[2] != 3:
        raise ValueError(f"{augmentor!r} needs an image of shape (H, W, 3), but got {img.shape}; convert it first")


def luminance(img: np.ndarray, rgb: bool) -> np.ndarray:
    """(H, W) brightness of an image with 1, 3 or 4 channels; float32 for the types that OpenCV refuses."""
    if is_grey(img):
        return img.reshape(img.shape[:2])
    cv2 = require("cv2")
    if img.dtype not in (np.uint8, np.uint16):
        img = img.astype(np.float32, copy=False)
    return cv2.cvtColor(img, cv2.COLOR_RGB2GRAY if rgb else cv2.COLOR_BGR2GRAY)
