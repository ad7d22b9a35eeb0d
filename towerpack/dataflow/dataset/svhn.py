"""Street View House Numbers, as cropped digits."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from towerpack.dataflow.base import IndexedDataFlow
from towerpack.dataflow.dataset._download import check_split, dataset_folder, download
from towerpack.utils.extras import require
from towerpack.utils.fs import StrPath


class SVHNDigit(IndexedDataFlow):
    """Digits from house numbers: `[image, label]`, a (32, 32, 3) uint8 RGB image and the digit, 0 to 9.

    `name` is "train", "test" or "extra". `X` (N, 32, 32, 3) and `Y` (N,) hold the split. `data_dir` has
    `NAME_32x32.mat`, which is downloaded if missing. Reading it needs SciPy.
    """

    _URL = "http://ufldl.stanford.edu/housenumbers/"
    # As listed by TensorFlow Datasets.
    _SHA256 = {
        "train": "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
        "test": "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
        "extra": "a133a4beb38a00fcdda90c9489e0c04f900b660ce8a316a5e854838379a71eb3",
    }

    def __init__(self, name: str, data_dir: StrPath | None = None, shuffle: bool = True) -> None:
        check_split(name, list(self._SHA256))
        self.name, self.shuffle = name, shuffle
        matlab = require("scipy.io.matlab")
        path = download(f"{self._URL}{name}_32x32.mat", dataset_folder(data_dir, "svhn_data"), self._SHA256[name])
        with open(path, "rb") as file:
            try:
                arrays = matlab.loadmat(file, variable_names=["X", "y"])
                self.X = np.moveaxis(arrays["X"], 3, 0)
                self.Y = arrays["y"].reshape(len(self.X)) % 10  # the file calls the digit 0 class 10
            except (matlab.MatReadError, ValueError, LookupError, OSError, zlib.error) as error:
                raise ValueError(f"{path} is damaged ({error!r}); delete it, and it is downloaded again") from error

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, index: int) -> list[Any]:
        return [self.X[index].copy(), self.Y[index]]

    @staticmethod
    def get_per_pixel_mean(
        names: Sequence[str] = ("train", "test", "extra"), *, data_dir: StrPath | None = None
    ) -> np.ndarray:
        """The (32, 32, 3) mean image of the splits `names`."""
        total, count = np.zeros((32, 32, 3)), 0
        for name in [names] if isinstance(names, str) else names:
            images = SVHNDigit(name, data_dir).X
            total += images.sum(axis=0, dtype=np.float64)
            count += len(images)
        return total / count
