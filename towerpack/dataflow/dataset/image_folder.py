"""A folder of images with one subfolder for each class."""

import copy
import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from towerpack.dataflow.base import IndexedDataFlow
from towerpack.dataflow.image_reader import ImageReader
from towerpack.utils import logger
from towerpack.utils.fs import StrPath
from towerpack.utils.seeds import derive_seed

_EXTENSIONS = (
    ".avif",
    ".bmp",
    ".gif",
    ".jfif",
    ".jp2",
    ".jpe",
    ".jpeg",
    ".jpg",
    ".pbm",
    ".pgm",
    ".png",
    ".pnm",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
)
_UNREADABLE_EXTENSIONS = (".heic", ".heif", ".jxl")
_TRAIN_FOLDERS, _VALIDATION_FOLDERS = ("train", "training"), ("val", "valid", "validation", "test", "testing")
_LITTER_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


def _composed(name: str) -> str:
    """The name in Unicode's composed form. macOS stores accents apart from letters, which would reorder the classes."""
    return unicodedata.normalize("NFC", name)


def _entries(folder: StrPath) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not entry.name.startswith(".") and entry.name not in _LITTER_FOLDERS]
    return sorted(entries, key=lambda entry: _composed(entry.name))


def class_folders(root: StrPath) -> dict[str, str]:
    """Class name -> folder, in the order of the names."""
    return {_composed(entry.name): entry.path for entry in _entries(root) if entry.is_dir()}


def image_files(folder: StrPath, _above: tuple[str, ...] = ()) -> Iterator[str]:
    """The images in and below `folder`, in the order of their names. Links are followed, but not in circles."""
    real = os.path.realpath(folder)
    if real in _above:
        return
    unreadable = 0
    for entry in _entries(folder):
        if entry.is_dir():
            yield from image_files(entry.path, (*_above, real))
        elif entry.name.lower().endswith(_EXTENSIONS):
            yield entry.path
        else:
            unreadable += entry.name.lower().endswith(_UNREADABLE_EXTENSIONS)
    if unreadable:
        logger.warning(f"{folder} has {unreadable} HEIF or JPEG XL images, which are left out; convert them to JPEG")


def _held_out(images: Sequence[tuple[str, int]], share: float) -> set[str]:
    """The paths for validation. A class of two or more images keeps at least one on each side."""
    by_label: dict[int, list[str]] = {}
    for path, label in images:
        by_label.setdefault(label, []).append(path)
    chosen = set()
    for paths in by_label.values():
        paths.sort(key=lambda path: derive_seed(ascii(_composed(os.path.basename(path)))))
        chosen.update(paths[: min(max(round(share * len(paths)), 1), len(paths) - 1)])
    return chosen


class ImageFolder(IndexedDataFlow):
    """Yields `[image, label]` from `dir/CLASS/**/IMAGE`. Images are as those of `ImageFromFile`.

    A label is an index into `classes`, by default the subfolders' names in order. Pass the training set's `classes`
    to a validation set that may lack some. `imglist` holds (path, label). With `decode=False` datapoints are
    `[path, label]`, so that a parallel map can call `read_image`.
    """

    def __init__(
        self,
        dir: StrPath,
        *,
        shuffle: bool = True,
        channel: int = 3,
        resize: int | Sequence[int] | None = None,
        dtype: Any = "uint8",
        classes: Sequence[str] | None = None,
        decode: bool = True,
    ) -> None:
        root = Path(dir).expanduser().absolute()
        self.shuffle, self._decode = shuffle, decode
        self.read_image = ImageReader(channel, resize, dtype)
        files = {name: list(image_files(folder)) for name, folder in class_folders(root).items()}
        if not any(files.values()):
            raise FileNotFoundError(
                f"{root} has no images in subfolders; arrange them as CLASS/IMAGE.jpg, or use ImageFromFile"
            )
        self.classes = list(files) if classes is None else [_composed(name) for name in classes]
        if repeated := [name for name, count in Counter(self.classes).items() if count > 1]:
            raise ValueError(f"`classes` lists {repeated[0]!r} more than once, so its images would get several labels")
        if unknown := [name for name, paths in files.items() if paths and name not in self.classes]:
            raise ValueError(f"{root} has the folders {unknown}, which are not in `classes`; add or remove them")
        if classes is None and (empty := [name for name, paths in files.items() if not paths]):
            logger.warning(f"The folders {empty} of {root} have no images, but count as classes")
        self.imglist = [(path, label) for label, name in enumerate(self.classes) for path in files.get(name, ())]

    @classmethod
    def train_and_validation(cls, dir: StrPath, *, held_out: float = 0.2, **options: Any) -> tuple[Self, Self]:
        """A training set and an unshuffled validation set with the same classes. `options` are the constructor's.

        They are `dir/train` and `dir/val` (or `valid`, `validation`, else `test`) where those exist. Otherwise the
        share `held_out` of each class is for validation, chosen by the files' names, so that every run agrees.
        """
        if not 0 < held_out < 1:
            raise ValueError(f"held_out is {held_out!r}; use a share between 0 and 1, such as 0.2")
        folders = {name.lower(): path for name, path in class_folders(Path(dir).expanduser()).items()}
        own_train, own_validation = (
            next((folders[name] for name in names if name in folders and class_folders(folders[name])), None)
            for names in (_TRAIN_FOLDERS, _VALIDATION_FOLDERS)
        )
        # "train" beside other folders may be a class, as in a set of vehicles, unless there is a validation folder too.
        is_split = own_train and (own_validation or folders.keys() <= {*_TRAIN_FOLDERS, *_VALIDATION_FOLDERS})
        train = cls(own_train if own_train and is_split else dir, **options)
        if own_train and own_validation:
            options.update(classes=train.classes, shuffle=False)
            return train, cls(own_validation, **options)
        validation, chosen = copy.copy(train), _held_out(train.imglist, held_out)
        if not chosen:
            raise ValueError(f"no class in {dir} has two images, so none can be held out for validation; add some")
        validation.imglist, validation.shuffle = [one for one in train.imglist if one[0] in chosen], False
        train.imglist = [one for one in train.imglist if one[0] not in chosen]
        return train, validation

    def __len__(self) -> int:
        return len(self.imglist)

    def __getitem__(self, index: int) -> list[Any]:
        path, label = self.imglist[index]
        return [self.read_image(path) if self._decode else path, label]

    def get_label_names(self) -> list[str]:
        """The name of each label."""
        return list(self.classes)
