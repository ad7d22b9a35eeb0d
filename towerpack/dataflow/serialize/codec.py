"""One datapoint as bytes, for record files.

A record is the byte 0xC1, which starts neither msgpack nor a pickle, the format version, the length of a msgpack
header (8 bytes, little-endian), the header, and the bytes of all arrays in the order that the header names them.
"""

import math
import os
import struct
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgpack
import numpy as np

from towerpack.dataflow.serialize._plain_arrays import (
    DAMAGE_ERRORS,
    MAX_DEPTH,
    array_from_bytes,
    object_array,
    plain_dtype,
)
from towerpack.dataflow.serialize.restricted_pickle import restricted_loads
from towerpack.utils import serialize as messages

__all__ = ["dumps", "loads"]

FORMAT_VERSION = 1
_MAGIC = 0xC1
_PREFIX = struct.Struct("<BBQ")
# Extension codes. The first two hold (type, shape); the others open a list and say what it stands for.
_ARRAY, _SCALAR, _TUPLE, _OBJECT_ARRAY = range(4)
_SIMPLE = {type(None), bool, int, float, str, bytes}


def check_version(version: Any) -> None:
    if version != FORMAT_VERSION:
        raise ValueError(f"it has format version {version}, but this towerpack reads {FORMAT_VERSION}; upgrade it")


def dumps(obj: Any) -> bytes:
    """Encodes arrays, numbers, strings, bytes and None, in lists, tuples and dicts. A path becomes a string."""
    buffers: list[Any] = []
    try:
        header = msgpack.packb(_describe(obj, buffers, 0), unicode_errors="surrogateescape")
    except OverflowError:
        raise ValueError("an integer needs more than 64 bits; save it as a string") from None
    return b"".join([_PREFIX.pack(_MAGIC, FORMAT_VERSION, len(header)), header, *buffers])


def _describe(value: Any, buffers: list[Any], depth: int) -> Any:
    if type(value) in _SIMPLE:
        return value
    if depth >= MAX_DEPTH:
        raise ValueError(f"a datapoint nests more than {MAX_DEPTH} levels deep; flatten it")
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, np.ma.MaskedArray):
        array = np.asarray(value)
        if array.dtype.kind in "OT":
            marker = msgpack.ExtType(_OBJECT_ARRAY, msgpack.packb(array.shape))
            return [marker, *(_describe(item, buffers, depth + 1) for item in array.flat)]
        if array.dtype.hasobject or array.dtype.isbuiltin == 2:  # 2: defined outside NumPy, like bfloat16
            raise TypeError(f"an array of type {array.dtype} cannot be saved; convert it to a plain NumPy type")
        buffers.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        layout = msgpack.packb([np.lib.format.dtype_to_descr(array.dtype), array.shape])
        return msgpack.ExtType(_ARRAY if isinstance(value, np.ndarray) else _SCALAR, layout)
    if isinstance(value, list | tuple):
        items = [_describe(item, buffers, depth + 1) for item in value]
        return items if isinstance(value, list) else [msgpack.ExtType(_TUPLE, b""), *items]
    if isinstance(value, Mapping):
        return {_key(key): _describe(item, buffers, depth + 1) for key, item in value.items()}
    if isinstance(value, complex):
        return _describe(np.complex128(value), buffers, depth)
    if isinstance(value, int | float | str | bytes | bytearray):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a {type(value).__name__} cannot be saved; convert it to an array, a number, a string or bytes")


def _key(key: Any) -> Any:
    plain = key.item() if isinstance(key, np.generic) else key
    if not isinstance(plain, int | float | str | bytes | None):
        raise TypeError(f"the dict key {key!r} cannot be saved; use a string or a number")
    return plain


def loads(buf: Any) -> Any:
    """Decodes what `dumps`, `utils.serialize.dumps` or Tensorpack wrote. Arrays are writable. Raises ValueError."""
    data = memoryview(buf).cast("B")
    try:
        if data[0] == _MAGIC:
            return _load_record(data)
        if data[:3] == b"TPK":
            return messages.loads(bytearray(data))  # its arrays view the buffer, which LMDB only lends
        if data[0] == 0x80 and len(data) > 1:  # alone, that byte is msgpack's empty dict
            return restricted_loads(buf if isinstance(buf, bytes) else bytes(data))
        return msgpack.unpackb(data, strict_map_key=False, object_hook=_from_msgpack_numpy)
    except (msgpack.UnpackException, struct.error, *DAMAGE_ERRORS) as error:
        raise ValueError(f"the record is damaged, or no serializer wrote it ({error!r})") from error


def _load_record(data: memoryview) -> Any:
    _, version, header_size = _PREFIX.unpack_from(data)
    check_version(version)
    position = header_end = _PREFIX.size + header_size

    def read_array(code: int, payload: bytes) -> Any:
        nonlocal position
        if code in (_TUPLE, _OBJECT_ARRAY):
            return msgpack.ExtType(code, payload)
        if code not in (_ARRAY, _SCALAR):
            raise ValueError(f"the record is damaged: it has the unknown extension {code}")
        dtype, shape, size = _layout(payload)
        start, position = position, position + size
        array = np.frombuffer(data[start:position], dtype).reshape(shape).copy()
        return array if code == _ARRAY else array[()]

    value = msgpack.unpackb(
        data[_PREFIX.size : header_end],
        strict_map_key=False,
        unicode_errors="surrogateescape",
        ext_hook=read_array,
        list_hook=_from_list,
    )
    if position != len(data):
        raise ValueError(f"the record is damaged: it describes {position} bytes, but has {len(data)}")
    return value


@lru_cache(maxsize=256)
def _layout(payload: bytes) -> tuple[np.dtype, tuple[int, ...], int]:
    """An array's type, shape and size in bytes. Most records of a file repeat a few."""
    description, sides = msgpack.unpackb(payload)
    dtype, shape = plain_dtype(description), tuple(map(int, sides))
    if min(shape, default=0) < 0:
        raise ValueError(f"the record is damaged: it has an array of shape {shape}")
    return dtype, shape, math.prod(shape) * dtype.itemsize


def _from_list(items: list[Any]) -> Any:
    if not items or type(items[0]) is not msgpack.ExtType:
        return items
    return tuple(items[1:]) if items[0].code == _TUPLE else object_array(items[1:], msgpack.unpackb(items[0].data))


def _from_msgpack_numpy(fields: dict[Any, Any]) -> Any:
    """The msgpack-numpy package, which Tensorpack used, writes an array as a dict."""
    if b"nd" not in fields or b"data" not in fields:
        return complex(fields[b"data"]) if fields.get(b"complex") is True else fields
    if fields.get(b"kind") == b"O":
        return restricted_loads(fields[b"data"])
    description = fields[b"type"]
    dtype = plain_dtype(description.decode() if isinstance(description, bytes) else description)
    array = array_from_bytes(fields[b"data"], dtype, fields.get(b"shape", ()))
    return array if fields[b"nd"] else array[()]
