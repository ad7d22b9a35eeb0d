"""A run folder at a URL: the run works in a local folder, which a thread copies there."""

import logging
import os
import secrets
import shutil
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from towerpack.utils.checkpoint_paths import LIST_FILE, base_name
from towerpack.utils.folder_lock import FolderInUseError, lock_folder
from towerpack.utils.fs import dated_names, empty_folder
from towerpack.utils.local_copy import EARLIER, LocalCopy, folder_of, is_numbered, is_numbered_part
from towerpack.utils.names import list_names
from towerpack.utils.store import CHECKPOINT_PART, OWNER, Store, checkpoints_among, own_parts, split_url

_Result = TypeVar("_Result")
_log = logging.getLogger("towerpack")
# All in seconds.
_PERIOD = 120.0  # between uploads, while nothing is saved
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0  # after a failure
_REMINDER = 15.0
_PATIENCE, _PATIENCE_AT_THE_END = 60.0, 600.0


def open_mirror(url: str, action: str | None) -> "Mirror":
    """Apply `set_logger_dir`'s action to the URL, and download what resuming needs."""
    mirror = Mirror(url)
    if action in ("b", "n", "d") and not split_url(url)[1]:
        raise ValueError(f"action={action!r} would apply to all of {url}; use a folder in it, such as {url}/run")
    if action in ("b", "d") and mirror.store.holds_working_directory():
        raise ValueError(f"action={action!r} would remove {url}, which holds the working directory; use a subfolder")
    if action not in (None, "k") and (names := _retrying(mirror.store.names)):
        if action == "q":
            raise FileExistsError(f"the log folder {url} is not empty; choose another, or pass action='k' to keep it")
        unused = next(other for other in dated_names(url) if not Store(other).names())
        if action == "n":
            return open_mirror(unused, None)
        with lock_folder(mirror.folder):
            if action == "b":
                mirror.store.move({name: name for name in names}, suffix=unused.removeprefix(url))
                _log.info(f"The earlier contents of {url} are now in {unused}")
            else:
                mirror.store.delete(names)
                empty_folder(mirror.folder)
    # If another run holds the local folder's lock, the folder is up to date already.
    with suppress(FolderInUseError), lock_folder(mirror.folder):
        _retrying(mirror.download)
    return mirror


class Mirror(LocalCopy):
    """Uploads the local folder, so that the run can resume from the URL if this machine is lost at any moment.

    The URL's `.owner` file names the launch that last claimed it. Only that launch uploads, and only its local folder
    can be newer than the URL; any other local folder is out of date.
    """

    def __init__(self, url: str):
        super().__init__(url)
        self._process = os.getpid()
        self._outdated: dict[str, bool] = {}  # checkpoints to delete at the URL, and whether this machine had them
        self._earlier_events: set[str] = set()
        self._still = threading.RLock()  # no checkpoint changes while this is held
        self._wanted, self._ending = threading.Event(), threading.Event()
        self._ended_at = 0.0
        self._failure: Exception | None = None
        self._is_claimed = self._has_skipped = False
        #: Whether the run is waiting for an upload.
        self.is_awaited = False

    def download_older(self) -> bool:
        """Fetch the other numbered checkpoints too, and return whether there were any."""
        files, before = _retrying(self.store.files), len(self._copies)
        parts = [name for prefix, names in checkpoints_among(files).items() if is_numbered(prefix) for name in names]
        _retrying(lambda: self._fetch(files, parts))
        return len(self._copies) > before

    def claim(self) -> None:
        """Become the one launch that uploads. This also shows, before any training, that the URL can be written."""
        if self._is_claimed:
            self._failure = None
            _retrying(self._check_owner)
        elif not self._found:
            _retrying(self.download)
        elif _retrying(self._marks) != self._found:
            raise FolderInUseError(f"another run is writing to {self.url}; stop it, or give this run its own folder")
        self._copies = {name: version for name, version in self._copies.items() if (self.folder / name).exists()}
        self._earlier_events = {name for name in self._copies if base_name(name).startswith("events.out.tfevents.")}
        self._owner = owner = self._owner or f"a launch on {socket.gethostname()} ({secrets.token_hex(8)})"
        self._write_record()
        _retrying(lambda: self._take_over(owner), hopeless=(FileNotFoundError,))
        self._is_claimed = True

    def _take_over(self, owner: str) -> None:
        self.store.write(OWNER, owner.encode())
        names = self.store.finish_replacing()
        whole = {name for parts in checkpoints_among(names).values() for name in parts}
        # Delete the parts of checkpoints that a kill left half uploaded or half deleted. A lone .meta file stays, since
        # it may be there on purpose.
        strays = own_parts(names) - whole
        self.store.delete(name for name in strays if is_numbered_part(name) and not name.endswith(".meta"))

    def _check_owner(self) -> None:
        if (owner := (self.store.read(OWNER) or b"").decode(errors="replace")) != self._owner:
            raise FolderInUseError(
                f"{self.url} was {f'taken over by {owner}' if owner else 'emptied'}, so this run may no longer upload; "
                f"its own checkpoints are in {self.folder}. Give each run its own folder"
            )

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Checkpoints may change only in this block. They are uploaded after it."""
        with self._still:
            yield
            self._wanted.set()
        if isinstance(self._failure, FolderInUseError):
            raise self._failure

    def drop(self, prefix: Path) -> None:
        """Call before deleting a local checkpoint. The URL's copy is deleted once a newer one has been uploaded."""
        self._outdated[prefix.relative_to(self.folder.resolve()).as_posix()] = Path(f"{prefix}.index").exists()

    @contextmanager
    def uploading(self, patience: float | None = None) -> Iterator[None]:
        """Upload during the block, and all the rest before leaving it. Raises OSError if that keeps failing."""
        self._start(patience or _PATIENCE_AT_THE_END)
        try:
            yield
        except BaseException:
            with suppress(OSError, FolderInUseError):  # it is in the log, and the run's own error matters more
                self._finish()
            raise
        self._finish()

    def catch_up(self) -> None:
        """Inside `uploading`: wait until everything has been uploaded, then go on uploading."""
        self._finish()
        self._start(_PATIENCE_AT_THE_END)

    def _start(self, patience: float) -> None:
        self._ending.clear()
        self._thread = threading.Thread(target=self._work, args=(patience,), daemon=True)
        self._thread.start()

    def _finish(self) -> None:
        with self._still:
            self._ended_at = time.monotonic()
            self._ending.set()
            self._wanted.set()
        self.is_awaited = True
        self._thread.join(_REMINDER)
        while self._thread.is_alive():
            _log.warning(f"Waiting for the last upload to {self.url} ({time.monotonic() - self._ended_at:.0f} s).")
            self._thread.join(_REMINDER)
        self.is_awaited = False
        if isinstance(self._failure, FolderInUseError):
            raise self._failure
        if self._failure is not None:
            message = (
                f"could not upload the end of the run ({self._failure}). It is in {self.folder}; "
                "to upload it, resume the run on this machine"
            )
            _log.error(f"Giving up: {message}.")
            raise OSError(message) from self._failure

    def _work(self, patience: float) -> None:
        """Ends with the last upload, or with a failure `patience` seconds after the end of the run."""
        pause, is_last = _FIRST_PAUSE, False
        self._wanted.wait(_PERIOD)
        while not is_last:
            try:
                is_last = self._upload()
            except FolderInUseError as error:
                self._failure = error
                _log.error(f"{error}.")
                return
            except Exception as error:
                self._failure = error
                if self._ending.is_set() and time.monotonic() - self._ended_at > patience:
                    return
                _log.error(f"An upload failed, and will be tried again: {error}. The run is safe only on this machine.")
                self._ending.wait(pause)  # the end of the run cuts this short, since the machine may be about to go
                time.sleep(min(pause, 4 * _FIRST_PAUSE))
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                if self._failure is not None:
                    _log.info(f"Uploads to {self.url} work again.")
                self._failure, pause = None, _FIRST_PAUSE
                if not is_last:
                    self._wanted.wait(_PERIOD)

    def _upload(self) -> bool:
        """Bring the URL up to the folder as it is now. Returns whether the run had ended by then."""
        self._check_owner()
        there = set(self.store.finish_replacing())
        with TemporaryDirectory(prefix=".writing-upload", dir=self.folder) as temporary:
            outbox = Path(temporary)
            with self._still:
                self._wanted.clear()
                is_last, here, outdated = self._ending.is_set(), self._scan(), dict(self._outdated)
                units = self._changed(here)
                newest = self._newest(checkpoints_among(here))
                listed = {prefix for folder in set(map(folder_of, newest)) for prefix in self._listed(folder)[0]}
                for name in (name for parts in units.values() for name in parts):
                    _link(self.folder / name, outbox / name)
            self._set_aside_others(units, there)
            self._copies |= dict.fromkeys(name for parts in units.values() for name in parts)
            self._write_record()
            lists = [unit for unit in units if base_name(unit) == LIST_FILE and not EARLIER.match(unit)]
            older = [unit for unit in units if is_numbered(unit) and unit not in newest]
            # Upload files that were set aside first, since their originals at the URL may be replaced. The newest
            # checkpoints go last, after the files that they refer to.
            ahead = sorted(units.keys() - {*lists, *older}, key=lambda unit: (not EARLIER.match(unit), unit in newest))
            try:
                for unit in (*ahead, *lists):
                    self._send(outbox, {name: here[name] for name in units[unit]}, there)
                self._delete(outdated, here, there)
                for unit in older:
                    # If a newer save is waiting, skip older checkpoints, except those that are kept permanently, which
                    # the `checkpoint` file no longer lists.
                    if not (self._wanted.is_set() and unit in listed):
                        self._send(outbox, {name: here[name] for name in units[unit]}, there)
            finally:
                self._write_record()
        return is_last

    def _changed(self, here: dict[str, list[int]]) -> dict[str, list[str]]:
        """The changed files, in units that are uploaded together: a checkpoint's, by its prefix, or one other file."""
        units = checkpoints_among(here)
        taken = {name for parts in units.values() for name in parts}
        units |= {name: [name] for name in here.keys() - taken if not is_numbered_part(name)}
        return {unit: parts for unit, parts in units.items() if any(here[n] != self._copies.get(n) for n in parts)}

    def _set_aside_others(self, units: dict[str, list[str]], there: set[str]) -> None:
        """Move what is in the way at the URL, if this machine has never had it."""
        theirs = checkpoints_among(there)
        for unit, parts in units.items():
            if parts[-1] in there and parts[-1] not in self._copies:
                names, folder = theirs.get(unit, parts[-1:]), folder_of(unit)
                earlier = next(
                    one for one in dated_names(f"{folder}earlier") if f"{one}/{base_name(parts[-1])}" not in there
                )
                self.store.move({name: f"{earlier}/{base_name(name)}" for name in names})
                there -= set(names)
                _log.warning(f"Moved {self.url}/{unit} to {earlier}/: it is not from this run.")

    def _send(self, outbox: Path, versions: dict[str, list[int]], there: set[str]) -> None:
        *others, last = parts = list(versions)
        self._check_owner()
        if not others:
            # Upload a copy, since the file may still be growing, and storage clients need it not to change.
            os.replace(shutil.copyfile(outbox / last, outbox / ".copy"), outbox / last)
        if others and last in there:
            self.store.replace(outbox, parts)
        else:
            for name in parts:
                self.store.upload(outbox / name, name)
        self._copies |= versions

    def _delete(self, outdated: dict[str, bool], here: Collection[str], there: set[str]) -> None:
        """Delete at the URL the `outdated` checkpoints, and the event files that this launch removed or set aside.

        Other files stay there, even if they are gone from this machine.
        """
        skipped = [prefix for prefix, was_here in outdated.items() if was_here and f"{prefix}.index" not in there]
        if skipped and not self._has_skipped:
            self._has_skipped = True
            _log.warning(f"Saves came faster than uploads, so {self.url} never got {list_names(skipped, 3)}.")
        # If ours was never uploaded, what the URL has by that name is another run's.
        ours = {prefix for prefix, was_here in outdated.items() if not was_here or f"{prefix}.index" in self._copies}
        names = {name for name in (*there, *self._copies) if CHECKPOINT_PART.sub("", name) in ours and name not in here}
        names |= self._earlier_events.difference(here)
        if names:
            self._check_owner()
        self.store.delete(names)
        self._earlier_events = set()
        with self._still:
            self._outdated = {prefix: one for prefix, one in self._outdated.items() if prefix not in outdated}
            self._copies = {name: version for name, version in self._copies.items() if name not in names}

    def close(self) -> None:
        """Upload what the program has written since training ended."""
        if os.getpid() != self._process or self._failure is not None or not self.folder.exists():
            return
        with suppress(OSError, FolderInUseError), lock_folder(self.folder):  # any failure is in the log
            changed = self._changed(self._scan())
            if changed and self._is_claimed:
                with self.uploading(_PATIENCE):
                    pass
            elif unsent := sorted(changed.keys() - {"log.log"}):
                _log.warning(f"Only a program that trains uploads, so {list_names(unsent)} stay in {self.folder}.")


def _retrying(attempt: Callable[[], _Result], hopeless: tuple[type[OSError], ...] = ()) -> _Result:
    """Retry `attempt` for `_PATIENCE` seconds, then raise.

    For requests that must succeed before training: starting afresh because the store is down would hide the run's
    earlier work.
    """
    deadline, pause = time.monotonic() + _PATIENCE, _FIRST_PAUSE
    while True:
        try:
            return attempt()
        except OSError as error:
            if isinstance(error, (PermissionError, *hopeless)) or time.monotonic() + pause > deadline:
                error.add_note("Check the URL, the network and your credentials; the bucket must exist.")
                raise
            _log.warning(f"{error}. Trying again in {pause:g} s.")
        time.sleep(pause)
        pause *= 2


def _link(path: Path, link: Path) -> None:
    """Keep a file for its upload, though the run may replace or delete it meanwhile."""
    link.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(path.resolve(), link)
    except OSError:
        shutil.copyfile(path, link)
