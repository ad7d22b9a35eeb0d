"""The `train` command: checks the data, settles the config, and starts or resumes the run."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import towerpack as tp
from examples.rcnn.config import Config
from examples.rcnn.data.classes import with_classes
from examples.rcnn.data.load import check_dataset
from examples.rcnn.data.records import Dataset
from examples.rcnn.data.shapes import write_shapes
from examples.rcnn.data.sources import split_source
from examples.rcnn.errors import UsageError
from examples.rcnn.overrides import parse_overrides, show
from examples.rcnn.presets import SHAPES, new_config
from examples.rcnn.run_folder import Run, changed, find_checkpoint, newest_checkpoint, read_run, write_run


def launch(
    folder: Path, preset: str | None, train: str | None, val: str | None, load: Path | None, overrides: Sequence[str]
) -> None:
    chosen = parse_overrides(overrides)
    if newest_checkpoint(folder) is None:
        start = load and find_checkpoint(load)
        run, data = _new_run(folder, preset or "cpu", train, val, start, chosen)
    else:
        start, (run, data) = None, _resumed_run(folder, preset, train, val, chosen)
    config = run.config
    validation = with_classes(_checked(run.val, config.heads.masks), config.class_names) if run.val else None

    from examples.rcnn import training

    weights = {} if newest_checkpoint(folder) else _first_weights(config, start)
    tp.logger.set_logger_dir(folder)
    tp.disable_layer_logging()
    tp.logger.info(f"Classes: {list(config.class_names)}")
    tp.logger.info("Settings: " + " ".join(f"{key}={show(value)}" for key, value in config.settings().items()))
    tp.logger.info(f"A global batch of {config.train.global_batch} gives a peak rate of {config.train.peak_rate:.3g}.")
    if weights:
        tp.logger.info("Layers that the first weights lack will be listed as missing, and start at random.")
    # Not before then, when the trainer has locked the folder and accepted its checkpoint.
    training.train(
        config, data, validation, weights, [tp.CallbackFactory(before_train=lambda _: write_run(folder, run))]
    )


def _new_run(
    folder: Path, preset: str, train: str | None, val: str | None, start: Path | None, chosen: dict[str, Any]
) -> tuple[Run, Dataset]:
    trained = read_run(start.parent).config if start else None
    if train is None:
        if val is not None:
            raise UsageError("--val needs --train; leave both out to train on generated shapes")
        train, val = write_shapes(folder / "shapes", train=500, val=50)
        chosen = chosen if trained or preset != "cpu" else {**SHAPES, **chosen}
    data = _checked(train, chosen.get("heads.masks", bool(trained and trained.heads.masks)))
    if all(image.is_crowd.all() for image in data.images):
        raise UsageError(f"{train} has no object to learn from; label some, or give --train other data")
    return Run(preset, new_config(preset, data, chosen, trained), _absolute(train), _absolute(val or "")), data


def _resumed_run(
    folder: Path, preset: str | None, train: str | None, val: str | None, chosen: dict[str, Any]
) -> tuple[Run, Dataset]:
    run = read_run(folder)
    if preset not in (None, run.preset):
        raise UsageError(
            f"{folder} holds a run of the preset {run.preset}; leave out --preset, or use another --logdir"
        )
    config = changed(run.config, chosen, folder)
    source = _absolute(train or run.train)
    # A finished run would otherwise pass for one that was trained on the new data.
    if source != run.train and not _has_moved(run.train):
        raise UsageError(
            f"{folder} holds a run on {run.train}; give another --logdir, with --load {folder} to fine-tune it"
        )
    data = _checked(source, config.heads.masks)
    if set(data.class_names) != set(config.class_names):
        raise UsageError(
            f"{folder} holds a run with other classes than {source}; give another --logdir, with --load {folder}"
        )
    run = dataclasses.replace(run, config=config, train=source, val=_absolute(val or run.val))
    return run, with_classes(data, config.class_names)


def _checked(source: str, need_masks: bool) -> Dataset:
    report = check_dataset(source, need_masks=need_masks)
    print(report.table(max_problems=20), end="\n\n", flush=True)
    report.raise_if_refused()
    return report.dataset


def _first_weights(config: Config, start: Path | None) -> dict[str, Any]:
    from examples.rcnn.weights import detector_weights, imagenet_weights

    return (
        detector_weights(start, read_run(start.parent).config, config) if start else imagenet_weights(config.backbone)
    )


def _absolute(source: str) -> str:
    """DATA that means the same from any working folder."""
    if not source:
        return source
    path, rest = split_source(source)
    if rest and path.is_file() and Path(rest).expanduser().is_dir():
        rest = str(Path(rest).expanduser().resolve())
    return f"{path.resolve()}:{rest}" if rest else str(path.resolve())


def _has_moved(source: str) -> bool:
    try:
        path, rest = split_source(source)
    except UsageError:
        return True
    return path.is_file() and rest is not None and not (path.parent / rest).is_dir()
