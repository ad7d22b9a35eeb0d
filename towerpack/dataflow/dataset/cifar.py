"""CIFAR-10 and CIFAR-100, from their "python version"."""

import tarfile
import zlib
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from towerpack.dataflow.base import IndexedDataFlow
from towerpack.dataflow.dataset._download import check_split, dataset_folder, download
from towerpack.dataflow.serialize.restricted_pickle import restricted_loads
from towerpack.utils.fs import StrPath

# The checksums below are those that Keras lists for this mirror.
_MIRROR = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/"


class _Cifar(IndexedDataFlow):
    _FOLDER: str
    _URL: str
    _SHA256: str
    _UNPACKED: str
    _FILES: dict[str, list[str]]
    _META: str
    _LABELS: str
    _LABEL_NAMES: str

    def __init__(self, train_or_test: str, shuffle: bool | None = None, dir: StrPath | None = None) -> None:
        check_split(train_or_test, list(self._FILES))
        self.train_or_test = train_or_test
        self.shuffle = train_or_test == "train" if shuffle is None else shuffle
        self.dir = dataset_folder(dir, self._FOLDER)
        images, labels = self._read_split(train_or_test)
        self.data: list[list[Any]] = [[image, label] for image, label in zip(images, labels, strict=True)]

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> list[Any]:
        image, *rest = self.data[index]
        return [image.copy(), *rest]

    def get_label_names(self) -> list[str]:
        """The name of each label."""
        return self._unpickle([self._META])[0][self._LABEL_NAMES]

    def get_per_pixel_mean(self, names: Sequence[str] = ("train", "test")) -> np.ndarray:
        """The float32 (32, 32, 3) mean image of the splits `names`."""
        total, count = np.zeros((32, 32, 3)), 0
        for name in [names] if isinstance(names, str) else names:
            check_split(name, list(self._FILES))
            images, _ = self._read_split(name)
            total += images.sum(axis=0, dtype=np.float64)
            count += len(images)
        return (total / count).astype(np.float32)

    def get_per_channel_mean(self, names: Sequence[str] = ("train", "test")) -> np.ndarray:
        """The mean red, green and blue of the splits `names`."""
        return self.get_per_pixel_mean(names).mean(axis=(0, 1))

    def _read_split(self, name: str) -> tuple[np.ndarray, list[int]]:
        batches = self._unpickle(self._FILES[name])
        planes = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32)
        labels = [int(label) for batch in batches for label in batch[self._LABELS]]
        return np.stack([planes[:, channel] for channel in range(3)], axis=-1), labels

    def _unpickle(self, names: list[str]) -> list[dict[str, Any]]:
        contents = []
        for name, data in zip(names, self._read_files(names), strict=True):
            try:
                fields = restricted_loads(data)
            except ValueError as error:
                raise ValueError(f"cannot read {name} in {self.dir}: {error}") from error
            contents.append({key.decode() if isinstance(key, bytes) else key: value for key, value in fields.items()})
        return contents

    def _read_files(self, names: list[str]) -> list[bytes]:
        for folder in (self.dir / self._UNPACKED, self.dir):
            if all((folder / name).is_file() for name in names):
                return [(folder / name).read_bytes() for name in names]
        # The archive is read in place, so the folder may be read-only and nothing is ever half unpacked.
        archive = download(self._URL, self.dir, self._SHA256)
        found = {}
        try:
            with tarfile.open(archive) as tar:
                for member in tar:
                    name = PurePosixPath(member.name).name
                    if name in names and member.isfile() and (file := tar.extractfile(member)):
                        found[name] = file.read()
                    if len(found) == len(names):
                        break
            return [found[name] for name in names]
        except (tarfile.TarError, EOFError, zlib.error, KeyError) as error:
            raise ValueError(f"{archive} is damaged ({error!r}); delete it, and it is downloaded again") from error


class Cifar10(_Cifar):
    """Small photos in 10 classes: `[image, label]`, a (32, 32, 3) uint8 RGB image and an int.

    `data` lists the datapoints. By default only "train" is shuffled. `dir` has the archive, which is downloaded if
    missing, or its unpacked folder.
    """

    _FOLDER = "cifar10_data"
    _URL = _MIRROR + "cifar-10-python.tar.gz"
    _SHA256 = "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce"
    _UNPACKED = "cifar-10-batches-py"
    _FILES = {"train": [f"data_batch_{number}" for number in range(1, 6)], "test": ["test_batch"]}
    _META, _LABELS, _LABEL_NAMES = "batches.meta", "labels", "label_names"


class Cifar100(_Cifar):
    """Like `Cifar10`, with 100 classes."""

    _FOLDER = "cifar100_data"
    _URL = _MIRROR + "cifar-100-python.tar.gz"
    _SHA256 = "85cd44d02ba6437773c5bbd22e183051d648de2e7d6b014e1ef29b855ba677a7"
    _UNPACKED = "cifar-100-python"
    _FILES = {"train": ["train"], "test": ["test"]}
    _META, _LABELS, _LABEL_NAMES = "meta", "fine_labels", "fine_label_names"
