"""Finding files whose names were written down on another machine."""

import os
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import unquote

from ..errors import UsageError

MAX_DEPTH, MAX_FOLDERS, MAX_FILES = 8, 50_000, 5_000_000

#: How many of a foreign path's last parts may also exist here.
_LONGEST_TAIL = 6


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def forward_slashes(name: str) -> str:
    return name.strip().replace("\\", "/")


def walk(top: Path, enters: Callable[[str], bool] = bool, depth: int = MAX_DEPTH) -> dict[Path, list[str]]:
    """The sorted names of the files in each folder, without hidden ones such as the `._name` twins that macOS leaves.

    `enters` chooses among the folders directly in `top`. Links are followed, unless they lead back up.
    """
    found, count = {}, 0
    for parent, folders, names in os.walk(top, followlinks=True):
        place, real = Path(parent), Path(os.path.realpath(parent))
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith((".", "__")) and (place != top or enters(name))
            if len(place.parts) - len(top.parts) < depth and not real.is_relative_to(os.path.realpath(real / name))
        )
        found[place] = sorted(name for name in names if name[0] != ".")
        if (count := count + len(names) + 1) > MAX_FILES or len(found) > MAX_FOLDERS:
            limit = f"{MAX_FILES:,} files or {MAX_FOLDERS:,} folders"
            raise UsageError(f"{top} has more than the limit of {limit}; name the labels' own folder or file")
    return found


class Finder:
    """Looks names up as Windows and macOS do, whatever their case and Unicode form. Lists each folder once."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def entry(self, folder: Path, name: str) -> Path | None:
        """The file or folder at the relative path `name`."""
        if os.path.exists(exact := folder / name):
            return exact
        for part in name.split("/"):
            matches = [part] if part in ("", ".", "..") else self._listing(folder).get(folded(part), [])
            if part not in matches and len(matches) != 1:
                return None
            folder = folder / (part if part in matches else matches[0])
        return folder if os.path.exists(folder) else None

    def folders(self, parent: Path, *names: str) -> list[Path]:
        """The folders in `parent` with these names, leaving out those that do not exist."""
        found = (self.entry(parent, name) for name in names)
        return list(dict.fromkeys(path for path in found if path and path.is_dir()))

    def file(self, folder: Path, name: str) -> Path | None:
        """The file `name` in `folder`, leaving out as few as possible of the folders that `name` begins with."""
        for tail in _tails(name):
            if (path := self.entry(folder, tail)) and os.path.isfile(path):
                return path
        return None

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            try:
                names = os.listdir(folder)
            except (OSError, ValueError):
                names = []
            for name in names:
                listing.setdefault(folded(name), []).append(name)
        return self._listings[folder]


def _tails(name: str) -> Iterator[str]:
    # Label Studio writes names as URLs.
    for spelling in dict.fromkeys([name, unquote(name.rpartition("?d=")[2])]):
        parts = [part for part in forward_slashes(spelling).split("/") if part]
        for start in [0, *range(max(1, len(parts) - _LONGEST_TAIL), len(parts))]:
            yield "/".join(parts[start:])
