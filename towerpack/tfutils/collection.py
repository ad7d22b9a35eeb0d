"""Saving and restoring a graph's collections."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

__all__ = ["backup_collection", "freeze_collection", "restore_collection"]


def backup_collection(keys: Iterable[str] | str | None = None) -> dict[str, list[Any]]:
    """A copy of the default graph's collections named by `keys`, or of all."""
    graph = tf.compat.v1.get_default_graph()
    if keys is None:
        keys = graph.get_all_collection_keys()
    return {key: graph.get_collection(key) for key in ([keys] if isinstance(keys, str) else keys)}


def restore_collection(backup: dict[str, list[Any]]) -> None:
    """Put back what `backup_collection` returned."""
    for key, items in backup.items():
        tf.compat.v1.get_collection_ref(key)[:] = items


@contextmanager
def freeze_collection(keys: Iterable[str] | str) -> Iterator[None]:
    """Undo, when the block ends, whatever it did to these collections."""
    backup = backup_collection(keys)
    try:
        yield
    finally:
        restore_collection(backup)
