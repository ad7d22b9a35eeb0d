"""The box classes of older detection programs."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

__all__ = ["FloatBox", "IntBox"]


class _Box:
    _margin = 0  # what the right edge's coordinate lacks of the width

    def __init__(self, x1: Any, y1: Any, x2: Any, y2: Any):
        self.x1, self.y1, self.x2, self.y2 = x1, y1, x2, y2

    def __repr__(self) -> str:
        return f"{type(self).__name__}(x1={self.x1}, y1={self.y1}, x2={self.x2}, y2={self.y2})"

    def copy(self) -> Self:
        return type(self)(self.x1, self.y1, self.x2, self.y2)

    @property
    def w(self) -> Any:
        return self.x2 - self.x1 + self._margin

    @property
    def h(self) -> Any:
        return self.y2 - self.y1 + self._margin

    def area(self) -> Any:
        return self.w * self.h

    def is_box(self) -> bool:
        return self.w > 0 and self.h > 0

    def to_list(self) -> list[Any]:
        return [self.x1, self.y1, self.x2, self.y2]

    def clip_by_shape(self, shape: Sequence[int]) -> None:
        """Move the corners into an image of (height, width)."""
        self.x1, self.x2 = np.clip([self.x1, self.x2], 0, shape[1] - self._margin).tolist()
        self.y1, self.y2 = np.clip([self.y1, self.y2], 0, shape[0] - self._margin).tolist()


class IntBox(_Box):
    """The pixels from (x1, y1) to (x2, y2), both included."""

    _margin = 1

    def is_valid_box(self, shape: Sequence[int]) -> bool:
        return self.is_box() and min(self.x1, self.y1) >= 0 and self.x2 < shape[1] and self.y2 < shape[0]

    def roi(self, img: np.ndarray) -> np.ndarray:
        if not self.is_valid_box(img.shape):
            raise ValueError(f"{self} does not lie in an image of shape {img.shape}; call clip_by_shape first")
        return img[self.y1 : self.y2 + 1, self.x1 : self.x2 + 1]


class FloatBox(_Box):
    """The area between two points."""

    @staticmethod
    def from_intbox(intbox: IntBox) -> "FloatBox":
        return FloatBox(intbox.x1, intbox.y1, intbox.x2 + 1, intbox.y2 + 1)
