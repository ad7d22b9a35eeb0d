"""stat.json and hparams.json."""

import json
import math
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from towerpack.callbacks.monitors import MonitorBase
from towerpack.callbacks.trainer_protocol import run_of
from towerpack.checkpoint.history import GROWING
from towerpack.utils import hparams, logger
from towerpack.utils.fs import write_atomically
from towerpack.utils.stat_file import read_stats

_OPENING, _SEPARATOR, _CLOSING = b"[\n", b",\n", b"\n]\n"
# Up to this many bytes, each new row rewrites the file atomically. Beyond that, rows are appended, so that the total
# cost stays linear.
_MOST_REWRITTEN = 1 << 16


class JSONWriter(MonitorBase):
    """Writes the log folder's stat.json: a row for each epoch, and for each other step at which a scalar was put.

    Beside it goes hparams.json, with the settings of the latest launch.
    """

    FILENAME = "stat.json"

    def _setup_graph(self) -> None:
        self._path = None
        if (folder := logger.get_logger_dir()) is not None:
            wanted = Path(folder, self.FILENAME)
            name = run_of(self.trainer).folders.checkpoints(wanted.parent).claim(wanted.stem, self, wanted.suffix)
            self._path = wanted.with_name(name)
        self._set_rows(b"")
        self._row: dict[str, Any] = {}
        self._put_in_this_step = False
        self._restored = self._rows_were_lost = False
        self._written: tuple[int, int] | None = None

    def _set_rows(self, rows: bytes) -> None:
        self._rows, self._checksum = bytearray(rows), zlib.crc32(rows)

    def process_scalar(self, name: str, val: float) -> None:
        self._write_opening_row()
        if not self._row:
            self._row = {"epoch_num": self.epoch_num, "global_step": self.global_step}
        self._row[name] = val
        self._put_in_this_step = True

    def _before_train(self) -> None:
        if self._path is None:
            return
        if not self._restored and self.trainer.starting_epoch > 1:
            self._continue_earlier_rows(self._path.parent)
        # A file with the checkpoint's rows and then later ones can be overwritten, since the run repeats those. Any
        # other file is set aside.
        start = _OPENING + self._rows if self._restored and not self._rows_were_lost else None
        if self._path.exists() and not _is_ours(self._path, start, self._content()):
            reason = "it differs from the checkpoint's history" if self._restored else "it is from an earlier run"
            run_of(self.trainer).folders.set_aside([self._path], reason)
            settings = self._path.with_name(hparams.FILE_NAME)
            if not self._restored and settings.exists():
                run_of(self.trainer).folders.set_aside([settings], reason)
        self._rewrite(self._path)

    def process_hparams(self, values: hparams.HParams) -> None:
        if self._path is None:
            return
        with suppress(OSError, ValueError):  # it is only a record, which may be missing or damaged
            before = hparams.read_hparams(self._path.with_name(hparams.FILE_NAME))
            if self._restored and before != values:
                logger.info(f"Changed since the last launch: {hparams.describe_changes(before, values)}.")
        hparams.write_hparams(self._path.parent, values)

    def _continue_earlier_rows(self, folder: Path) -> None:
        try:
            rows = read_stats(folder)
        except FileNotFoundError:
            return
        rows = [row for row in rows if (row.get("epoch_num") or 0) < self.trainer.starting_epoch]
        self._set_rows(_SEPARATOR.join(map(_encode, rows)))
        self.trainer.monitors.adopt_history(rows)

    def _before_epoch(self) -> None:
        self._write_opening_row()
        self._put_in_this_step = False  # scalars put before an epoch's first step wait for its next row

    def _write_opening_row(self) -> None:
        """What was put before training, such as a first validation, belongs to no epoch of this run."""
        if self._row.get("epoch_num", self.epoch_num) != self.epoch_num:
            self._write(self._row)

    def _trigger_step(self) -> None:
        if self._put_in_this_step and not self.trainer.loop.at_last_step_of_epoch:
            self._trigger()

    def _skippable_steps(self) -> float:
        return 0 if self._put_in_this_step else math.inf

    def _trigger(self) -> None:
        """An epoch's row is written even if it has no scalars."""
        self._write({**self._row, "epoch_num": self.epoch_num, "global_step": self.global_step})

    def _write(self, values: dict[str, Any]) -> None:
        row = _encode(values)
        self._row, self._put_in_this_step = {}, False
        if self._path is None:
            return
        end = len(_OPENING) + len(self._rows)
        addition = _SEPARATOR + row if self._rows else row
        self._rows += addition
        self._checksum = zlib.crc32(addition, self._checksum)
        untouched = _fingerprint(self._path) == self._written
        if untouched and end > _MOST_REWRITTEN:
            _replace_ending(self._path, end, addition + _CLOSING)
            self._written = _fingerprint(self._path)
            return
        if not untouched and self._path.exists():
            run_of(self.trainer).folders.set_aside([self._path], "it was changed during the run")
        self._rewrite(self._path)

    def _after_train(self) -> None:
        if self._row and self._put_in_this_step:
            self._trigger()

    def _content(self) -> bytes:
        return _OPENING + self._rows + _CLOSING

    def _rewrite(self, path: Path) -> None:
        write_atomically(path, self._content(), durable=False)
        self._written = _fingerprint(path)

    def _save_state(self) -> Any:
        return {
            GROWING: {"rows": self._rows},
            "size_and_checksum": (len(self._rows), self._checksum),
            "row": self._row,
            "put_in_this_step": self._put_in_this_step,
        }

    def _load_state(self, state: Any) -> None:
        parts = state.get(GROWING, state)  # format 1 has no GROWING part, and stores "rows" at the top level
        if parts is None:
            self._take_rows_from_file(*state["size_and_checksum"])
        else:
            self._set_rows(parts["rows"])
        self._row, self._put_in_this_step, self._restored = dict(state["row"]), state["put_in_this_step"], True

    def _take_rows_from_file(self, size: int, checksum: int) -> None:
        """For a checkpoint that has lost its history."""
        rows = self._path.read_bytes()[len(_OPENING) :][:size] if self._path and self._path.exists() else b""
        self._rows_were_lost = zlib.crc32(rows) != checksum
        self._set_rows(b"" if self._rows_were_lost else rows)
        self.trainer.monitors.adopt_history(json.loads(self._content()))


def _encode(row: dict[str, Any]) -> bytes:
    """JSON has no NaN or infinity, so they become null."""
    finite = {name: None if isinstance(v, float) and not math.isfinite(v) else v for name, v in row.items()}
    return json.dumps(finite).encode()


def _is_ours(path: Path, start: bytes | None, whole: bytes) -> bool:
    content = path.read_bytes()
    return content in (whole, _OPENING + _CLOSING) or (start is not None and content.startswith(start))


def _fingerprint(path: Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns


def _replace_ending(path: Path, offset: int, ending: bytes) -> None:
    """One write, undone if the disk takes only part of it."""
    with open(path, "r+b", buffering=0) as file:
        file.seek(offset)
        written = 0
        try:
            written = file.write(ending)
        finally:
            if written != len(ending):
                file.seek(offset)
                file.write(_CLOSING)
                file.truncate()
        if written != len(ending):
            raise OSError(f"could not add a row to {path}; is the disk full?")
