"""What a run's folder remembers: its config, its data, and its checkpoints."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import towerpack as tp
from towerpack.utils.fs import read_text, write_atomically

from .config import FIELDS, Config
from .errors import UsageError
from .overrides import show
from .sizes import with_both_sides

RUN_FILE = "config.json"
_VERSION = 2
_NEW_IN_VERSION_2 = ("backbone.network", "heads.style")
_MOST_BYTES = 16 << 20


@dataclass(frozen=True)
class Run:
    preset: str
    config: Config
    #: DATA arguments, with absolute paths. Without validation, `val` is empty.
    train: str
    val: str
    #: The checkpoint that it fine-tunes, if any.
    start: str = ""
    #: A digest of the training labels; empty if unknown.
    labels: str = ""
    #: Whether a few bad records are left out of its data, instead of refusing it.
    drop_bad: bool = False


def local_path(path: str | Path) -> Path:
    if not path:  # an unset shell variable, which would mean the current folder
        raise UsageError("the path is empty")
    if "://" in str(path):
        raise UsageError(f"{path} is a URL; give a local path, which may be in a mounted bucket")
    return Path(os.path.expanduser(path))


def write_run(folder: Path, run: Run) -> None:
    stored = {"version": _VERSION, "preset": run.preset, "train": run.train, "val": run.val}
    stored |= {"start": run.start, "labels": run.labels, "drop_bad": run.drop_bad}
    stored["code_folder"] = run.config.code_folder
    text = json.dumps({**stored, "class_names": run.config.class_names, "settings": run.config.settings()}, indent=2)
    write_atomically(folder / RUN_FILE, text + "\n")


def read_run(folder: Path) -> Run:
    path = folder / RUN_FILE
    if not path.is_file():
        raise UsageError(f"{folder} has no {RUN_FILE}, so it is not a run of this example; give another folder")
    try:
        return _run_from(json.loads(read_text(path, max_bytes=_MOST_BYTES)))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"cannot read {path}: {error}; correct it from the settings listed in log.log") from None


def _run_from(stored: Any) -> Run:
    if not isinstance(stored, dict) or stored.get("version") not in (1, _VERSION):
        raise ValueError(f"it is not a JSON object with version 1 or {_VERSION}")
    stored = {"start": "", "labels": "", "code_folder": "", **stored}
    texts = dict.fromkeys(("preset", "train", "val", "start", "labels"), str)
    for name, kind in {**texts, "code_folder": str, "class_names": list, "settings": dict}.items():
        if not isinstance(stored.get(name), kind):
            raise ValueError(f"{name!r} is missing or is no {kind.__name__}")
    names = tuple(stored["class_names"])
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ValueError("'class_names' must list at least one name, only names, and each once")
    if stored["version"] == 1:
        stored["settings"] = {key: FIELDS[key].default for key in _NEW_IN_VERSION_2} | stored["settings"]
    if odd := stored["settings"].keys() ^ FIELDS.keys():
        raise ValueError(f"these settings are missing or unknown: {', '.join(sorted(odd)):.500}")
    settings = {key: tuple(value) if isinstance(value, list) else value for key, value in stored["settings"].items()}
    config = Config(names, code_folder=stored["code_folder"]).with_settings(settings)
    return Run(config=config, drop_bad=stored.get("drop_bad") is True, **{name: stored[name] for name in texts})


def changed(config: Config, chosen: Mapping[str, Any], folder: Path) -> Config:
    """The config of the run in `folder` with the user's choices, which must leave its weights their meaning."""
    before = config.settings()
    for key, value in chosen.items():
        if FIELDS[key].metadata["fixed"] and value != before[key]:
            raise UsageError(
                f"{folder} holds a run with {key}={show(before[key])}, which cannot become {show(value)}; "
                "leave that out, or train in another --logdir"
            )
    return config.with_settings(with_both_sides(before, chosen))


def newest_checkpoint(folder: Path) -> Path | None:
    found = tp.get_all_checkpoints(folder) if folder.is_dir() else []
    return Path(found[-1][0]) if found else None


def step_of(checkpoint: Path | None) -> int:
    """The step in a checkpoint's name; 0 if there is no checkpoint, or if it was renamed."""
    step = checkpoint.name.removeprefix("model-") if checkpoint else ""
    return int(step) if step.isdecimal() else 0


def find_checkpoint(path: Path) -> Path:
    """The newest checkpoint if `path` is a run's folder, or else the checkpoint that it names."""
    with suppress(OSError, ValueError):
        if found := newest_checkpoint(path) if path.is_dir() else tp.get_checkpoint_path(path):
            return Path(found)
    raise UsageError(f"there is no checkpoint at {path}; give --load the --logdir of a run that has saved one")
