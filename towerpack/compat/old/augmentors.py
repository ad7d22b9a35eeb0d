"""Augmentors that only old programs use. No TensorFlow."""

from collections.abc import Sequence

import numpy as np

from towerpack.dataflow.imgaug import ImageAugmentor

__all__ = ["GaussianDeform"]


class GaussianDeform(ImageAugmentor):
    """Shifts the surroundings of each anchor by a random vector, fading with a Gaussian of width `sigma`.

    `anchors` are (y, x) and, like `sigma`, are fractions of `shape`, the images' (height, width). A shift has up to
    `randrange` pixels along each axis; by default an eighth of the height.
    """

    def __init__(
        self,
        anchors: Sequence[Sequence[float]],
        shape: Sequence[int],
        sigma: float = 0.5,
        randrange: float | None = None,
    ):
        self.anchors, self.shape, self.sigma = anchors, tuple(shape), sigma
        self.randrange = shape[0] / 8 if randrange is None else randrange
        self._pixels = np.moveaxis(np.indices(self.shape, np.float32), 0, -1)
        offsets = (self._pixels / self.shape)[:, :, None] - np.asarray(anchors)
        self._influence = np.exp(-(offsets**2).sum(-1) / sigma)  # (height, width, anchors)

    def _get_augment_params(self, img: np.ndarray) -> np.ndarray:
        if img.shape[:2] != self.shape:
            raise ValueError(f"GaussianDeform was made for images of {self.shape}, but got {img.shape}; resize first")
        return self.rng.uniform(-self.randrange, self.randrange, (len(self.anchors), 2))

    def _augment(self, img: np.ndarray, param: np.ndarray) -> np.ndarray:
        last = np.array(self.shape) - 1
        source = np.clip(self._pixels + self._influence @ param, 0, last)
        low = source.astype(int)
        (top, left), (bottom, right) = np.moveaxis(low, -1, 0), np.moveaxis(np.minimum(low + 1, last), -1, 0)
        down, across = np.moveaxis(source - low, -1, 0).reshape(2, *self.shape, *[1] * (img.ndim - 2))
        upper = img[top, left] * (1 - across) + img[top, right] * across
        lower = img[bottom, left] * (1 - across) + img[bottom, right] * across
        return (upper * (1 - down) + lower * down).astype(np.float32)

    def _augment_coords(self, coords: np.ndarray, param: np.ndarray) -> np.ndarray:
        raise NotImplementedError("GaussianDeform cannot move coordinates; use imgaug.Affine")
