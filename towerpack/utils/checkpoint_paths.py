"""Finds the checkpoint that a path means. Touches only the local file system."""

import codecs
import os
import re
from pathlib import Path

from towerpack.utils.fs import StrPath, read_text
from towerpack.utils.names import runs_inside, suggest

_PART_SUFFIX = re.compile(r"\.(index|meta|state\.npz|data-\d{5}-of-\d{5})$")
_LATEST = re.compile(r'^\s*model_checkpoint_path\s*:\s*(["\'])(.*)\1', re.MULTILINE)


def get_checkpoint_path(path: StrPath) -> str:
    """Return the prefix (such as `run/model-200`) that TensorFlow needs to read a checkpoint.

    `path` is a run folder or its `checkpoint` file (both mean the latest), a prefix, or any of a checkpoint's files.
    """
    path = Path(path).expanduser()
    prefix = Path(_PART_SUFFIX.sub("", str(path)))
    for candidate in (path, prefix):
        if _exists(candidate):
            return str(candidate)
    if path.is_dir():
        return str(_latest_in(path))
    if path.name == "checkpoint" and path.is_file():
        return str(_named_by(path))
    if path.is_file() and path == prefix:
        raise ValueError(f"{path} is not a weights file; give a TensorFlow checkpoint, an .npz or a .safetensors file")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"no weights at {path}: the folder {path.parent} does not exist")
    others = suggest(prefix.name, _names_in(path.parent))
    raise FileNotFoundError(f"no checkpoint at {path}: {prefix.name}.index is not among the checkpoints; {others}")


def get_all_checkpoints(dir: StrPath, prefix: str = "model") -> list[tuple[str, int]]:
    """Return (path, step) of every checkpoint named `PREFIX-STEP` in a folder, oldest first."""
    matches = (re.fullmatch(rf"{re.escape(prefix)}-(\d+)", name) for name in _names_in(Path(dir)))
    return sorted(((os.path.join(dir, m[0]), int(m[1])) for m in matches if m), key=lambda found: found[1])


def _exists(prefix: Path) -> bool:
    return os.path.isfile(f"{prefix}.index")


def _names_in(folder: Path) -> list[str]:
    return sorted(name.removesuffix(".index") for name in os.listdir(folder) if name.endswith(".index"))


def _latest_in(folder: Path) -> Path:
    if (folder / "checkpoint").is_file():
        return _named_by(folder / "checkpoint")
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
    match = _LATEST.search(read_text(state_file, max_bytes=16 * 2**20))
    if match is None:
        raise ValueError(f'{state_file} has no line like model_checkpoint_path: "model-100"; {remedy}')
    # Protobuf's text format escapes non-ASCII bytes in octal.
    written = os.fsdecode(codecs.escape_decode(match[2].encode())[0])
    # A moved or copied folder may still hold absolute paths: its own files come first.
    own = folder / re.split(r"[/\\]", written)[-1]
    for candidate in (own, folder / written):
        if _exists(candidate):
            return candidate
    raise FileNotFoundError(f"{state_file} names {written!r}, but {own}.index does not exist; {remedy}")
