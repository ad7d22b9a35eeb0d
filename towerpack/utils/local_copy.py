"""This machine's copy of a run folder at a URL: downloading it, and knowing which files the URL has too."""

import itertools
import json
import logging
import os
import re
import zlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from towerpack.utils.checkpoint_paths import LIST_FILE, base_name, read_listing
from towerpack.utils.fs import atomic_path, dated_path, empty_folder, write_atomically
from towerpack.utils.store import CHECKPOINT_PART, OWNER, Store, checkpoints_among

_log = logging.getLogger("towerpack")
_RECORD = ".uploaded.json"
_NUMBERED = re.compile(r"(.*/)?model-\d+")
EARLIER = re.compile(r"(.*/)?earlier-\d")


def local_folder(url: str) -> Path:
    """Where this machine keeps its copy of the run folder at `url`."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute()
    readable = re.sub(r"[^A-Za-z0-9]+", "-", url)[-80:]
    return cache / "towerpack" / "runs" / f"{readable}-{zlib.crc32(url.encode()):08x}"


class LocalCopy:
    def __init__(self, url: str):
        self.store, self.url, self.folder = Store(url), url, local_folder(url)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._owner: str | None = None  # what we have written to `.owner`
        self._found: tuple[bytes | None, ...] = ()
        # The files at the URL that this machine may replace, each with the `_version` of the local file that it equals,
        # or None if that is unknown.
        self._copies: dict[str, list[int] | None] = {}

    def download(self) -> None:
        """Fetch what the local folder lacks, apart from older checkpoints and `earlier-*/`. Needs the folder's lock."""
        self._read_record()
        self._found, files = self._marks(), self.store.files()
        if self._owner is None or self._owner.encode() != self._found[0]:
            self._clear(files)
        self._fetch(files, (name for name in files if not (is_numbered_part(name) or EARLIER.match(name))))
        checkpoints = checkpoints_among(files)
        for newest in self._newest(checkpoints):
            # Resuming reads the list from its end, until it comes to the fullest saver's checkpoint.
            later = itertools.dropwhile(newest.__ne__, self._listed(folder_of(newest))[0])
            self._fetch(files, (name for prefix in (newest, *later) for name in checkpoints.get(prefix, ())))

    def _clear(self, there: Collection[str]) -> None:
        """Empty a local folder that is out of date, but keep beside it whatever the URL does not have."""
        for name, version in self._scan().items():
            # An uploaded checkpoint that the URL no longer has was deleted in favour of newer ones, so it need not be
            # kept. That does not hold if the URL was emptied.
            is_spare = name in there or (is_numbered_part(name) and folder_of(name) + LIST_FILE in there)
            if is_spare and (name == "log.log" or version == self._copies.get(name)):
                (self.folder / name).unlink()
        backup = dated_path(self.folder) if self._scan().keys() - {"log.log"} else None
        empty_folder(self.folder, into=backup)
        if backup:
            _log.warning(f"This machine's copy of {self.url} was out of date. What only it had is now in {backup}.")
        self._owner, self._copies = None, {}

    def _fetch(self, sources: dict[str, str], names: Iterable[str]) -> None:
        try:
            for name in names:
                if not (path := self.folder / name).exists():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with atomic_path(path) as temporary:
                        self.store.download(sources[name], temporary)
                    self._copies[name] = _version(path)
        finally:
            self._write_record()

    def _newest(self, prefixes: Iterable[str]) -> list[str]:
        """The checkpoints that a run may resume from: in each folder, every saver's last listed, or else the latest."""
        steps = {prefix: int(prefix.rpartition("-")[2]) for prefix in prefixes if is_numbered(prefix)}
        newest = []
        for folder, highest in {folder_of(prefix): prefix for prefix in sorted(steps, key=steps.__getitem__)}.items():
            whole = ([prefix for prefix in listed if prefix in steps] for listed in self._listed(folder))
            newest += [listed[-1] for listed in whole if listed] or [highest]
        return newest

    def _listed(self, folder: str) -> list[list[str]]:
        """All that a folder's `checkpoint` file lists, and then each saver's own."""
        try:
            listing = read_listing(self.folder / folder / LIST_FILE)
        except (OSError, ValueError):
            return [[]]
        return [[folder + base_name(one) for one in names] for names in (listing.saved_at, *listing.kept_by.values())]

    def _marks(self) -> tuple[bytes | None, ...]:
        """The URL's `.owner` and `checkpoint` files, which change when another run starts or saves there."""
        return self.store.read(OWNER), self.store.read(LIST_FILE)

    def _scan(self) -> dict[str, list[int]]:
        """The version of each local file that is not hidden."""
        versions = {}
        for folder, subfolders, files in os.walk(self.folder):
            subfolders[:] = [name for name in subfolders if not name.startswith(".")]
            for path in (Path(folder, name) for name in files if not name.startswith(".")):
                with suppress(FileNotFoundError):
                    if path.is_file():  # not a pipe or a socket
                        versions[path.relative_to(self.folder).as_posix()] = _version(path)
        return versions

    def _read_record(self) -> None:
        with suppress(FileNotFoundError, ValueError):
            record = json.loads((self.folder / _RECORD).read_bytes())
            self._owner, self._copies = record["owner"], record["copies"]

    def _write_record(self) -> None:
        write_atomically(self.folder / _RECORD, json.dumps({"owner": self._owner, "copies": self._copies}))


def _version(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ino]


def folder_of(name: str) -> str:
    return name[: name.rfind("/") + 1]


def is_numbered(prefix: str) -> bool:
    return bool(_NUMBERED.fullmatch(prefix)) and not EARLIER.match(prefix)


def is_numbered_part(name: str) -> bool:
    return bool(CHECKPOINT_PART.search(name)) and is_numbered(CHECKPOINT_PART.sub("", name))
