"""A folder in object storage, reached through fsspec."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from towerpack.utils.extras import require
from towerpack.utils.fs import atomic_path

CHECKPOINT_PART = re.compile(r"\.(index|meta|state\.npz|data-\d{5}-of-\d{5})$")
OWNER = ".owner"
_NEW = ".new-"
_CLIENTS = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs"}


def checkpoints_among(names: Iterable[str]) -> dict[str, list[str]]:
    """The files of each whole checkpoint, by its prefix. The index comes last, since it marks a checkpoint as whole."""
    found: dict[str, list[str]] = {}
    for name in sorted(names, key=lambda name: (name.endswith(".index"), name)):
        if part := CHECKPOINT_PART.search(name):
            found.setdefault(name[: part.start()], []).append(name)
    return {
        prefix: parts
        for prefix, parts in found.items()
        if parts[0].startswith(f"{prefix}.data-") and parts[-1] == f"{prefix}.index"
    }


def own_parts(names: Collection[str]) -> set[str]:
    """The files of checkpoints, whole or not, except in subfolders that are the URLs of other runs."""
    others = tuple(name.removesuffix(OWNER) for name in names if name.endswith(f"/{OWNER}"))
    return {name for name in names if CHECKPOINT_PART.search(name) and not name.startswith(others)}


class Store:
    """Names are relative to `url`, with '/' between folders. Whatever the client raises becomes an OSError.

    A store replaces only single files in one step. So a checkpoint that replaces another goes to `.new-NAME.*` first,
    and counts from there until it has been copied into place.
    """

    def __init__(self, url: str):
        self.url = url
        scheme = url.partition(":")[0]
        if scheme in _CLIENTS:
            require(_CLIENTS[scheme])
        self._is_disk = scheme == "file"
        options = {"auto_mkdir": True} if self._is_disk else {}
        try:
            # Not the instance that the program may share, whose listings would be cached.
            self._fs, root = require("fsspec").url_to_fs(url, skip_instance_cache=True, **options)
        except ValueError as error:
            raise ValueError(f"cannot use {url} ({error}); give a local path, or a URL like s3://bucket/run") from None
        self._root = root.rstrip("/")

    def names(self, deep: bool = True) -> list[str]:
        """Every file, or without `deep` those in no subfolder."""
        names, folders = [], [""]
        with self._asking():
            self._fs.invalidate_cache()
            for folder in folders:
                with suppress(FileNotFoundError):
                    for entry in self._fs.ls(self._path(folder), detail=True):
                        name = entry["name"].removeprefix(self._path(folder)).strip("/")
                        if name in ("", ".", "..") or "/" in name:  # such as the object that stands for a folder
                            continue
                        if entry["type"] != "directory":
                            names.append(folder + name)
                        elif deep:
                            folders.append(f"{folder}{name}/")
        return names

    def files(self, deep: bool = True) -> dict[str, str]:
        """The files that a reader should see, each with the name to fetch it by."""
        names = self.names(deep)
        files = {name: name for name in names if "/." not in f"/{name}"}
        for parts in checkpoints_among(filter(_is_new, names)).values():
            files |= {_without_new(name): name for name in parts}
        return files

    def holds_working_directory(self) -> bool:
        return self._is_disk and Path.cwd().is_relative_to(Path(self._root or "/").resolve())

    def is_file(self) -> bool:
        """Whether the URL is that of a file, and not of a folder."""
        with self._asking(), suppress(FileNotFoundError):
            return self._fs.info(self._root)["type"] == "file"
        return False

    def read(self, name: str) -> bytes | None:
        with self._asking(), suppress(FileNotFoundError):
            return self._fs.cat_file(self._path(name))
        return None

    def download(self, name: str, path: Path) -> None:
        with self._asking():
            self._fs.get_file(self._path(name), str(path))

    def upload(self, path: Path, name: str) -> None:
        with self._asking():
            if self._is_disk:  # unlike an object, a file does not appear whole by itself
                with atomic_path(self._path(name)) as temporary:
                    self._fs.put_file(str(path), str(temporary))
            else:
                self._fs.put_file(str(path), self._path(name))

    def write(self, name: str, data: bytes) -> None:
        """Write under a temporary name and move it, as `replace` does, so that missing rights to do so show early."""
        with self._asking():
            self._fs.pipe_file(self._path(_with_new(name)), data)
        self.move({_with_new(name): name})

    def replace(self, folder: Path, parts: list[str]) -> None:
        """Upload a checkpoint over another, so that one of the two is whole at every moment."""
        for name in parts:
            self.upload(folder / name, _with_new(name))
        self.finish_replacing()

    def finish_replacing(self) -> list[str]:
        """Complete or discard what `replace` has begun, and return the names there then."""
        names = self.names()
        if not (new := set(filter(_is_new, own_parts(names)))):
            return names
        for prefix, parts in checkpoints_among(new).items():
            self.delete(checkpoints_among(names).get(_without_new(prefix), []))
            self.move({name: _without_new(name) for name in parts})
            new -= set(parts)
        self.delete(new)
        return self.names()

    def move(self, targets: dict[str, str], suffix: str = "") -> None:
        """Copy all, in order, before deleting any. With a `suffix`, the targets are in the folder `url + suffix`."""
        with self._asking():
            for name, target in targets.items():
                self._fs.cp_file(self._path(name), f"{self._root}{suffix}/{target}")
        self.delete(targets)

    def delete(self, names: Iterable[str]) -> None:
        for name in sorted(names, key=lambda name: not name.endswith(".index")):
            with self._asking(), suppress(FileNotFoundError):
                self._fs.rm_file(self._path(name))

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}".rstrip("/")

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each client has its own family of errors
            kind = next((one for one in (FileNotFoundError, PermissionError) if isinstance(error, one)), OSError)
            raise kind(f"{self.url} answered with {type(error).__name__}: {error}") from error


def _with_new(name: str) -> str:
    folder, slash, file = name.rpartition("/")
    return f"{folder}{slash}{_NEW}{file}"


def _without_new(name: str) -> str:
    folder, slash, file = name.rpartition("/")
    return f"{folder}{slash}{file.removeprefix(_NEW)}"


def _is_new(name: str) -> bool:
    return name != _without_new(name)


def split_url(url: str) -> tuple[str, str]:
    """The folder and the last name, which is empty for a whole bucket."""
    folder, _, name = url.rpartition("/")
    return (url, "") if folder.endswith("/") else (folder, name)


@contextmanager
def downloaded(url: str, is_checkpoint: bool = False) -> Iterator[Path]:
    """A temporary copy of a file, or of the checkpoint with that prefix."""
    folder, name = split_url(url)
    store = Store(folder)
    files = store.files(deep=False) if is_checkpoint else {name: name}
    with TemporaryDirectory() as temporary:
        for part in checkpoints_among(files).get(name, []) if is_checkpoint else files:
            store.download(files[part], Path(temporary, part))
        yield Path(temporary, name)
