"""What YOLO keeps beside its labels: the classes' names, and in data.yaml each split's images too."""

import functools
import os
import re
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Any

from ..errors import UsageError
from .documents import read_head, read_lines, read_yaml
from .drafts import Draft
from .folders import Finder, forward_slashes, walk
from .names import plain_split, says, split_of
from .values import class_name, listed, shown, whole_number

YAML = (".yaml", ".yml")

_NAME_LISTS = ("classes.txt", "class.txt", "class_names.txt", "class_list.txt", "labels.txt", "names.txt")
_NAME_LIST_ENDS = (".names", "_darknet.labels")
#: The paths in a data.yaml in such a folder may be relative to the folder above it.
_CONFIG_FOLDERS = ("cfg", "config", "configs", "data")
_HAS_NAMES = re.compile(r"""\bnames["']?\s*:""")
_MOST_CLASSES = 100_000


class NoSuchSplit(UsageError):
    """data.yaml does not name a split."""


class StalePath(UsageError):
    """data.yaml names a split, but there are no labels where it says."""


def config_in(folder: Path) -> Path | None:
    """The folder's YAML file that has `names`, whatever it is called, or else a list of names such as classes.txt."""
    files = [folder / name for name in walk(folder, depth=0).get(folder, ())]
    configs = [file for file in files if file.suffix.lower() in YAML and _HAS_NAMES.search(read_head(file))]
    found = configs or [
        file for file in files if file.name.lower() in _NAME_LISTS or file.name.endswith(_NAME_LIST_ENDS)
    ]
    if len({tuple(_names(file)) for file in found}) > 1:
        raise UsageError(f"{listed(found)} have different classes; name a YAML file as the data, or keep only one")
    return min(found, key=lambda file: file.stem not in ("data", "dataset"), default=None)


def configs_above(folders: Iterable[Path], root: Path) -> dict[Path, Path | None]:
    """For each folder of labels, the nearest `config_in` it or in a folder above it.

    The search ends at the data set's `root`, or one level higher if `root` has a name such as `train` or `data`.
    """
    top = root.parent if split_of([root.name]) or says(root.name, ("data",)) else root
    look_in = functools.cache(config_in)

    def nearest(folder: Path) -> Path | None:
        places = (place for place in (folder, *folder.parents) if place.is_relative_to(top))
        return next(filter(None, map(look_in, places)), None)

    return {folder: nearest(folder) for folder in folders}


def describe_classes(configs: dict[Path, Path | None], draft: Draft) -> None:
    """Tells the draft what the numbers mean in each folder of labels. `configs` has each folder's file, if any."""
    names = {config: _names(config) if config else [] for config in dict.fromkeys(configs.values())}
    # A folder without names borrows the others', unless they disagree.
    longest = max(names.values(), key=len)
    unnamed = [folder for folder, config in configs.items() if not names[config]]
    if unnamed and any(own != longest[: len(own)] for own in names.values()):
        raise UsageError(
            f"{listed(filter(None, names))} have different classes; add a classes.txt to {listed(unnamed)}"
        )
    draft.numbered_classes = {folder: names[config] or longest for folder, config in configs.items()}
    draft.class_names = [name for own in names.values() for name in own]
    if not longest:
        draft.note("sets of classes named by number, for want of `names` in a data.yaml or a classes.txt", "0")
    for config in names:
        if config and config.suffix.lower() in YAML and (shape := _settings(config).get("kpt_shape")):
            if not (isinstance(shape, list) and len(shape) == 2):
                raise UsageError(f"kpt_shape in {config} is {shown(shape)}; write [keypoints, values of each]")
            draft.keypoint_values = whole_number(shape[0], "kpt_shape") * whole_number(shape[1], "kpt_shape")


def _settings(config: Path) -> dict[str, Any]:
    settings = read_yaml(config)
    if not (isinstance(settings, dict) and settings.keys() & {"names", "nc"}):
        raise UsageError(f"{config} has no `names`, so it is not YOLO's data.yaml; list the classes there")
    return {key: value for key, value in settings.items() if value not in ("", "null", "~", "None")}


def _names(config: Path) -> list[str]:
    """The classes' names in the order of their numbers, with "" for a number that is left out."""
    settings = _settings(config) if config.suffix.lower() in YAML else None
    names = {place - 1: line for place, line in read_lines(config)} if settings is None else settings.get("names", [])
    try:
        if not isinstance(names, list | dict):
            raise UsageError(f"names is {shown(names)}; write a list, as in [cat, dog]")
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        numbered = {whole_number(label, "a class's number"): class_name(name) for label, name in pairs}
        if (count := max(numbered, default=-1) + 1) > _MOST_CLASSES:
            raise UsageError(f"the class {count - 1} is beyond the limit of {_MOST_CLASSES:,}; number them from 0")
        if settings and count and whole_number(settings.get("nc", count), "nc") not in (count, len(numbered)):
            raise UsageError(f"nc is {settings['nc']}, but there are {count} names; correct one of them")
    except UsageError as error:
        raise UsageError(f"{config}: {error}") from None
    return [numbered.get(label, "") for label in range(count)]


def images_of(config: Path, split: str) -> list[Path]:
    """A split's folders of images, or its files that list images. `split` may be "" if all the splits are the same."""
    settings = _settings(config) if config.suffix.lower() in YAML else {}
    splits = {
        key: value if isinstance(value, list) else [value]
        for key, value in settings.items()
        # A mapping under a key such as `train_args` holds settings.
        if plain_split(key) or key == "minival" or (split_of([key]) and not isinstance(value, dict))
    }
    if odd := [key for key, entries in splits.items() if not all(isinstance(entry, str) for entry in entries)]:
        raise UsageError(f"{odd[0]} in {config} is {shown(settings[odd[0]])}; write a path or a list of paths")
    keys = [key for key in splits if key == split or not split] or [
        key for key in splits if plain_split(key) == plain_split(split) != ""
    ]
    if len({tuple(splits[key]) for key in keys}) != 1:
        problem = f"no split {split!r}" if split else "several splits" if splits else "no splits"
        remedy = f"name one of {listed(f'{config}:{key}' for key in splits)}" if splits else "name the labels' folder"
        raise NoSuchSplit(f"{config} has {problem}; {remedy}")
    base = settings.get("path", "")
    return list(
        dict.fromkeys(_resolve(config, base if isinstance(base, str) else "", entry) for entry in splits[keys[0]])
    )


def _resolve(config: Path, base: str, entry: str) -> Path:
    """The folder or list that an entry of data.yaml means, where `base` is the file's `path`.

    Paths are often another machine's, and Roboflow's have a `../` too many, so leading parts are dropped in turn.
    """
    own = Path(forward_slashes(entry)).parts
    parts = Path(os.path.expanduser(forward_slashes(base)), *own).parts
    split, finder = split_of(own[-2:]), Finder()
    # Without the split's own folder, `train/images` and `val/images` would both be `images`.
    tails = [parts[start:] for start in range(len(parts) + (not own)) if split in ("", split_of(parts[start:]))]
    # The labels alone will do, since the images' folder can be named separately.
    of_labels = [tuple("labels" if part.lower() == "images" else part for part in tail) for tail in tails]
    roots = [config.parent, config.parent / "datasets"]  # Ultralytics looks for `path` in the second.
    roots += [config.parent.parent] * (config.parent.name.lower() in _CONFIG_FOLDERS)
    for root, tail in product(roots, tails + of_labels):
        if found := finder.entry(root, Path(*tail).as_posix()):
            return Path(os.path.abspath(found))
    raise StalePath(f"{config} names {shown(entry)}, which is not in {config.parent / base}; correct it or `path`")


def base_of(names: Path, config: Path) -> Path:
    """The folder that has the images and labels of a list that `config` names."""
    return config.parent if names.is_relative_to(config.parent) else names.parent
