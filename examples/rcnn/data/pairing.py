"""Where the image of each record is. A missing `1.jpg` is never taken from another split."""

import os
from collections import defaultdict
from pathlib import Path

from ..errors import UsageError
from .drafts import Draft, DraftImage
from .folders import Finder, folded, forward_slashes, walk
from .images import SUFFIXES, is_image
from .layout import Layout, Selection
from .names import DERIVED_WORDS, IMAGE_WORDS, is_for_labels, says, split_of, subject
from .unlabelled import add_unlabelled
from .values import listed

_SAMPLE = 50
_REMEDY = "name the images' folder with --images (in train, --train-images or --val-images)"


def find_listed_images(file: Path, folder: Path | None, draft: Draft) -> None:
    """Sets the paths of a COCO file's images. All come from one folder: the one that has most of a sample of them."""
    finder, images = Finder(), [image for image in draft.images if not image.is_bad]
    sample = images[:: len(images) // _SAMPLE + 1]

    def hits(place: Path) -> int:
        return sum(bool(finder.file(place, image.name)) for image in sample)

    root = max([folder] if folder else _usual_folders(file, finder), key=hits)
    if not hits(root) and not any(os.path.isabs(image.name) and os.path.isfile(image.name) for image in sample):
        top = next((place.parent for place in file.parents[:2] if is_for_labels(place.name)), file.parent)
        split, top = split_of(file.with_suffix("").relative_to(top).parts), folder or top
        splits = {place: split_of(place.relative_to(top).parts) for place in walk(top, depth=2) if hits(place)}
        fitting = _of_split(split, splits, top)
        if splits and len(fitting) != 1:
            raise UsageError(f"the images of {file} could be those in {listed(splits)}; {_REMEDY}")
        root = fitting[0] if fitting else root
    for image in images:
        own = Path(image.name) if os.path.isabs(image.name) and os.path.isfile(image.name) else None
        image.path = own if own and not folder else finder.file(root, image.name) or own
    _refuse_missing(images, [root], draft)


def _usual_folders(file: Path, finder: Finder) -> list[Path]:
    """Where a COCO file's images may be, likeliest first. A file `instances_val2017.json` suggests `val2017`."""
    words = file.stem.replace(".", "_").replace("-", "_").split("_")
    splits = [split for split in (file.stem, file.stem.partition("_")[2], *reversed(words)) if split]
    patterns = ("{}", "images/{}", "{}/images", "{}_images")
    names = [pattern.format(split) for split in splits for pattern in patterns]
    names += ["images", "data", "JPEGImages", "img", "imgs"]
    here = file.parent
    folders = [here, *finder.folders(here, *names), *finder.folders(here.parent, *names)]
    if here.name.lower().startswith(("annotation", "label")):
        folders.append(here.parent)
    return list(dict.fromkeys(folders))


def find_own_images(
    images: list[DraftImage], layout: Layout, selection: Selection, folder: Path | None, draft: Draft
) -> None:
    """Sets the images' paths, for formats with one file of labels for each image.

    That file's own name is tried before the image's name written inside it, which goes stale when files are renamed.
    """
    root, files = (folder, walk(folder)) if folder else (layout.root, layout.files)
    if selection.image_folders and not folder:
        files = {place: files[place] for place in selection.image_folders}
    index: dict[Path, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for place, names in files.items():
        for name in filter(is_image, names):
            for key in (name, os.path.splitext(name)[0]):
                index[place][folded(key)].append(name)
    stems: dict[Path, set[str]] = defaultdict(set)
    for image in images:
        stems[image.source.parent] |= {folded(image.source.stem), folded(Path(forward_slashes(image.name)).stem)}
    folders = {
        source: _folders_for(
            source, layout, [place for place in index if not index[place].keys().isdisjoint(own)], root
        )
        for source, own in stems.items()
    }
    for image in images:
        places, are_its_own = folders[image.source.parent]
        given = forward_slashes(image.name).rpartition("/")[2]
        given_stem, suffix = os.path.splitext(given)
        keys = map(folded, (image.source.stem + suffix, image.source.stem, given, given_stem))
        matches = ([place / _best(index[place][key], image) for place in places if key in index[place]] for key in keys)
        found = next(filter(None, matches), [])
        if len(found) == 1 or (found and are_its_own):
            image.path = found[0]
        elif not folder and (written := _written_path(image)):
            image.path = written
        elif found:
            draft.refuse_image(image, f"its image could be {listed(found)}; {_REMEDY}")
    searched = sorted({place for places, _ in folders.values() for place in places})
    _refuse_missing([image for image in images if not image.is_bad], searched or [root], draft)
    add_unlabelled(images, root, files, layout, selection, draft)


def _written_path(image: DraftImage) -> Path | None:
    """The image, if the labels give a path to it that still holds, such as LabelMe's `../photos/1.jpg`."""
    path = image.source.parent / forward_slashes(image.name)
    return Path(os.path.realpath(path.parent), path.name) if is_image(path.name) and os.path.isfile(path) else None


def _folders_for(source: Path, layout: Layout, places: list[Path], root: Path) -> tuple[list[Path], bool]:
    """The folders among `places` that may hold the images for the labels in the folder `source`.

    The flag is true if their paths mirror that folder's, as `images/train/day1` mirrors `labels/train/day1`.
    """
    parts = {place: place.relative_to(root).parts for place in places}
    split, own = split_of(layout.parts(source)), subject(layout.parts(source))
    if twins := [place for place in places if (split_of(parts[place]), subject(parts[place])) == (split, own)]:
        is_named = {place: any(says(part, IMAGE_WORDS) for part in parts[place]) for place in twins}
        return sorted(twins, key=lambda place: (not is_named[place], place != source, place)), True
    return _of_split(split, {place: split_of(parts[place]) for place in places}, root), False


def _of_split(split: str, splits: dict[Path, str], root: Path) -> list[Path]:
    """The folders in `splits` that belong to `split`, or else those that belong to no other split."""
    places = [place for place in splits if not says(str(place.relative_to(root)), DERIVED_WORDS)]
    same = [place for place in places if split and splits[place] == split]
    return same or [place for place in places if not (split and splits[place])]


def _best(names: list[str], image: DraftImage) -> str:
    """Chooses among names that differ only in extension or case: by the labels' own spelling, then by `SUFFIXES`."""
    by_suffix = sorted(names, key=lambda name: SUFFIXES.index(Path(name).suffix.lower()))
    return min(by_suffix, key=lambda name: not name.startswith(image.source.stem))


def _refuse_missing(images: list[DraftImage], folders: list[Path], draft: Draft) -> None:
    where = listed(folders, 4)
    if len(images) > 1 and not any(image.path for image in images):
        draft.refuse(
            images[0].record,
            f"its image and all {len(images) - 1:,} others are missing from {where}; {_REMEDY}, "
            "or check the labels alone with --labels-only",
            is_droppable=False,
        )
        return
    owners: dict[Path, DraftImage] = {}
    for image in images:
        if image.path is None:
            draft.refuse_image(image, f"its image is missing from {where}; restore it, remove its labels or {_REMEDY}")
            continue
        owner = owners.setdefault(image.path, image)
        if owner is not image and (owner.source, Path(owner.name)) != (image.source, Path(image.name)):
            draft.refuse_image(image, f"its image, {image.path}, is also that of {owner.record}; restore its own")
