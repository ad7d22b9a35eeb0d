"""Checks and small array helpers that augmentors share."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

# OpenCV's values, spelled out so that signatures need no import of it.
INTER_LINEAR = 1
BORDER_CONSTANT = 0
BORDER_REPLICATE = 1


def check_image(img: Any) -> None:
    if not isinstance(img, np.ndarray):
        hint = "was its file unreadable?" if img is None else "convert it with np.asarray, or check the component index"
        raise TypeError(f"an augmentor expects a NumPy image, but got {type(img).__name__}; {hint}")
    if img.ndim not in (2, 3) or img.size == 0:
        raise ValueError(
            f"an augmentor expects one non-empty image of shape (H, W) or (H, W, C), but got shape {img.shape}; "
            "augment before batching"
        )


def as_points(coords: Any) -> np.ndarray:
    """A new (N, 2) array of (x, y): of the same type if floating, else float32."""
    points = np.array(coords)
    if points.shape == (0,):
        points = points.reshape(0, 2)
    if points.ndim != 2 or points.shape[1] != 2:
        raise ValueError(
            f"coordinates must have shape (N, 2), but have {points.shape}; pass boxes as their four corner points"
        )
    return points if points.dtype.kind == "f" else points.astype(np.float32)


def as_size(name: str, size: Any) -> tuple[int, int]:
    """(height, width), from one number or two."""
    sides = np.asarray([size, size] if np.ndim(size) == 0 else size)
    if sides.shape != (2,) or sides.dtype.kind not in "iuf" or (sides < 1).any() or (sides % 1 != 0).any():
        raise ValueError(f"{name} must be a positive integer or a (height, width) pair of them, but is {size!r}")
    return int(sides[0]), int(sides[1])


def check_range(name: str, bounds: Any) -> None:
    if np.shape(bounds) != (2,) or not bounds[0] <= bounds[1]:
        raise ValueError(f"{name} must be a pair (low, high) with low <= high, but is {bounds!r}")


def check_fraction(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must lie between 0 and 1, but is {value!r}")


def draw_float(rng: np.random.RandomState, bounds: Sequence[float]) -> float:
    return rng.uniform(bounds[0], bounds[1])


def draw_integer(rng: np.random.RandomState, bounds: Sequence[int]) -> int:
    """Uniform in [low, high), or low if the two are equal."""
    return int(bounds[0] if bounds[0] == bounds[1] else rng.randint(bounds[0], bounds[1]))


def keep_channel_axis(result: np.ndarray, img: np.ndarray) -> np.ndarray:
    """Puts back the axis that OpenCV drops from an (H, W, 1) image."""
    return result[:, :, np.newaxis] if result.ndim < img.ndim else result


def opencv_shortcut(img: np.ndarray) -> Any:
    """The cv2 module if it is already imported and accepts `img`, else None. Callers fall back on slower NumPy code."""
    if img.dtype == np.uint8 and (img.ndim == 2 or img.shape[2] <= 4):
        cv2 = sys.modules.get("cv2")
        if hasattr(cv2, "LUT"):  # false while another thread is still importing it
            return cv2
    return None
