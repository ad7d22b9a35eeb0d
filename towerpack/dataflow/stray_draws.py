"""Noticing a user's function that draws from a generator which the pipeline's seed does not reach."""

import functools
import inspect
import random
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import ModuleType
from typing import Any

import numpy as np

from towerpack.dataflow.randomness import owns_globals
from towerpack.utils import logger

_WATCHED_CALLS = 32

# By a generator's name, a function that gives its state.
Readers = dict[str, Callable[[], Any]]


def warn_of_copies(stage: str, generator: str) -> None:
    logger.warning(
        f"{stage} draws from {generator}, of which each worker has a copy. The workers repeat each other's numbers, "
        "and a resumed run does not go on where they were; use np.random, or item_rng() in a map."
    )


class DrawWatcher:
    """Wraps `func`. If one of its first calls draws from a watched generator, `report` gets that generator's name."""

    def __init__(
        self, func: Callable[[Any], Any], report: Callable[[str], None], readers: Readers | None = None
    ) -> None:
        self._func, self._report, self._readers = func, report, readers
        self._calls_left = _WATCHED_CALLS

    def __call__(self, argument: Any) -> Any:
        if self._calls_left <= 0:
            return self._func(argument)
        self._calls_left -= 1
        if self._readers is None:  # found on the first call, in the process and thread that run `func`
            self._readers = _state_readers(self._func)
        before = {name: _flat(read()) for name, read in self._readers.items()}
        result = self._func(argument)
        moved = next((name for name, read in self._readers.items() if _flat(read()) != before[name]), None)
        if moved and self._calls_left >= 0:
            self._calls_left = -1
            self._report(moved)
        return result


class HeldGenerators:
    """A snapshot of the generators that the flows' `__iter__` and `__getitem__` can reach."""

    def __init__(self, flows: Iterable[Any]) -> None:
        self._readers = {
            f"{name} of {type(flow).__name__}": read
            for flow in flows
            for method in ("__iter__", "__getitem__")
            for name, read in _state_readers(getattr(flow, method, None)).items()
        }
        self._states = {name: _flat(read()) for name, read in self._readers.items()}

    def unchanged(self) -> Readers:
        return {name: read for name, read in self._readers.items() if _flat(read()) == self._states[name]}


def _state_readers(func: Any) -> Readers:
    """The generators to watch: those that `func` can reach, and the global ones unless each item reseeds them."""
    readers: Readers = {}
    if not owns_globals():
        readers = {"np.random": np.random.get_state, "random": random.getstate}
        with suppress(KeyError, AttributeError):
            readers["torch's generator"] = sys.modules["torch"].default_generator.get_state
    for name, value in _within_reach(func).items():
        if type(value) is np.random.Generator:
            readers[repr(name)] = functools.partial(getattr, value.bit_generator, "state")
        elif type(value) is np.random.RandomState:
            readers[repr(name)] = functools.partial(value.get_state, legacy=False)
        elif type(value) is random.Random:
            readers[repr(name)] = value.getstate
    return readers


def _within_reach(func: Any, depth: int = 3) -> dict[str, Any]:
    """By name, the values that a function refers to or an object holds, followed recursively for `depth` levels."""
    values: dict[str, Any] = {}
    if type(func) is functools.partial:
        values = {"function": func.func, **{f"argument {n}": arg for n, arg in enumerate(func.args)}, **func.keywords}
    elif inspect.ismethod(func):
        values = {**getattr(func.__self__, "__dict__", {}), "function": func.__func__}
    elif inspect.isfunction(func):
        with suppress(ValueError):  # a variable of its closure has no value yet
            variables = inspect.getclosurevars(func)
            values = {**variables.globals, **variables.nonlocals}
    elif not (isinstance(func, type | ModuleType) or hasattr(type(func), "__stage__")):
        values = dict(getattr(func, "__dict__", {}))
    further = [_within_reach(value, depth - 1) for value in values.values()] if depth else []
    return {name: value for found in (*further, values) for name, value in found.items()}


def _flat(state: Any) -> Any:
    """A generator's state in a form that == compares."""
    if isinstance(state, dict):
        return _flat(tuple(state.values()))
    if isinstance(state, tuple):
        return [value if isinstance(value, tuple) else _flat(value) for value in state]
    return np.asarray(state).tobytes() if hasattr(state, "shape") else state
