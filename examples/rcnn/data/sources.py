"""The DATA argument, LABELS[:SPLIT][:IMAGE_FOLDER], and reading what it names."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import UsageError
from . import yolo_config
from .documents import read_head
from .drafts import Draft
from .folders import Finder
from .formats import coco, labelme, yolo
from .layout import FORMS, Layout, Selection
from .names import IMAGE_WORDS, says
from .pairing import find_listed_images, find_own_images
from .yolo_config import YAML, NoSuchSplit, StalePath


class Source(NamedTuple):
    path: Path
    split: str = ""
    #: Absolute, or relative to the folder that `path` is in.
    images: str = ""

    def __str__(self) -> str:
        """DATA that means the same from any working folder. Links are not resolved: images lie beside the link."""
        return ":".join([str(self.path), *[self.split] * _has_splits(self.path), self.images]).rstrip(":")

    def image_folder(self) -> Path | None:
        folder = Path(os.path.abspath(self.path.parent / self.images))
        if self.images and not os.path.isdir(folder):
            raise UsageError(f"the image folder {self.images!r} does not exist, here or beside {self.path}; correct it")
        return folder if self.images else None


def _has_splits(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in YAML


def parse_source(source: str) -> Source:
    """LABELS is the longest start of `source` that exists: paths may have colons of their own."""
    for end in [len(source), *(place for place in reversed(range(len(source))) if source[place] == ":")]:
        if os.path.exists(name := os.path.expanduser(source[:end])):
            break
    else:
        raise UsageError(f"the data {source!r} is no file or folder that exists; {FORMS}")
    path, split, images = Path(os.path.abspath(name)), "", source[end + 1 :]
    is_folder = any(os.path.isdir(place / os.path.expanduser(images)) for place in (Path(), path.parent))
    is_for_images = os.path.isabs(images) or says(images, IMAGE_WORDS) and not os.path.exists(path / images)
    if _has_splits(path) and not (is_folder and is_for_images):
        split, _, images = images.partition(":")
    if images and os.path.isdir(folder := os.path.expanduser(images)):
        images = str(Path(folder).absolute())
    return Source(path, split, images)


def read_source(text: str, *, labels_only: bool) -> Draft:
    source, draft = parse_source(text), Draft()
    folder = None if labels_only else source.image_folder()
    parts: Sequence[tuple[Layout | None, Selection]]
    if _has_splits(source.path):
        parts = (_select if source.path.is_dir() else _select_by)(source.path, source.split, draft)
    elif source.path.suffix.lower() in (".xml", ".txt", ".zip", ".tar", ".gz", ".csv"):
        raise UsageError(f"{source.path} is a {source.path.suffix} file; {FORMS}")
    elif labelme.MARK.search(head := read_head(source.path)) and not coco.MARK.search(head):
        raise UsageError(f"{source.path} has LabelMe's labels of one image; name its folder, {source.path.parent}")
    else:
        parts = [(None, Selection(coco, [source.path]))]
    for layout, selection in parts:
        first = len(draft.images)
        if layout is None or selection.format is coco:
            coco.read(selection.files[0], draft)
            if not labels_only:
                find_listed_images(selection.files[0], folder, draft)
            continue
        for file in selection.files:
            try:
                selection.format.read(file, draft)
            except UsageError as error:
                draft.refuse("" if str(file) in str(error) else str(file), error)
        if not labels_only:
            find_own_images(draft.images[first:], layout, selection, folder, draft)
    return draft


def _select(folder: Path, split: str, draft: Draft) -> list[tuple[Layout, Selection]]:
    layout = Layout(_labels_for(folder), draft)
    # A data.yaml at the top says best what a split is, if what it names is there.
    if split and layout.formats() == [yolo] and (config := yolo_config.config_in(folder)):
        try:
            return _select_by(config, split, draft)
        except NoSuchSplit:
            pass
        except StalePath as error:
            draft.note("splits found by their folder's name, since data.yaml does not lead to them", str(error))
    selection = layout.select(split)
    if selection.format is yolo:
        folders = dict.fromkeys(file.parent for file in selection.files) or [folder]
        yolo_config.describe_classes(yolo_config.configs_above(folders, layout.root), draft)
    return [(layout, selection)]


def _select_by(config: Path, split: str, draft: Draft) -> list[tuple[Layout, Selection]]:
    parts = []
    for place in yolo_config.images_of(config, split):
        layout = Layout(_labels_for(place) if place.is_dir() else yolo_config.base_of(place, config), draft)
        if yolo not in layout.formats():
            raise StalePath(f"{config} names {place}, but there are no YOLO labels in {layout.folder}; correct it")
        parts.append(
            (layout, Selection(yolo, sorted(layout.labels[yolo])) if place.is_dir() else layout.listed_in(yolo, place))
        )
    folders = [file.parent for _, selection in parts for file in selection.files]
    yolo_config.describe_classes(dict.fromkeys(folders or [config.parent], config), draft)
    return parts


def _labels_for(folder: Path) -> Path:
    """The folder to read for `folder`. YOLO names `images/train`, and means the labels in `labels/train`."""
    for place in (folder, *folder.parents[:2]):
        if place.name.lower() == "images":
            twin = Finder().entry(place.parent, Path("labels", folder.relative_to(place)).as_posix())
            return twin if twin and next(twin.rglob("*.txt"), None) else folder
    return folder
