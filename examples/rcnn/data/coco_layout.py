"""Where the images of a COCO file are."""

import os
from pathlib import Path

from examples.rcnn.data.drafts import DraftImage, Findings
from examples.rcnn.data.folders import Finder

_SAMPLE = 50


def locate_images(file: Path, folder: Path | None, images: list[DraftImage], findings: Findings) -> None:
    """Replace each image's `path`, as the file spells it, with the real one.

    All come from one folder, because train and val often both have a `1.jpg`.
    """
    finder = Finder()
    may_be_absolute = folder is None
    candidates = [folder] if folder else _usual_folders(file, finder)
    sample = images[:: len(images) // _SAMPLE + 1]
    root = max(candidates, key=lambda place: sum(bool(finder.file(place, image.path.as_posix())) for image in sample))
    owners: dict[Path, DraftImage] = {}
    found = []
    for image in images:
        is_there = image.path.is_absolute() and os.path.isfile(image.path)
        path = image.path if is_there and may_be_absolute else finder.file(root, image.path.as_posix())
        found.append(path or (image.path if is_there else None))
    remedy = f"name the images' folder, as {file}:IMAGE_FOLDER"
    if len(images) > 1 and not any(found):
        findings.refuse(
            images[0].record,
            f"this image and all {len(images) - 1:,} others are missing from {', '.join(map(str, candidates))}; "
            f"{remedy}, or check the labels alone with --labels-only",
        )
        return
    for image, path in zip(images, found, strict=True):
        if path is None:
            findings.refuse(
                image.record, f"the image is missing from {root}; restore it, remove its record or {remedy}"
            )
        elif (owner := owners.setdefault(path, image)).path != image.path:
            findings.refuse(image.record, f"only {path} matches it, and so does {owner.record}; restore the image")
        else:
            image.is_found = True
    for image, path in zip(images, found, strict=True):
        image.path = path or image.path


def _usual_folders(file: Path, finder: Finder) -> list[Path]:
    """Likeliest first. `instances_val2017.json` suggests `val2017`, and `train_labels.json` suggests `train`."""
    words = file.stem.replace(".", "_").replace("-", "_").split("_")
    splits = [split for split in (file.stem, file.stem.partition("_")[2], *reversed(words)) if split]
    patterns = ("{}", "images/{}", "{}/images", "{}_images")
    names = [pattern.format(split) for split in splits for pattern in patterns]
    names += ["images", "data", "JPEGImages", "img", "imgs"]
    here = Path(os.path.abspath(file)).parent
    folders = [here, *finder.folders(here, *names), *finder.folders(here.parent, *names)]
    if here.name.lower().startswith(("annotation", "label")):
        folders.append(here.parent)
    return list(dict.fromkeys(folders))
