"""Reading checkpoints back, and telling sound ones from damaged ones. None of it starts TensorFlow's runtime."""

import math
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from towerpack.checkpoint.state import RunState
from towerpack.checkpoint.weight_files import readable_prefix
from towerpack.utils import logger
from towerpack.utils.checkpoint_paths import LIST_FILE, Listing, base_name, read_listing
from towerpack.utils.resume_error import ResumeError
from towerpack.utils.state_file import read_state
import tensorflow as tf

FORMAT_VERSION = 2
STATE_SUFFIX = ".state.npz"
_NUMBERED = re.compile(r"model-(\d+)")


@dataclass(frozen=True)
class Checkpoint:
    """A sound `model-STEP`."""

    prefix: Path
    step: int
    state: RunState | None  # None for a checkpoint of variables alone, such as Tensorpack's

    def omitted(self) -> int:
        """How many global variables its saver left out. For older formats: 1 without a `global_step`, else 0."""
        if self.state and "omitted" in self.state:
            return self.state["omitted"]
        with readable_prefix(str(self.prefix)) as path:
            return int(not tf.train.load_checkpoint(path).has_tensor("global_step"))

    def is_of_fullest_saver(self) -> bool:
        return self.state is None or self.omitted() <= self.state.get("least_omitted", math.inf)


def step_of(name: str) -> int | None:
    match = _NUMBERED.fullmatch(name)
    return int(match[1]) if match else None


def files_of(prefix: Path) -> list[Path]:
    """All of a checkpoint's files that exist."""
    data = ".data-00000-of-00001"
    found = [ending for ending in (data, ".index", ".meta", STATE_SUFFIX) if Path(f"{prefix}{ending}").exists()]
    if data in found or not found:  # avoids listing the folder, which is slow if it has many checkpoints
        return [Path(f"{prefix}{ending}") for ending in found]
    endings = re.compile(re.escape(prefix.name) + r"\.(index|meta|state\.npz|data-\d+-of-\d+)")
    return sorted(path for path in prefix.parent.iterdir() if endings.fullmatch(path.name))


def checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            total = zlib.crc32(block, total)
    return total


def listed_in(folder: Path) -> Listing:
    """The `model-STEP`s in the `checkpoint` file, by bare name since a folder may have moved. Empty if unreadable."""
    try:
        listing = read_listing(folder / LIST_FILE)
    except (OSError, ValueError):
        return Listing()
    times = {base_name(path): time for path, time in listing.saved_at.items() if step_of(base_name(path)) is not None}
    return Listing(base_name(listing.latest), times, listing.last_preserved, listing.kept_by)


def to_resume(folder: Path) -> Checkpoint | None:
    """The newest sound checkpoint of the saver that omits fewest variables. Raises ResumeError if all are damaged."""
    sound = _sound_checkpoints(folder)
    newest = next(sound, None)
    if newest is None or newest.state is None:
        return newest
    least = newest.state.get("least_omitted", math.inf)
    return next((one for one in chain([newest], sound) if one.omitted() <= least), newest)


def _sound_checkpoints(folder: Path) -> Iterator[Checkpoint]:
    """Newest first: those that the `checkpoint` file lists, then any others."""
    present = {path.name.partition(".")[0] for path in folder.glob("model-*")}
    numbered = sorted((name for name in present if step_of(name) is not None), key=lambda name: step_of(name) or 0)
    names = list(dict.fromkeys(reversed([*numbered, *listed_in(folder).saved_at])))
    problems = []
    for place, name in enumerate(names):
        try:
            state = read_checked(folder / name)
            if state is None and any((folder / f"{older}{STATE_SUFFIX}").exists() for older in names[place + 1 :]):
                raise ValueError(f"{name}{STATE_SUFFIX} is missing")
        except ValueError as error:
            logger.error(f"Checkpoint {folder / name} is damaged, so an older one will be tried: {error}")
            problems.append(f"{name}: {error}")
        else:
            yield Checkpoint(folder / name, step_of(name) or 0, state)
    if names and len(problems) == len(names):
        raise ResumeError(
            f"every checkpoint in {folder} is damaged ({'; '.join(problems)}); restore them from a backup, "
            "or choose another folder to start afresh"
        )


def read_checked(prefix: Path) -> Any:
    """What was saved along with the variables, or None if nothing was. Raises ValueError if either is damaged."""
    state_file = Path(f"{prefix}{STATE_SUFFIX}")
    if not state_file.exists():
        _read_every_variable(prefix)
        return None
    state = read_state(state_file)
    if state["format"] > FORMAT_VERSION:
        raise ResumeError(
            f"{prefix} has format version {state['format']}, but this towerpack reads up to {FORMAT_VERSION}; "
            "upgrade towerpack"
        )
    for suffix, expected in state["checksums"].items():
        path = prefix.with_name(prefix.name + suffix)
        if not path.exists():
            raise ValueError(f"{path.name} is missing")
        if checksum(path) != expected:
            raise ValueError(f"{path.name} has changed since it was written")
    return state


def _read_every_variable(prefix: Path) -> None:
    try:
        with readable_prefix(str(prefix)) as path:
            reader = tf.train.load_checkpoint(path)
            for name in reader.get_variable_to_shape_map():
                reader.get_tensor(name)
    except (tf.errors.OpError, RuntimeError, IndexError) as error:
        raise ValueError(str(error).partition("\n")[0]) from None
