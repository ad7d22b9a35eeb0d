"""Older ways to enter towers, name scopes and variable scopes."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from towerpack import tfutils
from towerpack.compat.old.model_desc import InputDesc, as_input_descs
from towerpack.graph.build_context import build_context
from towerpack.utils.argtools import aliases, log_once
import tensorflow as tf

__all__ = [
    "PredictTowerContext",
    "TowerFuncWrapper",
    "TrainTowerContext",
    "cached_name_scope",
    "under_name_scope",
    "under_variable_scope",
]


class TowerFuncWrapper(tfutils.TowerFunc):
    @aliases(inputs_desc="input_signature")
    def __init__(self, tower_fn: Callable[..., Any], input_signature: Any):
        super().__init__(tower_fn, input_signature)

    @property
    def inputs_desc(self) -> list[InputDesc]:
        return as_input_descs(self.input_signature)


def TrainTowerContext(ns_name: str, vs_name: str = "", index: int = 0, total: int = 1) -> tfutils.TowerContext:
    return tfutils.TowerContext(ns_name, True, vs_name, index=index, total=total)


def PredictTowerContext(ns_name: str, vs_name: str = "") -> tfutils.TowerContext:
    return tfutils.TowerContext(ns_name, False, vs_name)


@contextmanager
def cached_name_scope(name: str, top_level: bool = True) -> Iterator[str]:
    """The name scope `name`, entered again instead of becoming 'name_1'."""
    graph = tf.compat.v1.get_default_graph()
    outer = "" if top_level else graph.get_name_scope()
    path = f"{outer}/{name}" if outer else name

    def reserve() -> str:
        with graph.name_scope(None), graph.name_scope(path) as scope:
            return scope

    with graph.name_scope(build_context().memo((cached_name_scope, graph, path), reserve)) as scope:
        yield scope


def under_name_scope(name_scope: str | None = None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Calls that give the same `name_scope=` share that scope, so that its tensors can be fetched by name."""
    in_new_scope = tfutils.under_name_scope(name_scope)

    def decorate(func: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(func)
        def wrapper(*args: Any, name_scope: str | None = None, **kwargs: Any) -> Any:
            if not name_scope or name_scope.endswith("/"):  # TensorFlow enters that again itself
                return in_new_scope(func)(*args, name_scope=name_scope, **kwargs)
            with cached_name_scope(name_scope, top_level=False) as scope:
                if not scope.endswith(f"{name_scope}/"):
                    log_once(f"name_scope={name_scope!r} is taken, so the ops are in {scope!r}; rename it.", "warning")
                return func(*args, **kwargs)

        return wrapper

    return decorate


def under_variable_scope() -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Run the decorated function in a variable scope of its name."""

    def decorate(func: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(func)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with tf.compat.v1.variable_scope(func.__name__):
                return func(*args, **kwargs)

        return wrapper

    return decorate
