"""What a `train` command means in its folder: a new run, or more of the one that is there."""

import dataclasses
import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from .config import Config
from .data.classes import with_classes
from .data.records import Dataset
from .data.shapes import write_shapes
from .data.sources import parse_source
from .errors import UsageError
from .overrides import show
from .presets import SHAPES, new_config, with_room_for
from .run_folder import RUN_FILE, Run, changed, find_checkpoint, newest_checkpoint, read_run, step_of

_SHAPES_FOLDER = "generated-shapes"


class Request(NamedTuple):
    """The command's arguments; None where one is left out."""

    folder: Path
    preset: str | None
    train: str | None
    val: str | None
    load: Path | None
    chosen: dict[str, Any]
    drop_bad: bool = False


class Plan(NamedTuple):
    run: Run
    #: Numbered by the config's classes.
    data: Dataset
    warnings: list[str]
    #: The newest checkpoint in the folder. If there is none, the run's first weights have to be loaded.
    checkpoint: Path | None = None
    #: Numbered like `data`.
    validation: Dataset | None = None


def plan_run(request: Request, read: Callable[..., Dataset]) -> Plan:
    """`read` takes DATA and the options of `load_dataset`."""
    folder = request.folder
    if checkpoint := newest_checkpoint(folder):
        return _resumed(request, read_run(folder), checkpoint, read)
    if (folder / RUN_FILE).exists():
        try:
            unsaved = read_run(folder)
        except UsageError:
            raise UsageError(
                f"{folder / RUN_FILE} is not that of a run, and training would replace it; give another --logdir"
            ) from None
        # The run died before its first checkpoint. `--logdir` alone starts it again on its own data, not on the
        # generated shapes that a new run without --train gets.
        if request.train is None and Path(unsaved.train).parent.name != _SHAPES_FOLDER:
            return _resumed(request, unsaved, None, read)
    return _new(request, read)


def _new(request: Request, read: Callable[..., Dataset]) -> Plan:
    folder, preset, train, val, load, chosen, drop_bad = request
    preset = preset or "cpu"
    if train is None:
        if load is not None:
            raise UsageError(f"--load needs --train, the data to fine-tune on; to resume that run, use --logdir {load}")
        if val is not None:
            raise UsageError("--val needs --train; leave both out to train on generated shapes")
        train, val = _shapes(folder / _SHAPES_FOLDER)
        chosen = {**SHAPES, **chosen} if preset == "cpu" else chosen
    start = load and find_checkpoint(load)
    trained = read_run(start.parent).config if start else None
    for key in ("backbone.weights", "backbone.network"):
        if trained and key in chosen and chosen[key] != trained.settings()[key]:
            raise UsageError(f"--load and {key} both name the first weights; leave one out")
    data = read(train, need_masks=chosen.get("heads.masks", bool(trained and trained.heads.masks)), drop_bad=drop_bad)
    if trained and set(trained.class_names) == set(data.class_names):
        data = with_classes(data, trained.class_names)  # so that the heads are kept
    config = new_config(preset, data, chosen, trained)
    if validation := _validation(val, config, drop_bad, read):
        config = with_room_for(validation, preset, config, chosen)
    origin = str(start.resolve()) if start else ""
    run = Run(preset, config, _absolute(train), _absolute(val or ""), origin, _digest(data), drop_bad)
    return Plan(run, data, [], None, validation)


def _validation(source: str | None, config: Config, drop_bad: bool, read: Callable[..., Dataset]) -> Dataset | None:
    if not source:
        return None
    return with_classes(read(source, prefer_masks=config.heads.masks, drop_bad=drop_bad), config.class_names)


def _shapes(folder: Path) -> tuple[str, str]:
    """DATA for the generated shapes' two splits. They are written only once, since another run may be reading them."""
    if not folder.exists():
        draft = folder.with_suffix(".new")
        write_shapes(draft, train=500, val=50)
        shutil.move(draft, folder)
    return str(folder / "train.json"), str(folder / "val.json")


def _resumed(request: Request, old: Run, checkpoint: Path | None, read: Callable[..., Dataset]) -> Plan:
    folder, preset, train, val, load, chosen, drop_bad = request
    drop_bad = drop_bad or old.drop_bad
    fine_tune = f"give another --logdir, with --load {folder} to fine-tune it"
    if preset not in (None, old.preset):
        raise UsageError(
            f"{folder} holds a run of the preset {old.preset}; leave out --preset, or use another --logdir"
        )
    if load is not None and not _names_the_start(load, folder, old, checkpoint):
        raise UsageError(
            f"{folder} holds a run that did not start from {load}; give another --logdir, or leave out --load to resume"
        )
    config = changed(old.config, chosen, folder)
    source = _absolute(train or old.train)
    try:
        data = read(source, need_masks=config.heads.masks, drop_bad=drop_bad)
    except UsageError as error:
        if source == old.train:
            raise
        # With other data, most likely a new run is meant, and the error may come only from the old run's settings.
        raise UsageError(
            f"{folder} holds a run on {old.train}; for a new run, give another --logdir. To resume: {error}"
        ) from None
    if set(data.class_names) != set(config.class_names):
        raise UsageError(f"{folder} holds a run with other classes than {source}; {fine_tune}")
    data = with_classes(data, config.class_names)
    val = _absolute(val or old.val)
    run = dataclasses.replace(old, config=config, train=source, val=val, labels=_digest(data), drop_bad=drop_bad)
    if source != old.train and run.labels != old.labels and not _has_moved(old.train):
        raise UsageError(f"{folder} holds a run on {old.train}; {fine_tune}")
    changes = _changes(old, run)
    # Storing changes with no step left would make a finished run look as if it had been trained with them.
    if changes and (done := step_of(checkpoint)) >= config.train.steps:
        raise UsageError(
            f"{folder} has taken {done} steps and has none left, but {'; '.join(changes)}. Set train.steps above "
            f"{done} to go on, use `eval` to score it, or {fine_tune}"
        )
    warnings = [f"From here on, {change}." for change in changes]
    return Plan(run, data, warnings, checkpoint, _validation(val, config, drop_bad, read))


def _names_the_start(load: Path, folder: Path, run: Run, newest: Path | None) -> bool:
    """Whether --load names the checkpoint that the run started from (which may be gone by now), or the run itself."""
    load, start = load.resolve(), Path(run.start)  # without a start this is ".", which equals no resolved path
    checkpoint = load.parent / load.name.partition(".")[0]
    return load in (folder.resolve(), start.parent) or checkpoint in (start, newest and newest.resolve())


def _changes(old: Run, new: Run) -> list[str]:
    before = old.config.settings()
    changes = [
        f"{key} is {show(value)} instead of {show(before[key])}"
        for key, value in new.config.settings().items()
        if value != before[key] and key != "train.workers"
    ]
    if old.labels not in ("", new.labels):
        changes.append(f"the labels in {new.train} differ from those it has learnt from")
    if old.val != new.val:
        changes.append(f"the validation data is {new.val} instead of {old.val or 'none'}")
    return changes


def _digest(data: Dataset) -> str:
    digest = hashlib.sha256()
    for image in data.images:
        digest.update(ascii((image.path.name, image.height, image.width)).encode())
        for values in (image.boxes, image.areas, image.labels, image.is_crowd):
            digest.update(values.tobytes())
    return digest.hexdigest()[:16]


def _absolute(source: str) -> str:
    """DATA that means the same from any working folder; "" stays as it is."""
    return source and str(parse_source(source))


def _has_moved(source: str) -> bool:
    try:
        parse_source(source).image_folder()
    except UsageError:
        return True
    return False
