"""The `train` command: checks the data, settles the config, and starts or resumes the run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import towerpack as tp
from examples.rcnn.config import Config
from examples.rcnn.data.classes import with_classes
from examples.rcnn.data.load import check_dataset
from examples.rcnn.data.records import Dataset
from examples.rcnn.overrides import parse_overrides, show
from examples.rcnn.planning import Request, plan_run
from examples.rcnn.presets import scale_warnings
from examples.rcnn.run_folder import Run, find_checkpoint, read_run, write_run


def launch(
    folder: Path, preset: str | None, train: str | None, val: str | None, load: Path | None, overrides: Sequence[str]
) -> None:
    request = Request(folder, preset, train, val, load, parse_overrides(overrides))
    run, data, warnings, checkpoint = plan_run(request, _checked)
    config = run.config
    validation = None
    if run.val:
        validation = with_classes(_checked(run.val, prefer_masks=config.heads.masks), config.class_names)

    from examples.rcnn import training

    weights = {} if checkpoint else _first_weights(run)
    tp.logger.set_logger_dir(folder)
    tp.disable_layer_logging()
    _describe(config)
    for warning in [*warnings, *scale_warnings(config, data)]:
        tp.logger.warning(warning)
    if weights:
        tp.logger.info("Layers that the first weights lack will be listed as missing, and start at random.")
    # Not before then, when the trainer has locked the folder and accepted its checkpoint.
    training.train(
        config, data, validation, weights, [tp.CallbackFactory(before_train=lambda _: write_run(folder, run))]
    )


def _checked(source: str, **masks: bool) -> Dataset:
    report = check_dataset(source, **masks)
    print(report.table(max_problems=20), end="\n\n", flush=True)
    report.raise_if_refused()
    return report.dataset


def _describe(config: Config) -> None:
    tp.logger.info(f"Classes: {list(config.class_names)}")
    tp.logger.info("Settings: " + " ".join(f"{key}={show(value)}" for key, value in config.settings().items()))
    tp.logger.info(f"A global batch of {config.train.global_batch} gives a peak rate of {config.train.peak_rate:.3g}.")


def _first_weights(run: Run) -> dict[str, Any]:
    from examples.rcnn.weights import detector_weights, imagenet_weights

    if not run.start:
        return imagenet_weights(run.config.backbone)
    start = find_checkpoint(Path(run.start))
    return detector_weights(start, read_run(start.parent).config, run.config)
