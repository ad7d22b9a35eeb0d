"""What a run holds from before its graph is built until it ends: folders, the seed, workers."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from towerpack.callbacks.base import Callback, walk
from towerpack.callbacks.savers import ModelSaver
from towerpack.callbacks.team import Team
from towerpack.input_source import InputSource
from towerpack.train.callback_set import keyed, ungrouped
from towerpack.train.resume import ResumePoint, find_resume_point
from towerpack.utils import logger
from towerpack.utils.file_commit import recover
from towerpack.utils.folder_lock import lock_folder
from towerpack.utils.seeds import check_seed, derive_seed, fixed_seed, fresh_seed


class Run(ExitStack):
    """Opening one locks its folders, finds where to resume and settles the seed. Closing it ends all workers."""

    def __init__(self, callbacks: Sequence[Callback], seed: int | None, resume: bool, team: Team, shard: bool):
        super().__init__()
        self.sources: list[InputSource] = []
        self.inexact_reasons: list[str] = []
        self._team, self._shard = team, shard
        self._locked: set[Path] = set()
        self._started: dict[int, tuple[Callback, str, Team]] = {}
        callbacks = ungrouped(callbacks)
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._lock_folders(callbacks)
            self.resume_point = _find_own_checkpoint(callbacks) if resume and team.rank == 0 else None
            self.is_resumed = self.resume_point is not None
            self.state: dict[str, Any] = (self.resume_point and self.resume_point.state) or {}
            self.seed = self._settle_seed(None if seed is None else check_seed(seed))
            on_failure.pop_all()

    @property
    def first_step(self) -> int:
        return self.state["position"]["global_step"] if self.state else 0

    @property
    def own_seed(self) -> int:
        """For what must differ between ranks, such as dropout."""
        return derive_seed(self.seed, "rank", self._team.rank) if self._team.rank else self.seed

    def follow_chief(self) -> None:
        """Take the chief's seed, and this rank's part of its checkpoint. The workers are running by now."""
        self.seed, self.is_resumed, state = self._team.from_chief([self.seed, self.is_resumed, self.state])
        if self._team.rank == 0:
            return
        followers = state.get("followers", [])
        self.state = {**state, **followers[self._team.rank - 1]} if len(followers) == self._team.size - 1 else state
        for callback, key, team in self._started.values():
            callback._start_workers(derive_seed(self.seed, key), team)
        for index, source in enumerate(self.sources):
            self._position_input(index, source)

    def _lock_folders(self, callbacks: Sequence[Callback]) -> None:
        if self._team.rank:
            return
        logger.claim_folder()
        folders = [folder for callback in walk(callbacks) for folder in callback._folders_written()]
        if (log_folder := logger.get_logger_dir()) is not None:
            folders.insert(0, Path(log_folder))
        for folder in (folder.resolve() for folder in folders):
            if folder not in self._locked:
                folder.mkdir(parents=True, exist_ok=True)
                if not self.enter_context(lock_folder(folder)):
                    logger.warning(f"{folder} cannot be locked, so nothing stops a second run from writing there too.")
                self._locked.add(folder)
                recover(folder)

    def _settle_seed(self, asked: int | None) -> int:
        if asked is None:
            asked = fixed_seed()
        if not self.state:
            return fresh_seed() if asked is None else asked
        if asked not in (None, self.state["seed"]):
            logger.warning(f"The resumed run keeps its seed, {self.state['seed']}; seed {asked} needs a new folder.")
        return self.state["seed"]

    def start_callbacks(self, callbacks: Sequence[Callback]) -> None:
        """Lock their folders and start their workers, unless that is done."""
        callbacks = ungrouped(callbacks)
        self._lock_folders(callbacks)
        keys = {id(callback): key for key, callback in keyed(callbacks).items()}
        for outer in filter(self._team.runs, callbacks):
            team = Team() if outer.chief_only else self._team
            for callback in walk([outer]):
                if id(callback) not in self._started:
                    self._started[id(callback)] = (callback, keys[id(callback)], team)
                    self.callback(callback._stop_workers)
                    callback._start_workers(derive_seed(self.seed, keys[id(callback)]), team)

    def start_input(self, source: InputSource) -> None:
        """Start a training input where the checkpoint left it, unless it has been started."""
        if source not in self.sources:
            self.sources.append(source)
            self.callback(source.stop)
            source.stop()  # the user may have read from it
            self._position_input(len(self.sources) - 1, source)

    def _position_input(self, index: int, source: InputSource) -> None:
        rank, ranks = (self._team.rank, self._team.size) if self._shard else (0, 1)
        is_dealt = source.shard(rank, ranks) and self._shard
        if ranks > 1 and not is_dealt and rank == 0:
            logger.warning("This input cannot be sharded; make sure that each rank gets data of its own.")
        # Ranks that share a flow out must agree on its order.
        seed = derive_seed(self.seed if is_dealt else self.own_seed, "input", index)
        positions = self.state.get("inputs", [])
        position = positions[index] if index < len(positions) else None
        processes = self.state.get("conditions", {}).get("number of processes", 1)
        if position is not None and processes != self._team.size:
            position, seed = None, derive_seed(seed, self.first_step)
        try:
            source.start(seed, position)
        except ValueError as error:
            if position is None:
                raise
            source.start(derive_seed(seed, self.first_step))
            self.inexact_reasons.append(f"the data starts afresh ({error})")
        if self.state and (reason := source.inexact_reason()):
            self.inexact_reasons.append(reason)


def _find_own_checkpoint(callbacks: Sequence[Callback]) -> ResumePoint | None:
    savers = [callback for callback in walk(callbacks) if isinstance(callback, ModelSaver)]
    folders = [folder for saver in savers for folder in saver._folders_written()]
    if not savers:
        if (log_folder := logger.get_logger_dir()) is None:
            raise ValueError("resuming needs a folder; call logger.set_logger_dir(...) first")
        logger.warning("There is no ModelSaver among the callbacks, so only a signal will leave a checkpoint.")
        folders = [Path(log_folder)]
    point = find_resume_point(folders)
    if point is None:
        logger.info(f"No checkpoint in {folders[0]} yet, so training starts from the beginning.")
    return point
