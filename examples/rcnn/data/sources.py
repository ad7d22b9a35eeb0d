"""The DATA argument: FILE.json, FILE.json:IMAGE_FOLDER, FOLDER or FOLDER:SPLIT."""

import os
from pathlib import Path

from examples.rcnn.data.coco import read_coco
from examples.rcnn.data.coco_layout import locate_images
from examples.rcnn.data.drafts import Draft, Findings
from examples.rcnn.data.folders import Finder, files_under
from examples.rcnn.data.voc import read_voc
from examples.rcnn.data.voc_layout import find_voc
from examples.rcnn.errors import UsageError

_FORMS = "give a COCO file as FILE.json or FILE.json:IMAGE_FOLDER, or a Pascal VOC folder as FOLDER:SPLIT"


def split_source(source: str) -> tuple[Path, str | None]:
    """The longest start of `source` that exists, and what follows its colon: paths may have colons of their own."""
    for end in [len(source), *(place for place in reversed(range(len(source))) if source[place] == ":")]:
        path = os.path.expanduser(source[:end])
        if os.path.exists(path):
            return Path(os.path.abspath(path)), source[end + 1 :] or None
    raise UsageError(f"the data {source!r} is no file or folder that exists; {_FORMS}")


def read_source(source: str, findings: Findings, *, labels_only: bool) -> Draft:
    path, rest = split_source(source)
    if path.is_dir():
        if layout := find_voc(path, rest):
            return read_voc(layout, findings, labels_only=labels_only)
        path, rest = _coco_file_in(path, rest), None
    elif path.suffix.lower() in (".xml", ".txt", ".zip", ".tar", ".gz", ".csv", ".yaml", ".yml"):
        raise UsageError(f"{path} is a {path.suffix} file; {_FORMS}")
    folder = None if rest is None or labels_only else _image_folder(path, rest)
    draft = read_coco(path, findings)
    if not labels_only:
        locate_images(path, folder, draft.images, findings)
    return draft


def _image_folder(file: Path, name: str) -> Path:
    for folder in (Path(os.path.expanduser(name)), file.parent / name):
        if os.path.isdir(folder):
            return Path(os.path.abspath(folder))
    raise UsageError(f"the image folder {name!r} does not exist, here or beside {file}; correct what follows the colon")


def _coco_file_in(folder: Path, split: str | None) -> Path:
    """The one COCO file that a folder can mean, as in the exports of Roboflow, Label Studio and CVAT."""
    finder = Finder()

    def files_in(parent: Path) -> list[Path]:
        places = finder.folders(parent, ".", "annotations")
        return [file for place in places for file in files_under(place, (".json",), recursive=False)]

    files = everything = files_in(folder)
    if split is not None:
        files = [file for file in everything if file.stem in (split, f"instances_{split}")]
        files = files or [file for own in finder.folders(folder, split) for file in files_in(own)]
    if len(files) == 1:
        return files[0]
    if choices := files or everything:
        raise UsageError(f"{folder} has no VOC XML files; name a COCO file, such as {', '.join(map(str, choices[:5]))}")
    where = folder if split is None else f"{folder} and its split {split!r}"
    raise UsageError(f"there are no XML or JSON labels in {where}; {_FORMS}")
