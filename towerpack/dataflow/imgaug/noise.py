"""Augmentors that degrade an image. They keep its type."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from towerpack.dataflow.imgaug._levels import check_colour, is_grey, restore_type, white
from towerpack.dataflow.imgaug.arrays import (
    BORDER_REPLICATE,
    check_fraction,
    check_range,
    draw_float,
    draw_integer,
    keep_channel_axis,
)
from towerpack.dataflow.imgaug.base import PhotometricAugmentor
from towerpack.utils.extras import require


class GaussianBlur(PhotometricAugmentor):
    """Blurs with a kernel of side 2k + 1, for k in [low, high) of `size_range`, and a sigma from `sigma_range`.

    A single number n, or `max_size=n`, stands for the range (0, n). With a sigma of 0, OpenCV derives it from the
    side. Unless `symmetric`, each axis draws its own side and sigma.
    """

    def __init__(
        self,
        size_range: int | Sequence[int] = (0, 3),
        sigma_range: float | Sequence[float] = (0, 0),
        symmetric: bool = True,
        max_size: int | None = None,
    ) -> None:
        size_range = size_range if max_size is None else max_size
        self.size_range = size_range if isinstance(size_range, Sequence) else (0, size_range)
        self.sigma_range = sigma_range if isinstance(sigma_range, Sequence) else (0, sigma_range)
        check_range("size_range", self.size_range)
        check_range("sigma_range", self.sigma_range)
        self.symmetric = symmetric

    def _get_augment_params(self, img: np.ndarray) -> tuple[list[int], list[float]]:
        sides = [2 * draw_integer(self.rng, self.size_range) + 1 for _ in "xy"]
        sigmas = [draw_float(self.rng, self.sigma_range) for _ in "xy"]
        return (sides[:1] * 2, sigmas[:1] * 2) if self.symmetric else (sides, sigmas)

    def _augment(self, img: np.ndarray, kernel: tuple[list[int], list[float]]) -> np.ndarray:
        sides, (sigma_x, sigma_y) = kernel
        blurred = require("cv2").GaussianBlur(img, sides, sigmaX=sigma_x, sigmaY=sigma_y, borderType=BORDER_REPLICATE)
        return keep_channel_axis(blurred, img)


class GaussianNoise(PhotometricAugmentor):
    """Adds normal noise of deviation `sigma`, in levels, to each value."""

    def __init__(self, sigma: float = 1, clip: bool = True) -> None:
        self.sigma, self.clip = sigma, clip

    def _get_augment_params(self, img: np.ndarray) -> np.ndarray:
        # A Generator draws normals about twice as fast as a RandomState.
        generator = np.random.default_rng(self.rng.randint(2**63, dtype=np.int64))
        return generator.standard_normal(img.shape, dtype=np.float32)

    def _augment(self, img: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return restore_type(img + _fitted(noise, img) * self.sigma, img.dtype, self.clip)


class SaltPepperNoise(PhotometricAugmentor):
    """Sets each value to white with probability `white_prob`, and to 0 with `black_prob`."""

    def __init__(self, white_prob: float = 0.05, black_prob: float = 0.05) -> None:
        check_fraction("white_prob", white_prob)
        check_fraction("black_prob", black_prob)
        check_fraction("white_prob + black_prob", white_prob + black_prob)
        self.white_prob, self.black_prob = white_prob, black_prob

    def _get_augment_params(self, img: np.ndarray) -> np.ndarray:
        return self.rng.random_sample(img.shape)

    def _augment(self, img: np.ndarray, draws: np.ndarray) -> np.ndarray:
        draws = _fitted(draws, img)
        img = img.copy()
        img[draws > 1 - self.white_prob] = white(img.dtype)
        img[draws < self.black_prob] = 0
        return img


class JpegNoise(PhotometricAugmentor):
    """Compresses to JPEG and back, at a quality in [low, high) of `quality_range`."""

    def __init__(self, quality_range: Sequence[int] = (40, 100)) -> None:
        check_range("quality_range", quality_range)
        self.quality_range = quality_range

    def _get_augment_params(self, img: np.ndarray) -> int:
        return draw_integer(self.rng, self.quality_range)

    def _augment(self, img: np.ndarray, quality: int) -> np.ndarray:
        if not is_grey(img):
            check_colour(self, img)
        cv2 = require("cv2")
        step = white(img.dtype) // 255
        levels = img if img.dtype == np.uint8 else np.rint(img / step).clip(0, 255).astype(np.uint8)
        _, jpeg = cv2.imencode(".jpg", levels, [cv2.IMWRITE_JPEG_QUALITY, quality])
        return cv2.imdecode(jpeg, cv2.IMREAD_UNCHANGED).reshape(img.shape).astype(img.dtype) * step


def _fitted(noise: Any, img: np.ndarray) -> np.ndarray:
    if noise.shape != img.shape:
        raise ValueError(
            f"this noise was drawn for an image of shape {noise.shape}, but is applied to {img.shape}; "
            "transform labels with apply_mask, or mask_index="
        )
    return noise
