"""ImageNet's ILSVRC12 classification set. Its images need a licence, so nothing is downloaded."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from towerpack.dataflow.base import IndexedDataFlow
from towerpack.dataflow.dataset._download import check_split, dataset_folder
from towerpack.dataflow.dataset.image_folder import class_folders, image_files
from towerpack.dataflow.image_reader import ImageReader
from towerpack.utils import logger
from towerpack.utils.extras import require
from towerpack.utils.fs import StrPath, read_text

_SPLITS = ("train", "val", "test")
_SYNSET = re.compile(r"n\d{8}")
_MAX_LIST_BYTES = 2**28

_LIST_LINE = re.compile(r"(.+?)\s+(\d+)")


class ILSVRCMeta:
    """The class names, file lists and mean image in `dir`, unpacked from Caffe's `caffe_ilsvrc12.tar.gz`."""

    def __init__(self, dir: StrPath | None = None) -> None:
        self.dir = str(dataset_folder(dir, "ilsvrc_metadata"))

    def get_synset_words_1000(self) -> dict[int, str]:
        """Label -> its line of `synset_words.txt`, such as "n01440764 tench, Tinca tinca"."""
        return dict(enumerate(line for _, line in self._classes("synset_words.txt")))

    def get_synset_1000(self) -> dict[int, str]:
        """Label -> WordNet id, such as "n01440764"."""
        return dict(enumerate(line.split()[0] for _, line in self._classes("synsets.txt")))

    def get_image_list(self, name: str, dir_structure: str = "original") -> list[tuple[str, int]]:
        """(path below the split's folder, label) for the split `name`. See `ILSVRC12Files` for `dir_structure`."""
        check_split(name, _SPLITS)
        _check_structure(dir_structure)
        synsets = self.get_synset_1000() if name != "train" and dir_structure == "train" else None
        images = []
        for number, line in self._lines(f"{name}.txt"):
            match = _LIST_LINE.fullmatch(line)
            if not match or (synsets is not None and int(match[2]) not in synsets):
                raise ValueError(f"line {number} of {name}.txt in {self.dir} is {line!r}; expected 'FILE LABEL'")
            path, label = match[1].replace("\\", "/"), int(match[2])
            images.append((path if synsets is None else f"{synsets[label]}/{path}", label))
        return images

    def get_per_pixel_mean(self, size: Sequence[int] | None = None) -> np.ndarray:
        """The float32 BGR mean image: (256, 256, 3), or resized to `size` = (height, width)."""
        path = self._file("imagenet_mean.binaryproto")
        # The values are one packed field of a protocol buffer: its tag, its length as a varint, then the floats.
        _, tag, rest = path.read_bytes().partition(b"\x2a\x80\x80\x30")
        if not tag or len(rest) < 3 * 256 * 256 * 4:
            raise ValueError(f"{path} holds no mean image of 3 x 256 x 256; unpack it again")
        mean = np.frombuffer(rest, "<f4", 3 * 256 * 256).reshape(3, 256, 256).transpose(1, 2, 0).copy()
        return mean if size is None else require("cv2").resize(mean, (size[1], size[0]))

    @staticmethod
    def guess_dir_structure(dir: StrPath) -> str:
        """Gives "train" if a split's folder has subfolders named by WordNet id, else "original"."""
        return "train" if _synset_folders(dir) else "original"

    def _file(self, name: str) -> Path:
        path = Path(self.dir, name)
        if not path.is_file():
            raise FileNotFoundError(
                f"{path} is missing; unpack Caffe's caffe_ilsvrc12.tar.gz there, or name the folder that has it"
            )
        return path

    def _lines(self, name: str) -> list[tuple[int, str]]:
        lines = read_text(self._file(name), max_bytes=_MAX_LIST_BYTES).splitlines()
        if not any(map(str.strip, lines)):
            raise ValueError(f"{name} in {self.dir} is empty; unpack it again")
        return [(number, text) for number, line in enumerate(lines, 1) if (text := line.strip())]

    def _classes(self, name: str) -> list[tuple[int, str]]:
        lines = self._lines(name)
        for number, line in lines:
            if not _SYNSET.match(line):  # a stray line would shift every label after it
                raise ValueError(f"line {number} of {name} in {self.dir} is {line!r}; expected an id like n01440764")
        return lines


def _check_structure(dir_structure: str) -> None:
    if dir_structure not in ("original", "train"):
        raise ValueError(f"dir_structure must be 'original' or 'train', but is {dir_structure!r}")


def _synset_folders(folder: StrPath) -> dict[str, str]:
    if not os.path.isdir(folder):
        return {}
    return {name: path for name, path in class_folders(folder).items() if _SYNSET.fullmatch(name)}


class ILSVRC12Files(IndexedDataFlow):
    """Yields `[path, label]` for the split `name` in `dir`. By default only "train" is shuffled.

    `dir_structure` is "train" if the split has a subfolder for each class, and "original" if "val" or "test" is
    flat; by default it is guessed. The list `NAME.txt` in `meta_dir` gives the images; without it, the class folders
    do. `imglist` holds (path below `full_dir`, label).
    """

    def __init__(
        self,
        dir: StrPath,
        name: str,
        meta_dir: StrPath | None = None,
        shuffle: bool | None = None,
        dir_structure: str | None = None,
    ) -> None:
        check_split(name, _SPLITS)
        self.name = name
        self.shuffle = name == "train" if shuffle is None else shuffle
        self.full_dir = str(Path(dir, name).expanduser().absolute())
        if not os.path.isdir(self.full_dir):
            raise FileNotFoundError(f"{self.full_dir} is no folder; `dir` must be the one that holds train and val")
        meta = ILSVRCMeta(meta_dir)
        structure = dir_structure or meta.guess_dir_structure(self.full_dir)
        _check_structure(structure)
        if meta_dir is None and not Path(meta.dir, f"{name}.txt").exists() and _synset_folders(self.full_dir):
            self.imglist = self._list_class_folders()
            return
        self.imglist = meta.get_image_list(name, structure)
        for path, _ in self.imglist[:10] + self.imglist[-10:]:
            if not os.path.isfile(os.path.join(self.full_dir, path)):
                raise FileNotFoundError(
                    f"{name}.txt in {meta.dir} lists {path}, which is not in {self.full_dir}; "
                    f"check the folder, and dir_structure={structure!r}"
                )

    def _list_class_folders(self) -> list[tuple[str, int]]:
        # An official label is an index into the sorted WordNet ids. Take the ids of all splits, so that labels agree.
        synsets = sorted({name for split in _SPLITS for name in _synset_folders(Path(self.full_dir).parent / split)})
        if len(synsets) != 1000:
            logger.warning(f"{self.full_dir} is labelled by {len(synsets)} class folders, not by the official 1000")
        folders = _synset_folders(self.full_dir)
        return [
            (path[len(self.full_dir) + 1 :], label)
            for label, synset in enumerate(synsets)
            if synset in folders
            for path in image_files(folders[synset])
        ]

    def __len__(self) -> int:
        return len(self.imglist)

    def __getitem__(self, index: int) -> list[Any]:
        path, label = self.imglist[index]
        return [os.path.join(self.full_dir, path), label]


class ILSVRC12(ILSVRC12Files):
    """Like `ILSVRC12Files`, but yields `[image, label]` with an (H, W, 3) uint8 image in BGR order."""

    def __getitem__(self, index: int) -> list[Any]:
        path, label = super().__getitem__(index)
        return [ImageReader(rgb=False)(path), label]
