"""Change what `get_variable`, and so every layer, returns inside a block."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from towerpack.tfutils.scope_utils import without_replica_prefix
import tensorflow as tf

__all__ = ["custom_getter_scope", "freeze_variables", "remap_variables"]


@contextlib.contextmanager
def custom_getter_scope(custom_getter: Callable[..., Any]) -> Iterator[None]:
    """Get variables through `custom_getter(getter, name, **options)`. Names stay as they are, and scopes nest."""
    scope = tf.compat.v1.get_variable_scope()
    with tf.compat.v1.variable_scope(scope, custom_getter=custom_getter, auxiliary_name_scope=False):
        yield


def remap_variables(fn: Callable[[tf.Variable], Any]) -> contextlib.AbstractContextManager[None]:
    """Inside the block, layers compute with `fn(variable)` in place of each variable."""
    return custom_getter_scope(lambda getter, *args, **kwargs: fn(getter(*args, **kwargs)))


def freeze_variables(
    stop_gradient: bool = True, skip_collection: bool = False
) -> contextlib.AbstractContextManager[None]:
    """Keep the trainable variables of a block from learning.

    `stop_gradient` blocks the gradient through this use of a variable; another use, such as weight decay, still
    changes it. `skip_collection` makes new variables untrainable, so that no optimizer or `regularize_cost` sees them.
    """

    def frozen_getter(getter: Callable[..., Any], name: str, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("trainable") is False:
            return getter(name, *args, **kwargs)
        if skip_collection:
            kwargs["trainable"] = False
        variable = getter(name, *args, **kwargs)
        if skip_collection:
            add_model_variable(underlying_variable(variable, name))
        if stop_gradient:
            return tf.stop_gradient(variable, name=f"freezed_{without_replica_prefix(name)}")
        return variable

    return custom_getter_scope(frozen_getter)


def underlying_variable(value: Any, name: str) -> tf.Variable | None:
    """The variable behind `value`, which `get_variable` returned for the full `name` and a getter may have remapped."""
    if isinstance(value, tf.Variable):
        return value
    return next((variable for variable in tf.compat.v1.global_variables() if variable.op.name == name), None)


def add_model_variable(variable: tf.Variable | None) -> None:
    """List an untrainable variable in MODEL_VARIABLES, once, unless it is a replica's copy."""
    if variable is None or without_replica_prefix(variable.name) != variable.name:
        return
    listed = tf.compat.v1.get_collection_ref(tf.compat.v1.GraphKeys.MODEL_VARIABLES)
    if not any(other is variable for other in listed):
        listed.append(variable)
