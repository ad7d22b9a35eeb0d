"""What a callback may ask of its trainer."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any, Protocol

from towerpack.checkpoint.folder import CheckpointFolder
from towerpack.checkpoint.state import RunState
from towerpack.graph.build_context import build_context
from towerpack.tfutils.tower import TowerFunc, TowerTensorHandles
from towerpack.utils.file_commit import SetAside
import tensorflow as tf

#: TrainConfig's default `max_epoch`, which means for ever.
ENDLESS_EPOCHS = 99999


class FoldersView(Protocol):
    set_aside: SetAside

    def checkpoints(self, folder: Path) -> CheckpointFolder: ...


class RunView(Protocol):
    """For the built-in callbacks. See `Run` for each member."""

    folders: FoldersView
    step_scale: Fraction

    def state(self) -> RunState: ...
    def awaits_a_first_report(self) -> bool: ...


class LoopView(Protocol):
    last_cost: float | None
    max_steps: int | None
    steps_left: int
    epoch_length: int
    in_last_epoch: bool
    at_last_step_of_epoch: bool


class TrainerView(Protocol):
    """See `Trainer` and `TowerTrainer` for each member."""

    sess: tf.compat.v1.Session
    graph: tf.Graph
    loop: LoopView
    monitors: Any
    seed: int
    is_resumed: bool
    is_chief: bool
    global_step: int
    epoch_num: int
    local_step: int
    steps_per_epoch: int
    starting_epoch: int
    max_epoch: int
    global_batch_size: int | None
    train_op: Any
    runs_train_op: bool
    costs: Sequence[tf.Tensor]
    tower_func: TowerFunc
    towers: TowerTensorHandles

    def get_predictor(self, input_names: Sequence[str], output_names: Sequence[str], device: int = 0) -> Any: ...
    def add_step_op(self, op: Any) -> None: ...
    def device_for_inference(self, device: int) -> str: ...


def run_of(trainer: TrainerView) -> RunView:
    """The trainer's current run. It is kept with the graph, since a trainer attribute could clash with a subclass's."""
    return build_context(trainer.graph).memo(RunView, list[RunView])[-1]
