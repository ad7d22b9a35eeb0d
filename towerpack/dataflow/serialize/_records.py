"""What the record formats share."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from towerpack.dataflow import adapter
from towerpack.dataflow.arguments import as_datapoints, known_length
from towerpack.dataflow.base import DataFlow
from towerpack.dataflow.serialize.codec import dumps, loads
from towerpack.dataflow.stage import stage_of
from towerpack.utils.fs import StrPath, atomic_path, mkdir_p
from towerpack.utils.utils import get_tqdm


def absolute(path: StrPath) -> Path:
    """Readers open their file again later, maybe from another working folder."""
    return Path(path).expanduser().absolute()


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file to save to")
    mkdir_p(path.parent)
    with atomic_path(path) as temporary:
        yield temporary


def one_pass(df: Iterable[Any]) -> Iterator[Any]:
    """The datapoints of a dataflow or any iterable, with a progress bar."""
    df = as_datapoints(df)
    if isinstance(df, DataFlow) and stage_of(df).is_endless():
        raise ValueError(
            f"a pass of this {type(df).__name__} never ends, so it cannot be saved; wrap it in FixedSizeData, or give "
            "a parallel map strict=True"
        )
    adapter.reset_if_possible(df)
    yield from get_tqdm(iter(df), total=known_length(df), delay=1)


def encoded(df: Iterable[Any]) -> Iterator[bytes]:
    for index, datapoint in enumerate(one_pass(df)):
        try:
            yield dumps(datapoint)
        except (TypeError, ValueError) as error:
            error.add_note(f"while saving datapoint {index}")
            raise


def decoded(record: Any, name: object, path: Path) -> Any:
    try:
        return loads(record)
    except ValueError as error:
        raise ValueError(f"cannot read record {name} of {path}: {error}") from error


def stamp(file: Path | int) -> tuple[int, int]:
    """The file's size and modification time: new after each save, and the same on every machine that mounts it."""
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns


def check_unchanged(path: Path, then: tuple[int, int], now: tuple[int, int]) -> None:
    if then != now:
        raise RuntimeError(f"{path} has changed since this dataflow was made; load it again")
