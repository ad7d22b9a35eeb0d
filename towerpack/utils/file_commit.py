"""Replacing several files of a folder together, so that a kill at any moment leaves all old or all new."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from towerpack.utils import logger
from towerpack.utils.fs import sync_to_disk

_WRITING, _COMMITTED = ".writing-", ".committed-"
EARLIER = "earlier"


@contextmanager
def committing(folder: Path) -> Iterator[Path]:
    """Yield an empty folder; what the block writes there then moves into `folder`.

    Renaming the finished staging folder is the commit. `recover` completes a move that a kill cut short.
    """
    token = secrets.token_hex(4)
    staging = folder / f"{_WRITING}{token}"
    staging.mkdir()
    try:
        yield staging
        for path in (*staging.iterdir(), staging):
            sync_to_disk(path)
        committed = staging.rename(folder / f"{_COMMITTED}{token}")
    except BaseException:
        shutil.rmtree(staging, ignore_errors=True)
        raise
    sync_to_disk(folder)
    _move_out(committed)


def recover(folder: Path) -> None:
    """Finish committed changes and discard uncommitted ones. The caller must hold the folder's lock."""
    for staging in folder.glob(f"{_WRITING}*"):
        shutil.rmtree(staging)
    for committed in folder.glob(f"{_COMMITTED}*"):
        _move_out(committed)


def _move_out(committed: Path) -> None:
    # For those who read meanwhile: data before its index, and the list of checkpoints last.
    for path in sorted(committed.iterdir(), key=lambda path: (not path.suffix, path.suffix == ".index")):
        os.replace(path, committed.parent / path.name)
    sync_to_disk(committed.parent)
    committed.rmdir()


class SetAside:
    """Moves files that a run would otherwise overwrite into a dated subfolder."""

    def __init__(self) -> None:
        self._subfolders: dict[Path, Path] = {}

    def __call__(self, paths: Iterable[Path], reason: str) -> None:
        moved = []
        for path in paths:
            target = self._subfolders.get(path.parent)
            if target is None or (target / path.name).exists():
                target = self._subfolders[path.parent] = logger.dated_path(path.parent / EARLIER)
                target.mkdir()
            moved.append(path.rename(target / path.name))
        if moved:
            logger.warning(f"Moved {', '.join(path.name for path in moved)} to {moved[0].parent}: {reason}.")
