"""Image files as arrays of one layout, however they were saved."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from towerpack.utils.argtools import shape2d
from towerpack.utils.extras import require
from towerpack.utils.fs import StrPath


class ImageReader:
    """Reads a file as (H, W, `channel`) of `dtype`, upright by its EXIF tag and without alpha, in any process."""

    def __init__(
        self, channel: int = 3, resize: int | Sequence[int] | None = None, dtype: Any = "uint8", *, rgb: bool = True
    ) -> None:
        if channel not in (1, 3):
            raise ValueError(f"channel must be 1 (grey) or 3 (colour), but is {channel!r}")
        if np.dtype(dtype) not in (np.uint8, np.uint16):
            raise ValueError(f"dtype must be uint8 or uint16, but is {dtype!r}; convert later with imgaug.ToFloat32")
        self._channel, self._dtype, self._rgb = channel, np.dtype(dtype), rgb
        self._size = None if resize is None else shape2d(resize)
        if self._size and min(self._size) < 1:
            raise ValueError(f"resize must be positive, but is {resize!r}")

    def __call__(self, path: StrPath) -> np.ndarray:
        cv2 = require("cv2")
        flags = cv2.IMREAD_COLOR if self._channel == 3 else cv2.IMREAD_GRAYSCALE
        if self._dtype == np.uint16:
            flags |= cv2.IMREAD_ANYDEPTH
        # cv2.imread fails on non-ASCII paths on Windows, and fills a JPEG that is cut short with grey.
        with open(path, "rb") as file:
            data = np.frombuffer(file.read(), np.uint8)
        try:
            image = cv2.imdecode(data, flags) if len(data) else None
        except cv2.error as error:
            raise ValueError(f"cannot decode {path}: {str(error).strip()}") from error
        if image is None or image.dtype not in (np.uint8, np.uint16):
            raise ValueError(f"{path} is damaged, or no 8-bit or 16-bit image that OpenCV reads; replace or remove it")
        if image.dtype != self._dtype:
            image = image.astype(np.uint16) * 257
        if self._size:
            image = cv2.resize(image, self._size[::-1])
        if self._channel == 1:
            return image[:, :, np.newaxis]
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if self._rgb else image
