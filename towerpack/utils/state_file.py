"""Nested plain values and arrays in one zip file, with nothing pickled."""

import copy
import json
import zipfile
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

_INDEX = "state.json"
_MOST_COPIED_BYTES = 1 << 29
_SEQUENCES = {"tuple": tuple, "set": set}


def write_state(path: Path | BinaryIO, state: Any) -> None:
    arrays: list[np.ndarray] = []
    index = json.dumps(_encode(state, arrays))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(_INDEX, index)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_state(path: Path | BinaryIO) -> Any:
    """What `write_state` wrote. A damaged file raises ValueError."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _decode(json.loads(archive.read(_INDEX)), archive)
    except (zipfile.BadZipFile, KeyError, EOFError, NotImplementedError, RuntimeError, ValueError) as error:
        raise ValueError(f"{getattr(path, 'name', 'a message')} is damaged ({error})") from None


def check_storable(state: Any) -> None:
    """Raise TypeError if `write_state` would."""
    _encode(state, [])


def copy_state(state: Any) -> Any:
    """A deep copy that shares only arrays too large to hold twice, such as a replay memory."""
    arrays: list[np.ndarray] = []
    _encode(state, arrays)
    is_large = sum(array.nbytes for array in arrays) > _MOST_COPIED_BYTES
    return copy.deepcopy(state, {id(array): array for array in arrays if is_large and array.nbytes > 1 << 20})


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """JSON data in which every object has one key, which names a type."""
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        arrays.append(np.asarray(value))
        return {"array" if isinstance(value, np.ndarray) else "scalar": len(arrays) - 1}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):  # of objects, as TensorFlow gives strings
        return {"objects": [_encode(value.ravel().tolist(), arrays), value.shape]}
    if isinstance(value, bytes | bytearray):
        arrays.append(np.frombuffer(bytes(value), np.uint8))
        return {"bytes": len(arrays) - 1}
    if isinstance(value, Mapping):
        return {"dict": [[_encode(key, arrays), _encode(item, arrays)] for key, item in value.items()]}
    if isinstance(value, list | tuple | set | deque):
        items = [_encode(item, arrays) for item in value]
        if isinstance(value, deque):
            return {"deque": [items, value.maxlen]}
        return items if isinstance(value, list) else {"tuple" if isinstance(value, tuple) else "set": items}
    raise TypeError(
        f"a {type(value).__name__} cannot be stored; use numbers, strings, bytes, NumPy arrays, lists and dicts"
    )


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return [_decode(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "dict":
        return dict(_decode(content, archive))
    if kind == "objects":
        items, shape = _decode(content, archive)
        return np.fromiter(items, object, len(items)).reshape(shape)
    if kind == "deque":
        return deque(*_decode(content, archive))
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](_decode(content, archive))
    with archive.open(f"{content}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
    return array.tobytes() if kind == "bytes" else array[()] if kind == "scalar" else array
