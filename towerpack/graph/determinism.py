"""TensorFlow's op determinism, which is one switch for the whole process."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from towerpack.graph.private_api import disable_op_determinism, is_op_determinism_enabled
import tensorflow as tf


def is_deterministic() -> bool:
    return is_op_determinism_enabled()


def check_deterministic(deterministic: object) -> bool:
    if not isinstance(deterministic, bool):
        raise TypeError(f"deterministic is {deterministic!r}; use True or False")
    return deterministic


def op_determinism(deterministic: bool) -> AbstractContextManager[None]:
    """With True, turn op determinism on for the block. With False, leave it as the program has set it."""
    return _switched(check_deterministic(deterministic) or is_deterministic())


def allowing_unseeded_initializers() -> AbstractContextManager[None]:
    """Let variables have unseeded initializers, which op determinism refuses. A trainer seeds them later, by name."""

    def create_unchecked(create: Callable[..., tf.Variable], **kwargs: Any) -> tf.Variable:
        with _switched(False):
            return create(**kwargs)

    return tf.variable_creator_scope(create_unchecked)


def seed_if_required(graph: tf.Graph) -> None:
    """Op determinism refuses unseeded random ops, and outside a run there is no seed to give them."""
    if is_deterministic() and graph.seed is None:
        graph.seed = 0


@contextmanager
def _switched(is_on: bool) -> Iterator[None]:
    was_on = is_deterministic()
    _switch(is_on)
    try:
        yield
    finally:
        if is_on != was_on:  # if we changed nothing, keep whatever the program set within the block
            _switch(was_on)


def _switch(is_on: bool) -> None:
    (tf.config.experimental.enable_op_determinism if is_on else disable_op_determinism)()
