"""Which files of labels a folder and a split mean."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from ..errors import UsageError
from .documents import read_lines
from .drafts import Findings
from .folders import Finder, folded, forward_slashes, walk
from .formats import FORMATS, Format, coco, recognise, voc, yolo
from .images import is_image
from .names import IMAGE_WORDS, LABEL_WORDS, is_for_labels, plain_split, says, split_of, split_part, subject, words
from .values import listed, shown

FORMS = "give COCO, Pascal VOC, YOLO or LabelMe labels as FOLDER, FOLDER:SPLIT, FILE.json or data.yaml:SPLIT"

#: VOC's lists for one class say after each name whether the class is in the image.
_PRESENCE = re.compile(r"\s+(-1|0|1)$")
_OTHER_TASKS = re.compile("captions_|person_keypoints_|panoptic_|stuff_|image_info_")


@dataclass
class Selection:
    format: Format
    files: list[Path]
    #: The listed images that have no file of labels, which in YOLO means no objects. None if no list chose the files.
    backgrounds: list[Path] | None = None
    #: Where the images may come from; all folders if empty.
    image_folders: list[Path] = field(default_factory=list)


class Layout:
    """What a folder holds: files of labels, images, and lists of images.

    If the folder is only for labels, as `Annotations` is, images and lists are also looked for beside it, in `root`.
    """

    def __init__(self, folder: Path, findings: Findings):
        self.folder = self.root = folder
        self._findings = findings
        self.files = walk(folder)
        self.labels: dict[Format, list[Path]] = defaultdict(list)
        for place, names in self.files.items():
            for kind, files in recognise(place, names):
                self.labels[kind] += files
        self.root = _root_of(folder, self.files)
        if self.root != folder:
            self.files |= walk(self.root, lambda name: says(name, (*IMAGE_WORDS, "data")) or bool(split_of([name])))
        self._image_folders = [place for place, names in self.files.items() if any(map(is_image, names))]
        texts = set(self._ending_in(".txt")) - set(self.labels[yolo])
        # Beside Main, ImageSets has lists of the same names for other tasks.
        texts = {file for file in texts if file.parent.parent.name != "ImageSets" or file.parent.name == "Main"}
        self._lists = sorted(texts, key=lambda file: (file.parent.name != "Main", len(file.parts), file))

    def parts(self, path: Path) -> tuple[str, ...]:
        return path.relative_to(self.root).parts

    def formats(self) -> list[Format]:
        """The formats that were found, the one to read first.

        VOC normally comes before COCO, but not if its XML is tucked away, as in `original/Annotations`.
        """
        is_aside = self.labels[coco] and all(subject(self.parts(self._top(file.parent))) for file in self.labels[voc])
        return [kind for kind in ((coco, *FORMATS) if is_aside else FORMATS) if self.labels[kind]]

    def select(self, split: str) -> Selection:
        if not (kinds := self.formats()):
            others = self._ending_in(".json", ".xml", ".csv")
            found = f" (of no known format: {listed(others, 5)})" if others else ""
            raise UsageError(f"there are no labels in {self.folder}{found}; {FORMS}")
        for kind in kinds:
            if selection := self._split(kind, split) if split else self._whole(kind):
                for other in FORMATS:
                    self._note_unread(other, self.labels[other] if other is not kind else [])
                return selection
        splits = listed(dict.fromkeys(name for kind in kinds for name in self._splits(kind, self.labels[kind])))
        remedy = f"it has none, so list this one's images in {split}.txt, or give its labels a folder of that name"
        remedy = f"its splits are {splits}" if splits else remedy
        raise UsageError(f"{self.folder} has no split {split!r}; {remedy}")

    def listed_in(self, kind: Format, names: Path) -> Selection:
        """The labels of the images that the file `names` lists."""
        by_name, finder = defaultdict(list), Finder()
        for file in self._one_set(kind, self.labels[kind]):
            by_name[folded(file.stem)].append(file)
        chosen: dict[Path, bool] = {}  # True for a file of labels, False for an image that has none.
        for place, line in read_lines(names):
            name, record = forward_slashes(line.strip("\"'")), f"{names}, line {place}"
            keys = [Path(spelling).name for spelling in (name, _PRESENCE.sub("", name))]
            keys += [Path(key).stem for key in keys if is_image(key) or key.lower().endswith(kind.SUFFIX)]
            matches = self._closest(next(filter(None, (by_name.get(folded(key)) for key in keys)), []), name, names)
            image = None
            if kind is yolo and not matches:
                image = finder.file(names.parent, name) or finder.file(self.root, name)
            if len(matches) > 1:
                self._findings.refuse(record, f"{shown(name)} could mean {listed(matches)}; write its folder too")
            elif (found := matches[0] if matches else image) in chosen:
                self._findings.drop("repeated listings of an image", record)
            elif found:
                chosen[found] = bool(matches)
            elif not name.startswith("#"):
                lack = "neither labels nor an image" if kind is yolo else f"no {kind.SUFFIX[1:].upper()} file"
                self._findings.refuse(record, f"{shown(name)} has {lack} in {self.root}; add it or remove the line")
        return Selection(kind, [path for path in chosen if chosen[path]], [path for path in chosen if not chosen[path]])

    def _ending_in(self, *ends: str) -> list[Path]:
        return [place / name for place, names in self.files.items() for name in names if name.lower().endswith(ends)]

    def _note_unread(self, kind: Format, files: Collection[Path]) -> None:
        if files:
            self._findings.note(f"files of {kind.NAME} labels, not read", str(min(files)), len(files))

    def _closest(self, files: list[Path], name: str, names: Path) -> list[Path]:
        """Chooses among `files` that all have the name of an image, which the list `names` spells as `name`.

        The best are those whose folders match the folders in `name`, and then those of the same split as the list.
        """
        folders = name.split("/")[:-1]
        split, own = split_of(folders[-2:]), subject(folders)

        def agreement(file: Path) -> tuple[int, bool]:
            parts = self.parts(file.parent)
            common = os.path.commonprefix([subject(parts)[::-1], own[::-1]])
            return len(common), split_of(parts) == (split or split_of([names.stem]))

        files = [file for file in files if not split or split_of(self.parts(file.parent)) in ("", split)]
        return [file for file in files if agreement(file) == max(map(agreement, files))] if len(files) > 1 else files

    def _whole(self, kind: Format) -> Selection:
        files = self.labels[kind]
        if kind is not coco or len(self._splits(kind, files)) < 2:
            files = self._one_set(kind, files)
        # Labels at the top and labels in `test/` are two splits. Only the first has no name, so it is the one meant.
        if unnamed := kind is not coco and [file for file in files if not split_of(self._naming(kind, file))]:
            self._refuse_unknown_splits(files)
            self._note_unread(kind, set(files) - set(unnamed))
            files = unnamed
        if len(splits := self._splits(kind, unnamed or (files if kind is coco else self.labels[kind]))) > 1:
            # VOC keeps a whole data set in one folder and lists its splits elsewhere, so that may be read whole.
            if kind is not voc or len({self._top(file.parent) for file in unnamed or self.labels[kind]}) > 1:
                self._refuse_splits(splits)
            self._findings.note("folders read whole, with all their splits together", self._as_arguments(splits))
        return Selection(kind, files)

    def _as_arguments(self, splits: Iterable[str]) -> str:
        return listed(f"{self.folder}:{split}" for split in splits)

    def _refuse_splits(self, splits: Iterable[str]) -> NoReturn:
        raise UsageError(f"{self.folder} has several splits; name one of {self._as_arguments(splits)}")

    def _refuse_unknown_splits(self, files: list[Path]) -> None:
        """A folder beside `train`, such as `dev`, is a split too, and must not be taken for the whole set."""
        places = sorted({file.parent for file in files} - {self.root})
        parents = {place.parent for place in places if plain_split(place.name) == "train"}
        siblings = [place for place in places if place.parent in parents]
        if not all(split_of(self.parts(place)) for place in siblings):
            self._refuse_splits(place.name for place in siblings)

    def _note_joined(self, split: str, files: list[Path]) -> None:
        """`site1/train` and `site2/train` belong together, but `fold1/train` has what `fold2/val` has."""
        paths = [self.parts(place) for place in {file.parent for file in files}]
        tops = {Path(*parts[: parts.index(name) + 1]) for parts in paths if (name := split_part(parts))}
        if len(tops) > 1:
            self._findings.note(f"folders read together as the split {split}", listed(sorted(tops), 4), len(tops))

    def _split(self, kind: Format, split: str) -> Selection | None:
        """The labels of a split, found by a list of images, or else the labels' folders, or else the images' folders.

        The exact name is tried first, then a synonym (`valid` for `val`), then a name that contains one (`val2017`).
        """
        files, wanted, alike = self.labels[kind], folded(split.removesuffix(".txt")), plain_split(split)
        if kind is not coco and (self.folder / split).is_file():
            return self.listed_in(kind, self.folder / split)
        for matches in (
            lambda parts: f"/{wanted}/" in folded(f"/{'/'.join(parts)}/").replace("/instances_", "/"),
            lambda parts: alike and plain_split(split_part(parts)) == alike,
            lambda parts: alike and split_of(parts) == alike,
        ):
            if kind is not coco and (lists := [file for file in self._lists if matches([file.stem])]):
                self._require_one(split, (file.stem for file in lists))
                return self.listed_in(kind, lists[0])
            if own := [file for file in files if matches(self._naming(kind, file))]:
                own = self._one_set(kind, own)
                self._require_one(split, (split_part(self._naming(kind, file)) for file in own))
                self._note_joined(split, own)
                return Selection(kind, own)
            folders = [place for place in self._image_folders if matches(self.parts(place))]
            if folders and kind is not coco and not any(split_of(self._naming(kind, file)) for file in files):
                self._require_one(split, (split_part(self.parts(place)) for place in folders))
                stems = {folded(os.path.splitext(name)[0]) for place in folders for name in self.files[place]}
                if own := [file for file in self._one_set(kind, files) if folded(file.stem) in stems]:
                    return Selection(kind, own, None, folders)
        return None

    def _require_one(self, split: str, names: Iterable[str]) -> None:
        if len(distinct := sorted(set(map(folded, names)))) > 1:
            raise UsageError(f"{self.folder}:{split} could mean {listed(distinct)}; name one of them as the split")

    def _splits(self, kind: Format, files: list[Path]) -> list[str]:
        """The names of the splits that `files` are divided into, as the user could give them."""
        names = {split_part(self._naming(kind, file)).removeprefix("instances_") for file in files}
        if kind is not coco and not any(names):
            names = {file.stem for file in self._lists if split_of([file.stem]) or "ImageSets" in self.parts(file)}
            names = names or {split_part(self.parts(place)) for place in self._image_folders}
        return sorted(names - {""}, key=lambda name: (not plain_split(name), split_of([name]) != "train", name))

    def _naming(self, kind: Format, file: Path) -> tuple[str, ...]:
        """The parts of a file's path that may name its split."""
        return self.parts(file.with_suffix("") if kind is coco else file.parent)

    def _top(self, place: Path) -> Path:
        """The outermost folder on the way to `place` with a name such as `labels`; `place` itself if there is none."""
        parts = self.parts(place)
        depth = next((depth for depth, part in enumerate(parts, 1) if says(part, LABEL_WORDS)), len(parts))
        return self.root.joinpath(*parts[:depth])

    def _one_set(self, kind: Format, files: list[Path]) -> list[Path]:
        """The files of one version of the labels. Two COCO files, or `labels` and `labels_old`, are never merged."""
        if kind is coco:
            files = [file for file in files if not _OTHER_TASKS.match(file.name)] or files
            near = [file for file in files if file.parent in (self.folder, self.folder / "annotations")]
            if len(chosen := near or files) > 1:
                raise UsageError(f"{self.folder} has several sets of labels; name a COCO file, one of {listed(files)}")
        else:
            names = {place: self._set_name(place) for place in {file.parent for file in files}}
            # Beside YOLO's `labels`, text files in `annotations` are the originals in another form, as in VisDrone.
            preferred = ("labels", *LABEL_WORDS) if kind is yolo else LABEL_WORDS
            usual = [name for name in (*((word,) for word in preferred), (".",)) if name in names.values()]
            if not usual and len(set(names.values())) > 1:
                tops = sorted({self._top(place) for place in names})
                raise UsageError(f"{self.folder} has several sets of labels; name one of {listed(tops)}")
            chosen = [file for file in files if not usual or names[file.parent] == usual[0]]
        self._note_unread(kind, set(files) - set(chosen))
        return sorted(chosen)

    def _set_name(self, place: Path) -> tuple[str, ...]:
        """A key that the folders of one set share, such as `train/labels` and `valid/labels`, or `cats` and `dogs`."""
        top = self._top(place)
        if top == self.root or not says(top.name, LABEL_WORDS):
            return (".",) if place == self.folder else ()
        return tuple(word for part in self.parts(top) for word in words(part) if not plain_split(word))


def _root_of(folder: Path, files: dict[Path, list[str]]) -> Path:
    """The data set's own folder. That is `folder`, unless it is only the part for labels.

    Such parts are `Annotations` and `labels/train`; and if they hold no images, `labels_v2` and `labels/train/day1`.
    """
    if any(says(place.name, IMAGE_WORDS) for place in files):
        return folder
    if is_for_labels(folder.parent.name):
        return folder.parent.parent
    has_images = any(is_image(name) for names in files.values() for name in names)
    if not has_images and split_of([folder.parent.name]) and is_for_labels(folder.parent.parent.name):
        return folder.parents[2]
    return (
        folder.parent if is_for_labels(folder.name) or (says(folder.name, LABEL_WORDS) and not has_images) else folder
    )
