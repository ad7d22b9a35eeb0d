"""Data sets of image files that a text file lists."""

from pathlib import Path
from typing import Any

from towerpack.dataflow.base import IndexedDataFlow
from towerpack.dataflow.dataset._download import check_split
from towerpack.dataflow.dataset.image_folder import image_files
from towerpack.dataflow.image_reader import ImageReader
from towerpack.utils.fs import StrPath, read_text

_MAX_LIST_BYTES = 2**28


class _ListedImages(IndexedDataFlow):
    def __init__(self, dir: StrPath, name: str, shuffle: bool | None = None) -> None:
        check_split(name, ("train", "val"))
        self.name, self.shuffle = name, name == "train" if shuffle is None else shuffle
        self._classes, files = self._list(Path(dir).expanduser().absolute())
        labels = {one: label for label, one in enumerate(self._classes)}
        if unknown := [one for _, one in files if one not in labels]:
            raise ValueError(f"the {name} images in {dir} have the unknown class {unknown[0]!r}; unpack them again")
        self.imglist = [(path, labels[one]) for path, one in files]

    def _list(self, root: Path) -> tuple[list[str], list[tuple[str, str]]]:
        """The classes in the order of their labels, and each image's path and class."""
        raise NotImplementedError

    def _rows(self, path: Path, separator: str | None = None, fields: int = 1) -> list[list[str]]:
        if not path.is_file():
            raise FileNotFoundError(f"{path} is missing; `dir` must be the unpacked folder of {type(self).__name__}")
        lines = filter(None, map(str.strip, read_text(path, max_bytes=_MAX_LIST_BYTES).splitlines()))
        rows = [line.split(separator) for line in lines]
        if not rows or min(map(len, rows)) < fields:
            raise ValueError(f"{path} is empty or has a line of fewer than {fields} parts; unpack it again")
        return rows

    def __len__(self) -> int:
        return len(self.imglist)

    def __getitem__(self, index: int) -> list[Any]:
        path, label = self.imglist[index]
        return [ImageReader(rgb=False)(path), label]

    def get_label_names(self) -> list[str]:
        """The name of each label."""
        return list(self._classes)


class TinyImageNet(_ListedImages):
    """Small photos in 200 classes: `[image, label]`, a (64, 64, 3) uint8 BGR image and an index into wnids.txt.

    `dir` is the unpacked folder, and `name` "train" or "val". By default only "train" is shuffled.
    """

    def _list(self, root: Path) -> tuple[list[str], list[tuple[str, str]]]:
        classes = [row[0] for row in self._rows(root / "wnids.txt")]
        if self.name == "train":
            return classes, [(path, one) for one in classes for path in image_files(root / "train" / one)]
        rows = self._rows(root / "val/val_annotations.txt", fields=2)
        return classes, [(str(root / "val/images" / row[0]), row[1]) for row in rows]


class Places365Standard(_ListedImages):
    """Scenes in 365 classes: `[image, label]`, a (256, 256, 3) uint8 BGR image and its class's place in sorted order.

    `dir` is the unpacked "easy" layout, and `name` "train" or "val". By default only "train" is shuffled.
    """

    def _list(self, root: Path) -> tuple[list[str], list[tuple[str, str]]]:
        rows = self._rows(root / f"{self.name}.txt", "/", fields=3)
        return sorted({row[1] for row in rows}), [(str(root.joinpath(*row)), row[1]) for row in rows]
