"""LMDB: one memory-mapped file, for large sets that are read in random order."""

import os
import threading
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from towerpack.dataflow.base import IndexedDataFlow
from towerpack.dataflow.serialize._records import absolute, check_unchanged, decoded, encoded, new_file, stamp
from towerpack.dataflow.serialize.codec import dumps, loads
from towerpack.utils import logger
from towerpack.utils.extras import require
from towerpack.utils.fs import StrPath

_KEYS = b"__keys__"
_MAX_TRANSACTION_BYTES = 2**26


class _Database:
    """An open file. It is a read-only map without locks, so a forked child goes on using it."""

    def __init__(self, path: Path) -> None:
        lmdb = require("lmdb")
        self.stamp = stamp(path)
        try:
            self.env = lmdb.open(str(path), subdir=False, readonly=True, lock=False)
        except lmdb.Error as error:
            raise ValueError(f"cannot open {path} as an LMDB file: {error}") from error
        # Touching a page beyond the end of the file would kill the process.
        pages, size = self.env.info()["last_pgno"] + 1, self.stamp[0]
        stat = self.env.stat()
        least = (2 + stat["branch_pages"] + stat["leaf_pages"] + stat["overflow_pages"]) * stat["psize"]
        if size < least:
            self.env.close()
            raise ValueError(f"{path} is cut short: it has {size:,} bytes of at least {least:,}; copy it again")
        if size < pages * stat["psize"]:
            logger.warning(f"{path} is shorter than its header says; if reading it crashes, copy it again")


# LMDB forbids opening a file twice in one process, so readers share.
_databases: weakref.WeakValueDictionary[Path, _Database] = weakref.WeakValueDictionary()
_opening = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_opening.acquire, after_in_parent=_opening.release, after_in_child=_opening.release)


def _open(path: Path) -> _Database:
    with _opening:
        database = _databases.get(path)
        if database is not None and database.stamp != stamp(path):
            database.env.close()
            database.env = None  # flows that still hold this database then notice that the file has changed
            database = None
        if database is None:
            database = _databases[path] = _Database(path)
        return database


def _data_file(path: StrPath) -> Path:
    file = absolute(path)
    return (file / "data.mdb" if file.is_dir() else file).resolve()


class LMDBData(IndexedDataFlow):
    """Yields `[key, value]`, both bytes, from an LMDB file or folder.

    `keys` is a list of the keys to read, or a format for an entry's number, such as `"{:0>8d}"`. By default they are
    the list stored under `__keys__`, or else all keys.
    """

    def __init__(self, lmdb_path: StrPath, shuffle: bool = True, keys: Sequence[str | bytes] | None = None) -> None:
        self.shuffle = shuffle
        self._path = _data_file(lmdb_path)
        self._database: _Database | None = _open(self._path)
        self._stamp = self._database.stamp
        with self._database.env.begin() as transaction:
            listed = transaction.get(_KEYS)
            if isinstance(keys, str):
                count = self._database.env.stat()["entries"] - (listed is not None)
                keys = [keys.format(number) for number in range(count)]
            elif keys is None and listed is not None:
                keys = decoded(listed, "__keys__", self._path)
            elif keys is None:
                keys = list(transaction.cursor().iternext(values=False))
        self.keys = [key.encode() if isinstance(key, str) else key for key in keys]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> Any:
        database = self._database
        if database is None or database.env is None:
            database = _open(self._path)
            check_unchanged(self._path, self._stamp, database.stamp)
            self._database = database
        key = self.keys[index]
        with database.env.begin(buffers=True) as transaction:
            value = transaction.get(key)
            if value is None:
                raise KeyError(f"{self._path} has no key {key!r}; check `keys`")
            return self._datapoint(key, value)

    def _datapoint(self, key: bytes, value: memoryview) -> Any:
        return [key, bytes(value)]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_database": None}


class _LMDBRecords(LMDBData):
    def _datapoint(self, key: bytes, value: memoryview) -> Any:
        return decoded(value, key.decode(errors="replace"), self._path)


class LMDBSerializer:
    """Saves datapoints in LMDB, and reads those files and Tensorpack's."""

    @staticmethod
    def save(df: Iterable[Any], path: StrPath, write_frequency: int = 5000) -> None:
        """Writes one pass of `df` to a new file, or to `data.mdb` if `path` is a folder.

        A transaction holds at most `write_frequency` datapoints. The file appears only when it is complete.
        """
        if write_frequency < 1:
            raise ValueError(f"write_frequency must be at least 1, but is {write_frequency}")
        target = _data_file(path)
        if target.exists():
            raise FileExistsError(f"{target} exists; delete it, or save to another path")
        lmdb = require("lmdb")
        with new_file(target) as file, lmdb.open(str(file), subdir=False, lock=False, sync=False, mode=0o666) as env:
            keys: list[bytes] = []
            pending, pending_bytes = [], 0
            for number, record in enumerate(encoded(df)):
                keys.append(b"%08d" % number)
                pending.append((keys[-1], record))
                pending_bytes += len(record)
                if len(pending) >= write_frequency or pending_bytes >= _MAX_TRANSACTION_BYTES:
                    _commit(env, pending)
                    pending, pending_bytes = [], 0
            _commit(env, [*pending, (_KEYS, dumps(keys))])

    @staticmethod
    def load(path: StrPath, shuffle: bool = True) -> IndexedDataFlow:
        """A seekable dataflow of the saved datapoints."""
        return _LMDBRecords(path, shuffle)

    @staticmethod
    def _deserialize_lmdb(dp: Sequence[bytes]) -> Any:
        """Decodes a datapoint of `LMDBData`. Programs written for Tensorpack map this over it in workers."""
        return loads(dp[1])


def _commit(env: Any, entries: list[tuple[bytes, bytes]]) -> None:
    while True:
        try:
            with env.begin(write=True) as transaction:
                transaction.cursor().putmulti(entries)
            return
        except require("lmdb").MapFullError:
            env.set_mapsize(2 * env.info()["map_size"])
