"""Gives a worker that is a new interpreter the values that the program has set in its own modules while running.

The parent pickles the values of those modules. The worker imports only the modules that it needs, and replaces only
the values whose pickles differ from its own, so whatever the program left alone keeps its identity.
"""

import importlib.util
import io
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec, SourceFileLoader
from operator import attrgetter
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from towerpack.utils import logger
from towerpack.utils.installed import is_installed

_MAX_BYTES = 64 << 20  # of one value
_DEFAULTS = ("__defaults__", "__kwdefaults__")
# Workers that all had the parent's generator would draw the same numbers.
_LEFT_ALONE = (ModuleType, random.Random, np.random.RandomState, np.random.Generator)

# By module and dotted name, each value's pickle or the error that pickling it raised. One object has one pickle.
Pickles = dict[str, dict[str, bytes | str]]


class ModuleState:
    """Unpickling this gives the parent's values to the modules that the worker imports afterwards."""

    def __reduce__(self) -> tuple[Callable[[Pickles], None], tuple[Pickles]]:
        pickles = dict(_finder.waiting)
        by_identity: dict[int, tuple[Any, bytes | str]] = {}
        for name, module in list(sys.modules.items()):
            if _is_programs(name, module):
                pickles[name] = {}
                for path, value in _values(module, name):
                    if id(value) not in by_identity:
                        # The value is kept alive too, or another object could get its id.
                        by_identity[id(value)] = value, _pickle(value)
                    pickles[name][path] = by_identity[id(value)][1]
        return _install, (pickles,)


def _is_programs(name: str, module: Any) -> bool:
    if type(module) is not ModuleType or name.partition(".")[0] in ("towerpack", "__main__"):
        return False
    file = vars(module).get("__file__")
    return vars(module).get("__name__") == name and isinstance(file, str) and not is_installed(file)


def _values(owner: Any, module: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The dotted names and values of a module's globals, its classes' attributes and its functions' defaults."""
    if type(owner) is FunctionType:
        yield from ((prefix + name, getattr(owner, name)) for name in _DEFAULTS)
        return
    for name, value in list(vars(owner).items()):
        kind = type(value)  # isinstance() would make a lazy proxy load its object
        is_descriptor = bool(prefix) and kind is not FunctionType and hasattr(kind, "__get__")
        if not (name.startswith("__") or is_descriptor or issubclass(kind, _LEFT_ALONE)):
            yield prefix + name, value
        if _full_name(value) == (module, prefix + name):
            yield from _values(value, module, f"{prefix}{name}.")


def _full_name(value: Any) -> tuple[str, str] | None:
    return (value.__module__, value.__qualname__) if issubclass(type(value), FunctionType | type) else None


class _Buffer(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _MAX_BYTES:
            raise ValueError(f"it has over {_MAX_BYTES >> 20} MiB")
        return super().write(data)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # Pickling a variable or a model would read it from its device, and unpickling it would claim one.
        kind = type(value)
        is_tensorflows = any(base.__module__.startswith(("tensorflow.", "keras.")) for base in kind.__mro__)
        if is_tensorflows and (hasattr(kind, "numpy") or hasattr(kind, "weights")):
            raise TypeError("it holds TensorFlow's tensors")
        return super().reducer_override(value)


def _pickle(value: Any) -> bytes | str:
    buffer = _Buffer()
    try:
        _Pickler(buffer).dump(value)
    except Exception as error:
        return str(error)
    return buffer.getvalue()


class _Finder:
    """Stands first in `sys.meta_path`, since a map function may import a module only when it is called."""

    def __init__(self) -> None:
        self.waiting: Pickles = {}
        self._imported: list[tuple[ModuleType, dict[str, bytes | str]]] = []
        self._depth = 0
        self._copies: dict[int, tuple[bytes, Any]] = {}

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if (pickles := self.waiting.pop(name, None)) is None:
            return None
        spec = importlib.util.find_spec(name)
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: self._import(execute, module, pickles)  # type: ignore[method-assign]
        return spec

    def _import(self, execute: Callable[[ModuleType], None], module: ModuleType, pickles: Any) -> None:
        self._depth += 1
        try:
            execute(module)
        finally:
            self._depth -= 1
        self._imported.append((module, pickles))
        # Only after the outermost import, since a value's class may be in a module that is still half run.
        while self._imported and not self._depth:
            self._restore(*self._imported.pop(0))

    def _restore(self, module: ModuleType, pickles: dict[str, bytes | str]) -> None:
        own = dict(_values(module, module.__name__))
        changed = {path: theirs for path, theirs in pickles.items() if path not in own or _differs(own[path], theirs)}
        # If a value could not be sent, skip the private ones too: a flag like `_loaded` may claim that it is there.
        is_partial = any(isinstance(theirs, str) for theirs in changed.values())
        for path, theirs in changed.items():
            prefix, _, name = path.rpartition(".")
            try:
                if isinstance(theirs, str) or (is_partial and name.startswith("_") and name not in _DEFAULTS):
                    raise ValueError(theirs if isinstance(theirs, str) else "it may go with another that was not sent")
                if id(theirs) not in self._copies:
                    self._copies[id(theirs)] = theirs, pickle.loads(theirs)
                setattr(attrgetter(prefix)(module) if prefix else module, name, self._copies[id(theirs)][1])
            except Exception as error:
                logger.warning(
                    f"This worker lacks the value that the program gave {module.__name__}.{path} ({error}). If it "
                    "needs that, call the dataflow's reset_state() before TensorFlow first runs."
                )


def _differs(value: Any, theirs: bytes | str) -> bool:
    mine = _pickle(value)
    return mine != theirs and bytes in (type(mine), type(theirs))


_finder = _Finder()


def _install(pickles: Pickles) -> None:
    _finder.waiting = pickles
    sys.meta_path.insert(0, _finder)
