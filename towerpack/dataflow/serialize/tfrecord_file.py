"""TFRecord: records one after the other, each with checksums. It is read and written without TensorFlow."""

import mmap
import struct
from array import array
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import google_crc32c

from towerpack.dataflow.base import IndexedDataFlow
from towerpack.dataflow.serialize._records import absolute, check_unchanged, decoded, encoded, new_file, stamp
from towerpack.utils import logger
from towerpack.utils.fs import StrPath

# A record is its length, the checksum of that, the data, and the data's checksum.
_HEADER_SIZE, _FOOTER_SIZE = 12, 4


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


@lru_cache(maxsize=1024)
def _header(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + _checksum(packed)


def _record_offsets(path: Path, size: int) -> "array[int]":
    """Where each record starts, and where the last one ends."""
    offsets = array("q", [0])
    with open(path, "rb") as file:
        while offsets[-1] < size:
            file.seek(offsets[-1])
            header = file.read(_HEADER_SIZE)
            length = int.from_bytes(header[:8], "little")
            end = offsets[-1] + _HEADER_SIZE + length + _FOOTER_SIZE
            if header != _header(length) or end > size:
                if len(offsets) == 1 and header.startswith(b"\x1f\x8b"):
                    raise ValueError(f"{path} is compressed, so it cannot be read in any order; gunzip it")
                raise ValueError(
                    f"{path} is cut short, damaged or no TFRecord file: record {len(offsets) - 1}, "
                    f"at byte {offsets[-1]:,}, has no valid length; copy or save it again"
                )
            offsets.append(end)
    return offsets


class _TFRecords(IndexedDataFlow):
    def __init__(self, path: Path, shuffle: bool) -> None:
        self._path, self.shuffle = path, shuffle
        self._stamp = stamp(path)
        self._offsets = _record_offsets(path, self._stamp[0])
        self._map: mmap.mmap | None = None  # unlike a file, it has no position for threads and forks to fight over

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> Any:
        index = range(len(self))[index]
        if self._map is None:
            with open(self._path, "rb") as file:
                check_unchanged(self._path, self._stamp, stamp(file.fileno()))
                self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        end = self._offsets[index + 1]
        record = self._map[self._offsets[index] + _HEADER_SIZE : end - _FOOTER_SIZE]
        if _checksum(record) != self._map[end - _FOOTER_SIZE : end]:
            raise ValueError(f"record {index} of {self._path} fails its checksum; copy or save the file again")
        return decoded(record, index, self._path)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_map": None}


class TFRecordSerializer:
    """Saves datapoints in a TFRecord file, and reads those files and Tensorpack's. Records are not `tf.Example`s."""

    @staticmethod
    def save(df: Iterable[Any], path: StrPath) -> None:
        """Writes one pass of `df`."""
        with new_file(absolute(path)) as temporary, open(temporary, "wb") as file:
            for record in encoded(df):
                file.writelines([_header(len(record)), record, _checksum(record)])

    @staticmethod
    def load(path: StrPath, size: int | None = None, *, shuffle: bool = False) -> IndexedDataFlow:
        """A seekable dataflow of the saved datapoints. It counts them, and warns if there are not `size`."""
        records = _TFRecords(absolute(path), shuffle)
        if size is not None and size != len(records):
            logger.warning(f"{path} holds {len(records)} records, not size={size}; all of them are read")
        return records
