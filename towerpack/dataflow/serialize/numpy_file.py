"""NumPy's npz: one compressed file that is read into memory, for small sets."""

import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from towerpack.dataflow.base import IndexedDataFlow
from towerpack.dataflow.serialize._records import absolute, decoded, encoded, new_file
from towerpack.dataflow.serialize.codec import FORMAT_VERSION, check_version
from towerpack.dataflow.serialize.restricted_pickle import restricted_loads
from towerpack.utils.fs import StrPath


class _NumpyRecords(IndexedDataFlow):
    def __init__(self, path: Path, records: np.ndarray, offsets: np.ndarray, shuffle: bool) -> None:
        self._path, self._records, self._starts, self._ends = path, records, offsets[:-1], offsets[1:]
        self.shuffle = shuffle

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> Any:
        return decoded(self._records[self._starts[index] : self._ends[index]], index, self._path)


class _TensorpackRows(IndexedDataFlow):
    def __init__(self, rows: np.ndarray, shuffle: bool) -> None:
        self._rows, self.shuffle = rows, shuffle

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Any:
        row = self._rows[index]
        return [_unboxed(component) for component in row] if self._rows.ndim > 1 else row


def _unboxed(component: Any) -> Any:
    """A component as a plain array. If all had one shape, NumPy saved them as a single array of Python objects."""
    if not isinstance(component, np.ndarray):
        return component
    if component.dtype == object and all(type(item) in (bool, int, float) for item in component.flat):
        return np.array(component.tolist())
    return component.copy()


def _with_suffix(path: Path) -> Path:
    return path if path.suffix.lower() == ".npz" else path.with_name(path.name + ".npz")


class NumpySerializer:
    """Saves datapoints in an npz file, and reads those files and Tensorpack's."""

    @staticmethod
    def save(df: Iterable[Any], path: StrPath) -> None:
        """Writes one pass of `df`. Like NumPy, it adds `.npz` to a path without it."""
        with new_file(_with_suffix(absolute(path))) as temporary, open(temporary, "wb") as file:
            records, offsets = bytearray(), [0]
            for record in encoded(df):
                records += record
                offsets.append(len(records))
            np.savez_compressed(
                file,
                towerpack_format=FORMAT_VERSION,
                records=np.frombuffer(records, np.uint8),
                offsets=np.array(offsets, np.int64),
            )

    @staticmethod
    def load(path: StrPath, shuffle: bool = True) -> IndexedDataFlow:
        """A seekable dataflow of the saved datapoints."""
        file = absolute(path)
        if not file.is_file():
            file = _with_suffix(file)
        try:
            with zipfile.ZipFile(file) as archive:
                names = [name.removesuffix(".npy") for name in archive.namelist()]
                if "towerpack_format" in names:
                    check_version(_read(archive, "towerpack_format").item())
                    return _NumpyRecords(file, _read(archive, "records"), _read(archive, "offsets"), shuffle)
                if "buffer" in names:
                    return _TensorpackRows(_read(archive, "buffer"), shuffle)
                raise ValueError(f"no serializer wrote it; its arrays, {names}, can be read with np.load")
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"cannot read {file}: {error}") from error


def _read(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    npy = np.lib.format
    with archive.open(f"{name}.npy") as member:
        read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(member)
        data = member.read()
    if dtype.hasobject:
        return np.asarray(restricted_loads(data))
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")
