"""The formats of labels. Each is one module with the members of `Format`."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Protocol

from ..documents import read_head
from ..drafts import Draft
from ..names import plain_split
from . import coco, labelme, voc, yolo


class Format(Protocol):
    NAME: str
    SUFFIX: str
    #: Found near the start of this format's files, and not of others with that suffix.
    MARK: re.Pattern[str]

    def read(self, file: Path, draft: Draft) -> None:
        """Add the file's images and objects to the draft. Raises UsageError if none of it can be used."""


#: If a folder has several formats, the first of these is read. All but COCO have a file for each image.
FORMATS: tuple[Format, ...] = (voc, coco, labelme, yolo)

#: The names of text files that lie among YOLO's labels, but hold class names, lists of images or prose.
_ABOUT_LABELS = re.compile(
    r"class(es|_names|_list)?|labels|names|(train|val|valid|test)_?(list|files)|notes?|readme.*|licen[cs]e|requirements",
    re.IGNORECASE,
)
_SAMPLE = 1000


def recognise(place: Path, names: list[str]) -> Iterator[tuple[Format, list[Path]]]:
    """The files of labels among the `names` in the folder `place`, with their formats.

    If one XML or text file holds labels, all with its suffix count as labels, so that a damaged one is reported.
    """

    def files_of(kind: Format) -> list[Path]:
        return [place / name for name in names if name.lower().endswith(kind.SUFFIX)]

    def has_mark(kind: Format, file: Path) -> bool:
        return bool(kind.MARK.search(read_head(file)))

    for file in files_of(coco):
        head = read_head(file)
        yield from [(kind, [file]) for kind in (coco, labelme) if kind.MARK.search(head)][:1]
    if any(has_mark(voc, file) for file in files_of(voc)[:_SAMPLE]):
        yield voc, files_of(voc)
    texts = [
        file
        for file in files_of(yolo)
        if not (_ABOUT_LABELS.fullmatch(file.stem) or plain_split(file.stem)) or has_mark(yolo, file)
    ]
    written = (file for file in texts if read_head(file).strip())  # a background's file is empty
    if place.name == "labels" or any(has_mark(yolo, file) for file in islice(written, _SAMPLE)):
        yield yolo, texts
