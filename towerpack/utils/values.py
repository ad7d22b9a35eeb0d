"""Taking Python and NumPy values apart and putting them together, for every format that stores or sends them.

A format has some of the `KINDS`, marks them in its own way, and chooses where the bytes of arrays go. Messages,
workers' parcels and records are each msgpack in a `Dialect`; a state file is JSON.
"""

import functools
import math
from collections import Counter, OrderedDict, UserDict, defaultdict, deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgpack
import numpy as np


class Kind(NamedTuple):
    type: type
    take_apart: Callable[[Any], Any]  # into simpler values
    arguments: Callable[[Any], Any] = lambda parts: [parts]  # from those values, the arguments for `type`


_FACTORIES = {
    factory.__name__: factory
    for factory in (bool, int, float, str, bytes, list, tuple, set, dict, deque, Counter, OrderedDict)
}


def _defaultdict_parts(value: defaultdict[Any, Any]) -> list[Any]:
    factory = value.default_factory
    if factory is not None and factory not in _FACTORIES.values():
        raise TypeError(
            f"a defaultdict of {factory!r} cannot be stored; store dict(it), or use a factory such as int or list"
        )
    return [factory and factory.__name__, dict(value)]


# A subclass comes before its base. State files hold these names.
KINDS = {
    "masked": Kind(np.ma.MaskedArray, lambda array: [array.data, array.mask, array.fill_value, array.hardmask]),
    "array": Kind(np.ndarray, np.asarray),
    "scalar": Kind(np.generic, np.asarray),
    "int": Kind(int, int.__int__),
    "float": Kind(float, float.__float__),
    "str": Kind(str, str.__str__),
    "bytes": Kind(bytes, bytes.__bytes__),
    "bytearray": Kind(bytearray, bytes),
    "list": Kind(list, list),
    "tuple": Kind(tuple, list),
    "set": Kind(set, list),
    "frozenset": Kind(frozenset, list),
    "deque": Kind(deque, lambda items: [list(items), items.maxlen], list),
    "Counter": Kind(Counter, dict),
    "OrderedDict": Kind(OrderedDict, dict),
    "defaultdict": Kind(defaultdict, _defaultdict_parts, lambda parts: [parts[0] and _FACTORIES[parts[0]], parts[1]]),
    "dict": Kind(dict, dict),
    "UserDict": Kind(UserDict, dict),
}
_IN_MSGPACK = frozenset(["masked", "array", "scalar", "int", "float", "str", "bytes", "bytearray", "list", "tuple"])


@functools.lru_cache(maxsize=256)
def kind_of(cls: type, among: frozenset[str] = frozenset(KINDS)) -> str | None:
    """The kind of a class, or of its nearest base that has one."""
    return next((name for name, kind in KINDS.items() if name in among and issubclass(cls, kind.type)), None)


def subclasses_named(base: type, module: str, name: str) -> list[Any]:
    """The classes of this name that the process has, the latest first. Nothing is imported for them."""
    matches, unseen = [], [base]
    while unseen:
        cls = unseen.pop()
        unseen += type.__subclasses__(cls)
        # A class that was sent to a new interpreter by value has lost the first parts of its name.
        if cls.__module__ == module and name in (cls.__qualname__, cls.__name__):
            matches.append(cls)
    return matches


def object_array(items: list[Any], shape: Any) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


def is_plain(dtype: np.dtype) -> bool:
    """Whether an array of this dtype is just its bytes: numbers, text or times."""
    return dtype.kind in "biufcSUMm" and dtype.itemsize > 0 and not is_foreign(dtype)


def is_foreign(dtype: np.dtype) -> bool:
    """Whether it is defined outside NumPy, like bfloat16."""
    return dtype.isbuiltin == 2


@functools.lru_cache(maxsize=1024)
def describe_array(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    return msgpack.packb([np.lib.format.dtype_to_descr(dtype), shape])


class Dialect:
    """The msgpack extension codes of one format.

    An array or a NumPy scalar is an extension that describes it. A tuple or an array of objects is a list that starts
    with one. `read_dtype` makes a dtype from its description, or refuses to; `describes_objects` says whether an array
    of objects has a description too, or only a shape.
    """

    def __init__(self, array: int, scalar: int, tuple: int, objects: int, read_dtype: Any, *, describes_objects: bool):
        self._array, self._scalar, self._objects = array, scalar, objects
        self.tuple_tag = msgpack.ExtType(tuple, b"")
        self._read_dtype, self._describes_objects = read_dtype, describes_objects
        self.read_description = functools.lru_cache(maxsize=1024)(self._read_description)

    def convert(self, value: Any, store: Callable[[np.ndarray], None]) -> Any:
        """What msgpack packs for `value`, one level deep, or NotImplemented. `store` gets the bytes of an array."""
        cls: type = type(value)
        kind = kind_of(cls, _IN_MSGPACK)
        if kind is None or kind == "masked":
            return dict(value) if isinstance(value, Mapping) else NotImplemented
        parts = KINDS[kind].take_apart(value)
        if kind not in ("array", "scalar"):
            return [self.tuple_tag, *parts] if kind == "tuple" else parts
        if parts.dtype.kind in "OT":
            layout = ["|O", parts.shape] if self._describes_objects else parts.shape
            return [msgpack.ExtType(self._objects, msgpack.packb(layout)), *parts.flat]
        store(parts)
        code = self._array if kind == "array" else self._scalar
        return msgpack.ExtType(code, describe_array(parts.dtype, parts.shape))

    def from_list(self, items: list[Any]) -> Any:
        """The tuple or object array that `items` stands for, or else `items`."""
        if not items or type(items[0]) is not msgpack.ExtType:
            return items
        if items[0] == self.tuple_tag:
            return tuple(items[1:])
        if items[0].code != self._objects:
            raise ValueError("the data is malformed: it holds an unknown msgpack extension")
        layout = msgpack.unpackb(items[0].data)
        return object_array(items[1:], layout[1] if self._describes_objects else layout)

    def _read_description(self, description: bytes) -> tuple[np.dtype, tuple[int, ...], int]:
        """(dtype, shape, size in bytes) from what `describe_array` returned. Cached, since descriptions recur."""
        fields = msgpack.unpackb(description)
        if not (isinstance(fields, list) and len(fields) == 2 and isinstance(fields[1], list)):
            raise ValueError(f"{fields!r:.100} does not describe an array")
        dtype, shape = self._read_dtype(fields[0]), tuple(fields[1])
        if not all(type(side) is int and side >= 0 for side in shape):
            raise ValueError(f"{shape!r:.100} is not a shape")
        return dtype, shape, math.prod(shape) * dtype.itemsize


def raw_bytes(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
