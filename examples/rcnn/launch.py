"""The `train` command: checks the data, settles the config, and starts or resumes the run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import towerpack as tp

from .config import WITHOUT_RESNET, Config
from .data.load import check_dataset
from .data.records import Dataset
from .data.scores import warn_of_cap
from .overrides import parse_overrides, show
from .planning import Request, plan_run
from .presets import scale_warnings
from .run_folder import Run, find_checkpoint, read_run, write_run


def launch(
    folder: Path,
    preset: str | None,
    train: str | None,
    val: str | None,
    load: Path | None,
    overrides: Sequence[str],
    *,
    drop_bad: bool = False,
) -> None:
    request = Request(folder, preset, train, val, load, parse_overrides(overrides), drop_bad)
    run, data, warnings, checkpoint, validation = plan_run(request, _checked)
    config = run.config

    from . import training
    from .model.networks import check_network

    tp.disable_layer_logging()
    check_network(config)
    weights = {} if checkpoint else _first_weights(run)
    tp.logger.set_logger_dir(folder)
    _describe(config)
    for warning in [*warnings, *scale_warnings(config, data)]:
        tp.logger.warning(warning)
    if validation:
        warn_of_cap(validation, config.test.max_detections)
    if weights:
        tp.logger.info("Layers that the first weights lack will be listed as missing, and start at random.")
    # config.json is written only once the trainer has locked the folder and accepted its checkpoint.
    training.train(
        config, data, validation, weights, [tp.CallbackFactory(before_train=lambda _: write_run(folder, run))]
    )


def _checked(source: str, **options: bool) -> Dataset:
    report = check_dataset(source, **options)
    print(report.table(max_problems=20), end="\n\n", flush=True)
    report.raise_if_refused()
    return report.dataset


def _describe(config: Config) -> None:
    tp.logger.info(f"Classes: {list(config.class_names)}")
    tp.logger.info("Settings: " + " ".join(f"{key}={show(value)}" for key, value in config.settings().items()))
    if not config.backbone.is_resnet:
        tp.logger.info(f"The backbone is {config.backbone.network}, so {', '.join(WITHOUT_RESNET)} do not apply.")
    tp.logger.info(f"A global batch of {config.train.global_batch} gives a peak rate of {config.train.peak_rate:.3g}.")


def _first_weights(run: Run) -> dict[str, Any]:
    from .weights import detector_weights, imagenet_weights

    if not run.start:
        return imagenet_weights(run.config.backbone)
    start = find_checkpoint(Path(run.start))
    return detector_weights(start, read_run(start.parent).config, run.config)
