"""MNIST and Fashion-MNIST, from their IDX files."""

import gzip
import math
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from towerpack.dataflow.base import IndexedDataFlow
from towerpack.dataflow.dataset._download import check_split, dataset_folder, download
from towerpack.utils.fs import StrPath


def _read_idx(path: Path, ndim: int) -> np.ndarray:
    data = path.read_bytes()
    try:
        # Detect gzip by the content, since a browser may unpack a download and keep its .gz name.
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        magic, *shape = struct.unpack_from(f">{1 + ndim}I", data)
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise ValueError(f"{path} is damaged ({error}); delete it, and it is downloaded again") from error
    start = 4 + 4 * ndim
    if magic != 0x800 + ndim or len(data) - start != math.prod(shape):
        raise ValueError(f"{path} is no whole {ndim}-dimensional IDX file; delete it, and it is downloaded again")
    return np.frombuffer(data, np.uint8, offset=start).reshape(shape)


class Mnist(IndexedDataFlow):
    """Handwritten digits: `[image, label]`, a (28, 28) float32 image in [0, 1] and a uint8 label.

    `images` (N, 28, 28, 1) and `labels` (N,) hold the split. `dir` has the four IDX files, gzipped or not; missing
    ones are downloaded into it.
    """

    _FOLDER = "mnist_data"
    _URL = "https://storage.googleapis.com/cvdf-datasets/mnist/"
    # As listed by TensorFlow Datasets.
    _SHA256 = {
        "train-images-idx3-ubyte": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        "train-labels-idx1-ubyte": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        "t10k-images-idx3-ubyte": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        "t10k-labels-idx1-ubyte": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    }

    def __init__(self, train_or_test: str, shuffle: bool = True, dir: StrPath | None = None) -> None:
        check_split(train_or_test, ("train", "test"))
        self.train_or_test, self.shuffle = train_or_test, shuffle
        folder = dataset_folder(dir, self._FOLDER)
        prefix = "train" if train_or_test == "train" else "t10k"
        pixels = _read_idx(self._find(folder, f"{prefix}-images-idx3-ubyte"), 3)
        self.labels = _read_idx(self._find(folder, f"{prefix}-labels-idx1-ubyte"), 1).copy()
        if len(pixels) != len(self.labels):
            raise ValueError(f"{folder} has {len(pixels)} images but {len(self.labels)} labels; replace the files")
        self.images = np.divide(pixels[..., np.newaxis], 255, dtype=np.float32)

    def _find(self, folder: Path, name: str) -> Path:
        for spelling in (f"{name}.gz", name, name.replace("-idx", ".idx")):
            if (folder / spelling).is_file():
                return folder / spelling
        return download(f"{self._URL}{name}.gz", folder, self._SHA256[name])

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> list[Any]:
        image = self.images[index]
        return [image.reshape(image.shape[:2]).copy(), self.labels[index]]


class FashionMnist(Mnist):
    """Zalando's pictures of clothes, in the form of `Mnist`."""

    _FOLDER = "fashion_mnist_data"
    _URL = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"
    # As listed by both Keras and TensorFlow Datasets.
    _SHA256 = {
        "train-images-idx3-ubyte": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
        "train-labels-idx1-ubyte": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        "t10k-images-idx3-ubyte": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
        "t10k-labels-idx1-ubyte": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
    }

    def get_label_names(self) -> list[str]:
        """The name of each label."""
        return [
            "T-shirt/top",
            "Trouser",
            "Pullover",
            "Dress",
            "Coat",
            "Sandal",
            "Shirt",
            "Sneaker",
            "Bag",
            "Ankle boot",
        ]
