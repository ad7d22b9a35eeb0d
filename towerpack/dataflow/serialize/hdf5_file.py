"""HDF5: one named array for each component, which any HDF5 tool can read."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from towerpack.dataflow.base import IndexedDataFlow
from towerpack.dataflow.serialize._records import absolute, check_unchanged, new_file, one_pass, stamp
from towerpack.dataflow.serialize.codec import FORMAT_VERSION, check_version
from towerpack.utils.extras import require
from towerpack.utils.fs import StrPath

_MAX_BYTES_IN_MEMORY = 2**30
_CHUNK_BYTES = 2**14  # a random read inflates one whole chunk
_WRITE_BYTES = 2**22


class _ColumnWriter:
    """Appends one component of each datapoint to an HDF5 dataset."""

    def __init__(self, file: Any, name: str) -> None:
        self._file, self._name = file, name
        self._rows: list[Any] = []
        self._layout: str | None = None
        self._bytes = 0

    def append(self, value: Any, index: int) -> None:
        row: Any
        if isinstance(value, str):
            row, layout, size = str(value), "str", len(value)
        elif isinstance(value, bytes):
            row, layout, size = np.frombuffer(value, np.uint8), "bytes", len(value)
        else:
            row = np.array(value)  # a copy: the source may reuse its buffer
            if row.dtype.kind not in "biufc":
                raise TypeError(
                    f"{self._name!r} of datapoint {index} is a {type(value).__name__} of {row.dtype}, but HDF5 takes "
                    "only arrays of numbers, a string or bytes; use LMDBSerializer"
                )
            layout, size = f"of shape {row.shape}", row.nbytes
        if layout != (self._layout or layout):
            raise ValueError(
                f"{self._name!r} of datapoint {index} is {layout}, but was {self._layout} before; "
                "HDF5 needs one shape, so resize or pad it, or use LMDBSerializer"
            )
        self._layout = layout
        self._rows.append(row)
        self._bytes += size + 128
        if self._bytes >= _WRITE_BYTES:
            self.flush()

    def flush(self) -> None:
        h5py = require("h5py")
        if self._layout in ("str", "bytes"):
            dtype = h5py.string_dtype() if self._layout == "str" else h5py.vlen_dtype(np.uint8)
            rows = np.fromiter(self._rows, object, len(self._rows))
        else:
            rows = np.array(self._rows)
            dtype = rows.dtype
        if self._name not in self._file:
            self._create(self._name, rows.shape[1:], dtype)
            if self._layout == "bytes":
                self._file[self._name].attrs["towerpack_bytes"] = True
        if len(rows):
            if rows.dtype != object and not np.can_cast(dtype, self._file[self._name].dtype):
                self._widen(dtype)
            column = self._file[self._name]
            start = len(column)
            column.resize(start + len(rows), axis=0)
            if self._layout == "bytes":
                # h5py mistakes a list of equally long rows for a matrix.
                for offset, row in enumerate(rows):
                    column[start + offset] = row
            else:
                column[start:] = rows
        self._rows, self._bytes = [], 0

    def _create(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        sides = [max(1, side) for side in shape]
        chunks = (max(1, _CHUNK_BYTES // (int(np.prod(sides)) * dtype.itemsize)), *sides)
        maxshape = (None, *(side or None for side in shape))
        return self._file.create_dataset(
            name, (0, *shape), dtype, maxshape=maxshape, chunks=chunks, compression="gzip", compression_opts=1
        )

    def _widen(self, dtype: np.dtype) -> None:
        """For a column that turns out to need a wider type, such as 0, 0, 0.5. HDF5 would round silently."""
        old = self._file[self._name]
        new = self._create(self._name + ".wider", old.shape[1:], np.result_type(old.dtype, dtype))
        new.resize(len(old), axis=0)
        for chunk in old.iter_chunks():
            new[chunk] = old[chunk].astype(new.dtype)
        del self._file[self._name]
        self._file.move(new.name, self._name)


class _HDF5Rows(IndexedDataFlow):
    def __init__(self, path: Path, data_paths: list[str], shuffle: bool) -> None:
        self._path, self._names, self.shuffle = path, data_paths, shuffle
        self._stamp = stamp(path)
        self._opened: tuple[int, list[Any]] | None = None
        with self._open() as file:
            try:
                check_version(file.attrs.get("towerpack_format", FORMAT_VERSION))
            except ValueError as error:
                raise ValueError(f"cannot read {path}: {error}") from None
            columns = [self._column(file, name) for name in data_paths]
            lengths = {name: len(column) for name, column in zip(data_paths, columns, strict=True)}
            if len(set(lengths.values())) > 1:
                raise ValueError(f"the arrays of {path} differ in length, {lengths}; name ones with a row per item")
            self._length = len(columns[0])
            self._as_dicts = bool(file.attrs.get("towerpack_dicts"))
            self._as_bytes = [bool(column.attrs.get("towerpack_bytes")) for column in columns]
            # Files of other writers are often chunked across rows, which makes reading single rows very slow.
            fits = all(column.dtype != object for column in columns)
            fits = fits and sum(column.nbytes for column in columns) <= _MAX_BYTES_IN_MEMORY
            self._in_memory = [column[...] for column in columns] if fits else None

    def _open(self) -> Any:
        check_unchanged(self._path, self._stamp, stamp(self._path))
        try:
            return require("h5py").File(self._path, "r")
        except OSError as error:
            raise ValueError(f"cannot open {self._path} as an HDF5 file: {error}") from error

    def _column(self, file: Any, name: str) -> Any:
        if not getattr(file.get(name), "shape", None):
            present: list[str] = []
            file.visititems(lambda path, node: present.append(path) if getattr(node, "shape", None) else None)
            raise KeyError(f"{self._path} has no array {name!r}; choose data_paths from {present}")
        return file[name]

    def _columns(self) -> list[Any]:
        if self._in_memory is not None:
            return self._in_memory
        if self._opened is None or self._opened[0] != os.getpid():
            file = self._open()
            columns = [file[name] for name in self._names]
            self._opened = os.getpid(), [c.asstr("utf-8") if _holds_text(c) else c for c in columns]
        return self._opened[1]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        row = []
        for column, as_bytes in zip(self._columns(), self._as_bytes, strict=True):
            value = column[index]
            if isinstance(value, np.ndarray):
                value = value.tobytes() if as_bytes else value.copy()
            row.append(value)
        return dict(zip(self._names, row, strict=True)) if self._as_dicts else row

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_opened": None}


def _holds_text(column: Any) -> bool:
    return column.dtype == object and require("h5py").check_string_dtype(column.dtype) is not None


def _names(data_paths: Sequence[str]) -> list[str]:
    if isinstance(data_paths, str) or not data_paths or len(set(data_paths)) < len(data_paths):
        raise ValueError(f"data_paths must list a distinct name for each component, but is {data_paths!r}")
    return list(data_paths)


class HDF5Serializer:
    """Saves datapoints of fixed shapes in HDF5, and reads any HDF5 file whose arrays have a row per datapoint."""

    @staticmethod
    def save(df: Iterable[Any], path: StrPath, data_paths: Sequence[str]) -> None:
        """Writes one pass of `df`. `data_paths` names the components in order, or is the keys of dict datapoints."""
        names = _names(data_paths)
        with new_file(absolute(path)) as temporary, require("h5py").File(temporary, "w") as file:
            file.attrs["towerpack_format"] = FORMAT_VERSION
            writers = [_ColumnWriter(file, name) for name in names]
            for index, datapoint in enumerate(one_pass(df)):
                is_dict = isinstance(datapoint, Mapping)
                if index == 0:
                    file.attrs["towerpack_dicts"] = is_dict
                if set(datapoint) != set(names) if is_dict else len(datapoint) != len(names):
                    found = f"the keys {list(datapoint)}" if is_dict else f"{len(datapoint)} components"
                    raise ValueError(f"datapoint {index} has {found}, but data_paths is {names}; name each one")
                for position, writer in enumerate(writers):
                    writer.append(datapoint[names[position] if is_dict else position], index)
            for writer in writers:
                writer.flush()

    @staticmethod
    def load(path: StrPath, data_paths: Sequence[str], shuffle: bool = True) -> IndexedDataFlow:
        """A seekable dataflow of the rows of `data_paths`. Up to 1 GiB of numbers is read into memory."""
        return _HDF5Rows(absolute(path), _names(data_paths), shuffle)
