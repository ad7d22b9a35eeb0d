"""Replacing several files of a folder together, so that a kill at any moment leaves all old or all new."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from towerpack.utils import logger
from towerpack.utils.fs import dated_path, sync_to_disk

_WRITING, _COMMITTED = ".writing-", ".committed"
EARLIER = "earlier"


@contextmanager
def committing(folder: Path) -> Iterator[Path]:
    """Yield an empty folder; what the block writes there then moves into `folder`.

    A marker in the finished staging folder is the commit, since some mounts cannot rename a folder.
    `recover` completes a move that a kill cut short.
    """
    staging = folder / f"{_WRITING}{secrets.token_hex(4)}"
    staging.mkdir()
    try:
        yield staging
        for path in (*staging.iterdir(), staging, folder):
            sync_to_disk(path)
        (staging / _COMMITTED).open("x").close()
    except BaseException:
        if not (staging / _COMMITTED).exists():
            shutil.rmtree(staging, ignore_errors=True)
        raise
    sync_to_disk(staging)
    _move_out(staging)


def recover(folder: Path) -> None:
    """Finish committed changes and discard uncommitted ones. The caller must hold the folder's lock."""
    for staging in folder.glob(f"{_WRITING}*"):
        if (staging / _COMMITTED).exists():
            _move_out(staging)
        else:
            shutil.rmtree(staging)
    for renamed in folder.glob(f"{_COMMITTED}-*"):  # how earlier releases committed
        _move_out(renamed)


def _move_out(staging: Path) -> None:
    # So that a concurrent reader never finds half a checkpoint: data before its index, and the list of checkpoints
    # last.
    for path in sorted(staging.iterdir(), key=lambda path: (not path.suffix, path.suffix == ".index")):
        if path.name != _COMMITTED:
            os.replace(path, staging.parent / path.name)
    sync_to_disk(staging.parent)
    shutil.rmtree(staging)


def check_writable(folder: Path) -> None:
    """Try all that a run does to its files, so that a mount which cannot do it is refused before any training."""
    trial = folder / f"{_WRITING}trial"
    try:
        trial.mkdir()
        (trial / "old").write_bytes(b"old")
        with committing(trial) as staging:
            (staging / "old").write_bytes(b"new")
        with (trial / "old").open("ab") as file:
            file.write(b"er")
        os.truncate(trial / "old", 1)
        shutil.rmtree(trial)
    except OSError as error:
        shutil.rmtree(trial, ignore_errors=True)
        raise OSError(
            f"{folder} cannot hold a run, which must write, replace, extend and delete files there ({error}); "
            "choose another folder or, for a mounted bucket, give its URL"
        ) from error


class SetAside:
    """Moves files that a run would otherwise overwrite into a dated subfolder."""

    def __init__(self) -> None:
        self._subfolders: dict[Path, Path] = {}

    def __call__(self, paths: Iterable[Path], reason: str) -> None:
        moved = []
        for path in paths:
            target = self._subfolders.get(path.parent)
            if target is None or (target / path.name).exists():
                target = self._subfolders[path.parent] = dated_path(path.parent / EARLIER)
                target.mkdir()
            moved.append(path.rename(target / path.name))
        if moved:
            logger.warning(f"Moved {', '.join(path.name for path in moved)} to {moved[0].parent}: {reason}.")
