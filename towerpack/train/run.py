"""What a run holds from before its graph is built until it ends: folders, the seed, workers."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from towerpack.callbacks.base import Callback, walk
from towerpack.callbacks.savers import ModelSaver
from towerpack.input_source import InputSource
from towerpack.train.callback_set import keyed
from towerpack.train.resume import ResumePoint, find_resume_point
from towerpack.utils import logger
from towerpack.utils.file_commit import recover
from towerpack.utils.folder_lock import lock_folder
from towerpack.utils.seeds import check_seed, derive_seed, fixed_seed, fresh_seed


class Run(ExitStack):
    """Opening one locks its folders, finds where to resume and settles the seed. Closing it ends all workers."""

    def __init__(self, callbacks: Sequence[Callback], seed: int | None, resume: bool):
        super().__init__()
        self.sources: list[InputSource] = []
        self.inexact_reasons: list[str] = []
        self._locked: set[Path] = set()
        self._started: set[int] = set()
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._lock_folders(callbacks)
            self.resume_point = _find_own_checkpoint(callbacks) if resume else None
            self.state: dict[str, Any] = (self.resume_point and self.resume_point.state) or {}
            self.seed = self._settle_seed(None if seed is None else check_seed(seed))
            on_failure.pop_all()

    @property
    def first_step(self) -> int:
        return self.state["position"]["global_step"] if self.state else 0

    def _lock_folders(self, callbacks: Sequence[Callback]) -> None:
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
        self._lock_folders(callbacks)
        for key, callback in keyed(callbacks).items():
            if id(callback) not in self._started:
                self._started.add(id(callback))
                self.callback(callback._stop_workers)
                callback._start_workers(derive_seed(self.seed, key))

    def start_input(self, source: InputSource) -> None:
        """Start a training input where the checkpoint left it, unless it has been started."""
        if source in self.sources:
            return
        index = len(self.sources)
        self.sources.append(source)
        self.callback(source.stop)
        source.stop()  # the user may have started it, with another seed
        positions = self.state.get("inputs", [])
        position = positions[index] if index < len(positions) else None
        try:
            source.start(derive_seed(self.seed, "input", index), position)
        except ValueError as error:
            if position is None:
                raise
            source.stop()
            source.start(derive_seed(self.seed, "input", index, self.first_step))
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
