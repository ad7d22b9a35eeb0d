"""What the words in the names of folders and files say: labels, images, or a split."""

import functools
import re
from collections.abc import Iterable

#: Of several folders of labels, the first of these names is read.
LABEL_WORDS = ("annotations", "annotation", "xmls", "xml", "labels", "label", "annots", "anns", "ann", "json", "txt")
IMAGE_WORDS = ("jpegimages", "images", "image", "img", "imgs", "photos", "pictures", "frames", "jpg", "jpeg", "png")
#: Pictures in such folders have the images' names, but are made from the labels.
DERIVED_WORDS = ("mask", "masks", "segmentation", "visualization", "vis", "gt")

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}
_NEUTRAL = {*LABEL_WORDS, *IMAGE_WORDS, *_SPLITS, "data", "set"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_a-zA-Z]+")


@functools.lru_cache(4096)
def words(name: str) -> tuple[str, ...]:
    """`JPEGImages` has `jpeg` and `images`, and `val2017` has `val` and `2017`."""
    return tuple(word.casefold() for word in _WORD.findall(name))


def says(name: str, kind: Iterable[str]) -> bool:
    return not set(words(name)).isdisjoint(kind)


def is_for_labels(name: str) -> bool:
    """True of `Annotations` and `val_labels`, but not of a data set called `bird_labels`."""
    return says(name, LABEL_WORDS) and not subject([name])


def split_part(parts: Iterable[str]) -> str:
    """The last of a path's parts that names one split, or ""."""
    named = [part for part in parts if len({_SPLITS.get(word) for word in words(part)} - {None}) == 1]
    return named[-1] if named else ""


def split_of(parts: Iterable[str]) -> str:
    """train, val, test, trainval or "", however the path spells it."""
    return next((_SPLITS[word] for word in words(split_part(parts)) if word in _SPLITS), "")


def plain_split(name: str) -> str:
    """The split if `name` is just a word for it, or else "": `valid` gives `val`, but `val2017` gives ""."""
    return _SPLITS.get(name.casefold(), "")


def subject(parts: Iterable[str]) -> tuple[str, ...]:
    """The words that tell a folder from others of its split: `day` and `1` in `labels/train/day1`."""
    return tuple(word for part in parts for word in words(part) if word not in _NEUTRAL)
