"""Random numbers that belong to one stage, or to one item, whichever thread or process handles it."""

import random
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from towerpack.utils.seeds import derive_seed

_MASK = 2**64 - 1


class Draws:
    """The source of one stage's random numbers."""

    seed: int | None = None
    by_chance = False  # the seed was picked at random, so other processes have different ones
    adopted = False  # another flow's code made this flow while running, so it is not part of that flow's saved state
    identity = 0  # tells the stages of one pipeline apart
    _generator: np.random.RandomState | None = None
    _labels: tuple[int | str, ...] = ()

    def key(self, *labels: int | str) -> int:
        """A seed derived from the pipeline's seed, this stage and `labels`."""
        return derive_seed(self.seed or 0, self.identity, *labels)

    def random_state(self, *labels: int | str) -> np.random.RandomState:
        """A new generator for `key(*labels)`. RandomState, because NumPy promises that its streams never change."""
        return np.random.RandomState(divmod(self.key("draws", *labels), 2**32))

    def generator(self) -> np.random.RandomState:
        """What an RNGDataFlow sees as `self.rng`."""
        if self._generator is None:
            self._generator = np.random.RandomState(0)
            self.reseed_generator(*self._labels)
        return self._generator

    def reseed_generator(self, *labels: int | str) -> None:
        """Reseed in place, because users' code hands `self.rng` to helpers that keep it."""
        self._labels = labels
        if self._generator is not None:
            self._generator.seed(divmod(self.key("rng", *labels), 2**32))


class _Current(threading.local):
    item: list[Any] | None = None  # [key of the stage's pass, ordinal, generator or None]
    owns_globals = False


_current = _Current()


def item_rng() -> np.random.RandomState:
    """The generator of the item that this map function is handling.

    It derives from (seed, stage, pass, item), so a map draws the same numbers with any number of threads or
    processes. Raises LookupError outside a map function or an IndexedDataFlow's `__getitem__`.
    """
    item = _current.item
    if item is None:
        raise LookupError("item_rng() was called outside a map function; elsewhere use the self.rng of an RNGDataFlow")
    if item[2] is None:
        item[2] = np.random.RandomState(np.random.PCG64(item[1] << 64 | item[0]))
    return item[2]


def call_for_item(func: Callable[[Any], Any], argument: Any, key: int, ordinal: int) -> Any:
    """Return `func(argument)`, run with the randomness of item `ordinal` of the pass that `key` stands for."""
    outer = _current.item
    _current.item = [key, ordinal, None]
    if _current.owns_globals:
        seed_globals(key, ordinal)
    try:
        return func(argument)
    finally:
        _current.item = outer


def take_over_globals() -> None:
    """From now on this thread seeds the libraries' global generators for each item. Only worker processes call it."""
    _current.item = None
    _current.owns_globals = True


def owns_globals() -> bool:
    return _current.owns_globals


def seed_globals(key: int, ordinal: int) -> None:
    # The multiplier is odd, so no two of a pass's first 2**32 items share a seed.
    mixed = (key + ordinal * 0x9E3779B97F4A7C15) & _MASK
    np.random.seed(mixed & 0xFFFFFFFF)
    random.seed(mixed)
    # PyTorch and NumPy use the same algorithm, so equal seeds would make them draw related numbers.
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        generator.manual_seed(mixed ^ 0x5BD1E995)
    if set_seed := getattr(sys.modules.get("cv2"), "setRNGSeed", None):
        set_seed(hash((key, ordinal)) & 0x7FFFFFFF)  # hashed, since its first draws are linear in the seed
