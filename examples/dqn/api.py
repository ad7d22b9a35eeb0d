"""DQN from Python: `train` or `load` gives an agent, which can `act` and `evaluate`."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import towerpack as tp
from towerpack.utils.user_code import reference_to

from . import run_folder
from . import train as training
from .errors import UsageError
from .settings import Settings
from .trained import TrainedAgent

__all__ = ["TrainedAgent", "load", "train"]


def train(logdir: str | os.PathLike[str], **settings: Any) -> TrainedAgent:
    """Train or resume the run in `logdir`, and return its best agent.

    The settings are the command's flags, as in `n_step=3`. `env` and `network` may also be the functions themselves.
    """
    if unknown := settings.keys() - {field.name for field in dataclasses.fields(Settings)}:
        raise UsageError(f"there is no setting {', '.join(sorted(unknown))}; `train --help` lists them")
    if "://" in str(logdir):
        raise UsageError(f"{logdir} is a URL; give a local path, which may be in a mounted bucket")
    settings |= {name: reference_to(settings[name]) for name in ("env", "network") if callable(settings.get(name))}
    folder = Path(logdir).expanduser()
    try:
        training.train(*run_folder.settle(folder, settings), folder)
    finally:
        tp.logger.set_logger_dir(None)  # or the program's later messages would go to this run's log
    return load(folder)


def load(path: str | os.PathLike[str], *, seed: int = 0, epsilon: float | None = None) -> TrainedAgent:
    """The best agent of a run's folder, or that of one checkpoint. `epsilon` is by default the run's `eval_epsilon`."""
    return TrainedAgent(run_folder.find_checkpoint(Path(path).expanduser()), seed, epsilon)
