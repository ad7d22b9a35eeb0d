"""The state that grows with a run, such as the scalars' history. It is kept beside the checkpoints, not in each one.

A callback's state may be a dict whose `GROWING` entry holds bytearrays, by name, that change only at their ends.
It gets them back when the run resumes, or None in their place if they were lost.
"""

import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from towerpack.checkpoint.state import RankState, RunState
from towerpack.utils.fs import sync_to_disk

HISTORY_FILE = "history.bin"
GROWING = "growing parts"

_State = TypeVar("_State", bound=RankState)


def has_growing_parts(callback_state: Any) -> bool:
    return type(callback_state) is dict and GROWING in callback_state


class HistoryFile:
    """A folder's history.bin. Each save appends a record of what is new, which points to the record before it.

    Records are never changed, and a checkpoint reaches only those that its own last record points back to. So a record
    that a kill cut short is harmless, as are the records of abandoned steps and of other runs.
    """

    def __init__(self, folder: Path):
        self._path = folder / HISTORY_FILE
        self._last: list[int] | None = None  # this run's newest record: its offset, length and CRC-32
        self._lengths: dict[str, int] = {}  # each growing part's length, as of that record

    def store(self, state: RunState) -> RunState:
        """Write what is new in the growing parts. Returns `state` with each part replaced by its length."""
        if not self._has_last_record():
            self._last, self._lengths = None, {}
        lengths, index, tails = {}, [], []

        def take(name: str, part: bytearray) -> int:
            start = self._lengths.get(name, 0)
            if len(part) > start:
                index.append((name, start, len(part) - start))
                tails.append(part[start:])
            lengths[name] = len(part)
            return len(part)

        state = _convert_all_ranks(state, take)
        if tails:
            record = b"".join([json.dumps([self._last, index]).encode(), b"\n", *tails])
            with self._path.open("ab") as file:
                offset = file.tell()
                file.write(record)
            sync_to_disk(self._path)
            self._last = [offset, len(record), zlib.crc32(record)]
        self._lengths = lengths
        return {**state, "history": self._last}

    def restore(self, state: RunState) -> tuple[RunState, str | None]:
        """Undo `store`: returns the state with its growing parts, and why those are lost, or None.

        Later saves append to the history that was restored.
        """
        if "history" not in state:  # format 1 keeps the growing parts in the state itself
            return state, None
        try:
            parts = self._read_parts(state["history"])
        except ValueError as error:
            for rank in (state, *state["followers"]):
                for callback_state in filter(has_growing_parts, rank["callbacks"].values()):
                    callback_state[GROWING] = None
            return state, str(error)

        def give(name: str, length: int) -> bytearray:
            self._lengths[name] = length
            return parts[name][:length]

        self._last = state["history"]
        return _convert_all_ranks(state, give), None

    def _has_last_record(self) -> bool:
        """False if the file was deleted or replaced during the run."""
        with suppress(FileNotFoundError, ValueError), self._path.open("rb") as file:
            return self._last is not None and bool(self._read_record(file, *self._last))
        return False

    def _read_parts(self, place: list[int] | None) -> defaultdict[str, bytearray]:
        parts: defaultdict[str, bytearray] = defaultdict(bytearray)
        if place is None:
            return parts
        if not self._path.exists():
            raise ValueError(f"there is no {self._path}")
        records = []
        with self._path.open("rb") as file:
            while place is not None:
                header, _, content = self._read_record(file, *place).partition(b"\n")
                place, index = json.loads(header)
                records.append((index, content))
        for index, content in reversed(records):
            offset = 0
            for name, start, length in index:
                parts[name][start:] = content[offset : offset + length]
                offset += length
        return parts

    def _read_record(self, file: BinaryIO, offset: int, length: int, checksum: int) -> bytes:
        file.seek(offset)
        record = file.read(length)
        if zlib.crc32(record) != checksum:
            raise ValueError(f"{self._path} is damaged, or is another run's")
        return record


class HistoryRelay:
    """Lets each rank send the chief only what is new in its growing parts."""

    def __init__(self) -> None:
        self._sent: dict[str, int] = {}
        self._received: defaultdict[str, bytearray] = defaultdict(bytearray)

    def shorten(self, state: RankState) -> RankState:
        def tail(name: str, part: bytearray) -> tuple[int, bytearray]:
            start, self._sent[name] = self._sent.get(name, 0), len(part)
            return start, part[start:]

        return _convert(state, 0, tail)

    def complete(self, followers: Sequence[RankState]) -> list[RankState]:
        """On the chief: the other ranks' whole states, rebuilt from what their `shorten` returned."""

        def whole(name: str, tail: tuple[int, bytearray]) -> bytearray:
            self._received[name][tail[0] :] = tail[1]
            return self._received[name]

        return [_convert(state, rank, whole) for rank, state in enumerate(followers, 1)]


def _convert_all_ranks(state: RunState, convert: Callable[[str, Any], Any]) -> RunState:
    followers = [_convert(one, rank, convert) for rank, one in enumerate(state["followers"], 1)]
    return {**_convert(state, 0, convert), "followers": followers}


def _convert(state: _State, rank: int, convert: Callable[[str, Any], Any]) -> _State:
    """A copy with `convert(full name, part)` in the place of each growing part."""
    converted = dict(state["callbacks"])
    for key, one in converted.items():
        if has_growing_parts(one):
            parts = {name: convert(f"{rank}/{key}/{name}", part) for name, part in one[GROWING].items()}
            converted[key] = {**one, GROWING: parts}
    return {**state, "callbacks": converted}  # type: ignore[return-value]
