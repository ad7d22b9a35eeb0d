"""The folders that a run writes to."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any

from towerpack.callbacks.base import Callback
from towerpack.callbacks.callback_set import folders_written
from towerpack.callbacks.savers import ModelSaver
from towerpack.checkpoint.folder import CheckpointFolder
from towerpack.checkpoint.retention import Keeper
from towerpack.checkpoint.state import RunState
from towerpack.checkpoint.stored import Checkpoint
from towerpack.checkpoint.writer import VariableWriter
from towerpack.utils import logger
from towerpack.utils.file_commit import SetAside, check_writable, recover
from towerpack.utils.folder_lock import lock_folder
from towerpack.utils.fs import refuse_url
from towerpack.utils.mirror import Mirror
from towerpack.utils.resume_error import ResumeError


class _MirroredFolder(CheckpointFolder):
    """A checkpoint folder in the local copy of a URL. An upload must not see a checkpoint while it changes."""

    def __init__(self, path: Path, set_aside: SetAside, mirror: Mirror):
        super().__init__(path, set_aside)
        self._mirror = mirror

    def to_resume(self) -> Checkpoint | None:
        try:
            found = super().to_resume()
            if found is None or found.is_of_fullest_saver() or not self._mirror.download_older():
                return found
        except ResumeError:
            if not self._mirror.download_older():
                raise
        logger.warning(f"Trying again, with the older checkpoints from {self._mirror.url}.")
        return super().to_resume()

    def save(self, keeper: Keeper, state: RunState) -> None:
        with self._mirror.saving():
            super().save(keeper, state)

    def save_as(self, name: str, variables: VariableWriter, record: Mapping[str, Any] | None = None) -> None:
        with self._mirror.saving():
            super().save_as(name, variables, record)

    def set_aside(self, name: str, reason: str) -> None:
        with self._mirror.saving():
            super().set_aside(name, reason)

    def _delete(self, name: str) -> None:
        self._mirror.drop(self.path.resolve() / name)
        super()._delete(name)


class RunFolders:
    """The log folder and the callbacks' folders. `locks` is true only on the chief."""

    def __init__(self, locks: bool):
        self._held, self._locks = ExitStack(), locks
        self._locked: set[Path] = set()
        self._checkpoints: dict[Path, CheckpointFolder] = {}
        self.set_aside = SetAside()
        self._mirror: Mirror | None = None

    def lock(self, callbacks: Sequence[Callback]) -> None:
        """Lock the log folder and the callbacks', unless that is done, and finish any save that a kill cut short."""
        if not self._locks:
            return
        logger.claim_folder()
        folders = (logger.get_logger_dir(), *folders_written(callbacks))
        for folder in (Path(one).resolve() for one in folders if one is not None):
            if folder not in self._locked:
                refuse_url(folder)
                folder.mkdir(parents=True, exist_ok=True)
                if not self._held.enter_context(lock_folder(folder)):
                    logger.warning(f"{folder} cannot be locked, so nothing stops a second run from writing there too.")
                self._locked.add(folder)
                recover(folder)
                check_writable(folder)
        if self._mirror is None and (mirror := logger.mirror()):
            mirror.claim()
            self._mirror = mirror
            for folder in folders_written(callbacks, ModelSaver):
                if self._mirror_of(folder) is None:
                    logger.warning(f"{folder} is outside the log folder, so its checkpoints do not go to {mirror.url}.")

    def _mirror_of(self, folder: Path) -> Mirror | None:
        return self._mirror if self._mirror and folder.resolve().is_relative_to(self._mirror.folder.resolve()) else None

    def uploading(self) -> AbstractContextManager[None]:
        """If the log folder is a URL, upload in the background during the block, and wait for that at its end."""
        return self._mirror.uploading() if self._mirror else nullcontext()

    def wait_for_uploads(self) -> None:
        """In `uploading`: wait until what is saved so far is at the URL."""
        if self._mirror:
            self._mirror.catch_up()

    def unlock(self) -> None:
        self._locked.clear()
        self._held.close()

    def checkpoints(self, folder: Path) -> CheckpointFolder:
        """The one object for a folder's checkpoints, which savers share."""
        key = folder.resolve()
        if key not in self._checkpoints:
            if mirror := self._mirror_of(folder):
                self._checkpoints[key] = _MirroredFolder(folder, self.set_aside, mirror)
            else:
                self._checkpoints[key] = CheckpointFolder(folder, self.set_aside)
        return self._checkpoints[key]

    def to_resume_from(self, callbacks: Sequence[Callback]) -> list[CheckpointFolder]:
        """The ModelSavers' folders, or without any the log folder."""
        folders = folders_written(callbacks, ModelSaver)
        if not folders:
            if (log_folder := logger.get_logger_dir()) is None:
                raise ValueError("resuming needs a folder; call logger.set_logger_dir(...) first")
            logger.warning("There is no ModelSaver among the callbacks, so only a signal will leave a checkpoint.")
            folders = [Path(log_folder).absolute()]
        return list(dict.fromkeys(map(self.checkpoints, folders)))

    def saved_steps(self) -> set[int]:
        return {step for folder in self._checkpoints.values() for step in folder.saved_steps}
