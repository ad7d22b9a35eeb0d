"""Where a run begins: its seed, and the checkpoint that it continues, if any."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from towerpack.callbacks.team import Team
from towerpack.checkpoint.folder import CheckpointFolder
from towerpack.checkpoint.state import RunState
from towerpack.checkpoint.stored import Checkpoint
from towerpack.input_source import InputSource
from towerpack.utils import logger
from towerpack.utils.seeds import derive_seed, fixed_seed, fresh_seed
from towerpack.utils.stat_file import read_stats

_GLOBAL_BATCH = ("number of towers", "number of processes", "batch size")


class Start:
    """Continues the checkpoint in `folders` that omits fewest variables, and the newest of those.

    Only the chief is given folders. The other ranks call `follow_chief`.
    """

    def __init__(self, folders: Sequence[CheckpointFolder], seed: int | None, team: Team):
        self._team = team
        #: Why the run will not end where an unbroken one would.
        self.inexact_reasons: list[str] = []
        self.checkpoint = self._choose_checkpoint(folders)
        if folders and self.checkpoint is None:
            logger.info(f"No checkpoint in {folders[0].path} yet, so training starts from the beginning.")
        self.is_resumed = self.checkpoint is not None
        self.state: RunState | None = self.checkpoint.state if self.checkpoint else None
        self.seed = self._settle_seed(fixed_seed() if seed is None else seed)

    def _choose_checkpoint(self, folders: Sequence[CheckpointFolder]) -> Checkpoint | None:
        found = [(folder, checkpoint) for folder in folders if (checkpoint := folder.to_resume())]
        if not found:
            return None
        folder, checkpoint = min(found, key=lambda pair: (pair[1].omitted(), -pair[1].step))
        checkpoint, problem = folder.with_history(checkpoint)
        if problem:
            self.inexact_reasons.append(
                f"the history of scalars up to step {checkpoint.step} is missing, since {problem} (each scalar keeps "
                "its last value, and the rows of an unchanged stat.json are taken up)"
            )
        return checkpoint

    def _settle_seed(self, asked: int | None) -> int:
        if self.state is None:
            return fresh_seed() if asked is None else asked
        if asked not in (None, self.state["seed"]):
            logger.warning(f"The resumed run keeps its seed, {self.state['seed']}; seed {asked} needs a new folder.")
        return self.state["seed"]

    @property
    def step(self) -> int:
        return self.state["position"]["global_step"] if self.state else 0

    @property
    def own_seed(self) -> int:
        """This rank's seed, for what must differ between ranks, such as dropout."""
        return derive_seed(self.seed, "rank", self._team.rank) if self._team.rank else self.seed

    def follow_chief(self) -> None:
        """Take the chief's seed, and this rank's part of its checkpoint."""
        self.seed, self.is_resumed, self.state = self._team.from_chief([self.seed, self.is_resumed, self.state])
        if self._team.rank and self.state and len(self.state["followers"]) == self._team.size - 1:
            self.state.update(self.state["followers"][self._team.rank - 1])  # type: ignore[typeddict-item]

    def start_input(self, index: int, source: InputSource) -> None:
        """Start the run's `index`-th input where the checkpoint left it."""
        # Ranks that share a flow out must agree on its order.
        seed = derive_seed(self.seed if self._team.deal(source) else self.own_seed, "input", index)
        position = self.state["inputs"][index] if self.state and index < len(self.state["inputs"]) else None
        processes = self.state["conditions"].get("number of processes", 1) if self.state else 1
        if position is not None and processes != self._team.size:
            position, seed = None, derive_seed(seed, self.step)
        try:
            source.start(seed, position)
        except ValueError as error:
            if position is None:
                raise
            source.start(derive_seed(seed, self.step))
            self.inexact_reasons.append(f"the data starts afresh ({error})")
        if self.state and (reason := source.inexact_reason()):
            self.inexact_reasons.append(reason)

    def warn_if_inexact(self) -> None:
        reasons = self.inexact_reasons if self.state else ["the checkpoint holds only variables"]
        if reasons and self.checkpoint is not None:
            logger.warning(f"The run carries on, but is no longer exact: {'; '.join(reasons)}.")

    def step_scale(self, conditions: Mapping[str, Any]) -> Fraction:
        """How many of the checkpoint's steps one step is worth now: 1 unless the global batch size has changed."""
        before, steps = self.state["conditions"] if self.state else {}, "number of steps in an epoch"
        if all(before.get(name, conditions[name]) == conditions[name] for name in _GLOBAL_BATCH):
            return Fraction(1)
        return Fraction(before[steps], conditions[steps])


def finished_epochs(checkpoint: Checkpoint, steps_per_epoch: int) -> int:
    """The epochs that a checkpoint without state has finished: from stat.json if it says, else from the step."""
    try:
        rows = read_stats(checkpoint.prefix.parent)
    except FileNotFoundError:
        rows = []
    epochs = [row["epoch_num"] for row in rows if row["global_step"] == checkpoint.step]
    return epochs[-1] if epochs else checkpoint.step // steps_per_epoch
