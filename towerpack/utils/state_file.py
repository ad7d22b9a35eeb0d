"""Nested values and arrays in one zip file, with nothing pickled. Each comes back as the type that it had.

The file holds the arrays, and JSON in which every object has one key: the name of one of `KINDS`, or of a wrapper that
`_encode` describes.
"""

import functools
import json
import zipfile
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from towerpack.utils.argtools import log_once
from towerpack.utils.values import KINDS, is_foreign, kind_of, object_array, subclasses_named

_INDEX = "state.json"
_MOST_COPIED_BYTES = 1 << 29
_IN_JSON = (type(None), bool, int, float, str)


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

            def read_array(number: int) -> np.ndarray:
                with archive.open(f"{number}.npy") as member:
                    return np.lib.format.read_array(member, allow_pickle=False)

            return _Reader(read_array).decode(json.loads(archive.read(_INDEX)))
    except (zipfile.BadZipFile, KeyError, EOFError, NotImplementedError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{getattr(path, 'name', 'a message')} is damaged ({error})") from None


def check_storable(state: Any) -> None:
    """Raise TypeError if `write_state` would."""
    _encode(state, [])


def copy_state(state: Any) -> Any:
    """A deep copy that shares only arrays too large to hold twice, such as a replay memory."""
    arrays: list[np.ndarray] = []
    encoded = _encode(state, arrays)
    is_large = sum(array.nbytes for array in arrays) > _MOST_COPIED_BYTES
    copies = [array if is_large and array.nbytes > 1 << 20 else array.copy() for array in arrays]
    return _Reader(copies.__getitem__).decode(encoded)


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    cls: type = type(value)
    if cls in _IN_JSON:
        return value
    if isinstance(value, Enum):
        return {"enum": _encode([cls.__module__, cls.__qualname__, value.value], arrays)}
    kind = kind_of(cls)
    if kind is None or (kind == "masked" and cls is not np.ma.MaskedArray):
        raise TypeError(
            f"a {cls.__name__} cannot be stored; use numbers, strings, bytes, NumPy arrays, lists and dicts"
        )
    parts = KINDS[kind].take_apart(value)
    encoded = _encode_parts(kind, parts, arrays)
    if kind == "scalar" or cls is KINDS[kind].type:
        return encoded
    attributes = _encode(_attributes(value, kind, parts), arrays)
    return {"subclass": [cls.__module__, cls.__qualname__, kind, encoded, attributes]}


def _encode_parts(kind: str, parts: Any, arrays: list[np.ndarray]) -> Any:
    if kind in ("array", "scalar"):
        return _encode_array(kind, parts, arrays)
    if kind == "bytes":
        return _encode_array(kind, np.frombuffer(parts, np.uint8), arrays)
    if kind == "list":
        return [_encode(item, arrays) for item in parts]
    if kind == "dict":
        return {kind: [[_encode(key, arrays), _encode(item, arrays)] for key, item in parts.items()]}
    return parts if type(parts) in _IN_JSON else {kind: _encode(parts, arrays)}


def _encode_array(kind: str, array: np.ndarray, arrays: list[np.ndarray]) -> Any:
    dtype = array.dtype
    if dtype.kind == "O" or (dtype.kind == "T" and dtype == np.dtype("T")):  # TensorFlow gives strings as objects
        return {"objects" if dtype.kind == "O" else "strings": [_encode(array.ravel().tolist(), arrays), array.shape]}
    if dtype.hasobject:
        raise TypeError(f"an array of dtype {dtype} cannot be stored; store a dict of plain arrays")
    if is_foreign(dtype):  # NumPy's files would keep only the size of its items
        return {"view": [_encode_array(kind, array.view(f"V{dtype.itemsize}"), arrays), dtype.name]}
    arrays.append(array)
    return {kind: len(arrays) - 1}


def _attributes(value: Any, kind: str, parts: Any) -> Any:
    """The attributes of an instance of a subclass, or "items" if it is a dict that serves as its own `__dict__`."""
    attributes = None if isinstance(value, np.memmap) else object.__getstate__(value)
    if getattr(value, "__dict__", None) is value:
        attributes = "items"
    try:
        _put_together(type(value), kind, parts, attributes)
    except (TypeError, ValueError, AttributeError):
        base = KINDS[kind].type.__name__
        raise TypeError(f"a {type(value).__name__} cannot be stored; convert it to a plain {base}") from None
    return attributes


def _put_together(cls: Any, kind: str, parts: Any, attributes: Any = None) -> Any:
    """An instance of `cls`, which is of `kind`. Its own constructor may take other arguments, so is not called."""
    base: Any = KINDS[kind].type
    arguments = KINDS[kind].arguments(parts)
    if kind == "masked":
        return base(*parts[:2], fill_value=parts[2], hard_mask=parts[3])
    value = parts.view(cls) if kind == "array" else base.__new__(cls, *arguments)
    if attributes == "items":
        object.__setattr__(value, "__dict__", value)
    elif attributes:
        vars(value).update(**attributes)  # fails for those in __slots__, which come as a tuple
    if base.__init__ is not object.__init__:
        base.__init__(value, *arguments)
    return value


class _Reader:
    def __init__(self, read_array: Callable[[int], np.ndarray]) -> None:
        self._read_array = read_array
        self._find_class: Callable[..., Any] = functools.cache(_find_class)

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind in ("array", "scalar", "bytes"):
            array = self._read_array(content)
            return array.tobytes() if kind == "bytes" else array[()] if kind == "scalar" else array
        match kind, self.decode(content):
            case "objects" | "strings", (items, shape):
                return object_array(items, shape).astype(object if kind == "objects" else "T", copy=False)
            case "view", (array, dtype):
                return array.view(dtype)
            case "enum", (module, name, plain):
                return _member(self._find_class(Enum, module, name), plain)
            case "subclass", (module, name, base, plain, attributes):
                cls = self._find_class(KINDS[base].type, module, name)
                return plain if cls is None else _put_together(cls, base, KINDS[base].take_apart(plain), attributes)
            case _, parts:
                return _put_together(KINDS[kind].type, kind, parts)


def _member(enumeration: Any, plain: Any) -> Any:
    try:
        return plain if enumeration is None else enumeration(plain)
    except ValueError as error:
        log_once(f"In the saved state, {error} any longer, so it comes back as a plain value.", "warning")
        return plain


def _find_class(base: type, module: str, name: str) -> Any:
    matches = subclasses_named(base, module, name)
    if not matches:
        log_once(
            f"The saved state holds a {module}.{name}, which this program has not defined by now, so it comes back as "
            "a plain value; define the class at the top of a module that is imported before training.",
            "warning",
        )
    return matches[0] if matches else None
