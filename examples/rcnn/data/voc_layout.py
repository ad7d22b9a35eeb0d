"""Which XML files a Pascal VOC folder and split mean, and where their images are."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from examples.rcnn.data.documents import MAX_LIST_BYTES, read_text
from examples.rcnn.data.drafts import Findings
from examples.rcnn.data.folders import Finder, files_under, forward_slashes
from examples.rcnn.data.images import SUFFIXES
from examples.rcnn.data.values import shown
from examples.rcnn.errors import UsageError

_ANNOTATION_FOLDERS = ("Annotations", "annotation", "xmls", "xml", "labels")
_IMAGE_FOLDERS = ("JPEGImages", "images", "PNGImages", "img", "imgs")
_LIST_FOLDERS = ("ImageSets/Main", "ImageSets", ".")
#: VOC's lists for one class say after each name whether the class is in the image.
_PRESENCE = re.compile(r"\s(-1|0|1)$")


@dataclass(frozen=True)
class VocLayout:
    root: Path
    annotations: Path
    #: The list of the split's images; None means all that are in `annotations`.
    split_list: Path | None
    finder: Finder

    def xml_files(self, findings: Findings) -> list[Path]:
        if self.split_list is None:
            if splits := _splits(self.root, self.finder):
                findings.note("folders read whole, though they have splits", f"{self.root}:{splits[0]}")
            return files_under(self.annotations, (".xml",), recursive=self.annotations != self.root)
        files: dict[Path, None] = {}
        for place, line in enumerate(read_text(self.split_list, MAX_LIST_BYTES).splitlines(), 1):
            name, record = forward_slashes(line.strip("\ufeff")).strip("\"'"), f"{self.split_list}, line {place}"
            if not name:
                continue
            file = self._listed_xml(name) or self._listed_xml(_PRESENCE.sub("", name).strip())
            if file in files:
                findings.drop("repeated listings of an image", record)
            elif file:
                files[file] = None
            elif not name.startswith("#"):
                findings.refuse(
                    record,
                    f"{shown(name)} has no XML file in {self.annotations}; remove the line or add the file "
                    "(<annotation/> for an image without objects)",
                )
        return list(files)

    def image_folders(self) -> list[Path]:
        return list(dict.fromkeys([*self.finder.folders(self.root, *_IMAGE_FOLDERS), self.annotations, self.root]))

    def image_of(self, xml: Path, filename: str, folders: list[Path]) -> Path | None:
        """The XML's own name counts for more than its <filename>, which goes stale when files are renamed."""
        stem = xml.relative_to(self.annotations).with_suffix("").as_posix()
        filename = forward_slashes(filename).rpartition("/")[2]
        given_stem, suffix = os.path.splitext(filename)
        for folder in folders:
            if suffix.lower() in SUFFIXES and (path := self.finder.entry(folder, stem + suffix)):
                return path
            if path := self.finder.image(folder, stem) or self.finder.entry(folder, stem):
                return path
        for folder in folders if filename else []:
            if path := self.finder.file(folder, filename) or self.finder.image(folder, given_stem):
                return path
        return None

    def _listed_xml(self, name: str) -> Path | None:
        stem, suffix = os.path.splitext(name)
        for spelling in (name, stem) if suffix.lower() in (*SUFFIXES, ".xml") else (name,):
            if file := self.finder.file(self.annotations, spelling + ".xml"):
                return file
        return None


def find_voc(folder: Path, split: str | None) -> VocLayout | None:
    """None if the folder has no XML files where VOC would have them."""
    finder = Finder()
    root = _below_devkit(folder, finder)
    if root.name.lower() == "annotations" and finder.folders(root.parent, *_IMAGE_FOLDERS):
        root = root.parent
    annotations = _annotation_folder(root, finder)
    if split is None:
        return VocLayout(root, annotations, None, finder) if annotations else None
    if annotations:
        for lists in finder.folders(root, *_LIST_FOLDERS):
            if file := finder.entry(lists, split.removesuffix(".txt") + ".txt"):
                return VocLayout(root, annotations, file, finder)
    if (own_folder := finder.folders(root, split)) and (layout := find_voc(own_folder[0], None)):
        return layout
    if annotations:
        splits = _splits(root, finder)
        remedy = f"its splits are {', '.join(splits[:12])}" if splits else f"give {folder} alone to read all of it"
        raise UsageError(f"{root} has no split {split!r}, which ImageSets/Main/{split}.txt would list; {remedy}")
    return None


def _annotation_folder(root: Path, finder: Finder) -> Path | None:
    for folder in [*finder.folders(root, *_ANNOTATION_FOLDERS), root, *finder.folders(root, *_IMAGE_FOLDERS)]:
        if files_under(folder, (".xml",), recursive=folder != root):
            return folder
    return None


def _below_devkit(folder: Path, finder: Finder) -> Path:
    """Go down through VOCdevkit/VOC2007, or any one folder that an archive adds."""
    if finder.folders(folder, "Annotations") or files_under(folder, (".xml", ".json"), recursive=False):
        return folder
    devkit = next(iter(finder.folders(folder, "VOCdevkit")), folder)
    inside = [path for path in sorted(devkit.iterdir()) if finder.folders(path, "Annotations")]
    years = [path for path in inside if finder.folders(path, "ImageSets") or path.name.startswith("VOC")]
    if len(years) > 1:
        raise UsageError(f"{folder} holds several VOC folders; name one of {', '.join(map(str, years))}")
    return years[0] if years else folder


def _splits(root: Path, finder: Finder) -> list[str]:
    folders = finder.folders(root, "ImageSets/Main", "ImageSets")
    names = {file.stem for folder in folders for file in files_under(folder, (".txt",), recursive=False)}
    return sorted(names, key=lambda name: (name != "train", "_" in name, name))
