"""Reads pickles of arrays and plain values, and no others.

Admitting NumPy's own constructors would not do: `ndarray(shape, object, buffer)` and a forged dtype state both turn
bytes into pointers. So the unpickler only notes each such call, and `_Builder` makes checked values.
"""

import io
import pickle
import pickletools
from collections import OrderedDict
from functools import partial
from typing import Any

import numpy as np

from towerpack.utils.values import object_array

MAX_DEPTH = 64
# What msgpack, pickle and NumPy raise on nonsense, besides ValueError.
DAMAGE_ERRORS = (TypeError, AttributeError, LookupError, OverflowError, SyntaxError, SystemError, RecursionError)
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
    except (pickle.UnpicklingError, EOFError, *DAMAGE_ERRORS) as error:
        raise ValueError(f"the pickle is damaged ({type(error).__name__}: {error})") from error


def _check_sizes(data: bytes) -> None:
    """Refuses what would exhaust the unpickler itself.

    The unpickler allocates whatever a length or a memo index asks for, and hashes nested tuples without a limit.
    `genops` itself fails on a false length. To bound the tuples, this simulates the unpickler's stack, keeping only
    each value's nesting depth and number of elements.
    """
    stack: list[tuple[int, int]] = []
    marks: list[int] = []
    memo: dict[Any, tuple[int, int]] = {}
    argument: Any
    for opcode, argument, _ in pickletools.genops(data):
        name, operands = opcode.name, opcode.stack_before
        if name in ("MEMOIZE", "PUT", "BINPUT", "LONG_BINPUT"):
            if argument is not None and argument > len(data):
                raise ValueError(f"the pickle is damaged: it has {len(data)} bytes, but refers to value {argument}")
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name in ("GET", "BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif name == "MARK":
            marks.append(len(stack))
        elif name in ("POP", "POP_MARK", "DUP"):
            raise ValueError(f"the pickle uses {name}, which no array or plain value needs")
        elif operands:
            has_mark = pickletools.markobject in operands
            start = marks.pop() - operands.index(pickletools.markobject) if has_mark else len(stack) - len(operands)
            taken = stack[start:] or [(0, 1)]
            depth, size = taken[0]
            if name.startswith("TUPLE"):
                depth, size = 1 + max(taken)[0], 1 + sum([size for _, size in taken])
                if depth > MAX_DEPTH or size > 1000 * len(data):
                    raise ValueError(f"the pickle nests more than {MAX_DEPTH} levels deep, or repeats itself endlessly")
            stack[start:] = [(depth, size)]
        elif opcode.stack_after:
            stack.append((0, 1))


class _Call:
    """A call that the pickle asks for, with the state that it then sets."""

    def __init__(self, name: str, /, *args: Any) -> None:
        self.name, self.args = name, args
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        spelling = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if name not in _ADMITTED.get(spelling, ()):
            raise ValueError(
                f"the pickle refers to {module}.{name}, but only arrays and plain values are read; "
                "if you trust the file, read it with pickle yourself and save plain values"
            )
        # An OrderedDict is as harmless as a dict, so the pickle may fill a real one.
        return OrderedDict if name == "OrderedDict" else partial(_Call, name)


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
        if type(node) in (dict, OrderedDict):
            return type(node)({self.build(key, depth): self.build(node[key], depth) for key in node})
        if type(node) is memoryview:
            return bytes(node)
        if type(node) is not _Call:
            raise ValueError(f"the pickle holds a {type(node).__name__}, which is no array or plain value")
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
        formats, offsets, titles = zip(*[(*fields[name], None)[:3] for name in names], strict=True)
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "titles": titles, "itemsize": size})
    if code in ("M8", "m8"):
        unit, count = state[8][1][:2]
        code += "" if unit == b"generic" else f"[{count}{unit.decode()}]"
    return np.dtype("O" if code.startswith("O") else byte_order + code)


def _array(shape: tuple[int, ...], dtype: Any, fortran: bool, data: Any) -> np.ndarray:
    if dtype.kind == "O" and type(data) is list:
        return object_array(data, shape)
    return array_from_bytes(data.encode("latin1") if type(data) is str else data, dtype, shape, "F" if fortran else "C")


def array_from_bytes(data: Any, dtype: np.dtype, shape: Any, order: Any = "C") -> np.ndarray:
    """A writable copy of `data`. NumPy refuses a type that holds objects, and a size that does not fit the shape."""
    if dtype.itemsize == 0 and not shape:  # an empty string
        return np.zeros((), dtype)
    return np.frombuffer(data, dtype).reshape(shape, order=order).copy()
