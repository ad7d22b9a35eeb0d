"""Reads pickles of arrays and plain values, and no others.

Admitting NumPy's own constructors would not do: `ndarray(shape, object, buffer)` and a forged dtype state both turn
bytes into pointers. So the unpickler calls nothing. It only notes each call, and `_Builder` makes checked values.
"""

import io
import pickle
import pickletools
from collections import OrderedDict
from functools import partial
from typing import Any

import numpy as np

from towerpack.dataflow.serialize._plain_arrays import MAX_DEPTH, array_from_bytes, object_array

_ADMITTED = {
    "numpy": {"dtype", "ndarray"},
    "numpy.core.multiarray": {"_reconstruct", "scalar"},
    "numpy.core.numeric": {"_frombuffer"},
    "builtins": {"bytearray", "bytes", "complex", "frozenset", "set"},
    "collections": {"OrderedDict"},
    "_codecs": {"encode"},
}
_PLAIN = {type(None), bool, int, float, str, bytes, bytearray}


def restricted_loads(data: bytes) -> Any:
    """The value in a pickle, or ValueError. The strings of a Python 2 pickle are read as Latin-1."""
    try:
        _check_sizes(data)
        return _Builder().build(_Unpickler(io.BytesIO(data), encoding="latin1").load(), 0)
    except (pickle.UnpicklingError, EOFError, TypeError, AttributeError, LookupError, OverflowError) as error:
        raise ValueError(f"the pickle is damaged ({type(error).__name__}: {error})") from error


def _check_sizes(data: bytes) -> None:
    """The unpickler allocates whatever a length or a memo index asks for. `genops` fails on a false length."""
    chained = 0
    for opcode, argument, _ in pickletools.genops(data):
        name = opcode.name
        if name in ("PUT", "LONG_BINPUT", "FRAME") and argument is not None and argument > len(data):
            raise ValueError(f"the pickle is damaged: it has {len(data)} bytes, but asks for {argument}")
        # Hashing a tuple recurses in C, without a limit.
        if name.startswith("TUPLE"):
            chained += 1
        elif name not in ("MEMOIZE", "PUT", "BINPUT", "LONG_BINPUT"):
            chained = 0
        if chained > MAX_DEPTH:
            raise ValueError(f"the pickle nests more than {MAX_DEPTH} levels deep")


class _Call:
    """A call that the pickle asks for, with the state and items that it then sets."""

    def __init__(self, name: str, /, *args: Any) -> None:
        self.name, self.args = name, args
        self.state: Any = None
        self.items: list[tuple[Any, Any]] = []

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items.append((key, value))


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        spelling = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if name not in _ADMITTED.get(spelling, ()):
            raise ValueError(
                f"the pickle refers to {module}.{name}, but only arrays and plain values are read; "
                "if you trust the file, read it with pickle yourself and save plain values"
            )
        return partial(_Call, name)


class _Builder:
    def __init__(self) -> None:
        # Shared parts are built once; a few bytes could otherwise ask for billions of them.
        self._built: dict[int, tuple[Any, Any]] = {}

    def build(self, node: Any, depth: int) -> Any:
        if type(node) in _PLAIN:
            return node
        if depth > MAX_DEPTH:
            raise ValueError(f"the pickle nests more than {MAX_DEPTH} levels deep, or contains itself")
        if id(node) not in self._built:
            self._built[id(node)] = node, self._build_new(node, depth + 1)
        return self._built[id(node)][1]

    def _build_new(self, node: Any, depth: int) -> Any:
        if type(node) in (list, tuple, set, frozenset):
            return type(node)([self.build(item, depth) for item in node])
        if type(node) is dict:
            return {self.build(key, depth): self.build(value, depth) for key, value in node.items()}
        if type(node) is memoryview:
            return bytes(node)
        if type(node) is not _Call:
            raise ValueError(f"the pickle holds a {type(node).__name__}, which is no array or plain value")
        if node.name == "OrderedDict" and not node.args:
            return OrderedDict(self.build(node.items, depth))
        if node.name == "_reconstruct":
            return _array(*self.build(node.state, depth)[1:])
        return _result(node.name, self.build(node.args, depth), self.build(node.state, depth))


def _result(name: str, args: tuple[Any, ...], state: Any) -> Any:
    match name, args:
        case "dtype", (str(code), *_):
            return _dtype(code, state)
        case "scalar", (np.dtype() as dtype, data):
            return _array((), dtype, False, data)[()]
        case "_frombuffer", (data, np.dtype() as dtype, shape, "C" | "F" as order):
            return array_from_bytes(data, dtype, shape, order)
        case "_frombuffer", (data, np.dtype() as dtype, shape, "K", axes):
            return array_from_bytes(data, dtype, shape).transpose(axes)
        case "encode", (str(text), "latin1"):
            return text.encode("latin1")
        case "bytes", ():
            return b""
        case "bytearray", () | (bytes(),):
            return bytearray(*args)
        case "complex", (float(), float()):
            return complex(*args)
        case "set" | "frozenset", (list(items),):
            return set(items) if name == "set" else frozenset(items)
    raise ValueError(f"the pickle calls {name} in a way that no array or plain value needs")


def _dtype(code: str, state: tuple[Any, ...]) -> np.dtype:
    _, byte_order, subarray, names, fields, size = state[:6]
    if subarray is not None:
        return np.dtype(subarray)
    if names is not None:
        formats, offsets = [fields[name][0] for name in names], [fields[name][1] for name in names]
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})
    if code in ("M8", "m8"):
        unit, count = state[8][1][:2]
        code += "" if unit == b"generic" else f"[{count}{unit.decode()}]"
    return np.dtype("O" if code.startswith("O") else byte_order + code)


def _array(shape: tuple[int, ...], dtype: Any, fortran: bool, data: Any) -> np.ndarray:
    if dtype.kind == "O" and type(data) is list:
        return object_array(data, shape)
    return array_from_bytes(data.encode("latin1") if type(data) is str else data, dtype, shape, "F" if fortran else "C")
