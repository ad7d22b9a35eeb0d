"""Finds the checkpoint that a path or a URL means."""

import codecs
import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain, repeat
from pathlib import Path
from tempfile import TemporaryDirectory

from towerpack.utils.fs import StrPath, as_url, read_text
from towerpack.utils.names import runs_inside, suggest
from towerpack.utils.store import CHECKPOINT_PART, Store, split_url

LIST_FILE = "checkpoint"
_FIELD = re.compile(r"""^\s*(\w+)\s*:\s*(?:(["'])(.*)\2|(\S+))""", re.MULTILINE)
_CHECKPOINT_NAME = re.compile(r"(\.ckpt|-\d+)$")
_TABLE_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")  # ends an index, and a checkpoint of the older format
_KEPT_BY = re.compile(r"^# kept by ([^:\n]+):(.*)", re.MULTILINE)


@dataclass(frozen=True)
class Listing:
    """The `checkpoint` file: TensorFlow's CheckpointState, in protobuf's text format. A time of 0 is unknown."""

    latest: str = ""
    saved_at: dict[str, float] = field(default_factory=dict)  # by path, oldest first
    last_preserved: float = 0
    # Each saver's checkpoints, if several savers share the folder. The file holds them as comments.
    kept_by: dict[str, list[str]] = field(default_factory=dict)

    def as_text(self) -> str:
        """For paths that need no escapes."""
        lines = [f'model_checkpoint_path: "{self.latest}"']
        lines += (f'all_model_checkpoint_paths: "{path}"' for path in self.saved_at)
        lines += (f"all_model_checkpoint_timestamps: {int(time)}" for time in self.saved_at.values())
        lines += (f"# kept by {saver}: {' '.join(paths)}" for saver, paths in self.kept_by.items())
        return "\n".join([*lines, f"last_preserved_timestamp: {int(self.last_preserved)}", ""])


def read_listing(path: Path) -> Listing:
    """Read without TensorFlow, which the command line should not have to load."""
    values, text = defaultdict(list), read_text(path, max_bytes=16 * 2**20).replace("\r", "\n")
    for name, _, quoted, bare in _FIELD.findall(text):
        # Protobuf's text format escapes non-ASCII bytes in octal.
        values[name].append(bare or os.fsdecode(codecs.escape_decode(quoted.encode())[0]))
    latest = values["model_checkpoint_path"][:1]
    times = chain(map(float, values["all_model_checkpoint_timestamps"]), repeat(0))
    saved_at = dict(zip(values["all_model_checkpoint_paths"], times, strict=False))
    saved_at |= {one: 0 for one in latest if one not in saved_at}
    kept_by = {saver: paths.split() for saver, paths in _KEPT_BY.findall(text)}
    return Listing("".join(latest), saved_at, max(map(float, values["last_preserved_timestamp"]), default=0), kept_by)


def base_name(path: str) -> str:
    """Also of a path that was written on Windows."""
    return re.split(r"[/\\]", path)[-1]


def get_checkpoint_path(path: StrPath) -> str:
    """Return the prefix (such as `run/model-200`) that TensorFlow needs to read a checkpoint.

    `path` is a run folder or its `checkpoint` file (both mean the latest), a prefix, or any of a checkpoint's files.
    For a URL the result is a URL.
    """
    if url := as_url(path):
        return _at_url(url)
    path = Path(path).expanduser()
    prefix = Path(CHECKPOINT_PART.sub("", str(path)))
    for candidate in (path, prefix):
        if _exists(candidate):
            return str(candidate)
    if path.is_dir():
        return str(_latest_in(path))
    if path.name == LIST_FILE and path.is_file():
        return str(_named_by(path))
    if path.is_file() and path == prefix:
        raise ValueError(f"{path} is not a weights file; give a TensorFlow checkpoint, an .npz or a .safetensors file")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"no weights at {path}: the folder {path.parent} does not exist")
    others = suggest(prefix.name, _names_in(path.parent))
    raise FileNotFoundError(f"no checkpoint at {path}: {prefix.name}.index is not among the checkpoints; {others}")


def get_all_checkpoints(dir: StrPath, prefix: str = "model") -> list[tuple[str, int]]:
    """Return (path, step) of every checkpoint named `PREFIX-STEP` in a folder, oldest first."""
    url = as_url(dir)
    matches = (re.fullmatch(rf"{re.escape(prefix)}-(\d+)", name) for name in _names_in(dir))
    found = ((f"{url}/{m[0]}" if url else os.path.join(dir, m[0]), int(m[1])) for m in matches if m)
    return sorted(found, key=lambda one: one[1])


def _at_url(url: str) -> str:
    """Resolve a URL by running the local search in a temporary folder with the same file names.

    Only the `checkpoint` file is downloaded; the others are empty.
    """
    folder, name = (url, "") if Store(url).files(deep=False) else split_url(url)
    store = Store(folder)
    with TemporaryDirectory() as outline:
        for file in store.files(deep=False):
            Path(outline, file).write_bytes((store.read(file) or b"") if file == LIST_FILE else b"")
        try:
            return f"{folder}/{Path(get_checkpoint_path(Path(outline, name))).name}"
        except (FileNotFoundError, ValueError) as error:
            raise type(error)(str(error).replace(outline, folder)) from None


def _exists(prefix: Path) -> bool:
    return os.path.isfile(f"{prefix}.index") or _is_single_file(prefix)


def _is_single_file(path: Path) -> bool:
    """Whether it is a checkpoint of SaverDef.V1, as slim's published models are."""
    if CHECKPOINT_PART.search(path.name) or not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        file.seek(max(os.path.getsize(path) - len(_TABLE_MAGIC), 0))
        return file.read() == _TABLE_MAGIC


def _names_in(folder: StrPath) -> list[str]:
    files = Store(url).files(deep=False) if (url := as_url(folder)) else os.listdir(folder)
    single = [] if url else [name for name in files if _CHECKPOINT_NAME.search(name) and _exists(Path(folder, name))]
    return sorted({*single, *(name.removesuffix(".index") for name in files if name.endswith(".index"))})


def _latest_in(folder: Path) -> Path:
    if (folder / LIST_FILE).is_file():
        return _named_by(folder / LIST_FILE)
    if numbered := get_all_checkpoints(folder):
        return Path(numbered[-1][0])
    names = _names_in(folder)
    if len(names) == 1:
        return folder / names[0]
    if names:
        raise ValueError(f"{folder} holds several checkpoints and no `checkpoint` file; name one of {names}")
    raise FileNotFoundError(
        f"{folder} holds no checkpoint (no *.index file); give a weights file or a run folder"
        + runs_inside(folder, "*.index")
    )


def _named_by(state_file: Path) -> Path:
    folder = state_file.parent
    remedy = f"name a checkpoint directly (the folder has: {', '.join(_names_in(folder)) or 'none'})"
    written = read_listing(state_file).latest
    if not written:
        raise ValueError(f'{state_file} has no line like model_checkpoint_path: "model-100"; {remedy}')
    # A moved or copied folder may still hold absolute paths: its own files come first.
    own = folder / base_name(written)
    for candidate in (own, folder / written):
        if _exists(candidate):
            return candidate
    raise FileNotFoundError(f"{state_file} names {written!r}, but {own}.index does not exist; {remedy}")
